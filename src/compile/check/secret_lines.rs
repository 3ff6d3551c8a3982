//! Finds secrets in a text of unknown format, or in the comments of one, line by line.

use super::secret_words::{Field, is_literal, takes_a_secret};
use crate::report::secret_names::is_among;
use crate::report::{holds_login, holds_private_key};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lines {
    All,
    Comments,
}

/// A line, or the comment that ends one.
struct Line<'a> {
    number: usize,
    /// The line's text, without its indentation and its comment signs.
    text: &'a str,
    column: usize,
    is_comment: bool,
}

struct Assignment<'a> {
    name: &'a str,
    /// The value is empty where prose or code follows the name.
    value: &'a str,
    /// Everything that follows the `:` or `=`.
    rest: &'a str,
}

/// Describes each place that holds a secret. `secrets` are the names of the Secrets that the cluster is known to
/// have.
pub fn secrets_in_lines(text: &str, wanted: Lines, secrets: &[&str]) -> Vec<String> {
    let lines = lines(text);
    let is_wanted = |line: &Line<'_>| line.is_comment || wanted == Lines::All;
    let mut places = Vec::new();
    for document in lines.split(|line| line.text == "---") {
        let mut found = named_values(document, secrets);
        found.extend(values_of_a_secret(document));
        found.retain(|(line, _)| is_wanted(line));
        places
            .extend((found.iter()).map(|(line, name)| format!("`{name}` in line {}", line.number)));
    }
    places.dedup();
    let texts = lines
        .iter()
        .filter(|line| is_wanted(line))
        .map(|line| line.text);
    let whole = match wanted {
        Lines::All => text.to_owned(),
        Lines::Comments => Vec::from_iter(texts).join("\n"),
    };
    if holds_private_key(whole.as_bytes()) {
        places.push("a private key".into());
    } else if places.is_empty() && holds_login(whole.as_bytes()) {
        places.push("a login".into());
    }
    places
}

fn lines(text: &str) -> Vec<Line<'_>> {
    let mut all = Vec::new();
    for (whole, number) in text.lines().zip(1..) {
        let is_comment =
            whole.trim_start().starts_with(['#', ';']) || whole.trim_start().starts_with("//");
        let parts = whole.split_once(" # ").filter(|_| !is_comment);
        let (code, comment) = parts.unwrap_or((whole, ""));
        let text = match is_comment {
            true => code.trim_start_matches([' ', '\t', '#', ';', '/']),
            false => code.trim_start(),
        };
        let parts = [
            (text, code.len() - text.len(), is_comment),
            (comment, code.len(), true),
        ];
        for (text, column, is_comment) in parts.into_iter().filter(|it| !it.0.is_empty()) {
            all.push(Line {
                number,
                text: text.trim(),
                column,
                is_comment,
            });
        }
    }
    all
}

/// Finds each value whose name says that it is a secret.
fn named_values<'a>(lines: &'a [Line<'a>], secrets: &[&str]) -> Vec<(&'a Line<'a>, &'a str)> {
    let mut found = Vec::new();
    let mut variable = None;
    let mut flag = None;
    let mut table = (0, "");
    for line in lines {
        let above = if line.column > table.0 { table.1 } else { "" };
        match line.text.strip_suffix(':') {
            Some(name) if !name.contains(' ') => table = (line.column, name),
            _ => table.1 = above,
        }
        let mut fields = Vec::new();
        for Assignment { name, value, .. } in assignments(line) {
            // A container's `env` gives the name and the value on separate lines.
            fields.push((variable.filter(|_| name == "value").unwrap_or(name), value));
            if name != "value" {
                variable = (name == "name").then_some(value);
            }
        }
        let words = line
            .text
            .split([' ', '\t', ',', '[', ']'])
            .map(|it| it.trim_matches(['"', '\'']));
        let words = Vec::from_iter(words.filter(|word| !["", "-", "\\"].contains(word)));
        for (index, word) in words.iter().enumerate() {
            let is_prose = line.is_comment && is_plain_word(word) && index + 1 < words.len();
            let open_flag =
                flag.filter(|_| !word.starts_with(['-', '|', '&', '>', '<']) && !is_prose);
            fields.extend(open_flag.map(|flag| (flag, *word)));
            // A list goes on in the next line, and a command only after a backslash.
            let goes_on = index + 1 < words.len() || words.len() == 1 || line.text.ends_with('\\');
            flag = Some(*word).filter(|word| goes_on && takes_a_secret(word));
        }
        if let [name, value] = words[..]
            && is_among(
                name,
                "requirepass masterauth auth_pass rootpw bindpw password",
            )
            && !(line.is_comment && is_plain_word(value))
        {
            fields.push((name, value));
        }
        for (name, value) in fields {
            let parent = name.rsplit_once('.').map_or(above, |(parent, _)| parent);
            if (Field {
                parent,
                name,
                value,
            })
            .gives_a_secret(secrets)
            {
                found.push((line, name));
            }
        }
    }
    found
}

/// The entries of a Secret that cannot be parsed, since it is in a comment or a template.
fn values_of_a_secret<'a>(lines: &'a [Line<'a>]) -> Vec<(&'a Line<'a>, &'a str)> {
    let has_kind = |line: &&Line<'_>| {
        assignments(line)
            .iter()
            .any(|it| (it.name, it.value) == ("kind", "Secret"))
    };
    let columns = Vec::from_iter(lines.iter().filter(has_kind).map(|line| line.column));
    let mut found = Vec::new();
    let mut open_table = None;
    for line in lines.iter().filter(|_| !columns.is_empty()) {
        let all = assignments(line);
        open_table = open_table.filter(|column| line.column > *column);
        let mut entries = if open_table.is_some() { &all[..] } else { &[] };
        let table = all
            .iter()
            .position(|it| is_among(it.name, "data stringData"));
        if let Some(at) = table.filter(|_| columns.contains(&line.column)) {
            let after = all[at]
                .rest
                .split_once('}')
                .map_or(0, |(_, after)| after.len());
            let inline = all[at + 1..]
                .iter()
                .take_while(|it| it.rest.len() > after)
                .count();
            entries = &all[at + 1..][..inline];
            open_table = Some(line.column);
        }
        let is_given = |it: &&Assignment<'_>| is_literal(it.value) || it.rest.starts_with('|');
        // What follows a key may be a part of its value, so the finding names only the table.
        found.extend(entries.iter().find(is_given).map(|_| (line, "data")));
    }
    found
}

fn is_plain_word(word: &str) -> bool {
    word.trim_end_matches(['.', ','])
        .chars()
        .all(char::is_alphabetic)
}

/// Finds the name before each `:` and `=` of a line, and the value after it.
fn assignments<'a>(line: &Line<'a>) -> Vec<Assignment<'a>> {
    /// No name or value matters beyond this length, and the bound keeps a long line from taking quadratic time.
    const REACH: usize = 200;
    const PADDING: [char; 5] = [' ', '\t', '"', '\'', '\\'];
    let text = line.text;
    let is_in_name = |letter: char| letter.is_alphanumeric() || "-_./".contains(letter);
    let assignment = |(at, sign): (usize, &str)| {
        let before = &text[text.floor_char_boundary(at.saturating_sub(REACH))..at];
        let rest = &text[at + 1..];
        let after = &rest[..rest.floor_char_boundary(REACH)];
        let named = before.trim_end_matches(PADDING);
        let lead = named.trim_end_matches(is_in_name);
        let starts_entry = (lead.trim_end_matches(PADDING).chars().next_back())
            .is_none_or(|it| "-{[,".contains(it));
        let is_spaced = after.starts_with(PADDING);

        let start = after.trim_start_matches(PADDING);
        let is_quoted = after[..after.len() - start.len()].contains(['"', '\'']);
        // A shell's `${NAME:-value}` has a default.
        let default = start.strip_prefix('-').filter(|_| lead.ends_with("${"));
        let start = default.unwrap_or(start);
        let end = start.find(|it: char| it.is_whitespace() || "\"',}=".contains(it));
        let (value, tail) = start.split_at(end.unwrap_or(start.len()));

        // A colon within one word assigns nothing, as in `system:token:name` and `token:8080`.
        let is_one_word =
            sign == ":" && !is_spaced && named == before && default.is_none() && !lead.is_empty();
        let goes_on = tail.starts_with(' ') && tail.trim_start().starts_with(char::is_alphanumeric);
        let is_prose =
            sign == ":" && goes_on && is_plain_word(value) && (line.is_comment || !starts_entry);
        let is_code = is_spaced && value.contains(['(', '[']);
        let is_open = value.starts_with(['{', '<', '%'])
            || (!is_quoted && value.starts_with(['[', '(', '`', ':']));
        let is_empty_text = ["\"\"", "''"]
            .iter()
            .any(|it| after.trim_start().starts_with(it));
        let is_none =
            is_one_word || is_open || is_empty_text || (!is_quoted && (is_prose || is_code));
        Assignment {
            name: &named[lead.len()..],
            value: if is_none { "" } else { value },
            rest: rest.trim_start(),
        }
    };
    text.match_indices([':', '=']).map(assignment).collect()
}
