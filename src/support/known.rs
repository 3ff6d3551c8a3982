//! The texts that must not be in a bundle.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// A shorter setting is too likely to be a word, a number or a switch.
const SHORTEST_SETTING: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct KnownSecrets {
    /// Private keys and encryption keys. They never leave their host.
    #[serde(skip)]
    pub(super) keys: BTreeSet<String>,
    /// Values that are secret whatever they look like.
    pub(super) secrets: BTreeSet<String>,
    /// Values of the user's own that may be secret, such as those of a pod's environment.
    pub(super) settings: BTreeSet<String>,
    /// The names of nodes, pods and other objects. A setting that only repeats one is no secret.
    pub(super) names: BTreeSet<String>,
}

impl KnownSecrets {
    pub fn extend(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.secrets.extend(other.secrets);
        self.settings.extend(other.settings);
        self.names.extend(other.names);
    }

    pub fn add_name(&mut self, name: &str) {
        self.names.insert(name.to_owned());
    }

    pub fn add_key(&mut self, key: &str) {
        self.keys.insert(key.trim().to_owned());
    }

    /// Adds a secret, unless the value is a boolean, is empty or is a script's variable.
    pub(super) fn add_secret(&mut self, value: &str) {
        let is_variable =
            value.ends_with(['}', ')']) && ["${", "$("].iter().any(|it| value.starts_with(it));
        if !is_variable && !["", "true", "false", "null"].contains(&value) {
            self.secrets.insert(value.to_owned());
        }
        // One item of a list, as of a connection string, may be printed alone.
        value.lines().for_each(|line| self.add_setting(line));
        // A registry's login is `user:password` in base64.
        let decoded = BASE64_STANDARD.decode(value.trim_start_matches("Basic "));
        if let Some(login) = decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
            let password = login
                .split_once(':')
                .map_or(&*login, |(_, password)| password);
            self.secrets.insert(password.trim().to_owned());
        }
    }

    pub(super) fn add_setting(&mut self, value: &str) {
        let parts = value.split([',', ';']).chain([value]).map(str::trim);
        let private = parts.filter(|it| it.len() >= SHORTEST_SETTING && !is_ordinary(it));
        let all = private.chain(generated_words(value));
        self.settings.extend(all.map(str::to_owned));
    }

    /// Adds the words that `add_setting` leaves out, from a value within a secret.
    pub(super) fn add_plain_words(&mut self, value: &str) {
        let parts = value.split([',', ';']).map(str::trim);
        let words = parts.filter(|it| it.len() >= SHORTEST_SETTING && is_word(it));
        self.settings.extend(words.map(str::to_owned));
    }

    /// The settings that are neither a name nor a word within one.
    pub(super) fn private_settings(&self) -> impl Iterator<Item = &String> {
        let words = self.names.iter().flat_map(|name| generated_words(name));
        let words: BTreeSet<&str> = words.collect();
        let settings = self.settings.difference(&self.names);
        settings.filter(move |setting| !words.contains(setting.as_str()))
    }
}

/// The words that mix letters and digits, as a password or a token within a longer text does.
fn generated_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.filter(|word| {
        word.len() >= SHORTEST_SETTING
            && word.contains(char::is_alphabetic)
            && word.contains(char::is_numeric)
    })
}

fn is_word(value: &str) -> bool {
    const LONGEST_WORD: usize = 11;
    value.len() <= LONGEST_WORD && value.chars().all(|it| it.is_ascii_lowercase())
}

/// Whether a value is a word, a path, a flag, a URL or an address. Logs are full of these, and say little without them.
fn is_ordinary(value: &str) -> bool {
    let is_plain = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '.' | '-' | ':' | '/');
    let is_address = (value.contains('.') || value.contains("::")) && value.chars().all(is_plain);
    // Base64 may start with a slash too.
    let is_path = value.starts_with('/') && !value.contains(['+', '=']);
    is_word(value) || is_path || value.starts_with("--") || value.contains("://") || is_address
}
