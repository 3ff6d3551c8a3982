//! Tells a host that is slow from one that is broken.

use super::Problem;
use crate::format::log::mentions_timeout;
use crate::node::unit::Unit;
use crate::sys::load::Load;

const HOST_HAS: &str = "This host has";

/// Describes a daemon's failure to answer. If it is merely late, its log is not quoted, since it has not failed.
pub fn of_daemon(name: &str, unit: &Unit, fault: &str, error: &anyhow::Error) -> String {
    let error = format!("{error:#}");
    if unit.pid == 0 || !mentions_timeout(&error) {
        return unit.explain(&format!("{name} {fault} ({error})"));
    }
    let load = Load::read().map_or(String::new(), |load| format!(". {HOST_HAS} {load}"));
    format!("{name} runs, but is slow ({error}){load}")
}

/// On a busy host, adds to each time-out's message that the load is the likely cause.
pub fn note(problems: &mut [Problem], load: Option<Load>) {
    let Some(load) = load.filter(|load| load.is_high()) else {
        return;
    };
    for Problem { words, .. } in problems {
        if mentions_timeout(words) && !words.contains(HOST_HAS) {
            *words += &format!(". {HOST_HAS} {load}, and is slow");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::Duration;

    use super::*;
    use crate::api::probe::{self, Redirect};
    use crate::node::health::Part;
    use crate::sys::process;

    #[test]
    fn only_a_time_out_on_a_busy_host_is_put_down_to_the_host() {
        let brief = Duration::from_millis(50);
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", silent.local_addr().unwrap());
        let errors = [
            probe::get(&url, brief, Redirect::Passes).unwrap_err(),
            process::run(brief, "sleep", &["60"]).unwrap_err(),
            anyhow::anyhow!("invalid --request-timeout: 0"),
        ];
        for (load, expected) in [("50.0", [true, true, false]), ("0.5", [false; 3])] {
            let mut problems = errors
                .each_ref()
                .map(|error| Part::Pod.because(format!("{error:#}")));
            note(&mut problems, Load::parse(load, "cpu0 1"));
            assert_eq!(
                problems.map(|problem| problem.words.ends_with("is slow")),
                expected
            );
        }
    }
}
