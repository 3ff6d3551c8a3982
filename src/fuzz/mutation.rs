//! A quick, seeded pass over every reader for `cargo test`: it edits the seeds a little at random.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

const WORDS: [&str; 24] = [
    "",
    "0",
    "-1",
    "255",
    "65535",
    "9223372036854775807",
    "1e400",
    "false",
    "[]",
    "{}",
    "[[]]",
    "null",
    "\"\"",
    "é",
    "\u{feff}",
    "\r",
    "\n",
    "/",
    "..",
    "::",
    "*",
    "://a:é@",
    "/128",
    "9999-12-31T23:59:59Z",
];

const ROUNDS: u64 = 150;

/// `read` says whether it accepted its input.
fn fuzz(name: &str, seeds: &[Vec<u8>], read: impl Fn(&[u8]) -> bool) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    let mut pick = |count: usize| random.random_range(0..count.max(1));
    let token =
        regex::bytes::Regex::new(r"[A-Za-z0-9_-]+|\[[^\[\]]*\]|\{[^{}]*\}|\x22[^\x22]*\x22")
            .unwrap();
    let mut accepted = 0;
    for _ in 0..ROUNDS {
        let mut input = seeds[pick(seeds.len())].clone();
        for _ in 0..pick(3) {
            let donor = &seeds[pick(seeds.len())];
            let [own, others] = [&input, donor].map(|bytes| {
                token
                    .find_iter(bytes)
                    .map(|found| found.range())
                    .collect::<Vec<_>>()
            });
            let (at, target) = (
                pick(input.len()),
                own.get(pick(own.len())).cloned().unwrap_or_default(),
            );
            match pick(6) {
                0 => input
                    .iter_mut()
                    .skip(at)
                    .take(1)
                    .for_each(|byte| *byte ^= 1 << pick(8)),
                1 => input.truncate(at),
                2 => drop(input.splice(at..at, WORDS[pick(WORDS.len())].bytes())),
                3 | 4 => drop(input.splice(target, WORDS[pick(WORDS.len())].bytes())),
                _ => drop(input.splice(
                    target,
                    donor[others.get(pick(others.len())).cloned().unwrap_or_default()].to_vec(),
                )),
            }
        }
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&input))) {
            Ok(passed) => accepted += u64::from(passed),
            Err(_) => panic!("{name} panicked on:\n{}", input.escape_ascii()),
        }
    }

    assert!(
        0 < accepted && accepted < ROUNDS,
        "{name} must see both valid and invalid inputs"
    );
}

#[test]
fn no_reader_panics() {
    for reader in super::READERS {
        let seeds = (reader.seeds)();
        assert!(
            seeds.iter().any(|seed| (reader.read)(seed)),
            "{} takes none of its seeds",
            reader.name
        );
        fuzz(reader.name, &seeds, reader.read);
    }
}
