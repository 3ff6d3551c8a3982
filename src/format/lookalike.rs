//! Characters that web pages and word processors put in, and that look like the right ones.

/// Returns advice on the first such character in a line, if there is one.
pub fn lookalike_fix(line: &str) -> Option<String> {
    let is_lookalike =
        |letter: &char| "“”‘’".contains(*letter) || (letter.is_whitespace() && !letter.is_ascii());
    let code = u32::from(line.chars().find(is_lookalike)?);
    Some(format!(
        "has U+{code:04X}: type a plain space or quote in its place"
    ))
}
