//! The changed lines of a file. A file that may hold a secret, before or after the change, shows none.

use similar::TextDiff;

use crate::bundle::Bundle;
use crate::model::{below, layout};
use crate::report::may_hold_a_secret;

const CONTEXT: usize = 2;
const MOST_LINES: usize = 400;

/// Returns the lines of a unified diff. `None` stands for a file that is absent.
pub fn changed(old: Option<&[u8]>, new: Option<&[u8]>) -> Option<Vec<String>> {
    let old = text(old)?;
    let new = text(new)?;
    let diff = TextDiff::from_lines(&old, &new);
    let mut unified = diff.unified_diff();
    let mut lines = Vec::new();
    for hunk in unified.context_radius(CONTEXT).iter_hunks() {
        lines.extend(hunk.to_string().lines().map(str::to_owned));
    }
    if lines.len() > MOST_LINES {
        let rest = lines.split_off(MOST_LINES);
        lines.push(format!("@@ and {} more lines @@", rest.len()));
    }
    (!lines.is_empty()).then_some(lines)
}

fn text(bytes: Option<&[u8]>) -> Option<String> {
    let Some(bytes) = bytes else {
        return Some(String::new());
    };
    let text = str::from_utf8(bytes).ok()?;
    is_quotable(text).then(|| without_checksums(text))
}

pub fn is_quotable(text: &str) -> bool {
    !text.contains('\0') && !may_hold_a_secret(&without_checksums(text))
}

/// Removes checksum annotations. They change with other files, including secret ones, and tell a reader nothing.
fn without_checksums(text: &str) -> String {
    let is_checksum = |line: &&str| line.trim_start_matches([' ', '"']).starts_with("checksum/");
    let lines = text.split_inclusive('\n');
    lines.filter(|line| !is_checksum(line)).collect()
}

/// Whether a file is known not to come from a secret. An archive does not record where a file came from, so this holds
/// only for a public archive's files, and for those that kubebale alone writes.
pub fn is_non_secret_in(bundle: &Bundle, path: &str) -> bool {
    let path = format!("/{path}");
    let is_built_in_manifest = below(&path, layout::BOOTSTRAP).is_some_and(|name| {
        let number = name.trim_start_matches('/').split('-').next();
        number.is_some_and(|number| number.parse::<u8>().is_ok_and(|number| number < 50))
    });
    bundle.manifest.kind.is_public()
        || is_built_in_manifest
        || below(&path, layout::API_SERVER) == Some("/audit-policy.yaml")
}
