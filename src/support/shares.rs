//! Divides a size limit among files.

/// This many bytes cover a file's headers and padding in a tar archive, even with a long name.
const OVERHEAD: u64 = 2560;
/// A shorter end of a log is not worth its overhead.
const LEAST: u64 = 4096;

/// The most bytes that each file may keep, so that all of them take at most `budget` in an archive. Small files stay
/// whole, and the large ones share the rest equally. The list ends early if there is no room for the last files.
pub fn shares(sizes: &[u64], budget: u64) -> Vec<u64> {
    let needed = |sizes: &[u64], cap: u64| -> u64 {
        sizes.iter().map(|size| OVERHEAD + cap.min(*size)).sum()
    };
    let mut used = 0;
    let fitting = sizes.iter().take_while(|size| {
        used += needed(&[**size], LEAST);
        used <= budget
    });
    let sizes = &sizes[..fitting.count()];
    let (mut cap, mut too_much) = (LEAST, budget.saturating_add(1));
    while cap + 1 < too_much {
        let middle = cap.midpoint(too_much);
        match needed(sizes, middle) <= budget {
            true => cap = middle,
            false => too_much = middle,
        }
    }
    sizes.iter().map(|size| cap.min(*size)).collect()
}

/// Returns the last whole lines that fit. A part of a line could start within a secret, which would then not be found.
pub fn tail(text: &str, most: u64) -> &str {
    let excess = (text.len() as u64).saturating_sub(most) as usize;
    let Some(before) = excess.checked_sub(1) else {
        return text;
    };
    let end_of_line = memchr::memchr(b'\n', &text.as_bytes()[before..]);
    end_of_line.map_or("", |end| &text[before + end + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_files_stay_whole_and_the_last_go_first() {
        let budget = 3 * OVERHEAD + 20_010;
        assert_eq!(shares(&[10, 50_000, 30_000], budget), [10, 10_000, 10_000]);
        assert_eq!(shares(&[10, 20], budget), [10, 20]);
        assert_eq!(shares(&[9000; 9], 2 * (OVERHEAD + LEAST)), [LEAST; 2]);
        assert_eq!(shares(&[1], 0), [0; 0]);
    }

    #[test]
    fn a_tail_has_only_whole_lines() {
        for (most, kept) in [
            (8, "aé\nbcd\n"),
            (7, "bcd\n"),
            (4, "bcd\n"),
            (3, ""),
            (0, ""),
        ] {
            assert_eq!(tail("aé\nbcd\n", most), kept, "{most}");
        }
    }
}
