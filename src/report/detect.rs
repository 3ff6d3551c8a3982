//! Recognises a secret by its form, or by its name.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::password::url_passwords;
use super::spelling::fold;

/// Whether a flag's or a field's name says that its value is a secret.
pub fn names_a_secret(name: &str) -> bool {
    const ANYWHERE: [&str; 3] = ["password", "passwd", "passphrase"];
    const ENDINGS: [&str; 11] = [
        "secret",
        "token",
        "credential",
        "credentials",
        "header",
        "headers",
        "apikey",
        "accesskey",
        "secretkey",
        "privatekey",
        "keydata",
    ];
    let name = fold(name);
    // The API server's `--requestheader-*` flags list only the names of headers.
    if name.starts_with("requestheader") {
        return false;
    }
    ["auth", "auths"].contains(&name.as_str())
        || ANYWHERE.iter().any(|word| name.contains(word))
        || ENDINGS.iter().any(|word| name.ends_with(word))
}

/// Whether a text that is about to be quoted may hold a secret. In doubt, the answer is yes.
pub fn may_hold_a_secret(text: &str) -> bool {
    const SECRET_KINDS: [&str; 3] = ["Secret", "EncryptionConfiguration", "Config"];
    // In a pod, these fields start a table that only refers to a secret.
    const REFERENCES: [&str; 2] = ["secret", "serviceAccountToken"];
    let has_values = assignments(text).any(|(name, _)| name == "value");
    let is_secret = |(name, value): (&str, &str)| match name {
        "kind" => SECRET_KINDS.contains(&value),
        "contexts" => true,
        // A container's `env` has the name and the value in separate fields.
        "name" => has_values && names_a_secret(value),
        _ if value.is_empty() && REFERENCES.contains(&name) => false,
        _ => names_a_secret(name) && !["true", "false"].contains(&value),
    };
    holds_private_key(text.as_bytes())
        || holds_login(text.as_bytes())
        || !url_passwords(text).is_empty()
        || possible_roots(text).next().is_some()
        || assignments(text).any(is_secret)
}

/// The word on each side of every `:` and `=`, whatever the file's format.
fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    const PADDING: [char; 5] = [' ', '\t', '"', '\'', '\\'];
    let ends_name = |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter);
    let ends_value = |letter: char| letter.is_whitespace() || "\"',}:=".contains(letter);
    text.match_indices([':', '=']).filter_map(move |(at, _)| {
        let before = text[..at].trim_end_matches(PADDING);
        let after = text[at + 1..].trim_start_matches(PADDING);
        before
            .rsplit(ends_name)
            .next()
            .zip(after.split(ends_value).next())
    })
}

/// Returns a file's text, in any 8-bit encoding. Programs are left out, since many hold the words that a key starts with.
fn text_of(bytes: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(bytes))
}

/// Whether the bytes hold a private key in PEM, in PEM within base64, in DER, or in the form of `age`.
pub fn holds_private_key(bytes: &[u8]) -> bool {
    let Some(text) = text_of(bytes) else {
        return is_der_key(bytes);
    };
    // A script may name the header, and then no key follows it.
    let has_body = |body: &Range<usize>| {
        let rest = text[body.start..].trim_start();
        rest.is_empty() || rest.starts_with(|next: char| next.is_alphanumeric() || next == '\\')
    };
    key_bodies(&text).iter().any(has_body)
        || text.contains("client-key-data")
        || text.contains("AGE-SECRET-KEY-1")
        || has_encoded_key(&text)
        || is_der_key(bytes)
}

fn has_encoded_key(text: &str) -> bool {
    const ENCODED_BEGIN: &str = "LS0tLS1CRUdJTi";
    const ENCODED_HEADER_LENGTH: usize = 52;
    text.match_indices(ENCODED_BEGIN).any(|(start, _)| {
        let header = text.get(start..start + ENCODED_HEADER_LENGTH);
        let header = header.and_then(|header| BASE64_STANDARD.decode(header).ok());
        header.is_some_and(|header| String::from_utf8_lossy(&header).contains("PRIVATE KEY"))
    })
}

/// PKCS #1, PKCS #8 and SEC 1 are each a sequence that starts with the version 0 or 1.
fn is_der_key(bytes: &[u8]) -> bool {
    let ([0x30, 0x82, _, _, fields @ ..] | [0x30, 0x81, _, fields @ ..] | [0x30, _, fields @ ..]) =
        bytes
    else {
        return false;
    };
    matches!(fields, [0x02, 0x01, 0 | 1, 0x02 | 0x04 | 0x30, ..])
}

/// Whether a file holds a registry's login, as docker's `config.json` or containerd's `hosts.toml` does, or a URL's password.
pub fn holds_login(bytes: &[u8]) -> bool {
    let Some(text) = text_of(bytes) else {
        return false;
    };
    let is_filled_in = |value: &str| {
        value.starts_with(|first: char| !first.is_whitespace() && !"\"'${<%".contains(first))
    };
    let lower = text.to_lowercase();
    let dense: String = lower.split_whitespace().collect();
    let has_value = |text: &str, label: &str| text.split(label).skip(1).any(is_filled_in);
    let fields = ["auth", "password", "identitytoken", "registrytoken"];
    let is_docker = fields
        .iter()
        .any(|field| has_value(&dense, &format!("\"{field}\":\"")));
    let is_header = |line: &str| {
        line.contains("authorization") && (has_value(line, "bearer ") || has_value(line, "basic "))
    };
    let mut passwords = url_passwords(&text).into_iter();
    is_docker
        || lower.lines().any(is_header)
        || passwords.any(|password| is_filled_in(&text[password]))
}

/// What follows the header of each private key in PEM, up to its footer or to the end of the quoted text.
pub(super) fn key_bodies(text: &str) -> Vec<Range<usize>> {
    const BEGIN: &str = "-----BEGIN";
    let mut bodies = Vec::new();
    for (begin, _) in text.match_indices(BEGIN) {
        let label_start = begin + BEGIN.len();
        let Some((label, rest)) = text[label_start..].split_once("-----") else {
            break;
        };
        if label.contains("PRIVATE KEY") && !label.contains('\n') {
            let start = text.len() - rest.len();
            let body = rest.split_once("-----").map_or(rest, |(body, _)| body);
            let length = body.find(['"', '\'', '`']).unwrap_or(body.len());
            bodies.push(start..start + length);
        }
    }
    bodies
}

/// Each run of letters and digits that is as long as a root secret.
pub fn long_words(text: &str) -> impl Iterator<Item = &str> {
    const LENGTH: usize = 64;
    text.split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| word.len() >= LENGTH)
}

/// The words of a user's input that may be a root secret. A digest, which looks the same, is labelled or in a path.
pub fn possible_roots(text: &str) -> impl Iterator<Item = &str> {
    let is_digest = |line: &str| {
        let line = line.to_lowercase();
        line.contains("sha256") || line.contains("sha512")
    };
    let parts = text.lines().filter(move |line| !is_digest(line));
    parts
        .flat_map(|line| line.split([' ', '"', '\'', '=']))
        .filter(|part| !part.contains('/'))
        .flat_map(long_words)
}
