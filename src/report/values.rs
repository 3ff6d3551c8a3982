//! Secrets among a chart's values: whether there is one, and how an error of Helm's may repeat them.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::Value as Json;

use super::detect::names_a_secret;
use super::redact::star;
use super::spelling::fold;

/// Whether a password or a token is given, as opposed to the name of a Secret that holds one.
pub fn gives_a_secret(values: &Json) -> bool {
    let mut is_given = false;
    visit(values, "", &mut |name, text| {
        is_given |= is_secret_field(name)
            && !text.is_empty()
            && !text.starts_with("{{")
            && !text.starts_with("${");
    });
    is_given
}

pub fn is_secret_field(name: &str) -> bool {
    const ANYWHERE: [&str; 4] = ["existing", "pullsecret", "tlssecret", "header"];
    const ENDINGS: [&str; 9] = [
        "name",
        "file",
        "path",
        "ref",
        "length",
        "policy",
        "passwordkey",
        "passwordsecret",
        "credentialssecret",
    ];
    let folded = fold(name);
    let is_reference = ANYWHERE.iter().any(|word| folded.contains(word))
        || ENDINGS.iter().any(|word| folded.ends_with(word));
    let is_secret = names_a_secret(name)
        || ["pass", "pwd", "authorization", "encryptionkey"].contains(&&*folded);
    is_secret && !is_reference
}

/// Calls `take` with each string and number, and with its field's name.
fn visit(value: &Json, name: &str, take: &mut impl FnMut(&str, &str)) {
    match value {
        Json::Object(fields) => {
            for (key, field) in fields {
                // A container's `env` has the name and the value in separate fields.
                let variable = value["name"].as_str().filter(|_| key == "value");
                visit(field, variable.unwrap_or(key), take);
            }
        }
        Json::Array(items) => items.iter().for_each(|item| visit(item, name, take)),
        Json::String(text) if !["true", "false"].contains(&text.as_str()) => take(name, text),
        Json::Number(number) => take(name, &number.to_string()),
        _ => {}
    }
}

/// Stars out the values in a message, also where it has quoted, encoded, split or shortened them.
pub fn hide_values(values: &Json, message: &str) -> String {
    /// A shorter text is hidden only where it is a whole word, since it would match within others.
    const DISTINCT: usize = 5;
    let mut all = BTreeSet::new();
    visit(values, "", &mut |name, text| {
        all.extend(spellings(text, is_secret_field(name)))
    });
    let lower = message.to_ascii_lowercase();
    let mut shown = message.to_owned();
    for spelling in all.iter().map(|spelling| spelling.to_ascii_lowercase()) {
        for (start, _) in lower.match_indices(&spelling) {
            let end = start + spelling.len();
            let is_word = !lower[..start].ends_with(char::is_alphanumeric)
                && !lower[end..].starts_with(char::is_alphanumeric);
            if is_word || spelling.len() >= DISTINCT {
                star(&mut shown, start..end);
            }
        }
    }
    shown
}

fn spellings(text: &str, is_secret: bool) -> Vec<String> {
    /// Go's YAML reader quotes this many bytes of a long value.
    const QUOTED: usize = 7;
    // One or two letters are more likely a line's number than a value.
    let shortest = if is_secret { 1 } else { 3 };
    if text.len() < shortest {
        return Vec::new();
    }
    let mut all = vec![
        text.to_owned(),
        format!("{text:?}").trim_matches('"').to_owned(),
        url::form_urlencoded::byte_serialize(text.as_bytes()).collect(),
        BASE64_STANDARD_NO_PAD.encode(text),
        hex::encode(text),
        format!("{}...", &text[..text.floor_char_boundary(QUOTED)]),
    ];
    all.extend(text.lines().map(|line| line.trim().to_owned()));
    // An escape or a parser may split a value at any punctuation. Plain words of a longer text stay, since Helm's messages use them too.
    let words = text.split(|letter: char| !letter.is_alphanumeric());
    let is_prose = |word: &str| text.contains(' ') && word.chars().all(char::is_lowercase);
    let telling = words.filter(|word| word.len() >= 3 && (is_secret || !is_prose(word)));
    all.extend(telling.map(str::to_owned));
    // Helm reads each number as a float, which Go prints as 1.2345678e+07.
    if let Ok(number) = text.parse::<f64>() {
        all.extend(format!("{number:e}").split('e').next().map(str::to_owned));
    }
    let decoded = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('='));
    all.extend(decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok()));
    all.retain(|spelling| spelling.len() >= shortest);
    all
}
