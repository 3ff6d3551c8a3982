//! Which of a spec's values may be secrets, by the rows of their keys and by their names.

use std::ops::Range;
use std::path::PathBuf;

use serde_json::Value as Json;
use toml::Spanned;
use toml::de::DeValue;

use super::keys::SPEC;
use super::shape::Shape;
use super::{Data, Value};
use crate::model::Destination;
use crate::report::{HIDDEN, Redactor, closest, names_a_secret, password_of_url};

/// A place in the tree of keys, and whether what stands there may be a secret.
#[derive(Clone, Copy)]
pub struct Sensitivity {
    shape: Shape,
    is_marked: bool,
    is_destination: bool,
    is_url: bool,
}

impl Sensitivity {
    pub const ROOT: Self = Self {
        shape: SPEC,
        is_marked: false,
        is_destination: false,
        is_url: false,
    };

    /// The place for another program's settings.
    pub const FOREIGN: Self = Self {
        shape: Shape::Foreign,
        is_marked: false,
        is_destination: false,
        is_url: false,
    };

    /// The place for a file that is no spec, in which any value may be a secret.
    pub(super) const UNKNOWN: Self = Self {
        shape: Shape::Foreign,
        is_marked: true,
        is_destination: false,
        is_url: false,
    };

    pub fn at(path: &[impl AsRef<str>]) -> Self {
        let names = path.iter().map(AsRef::as_ref);
        names.fold(Self::ROOT, Self::enter)
    }

    fn enter(self, name: &str) -> Self {
        let is_marked = match (self.shape.key(name), self.shape) {
            (Some(row), _) => row.sensitive,
            // The user chooses the name of a node or a file, so that name says nothing about secrets.
            (None, Shape::Named(Shape::Table(_))) => false,
            (None, Shape::Table(_)) => {
                let meant = closest(name, self.shape.keys().map(|key| key.name));
                let meant = meant.and_then(|meant| self.shape.key(meant));
                meant.map_or_else(|| is_foreign_secret(name), |row| row.sensitive)
            }
            (None, Shape::Foreign) => is_foreign_secret(name),
            (None, _) => names_a_secret(name),
        };
        let shape = match self.shape {
            Shape::List(item) => *item,
            shape => shape,
        };
        Self {
            shape: shape.entry(name).unwrap_or(Shape::Foreign),
            is_marked: self.is_marked || is_marked,
            is_destination: name == "ssh" && self.shape.key(name).is_some(),
            is_url: self.is_url || names_a_url(name),
        }
    }

    /// Whether the row or the name of this key, or of one above it, says that it may be a secret.
    pub fn is_marked(self) -> bool {
        self.is_marked
    }

    /// Whether this text must be hidden. The path of a secret file is no secret, unless the file's content was pasted
    /// in its place.
    pub fn hides(self, text: &str) -> bool {
        match self.shape {
            _ if self.is_url && has_odd_password(text) => true,
            Shape::File => text.contains(['\n', '"']),
            _ => self.is_marked || (self.is_destination && Destination::holds_password(text)),
        }
    }

    /// Whether kubebale passes the value on without knowing what it means.
    pub fn is_free_form(self) -> bool {
        matches!(
            self.shape,
            Shape::Foreign | Shape::Scalar | Shape::List(Shape::Scalar)
        )
    }

    /// Returns the value with its secrets hidden.
    pub fn shown(self, value: &Json) -> Json {
        match value {
            Json::Object(fields) => fields
                .iter()
                .map(|(name, field)| (name.clone(), self.enter(name).shown(field)))
                .collect(),
            Json::Array(items) => items.iter().map(|item| self.shown(item)).collect(),
            Json::String(text) if ["true", "false"].contains(&text.as_str()) => value.clone(),
            Json::String(text) if self.hides(text) => HIDDEN.into(),
            Json::String(text) => {
                let mut redactor = Redactor::default();
                redactor.add_possible_roots(text);
                redactor.redact(text).into()
            }
            _ => value.clone(),
        }
    }

    /// Collects the place and the text of each secret in a layer, which may have been parsed only in part.
    pub(super) fn find(
        self,
        value: &Spanned<DeValue<'_>>,
        found: &mut Vec<(Range<usize>, String)>,
    ) {
        match value.get_ref() {
            DeValue::Table(table) => {
                for (name, entry) in table {
                    self.enter(name.get_ref()).find(entry, found);
                }
            }
            DeValue::Array(items) => items.iter().for_each(|item| self.find(item, found)),
            DeValue::String(text)
                if self.hides(text) || self.has_escaped_login(text, value.span()) =>
            {
                found.push((value.span(), text.to_string()));
            }
            DeValue::String(_) | DeValue::Boolean(_) => {}
            _ if self.is_marked => found.push((value.span(), String::new())),
            _ => {}
        }
    }

    /// TOML's escapes can spell a URL so that its line does not look like one.
    fn has_escaped_login(self, text: &str, span: Range<usize>) -> bool {
        self.is_url && span.len() > text.len() + "\"\"".len() && password_of_url(text).is_some()
    }

    /// Collects the files that sensitive keys name.
    pub fn find_files(self, value: &Value, found: &mut Vec<PathBuf>) {
        match &value.data {
            Data::Path(typed, folder) if self.is_marked => found.push(folder.join(typed)),
            Data::List(items) => items.iter().for_each(|item| self.find_files(item, found)),
            _ => {
                for (name, entry) in value.entries() {
                    self.enter(name).find_files(entry, found);
                }
            }
        }
    }
}

fn names_a_url(name: &str) -> bool {
    const PARTS: [&str; 8] = [
        "proxy", "url", "endpoint", "mirror", "registry", "server", "source", "payload",
    ];
    let name = name.to_lowercase();
    !["api-server", "kube-proxy"].contains(&name.as_str())
        && PARTS.iter().any(|part| name.contains(part))
}

/// Whether a URL has a password that redaction might miss within a message, so that the whole URL must be hidden.
fn has_odd_password(url: &str) -> bool {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-._~%".contains(letter);
    password_of_url(url).is_some_and(|password| {
        let start = url[..password.start - 1].split_once("://");
        !start.is_some_and(|(_, user)| user.chars().chain(url[password].chars()).all(is_plain))
    })
}

/// Another program's `env` is no less secret than the spec's own.
fn is_foreign_secret(name: &str) -> bool {
    ["env", "vars", "content"].contains(&name) || names_a_secret(name)
}
