//! From a program's words to the line of the spec that caused them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::job::Program;
use crate::compile::{Clue, Subject};
use crate::report::{Origin, fold};

/// A shorter word turns up by chance.
const SHORTEST: usize = 4;

/// What containerd and the kubelet say of a host's processors, memory, kernel and files.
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
/// No host brings these files, or the runtime's socket.
const OF_THE_BUNDLE: [&str; 3] = ["/etc/kubernetes/", "/var/lib/kubelet/", "dial unix"];
/// Too many settings have these in their names.
const COMMON: [&str; 12] = [
    "config", "file", "name", "names", "kind", "type", "path", "the", "api", "kube", "version",
    "enable",
];

pub fn is_about_the_host(program: Program, words: &str) -> bool {
    let is_daemon = [Program::Containerd, Program::Kubelet].contains(&program);
    let lacks_a_file = words.contains("no such file or directory")
        && !OF_THE_BUNDLE.iter().any(|sign| words.contains(sign));
    is_daemon && (lacks_a_file || OF_THE_HOST.iter().any(|sign| words.contains(sign)))
}

/// Programs spell one name as `--image-gc-high-threshold`, `imageGCHighThreshold` or in plain words.
pub fn mentions(words: &str, name: &str) -> bool {
    name.len() >= SHORTEST && fold(words).contains(&fold(name))
}

/// The setting that the words quote most fully, or share most words with. Failing that, the user's only one.
/// A setting that is one of the `spared` addresses, or a URL of one, is never chosen.
pub fn origins(
    subject: Subject<'_>,
    program: Program,
    words: &str,
    spared: &[IpAddr],
) -> Vec<Origin> {
    let mut clues = clues(subject, program);
    clues.retain(|clue| {
        let value = clue.value.as_deref().unwrap_or_default();
        !spared
            .iter()
            .any(|address| value.contains(&address.to_string()))
    });
    if program == Program::Kubelet && words.contains("dial unix") {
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
            .map(|clue| (score(clue, words), clue.value.is_some(), clue.origin));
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
        best_by(quoted_letters)
            .or_else(|| best_by(shared_words))
            .or(only),
    )
}

/// The setting of the API server's that refuses one of kubebale's own objects, if the words name it.
pub fn admission_origins(subject: Subject<'_>, words: &str) -> Vec<Origin> {
    let clues = clues(subject, Program::ApiServer);
    let named = clues.iter().filter(|clue| {
        clue.value
            .as_ref()
            .is_some_and(|value| !value.starts_with("kube-") && mentions(words, value))
    });
    Vec::from_iter(
        named
            .max_by_key(|clue| quoted_letters(clue, words))
            .map(|clue| clue.origin),
    )
}

fn quoted_letters(clue: &Clue, words: &str) -> usize {
    let name = if mentions(words, &clue.name) {
        clue.name.len()
    } else {
        0
    };
    // Of `key=value`, a program names the key.
    let value = clue
        .value
        .as_deref()
        .and_then(|value| value.split('=').next())
        .unwrap_or_default();
    let is_telling = name > 0 || !["true", "false"].contains(&value);
    let is_quoted = mentions(words, value) || words.contains(&format!("\"{value}\""));
    name + if is_telling && is_quoted {
        value.len()
    } else {
        0
    }
}

fn shared_words(clue: &Clue, words: &str) -> usize {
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
    let words = words.to_lowercase();
    let own = spaced
        .split(['-', '_'])
        .filter(|word| word.len() > 2 && !COMMON.contains(word));
    own.filter(|word| words.contains(word)).count()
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
