//! Keeps control characters from the terminal.

/// Replaces control characters, so that text from an archive cannot send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Replaces the control characters in a line of a file, but keeps its tabs.
pub fn harmless(line: &str) -> String {
    line.replace(|letter: char| letter.is_control() && letter != '\t', "?")
}
