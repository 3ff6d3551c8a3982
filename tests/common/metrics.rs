//! Reads what `status --prometheus` prints.

use std::collections::BTreeMap;

/// Each value by its name and labels, without `kubebale_`.
#[track_caller]
pub fn samples(text: &str) -> BTreeMap<String, f64> {
    let sample = |line: &str| {
        let (name, value) = line.strip_prefix("kubebale_")?.rsplit_once(' ')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| sample(line).expect(line)).collect()
}
