//! Finds secrets in what is about to be published. Unlike `report::may_hold_a_secret`, it has to be fairly sure,
//! since what it finds is refused.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Regex};
use serde_json::Value as Json;

use super::secret_lines::{Lines, secrets_in_lines};
use super::secret_words::{Field, is_literal, takes_a_secret};
use crate::api::flatten;
use crate::catalog::kinds::{group_and_kind, is_crd};
use crate::format::yaml;
use crate::report::holds_private_key;

/// The secrets of one object, or those of a file that belong to no object.
pub struct Found {
    /// The object that holds the secrets, written as `Kind/name`.
    pub object: Option<String>,
    /// Descriptions of the fields and lines that hold a secret. None of them quotes a value.
    pub places: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Finder<'a> {
    /// The names of the Secrets that the cluster is known to have.
    secrets: &'a [&'a str],
    /// How many documents this one is embedded in.
    depth: usize,
}

impl<'a> Finder<'a> {
    pub fn knowing(secrets: &'a [&'a str]) -> Self {
        Self { secrets, depth: 0 }
    }

    /// Searches a file of any format, which may be a template.
    pub fn in_file(self, bytes: &[u8]) -> Vec<Found> {
        const DEEPEST: usize = 4;
        let apart = |places| Found {
            object: None,
            places,
        };
        let mut all = Vec::new();
        if is_key_store(bytes) {
            all.push(apart(vec!["a key store".into()]));
        } else if let Some(text) = text_of(bytes) {
            let text = without_placeholders(&text);
            match tables_in(&text).filter(|_| self.depth < DEEPEST) {
                Some(tables) => {
                    all.extend(flatten(&tables).into_iter().map(|it| self.in_object(it)));
                    all.push(apart(self.in_comments(&text)));
                }
                None => all.push(apart(secrets_in_lines(&text, Lines::All, self.secrets))),
            }
        } else if holds_private_key(bytes) {
            all.push(apart(vec!["a private key".into()]));
        }
        all.retain(|found| !found.places.is_empty());
        all
    }

    /// Searches the comments of a text, since a file is baked with its comments.
    pub fn in_comments(self, text: &str) -> Vec<String> {
        secrets_in_lines(&without_placeholders(text), Lines::Comments, self.secrets)
    }

    pub fn in_object(self, object: &Json) -> Found {
        let mut places = Vec::new();
        if group_and_kind(object) == Some(("", "Secret")) {
            for table in ["data", "stringData"] {
                let entries = object[table].as_object().into_iter().flatten();
                let filled = entries.filter(|(_, value)| is_filled(value));
                places.extend(filled.map(|(name, _)| format!("`{table}.{name}`")));
            }
        }
        // A CRD's schema describes passwords, and gives none.
        if places.is_empty() && !is_crd(object) {
            places = self.in_values(object);
        }
        let names = object["kind"]
            .as_str()
            .zip(object["metadata"]["name"].as_str());
        Found {
            object: names.map(|(kind, name)| format!("{kind}/{name}")),
            places,
        }
    }

    pub fn in_values(self, values: &Json) -> Vec<String> {
        let mut places = Vec::new();
        self.visit(values, ["", ""], "", &mut places);
        places
    }

    fn visit(self, value: &Json, [parent, name]: [&str; 2], path: &str, places: &mut Vec<String>) {
        match value {
            Json::Object(fields) => {
                for (key, field) in fields {
                    // A container's `env` gives the name and the value in separate fields.
                    let variable = value["name"].as_str().filter(|_| key == "value");
                    let key = variable.unwrap_or(key);
                    // A line of another format can be parsed as a YAML key. If it holds a secret, the finding must
                    // not quote it.
                    if key.contains(['=', ':']) && !self.deeper().in_file(key.as_bytes()).is_empty()
                    {
                        places.push("a field's name".into());
                        continue;
                    }
                    let path = if path.is_empty() {
                        key.to_owned()
                    } else {
                        format!("{path}.{key}")
                    };
                    self.visit(field, [name, key], &path, places);
                }
            }
            Json::Array(items) => {
                let mut flag = None;
                for (index, item) in items.iter().enumerate() {
                    let is_flag = item.as_str().is_some_and(|it| it.starts_with('-'));
                    let name = flag.filter(|_| !is_flag).unwrap_or(name);
                    self.visit(item, [parent, name], &format!("{path}[{index}]"), places);
                    flag = item.as_str().filter(|it| takes_a_secret(it));
                }
            }
            Json::String(text) if self.is_given([parent, name], text) => {
                places.push(format!("`{path}`"))
            }
            Json::Number(number) if self.is_given([parent, name], &number.to_string()) => {
                places.push(format!("`{path}`"));
            }
            _ => {}
        }
    }

    fn is_given(self, [parent, name]: [&str; 2], text: &str) -> bool {
        let value = &*without_placeholders(text);
        let decoded = (parent == "binaryData").then(|| BASE64_STANDARD.decode(text).ok());
        let content = decoded.flatten().map_or(text.as_bytes().into(), Cow::Owned);
        Field {
            parent,
            name,
            value,
        }
        .gives_a_secret(self.secrets)
            || !self.deeper().in_file(&content).is_empty()
    }

    fn deeper(self) -> Self {
        Self {
            depth: self.depth + 1,
            ..self
        }
    }
}

/// Whether an entry of a Secret has a value. One that a template or a script fills in does not count.
fn is_filled(value: &Json) -> bool {
    match value.as_str() {
        Some(text) if text.contains('\n') => !text.trim().is_empty() && text.trim() != FILLED_IN,
        Some(text) => !text.is_empty() && (is_literal(text) || !text.starts_with('$')),
        None => !value.is_null(),
    }
}

/// Parses a text, if all of its documents are YAML or JSON tables. A single line is not parsed as YAML, since prose
/// would often pass for a table.
fn tables_in(text: &str) -> Option<Vec<Json>> {
    let is_likely = text.contains(':') && (text.trim().contains('\n') || text.starts_with('{'));
    let documents = is_likely.then(|| yaml::read(text).ok()).flatten()?;
    let has_only_tables = !documents.is_empty() && documents.iter().all(Json::is_object);
    has_only_tables.then_some(documents)
}

/// This replaces a placeholder. It reads as a shell variable, and is plain text in any format.
const FILLED_IN: &str = "$FILLED";

/// Makes variables of `{{ … }}` and `__NAME__`, and comments of a template's other tags. Lines keep their numbers.
fn without_placeholders(text: &str) -> Cow<'_, str> {
    static TAGS: LazyLock<Option<[Regex; 2]>> = LazyLock::new(|| {
        let tag = Regex::new(r"\{\{.*?\}\}|\b__[A-Z][A-Z0-9_]*__\b|(?m:\{[%#](.*?)[%#]\}[ \t]*$)");
        let fallback = Regex::new(r#"(?:\bdefault\(|\bor )\s*["']([^"']+)["']"#);
        Some([tag.ok()?, fallback.ok()?])
    });
    let Some([tag, fallback]) = &*TAGS else {
        return text.into();
    };
    tag.replace_all(text, |tag: &Captures<'_>| {
        match (tag.get(1), fallback.captures(&tag[0])) {
            (Some(statement), _) => format!(" # {}", statement.as_str()),
            (None, Some(fallback)) => fallback[1].to_owned(),
            (None, None) => FILLED_IN.to_owned(),
        }
    })
}

/// Decodes a text, or returns `None` for binary data. Of UTF-16 and UTF-32 only the ASCII letters come out right,
/// which is enough.
fn text_of(bytes: &[u8]) -> Option<String> {
    const MARKS: [&[u8]; 4] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff"];
    let unmarked = MARKS.iter().find_map(|mark| bytes.strip_prefix(*mark));
    let is_plain = |byte: &u8| *byte == 0 || byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let head = &bytes[..bytes.len().min(256)];
    let is_wide = head.contains(&0) && head.iter().all(is_plain);
    (unmarked.is_some() || is_wide || !bytes.contains(&0)).then(|| {
        let mut narrow = unmarked.unwrap_or(bytes).to_vec();
        narrow.retain(|byte| ![0, b'\r'].contains(byte));
        String::from_utf8_lossy(&narrow).into_owned()
    })
}

/// Recognizes Java's JKS and JCEKS, and PKCS #12, which is a DER sequence that starts with the version 3.
fn is_key_store(bytes: &[u8]) -> bool {
    let fields = match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => return true,
        [0x30, length @ 0x80..=0x84, rest @ ..] => rest.get(usize::from(length - 0x80)..),
        _ => None,
    };
    matches!(fields, Some([0x02, 0x01, 0x03, 0x30, ..]))
}

#[cfg(test)]
mod tests {
    use super::Finder;

    fn places(text: &str) -> Vec<String> {
        let all = Finder::default().in_file(text.as_bytes());
        all.into_iter().flat_map(|found| found.places).collect()
    }

    /// Returns a text in three forms: alone, within a table, and in a comment.
    fn forms(text: &str) -> [String; 3] {
        let comment = text.replace('\n', "\n# ");
        [
            text.to_owned(),
            format!("a: b\n{text}\n"),
            format!("a: b\n# {comment}\n"),
        ]
    }

    #[test]
    fn a_secret_is_found_and_not_repeated() {
        for text in [
            "password=s3cr3t",
            "password:s3cr3t",
            "export PGPASSWORD='s3cr3t'",
            "db.password = s3cr3t",
            "DB_PASSWORD_2: s3cr3t",
            "DB_PASS: s3cr3t",
            "SECRET_KEY_BASE: s3cr3t",
            "clientSecret: s3cr3t-ca",
            "webhook-secret: s3cr3t",
            "secretKey: s3cr3t",
            "tls:\n  keyPassword: s3cr3t",
            "the admin password: s3cr3t (change it)",
            "requirepass s3cr3t",
            "run: login --password s3cr3t --quiet",
            "args: ['--password', 's3cr3t']",
            "args:\n- --requirepass\n- s3cr3t",
            "args:\n- --token=s3cr3t",
            "env:\n- name: DB_PASSWORD\n  value: s3cr3t",
            "env:\n- name: DB_PASSWORD\n  # value: s3cr3t",
            "PASSWORD=${PASSWORD:-s3cr3t}",
            "password: {{ node.vars.word | default('s3cr3t') }}",
            "{% set password = 's3cr3t' %}",
            "url: postgres://app:s3cr3t@db/app",
            "Authorization: Bearer s3cr3t",
            "apiVersion: v1\ndata:\n  licence: s3cr3t\nkind: Secret",
            "apiVersion: v1\nkind: Secret\nstringData: {licence: s3cr3t}",
            "apiVersion: v1\nkind: Secret\nstringData:\n  # licence: s3cr3t",
        ] {
            for form in forms(text) {
                let places = places(&form).concat();
                assert!(
                    !places.is_empty() && !places.contains("s3cr3t"),
                    "{form}\n{places}"
                );
            }
        }
    }

    #[test]
    fn what_describes_or_names_a_secret_is_none() {
        for text in [
            "cert-manager.io/inject-ca-from-secret: ns/name",
            "nginx.ingress.kubernetes.io/auth-secret: basic-auth",
            "ALLOW_EMPTY_PASSWORD: \"no\"",
            "env:\n- name: ALLOW_EMPTY_PASSWORD\n  value: \"yes\"",
            "DB_PASSWORD: \"$(POSTGRES_PASSWORD)\"",
            "password_encryption = scram-sha-256",
            "\"k8s_auth_token\": \"__SERVICEACCOUNT_TOKEN__\"",
            "\"password\": \"__PASSWORD__\"",
            "args:\n- --webhook-secret=kube-system/tls",
            "args: [--password-file, /run/p, --no-password, host, --token, --quiet]",
            "tls:\n  secret: my-tls",
            "existingSecret:\n  password: password",
            "passwordSecret: db",
            "checksum/secret: 4f2a",
            "# Create the token: kubectl create token x",
            "# Pass --token to log in",
            "TOKEN=$(cat /run/token)",
            "PASSWORD=${PASSWORD:?is missing}",
            "token = read_token()",
            "password: '' # set it",
            "password: <your password>",
            "password: {{ node.vars.word | tojson }}",
            "image: example.com/external-secret:v1",
            "url: postgres://app:$(PW)@db/app",
            "apiVersion: v1\nkind: Secret\nstringData: {word: ''}\nmetadata: {name: a}",
            "apiVersion: v1\nkind: Secret\nstringData:\n  word: {{ node.vars.word }}",
        ] {
            for form in forms(text) {
                assert_eq!(places(&form), [""; 0], "{form}");
            }
        }
    }
}
