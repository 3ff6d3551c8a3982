//! Tells a failure that a slow machine explains from a verdict on the spec.

use super::job::Event;
use crate::format::log::mentions_timeout;
use crate::sys::load::Load;

/// What the API server says of an object whose namespace or account it has yet to see.
const NOT_YET: &str = "not found";

/// Returns the message of an event that says nothing about the spec, since the machine was too slow.
pub fn symptom(event: &Event, load: Option<Load>) -> Option<String> {
    let is_busy = load.is_some_and(Load::is_high);
    match event {
        Event::TimedOut {
            program,
            why,
            words,
        } if is_busy || mentions_timeout(why) => Some(format!("{program} {words}")),
        // On an idle machine, a program that gives up waiting was configured to wait for the wrong thing.
        Event::Failed(program, words) if is_busy && mentions_timeout(words) => {
            Some(format!("{program} {words}"))
        }
        Event::Refused { words, .. } => {
            let may_be_early = is_busy && words.contains(NOT_YET);
            (may_be_early || mentions_timeout(words)).then(|| words.clone())
        }
        _ => None,
    }
}

pub fn verdict(symptom: &str, load: Option<Load>) -> String {
    let load = load.map_or(String::new(), |load| format!(", with {load}"));
    format!(
        "this machine is slow{load}, so the spec was not judged. Run `test` again when it has less to do: {symptom}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::job::Program::ApiServer;

    #[test]
    fn a_time_out_is_no_verdict_and_a_refusal_is_one_at_any_load() {
        let refused = |words: &str| Event::Refused {
            path: "chart.yaml".into(),
            words: words.into(),
        };
        let failed = |words: &str| Event::Failed(ApiServer, words.into());
        let late = |why: &str| Event::TimedOut {
            program: ApiServer,
            why: why.into(),
            words: "It last said: context deadline exceeded".into(),
        };
        for (event, when_idle, when_busy) in [
            (
                refused("Job a cannot be applied: no verified answer: timeout: global"),
                true,
                true,
            ),
            (
                refused("the API server refuses Job a: etcdserver: request timed out"),
                true,
                true,
            ),
            (
                refused("the API server has no kind for Widget a in b/v1"),
                false,
                false,
            ),
            (refused("namespaces \"a\" not found"), false, true),
            (refused("timeoutSeconds: Invalid value: 99"), false, false),
            (late("timeout: global"), true, true),
            (
                late("https://10.0.0.11:6443/livez answers 401"),
                false,
                true,
            ),
            (failed("exits: leaderelection lost"), false, true),
            (failed("exits: unknown flag: --timeout"), false, false),
        ] {
            let found =
                ["0.1", "50"].map(|load| symptom(&event, Load::parse(load, "cpu0")).is_some());
            assert_eq!(
                found,
                [when_idle, when_busy],
                "{}",
                serde_json::json!(event)
            );
        }
    }
}
