//! Quoting for the commands that messages advise.

use std::ffi::OsStr;

/// Returns a path or a value as one word of a shell, with quotes only where it needs them.
pub fn shell_argument(value: impl AsRef<OsStr>) -> String {
    let text = value.as_ref().to_string_lossy();
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./+,:@=".contains(letter);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
