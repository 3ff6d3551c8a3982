//! Finds the line of the spec that has caused a program's error message.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::job::Program;
use crate::compile::{Clue, Subject};
use crate::report::{Origin, fold};

/// A name that is shorter than this turns up in a message by chance.
const SHORTEST: usize = 4;

/// containerd and the kubelet use these phrases for a host's processors, memory, kernel and files.
const OF_THE_HOST: [&str; 11] = [
    "online-cpus",
    "online cpus",
    "Node Allocatable configuration",
    "not enough cpus",
    "NUMA",
    "failed to find snapshotter",
    "cgroup v1",
    "cgroups v1",
    "did not exist",
    "executable file not found",
    "operation not permitted",
];
/// The bundle brings these files and the runtime's socket, so their absence is not the host's fault.
const OF_THE_BUNDLE: [&str; 3] = ["/etc/kubernetes/", "/var/lib/kubelet/", "dial unix"];
/// Too many settings have these words in their names for a match to mean anything.
const COMMON: [&str; 12] = [
    "config", "file", "name", "names", "kind", "type", "path", "the", "api", "kube", "version",
    "enable",
];

pub fn is_about_the_host(program: Program, message: &str) -> bool {
    let is_daemon = [Program::Containerd, Program::Kubelet].contains(&program);
    let lacks_a_file = message.contains("no such file or directory")
        && !OF_THE_BUNDLE.iter().any(|sign| message.contains(sign));
    is_daemon && (lacks_a_file || OF_THE_HOST.iter().any(|sign| message.contains(sign)))
}

/// Programs spell one name as `--image-gc-high-threshold`, `imageGCHighThreshold` or in plain words.
pub fn mentions(message: &str, name: &str) -> bool {
    name.len() >= SHORTEST && fold(message).contains(&fold(name))
}

/// Finds the setting that the message quotes most fully, or shares most words with. If none matches and the user has
/// made only one setting, that is taken. A setting that is one of the `spared` addresses, or a URL of one, is never
/// chosen.
pub fn origins(
    subject: Subject<'_>,
    program: Program,
    message: &str,
    spared: &[IpAddr],
) -> Vec<Origin> {
    let mut clues = clues(subject, program);
    clues.retain(|clue| {
        let value = clue.value.as_deref().unwrap_or_default();
        !spared
            .iter()
            .any(|address| value.contains(&address.to_string()))
    });
    if program == Program::Kubelet && message.contains("dial unix") {
        clues.extend(self::clues(subject, Program::Containerd));
        clues.retain(|clue| {
            clue.value
                .as_ref()
                .is_some_and(|value| value.ends_with(".sock"))
        });
    }
    let best_by = |score: fn(&Clue, &str) -> usize| {
        let scored = clues
            .iter()
            .map(|clue| (score(clue, message), clue.value.is_some(), clue.origin));
        scored
            .filter(|(score, ..)| *score > 0)
            .max()
            .map(|(.., origin)| origin)
    };
    let names: BTreeSet<&String> = clues.iter().map(|clue| &clue.name).collect();
    let only = clues
        .last()
        .filter(|_| names.len() == 1)
        .map(|clue| clue.origin);
    Vec::from_iter(
        best_by(quoted_length)
            .or_else(|| best_by(shared_words))
            .or(only),
    )
}

/// Finds the API server's setting that refuses one of kubebale's own objects, if the message names it.
pub fn admission_origins(subject: Subject<'_>, message: &str) -> Vec<Origin> {
    let clues = clues(subject, Program::ApiServer);
    let named = clues.iter().filter(|clue| {
        clue.value
            .as_ref()
            .is_some_and(|value| !value.starts_with("kube-") && mentions(message, value))
    });
    Vec::from_iter(
        named
            .max_by_key(|clue| quoted_length(clue, message))
            .map(|clue| clue.origin),
    )
}

fn quoted_length(clue: &Clue, message: &str) -> usize {
    let name = if mentions(message, &clue.name) {
        clue.name.len()
    } else {
        0
    };
    // For a value of the form `key=value`, a program names only the key.
    let value = clue
        .value
        .as_deref()
        .and_then(|value| value.split('=').next())
        .unwrap_or_default();
    let is_telling = name > 0 || !["true", "false"].contains(&value);
    let is_quoted = mentions(message, value) || message.contains(&format!("\"{value}\""));
    name + if is_telling && is_quoted {
        value.len()
    } else {
        0
    }
}

fn shared_words(clue: &Clue, message: &str) -> usize {
    let spaced: String = clue
        .name
        .chars()
        .flat_map(|letter| {
            letter
                .is_uppercase()
                .then_some('-')
                .into_iter()
                .chain([letter])
        })
        .collect();
    let spaced = spaced.to_lowercase();
    let message = message.to_lowercase();
    let name_words = spaced
        .split(['-', '_'])
        .filter(|word| word.len() > 2 && !COMMON.contains(word));
    name_words.filter(|word| message.contains(word)).count()
}

fn clues(subject: Subject<'_>, program: Program) -> Vec<Clue> {
    if let Some(component) = program.component() {
        return subject.clues(component);
    }
    let config = match program {
        Program::Containerd => subject.containerd_config(),
        _ => subject.kube_proxy_config().cloned(),
    };
    let mut clues = Vec::new();
    config
        .iter()
        .for_each(|config| Clue::gather(config, &mut clues));
    clues
}
