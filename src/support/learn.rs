//! Finds the secrets in a node's files and in the cluster's objects. It errs on the side of too many.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value as Json;

use super::KnownSecrets;
use crate::api::flatten;
use crate::catalog::kinds::{group_and_kind, is_crd};
use crate::format::yaml;
use crate::report::secret_names::is_name_of_a_secret;
use crate::report::{fold, holds_private_key, is_secret_field, login_ranges};

/// A name with its value, which is in double quotes, in single quotes or bare.
static ASSIGNMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"([A-Za-z0-9_.-]+)["']?[ \t]*[:=][ \t]*("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s"']+)"#)
        .ok()
});

/// The variables by which the kubelet tells each container the address of a Service.
static SERVICE_LINK: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"_(SERVICE_(HOST|PORT)|PORT_[0-9]+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)$").ok()
});

/// How many documents may be embedded in one another.
const DEEPEST: usize = 4;

/// The context in which a value is found.
#[derive(Clone, Copy)]
struct Place {
    /// The user may have put a secret under any name here. Elsewhere the name shows whether a value is secret.
    is_free_form: bool,
    /// The user has written the file or the object.
    is_users: bool,
    /// The value is a part of a secret, so a plain word may be a password.
    is_in_secret: bool,
    depth: usize,
}

impl Place {
    const KUBEBALES: Self = Self {
        is_free_form: false,
        is_users: false,
        is_in_secret: false,
        depth: 0,
    };
    const USERS: Self = Self {
        is_free_form: true,
        is_users: true,
        is_in_secret: false,
        depth: 0,
    };
}

impl KnownSecrets {
    /// Learns from a file of a node's archive, by its path without a leading `/`.
    pub fn learn_file(&mut self, path: &str, mode: u32, bytes: &[u8]) {
        const OTHERS_READ: u32 = 0o004;
        let is_private = mode & OTHERS_READ == 0;
        match std::str::from_utf8(bytes) {
            Ok(text) if is_pem(text) => self.secret(text, Place::USERS),
            Ok(text) if is_kubebales(&format!("/{path}")) => self.document(text, Place::KUBEBALES),
            Ok(text) if is_private && !text.trim().contains('\n') => {
                self.secret(text, Place::USERS)
            }
            Ok(text) => self.document(text, Place::USERS),
            Err(_) if is_private => self.secret_bytes(bytes, Place::USERS),
            Err(_) => self.document(&String::from_utf8_lossy(bytes), Place::USERS),
        }
    }

    /// Learns from a Secret, as a manifest or the API server has it.
    pub fn learn_secret(&mut self, secret: &Json) {
        self.secret_object(secret, Place::USERS);
    }

    /// Learns from one file of a Secret's volume.
    pub fn learn_secret_entry(&mut self, name: &str, bytes: &[u8]) {
        self.secret_entry(name, bytes, Place::USERS);
    }

    /// Learns from a variable of a program's environment, or an entry of a ConfigMap.
    pub fn learn_variable(&mut self, name: &str, value: &str) {
        self.named(name, value, Place::USERS);
    }

    /// Learns from a variable of a container, which the kubelet may have filled from a Secret.
    pub fn learn_possible_secret(&mut self, name: &str, value: &str) {
        if !SERVICE_LINK
            .as_ref()
            .is_some_and(|link| link.is_match(name))
        {
            self.secret(value, Place::USERS);
        }
    }

    fn secret_object(&mut self, secret: &Json, place: Place) {
        let entries = |table: &str| secret[table].as_object().into_iter().flatten();
        for (name, value) in entries("stringData") {
            let text = value.as_str().map_or(value.to_string(), str::to_owned);
            self.secret_entry(name, text.as_bytes(), place);
        }
        for (name, value) in entries("data") {
            let text = String::from_iter(value.as_str().unwrap_or_default().split_whitespace());
            let decoded = BASE64_STANDARD.decode(&text);
            self.secret_entry(name, &decoded.unwrap_or(text.into_bytes()), place);
        }
    }

    fn secret_entry(&mut self, name: &str, bytes: &[u8], place: Place) {
        // These entries stand beside a service account's token and a bootstrap token, and logs are full of them.
        if !["namespace", "auth-extra-groups"].contains(&name) {
            self.secret_bytes(bytes, place);
        }
    }

    fn secret_bytes(&mut self, bytes: &[u8], place: Place) {
        let text = String::from_utf8_lossy(bytes);
        if std::str::from_utf8(bytes).is_ok() {
            return self.secret(&text, place);
        }
        let all = [
            text.into_owned(),
            BASE64_STANDARD.encode(bytes),
            hex::encode(bytes),
        ];
        match holds_private_key(bytes) {
            true => self.keys.extend(all),
            false => self.secrets.extend(all),
        }
    }

    fn secret(&mut self, value: &str, place: Place) {
        let value = value.trim();
        if holds_private_key(value.as_bytes()) {
            self.add_key(value);
        } else if !is_pem(value) {
            self.add_secret(value);
        }
        // A program prints the password that it has read from a file, and not the file.
        if !is_pem(value) && value.contains([':', '=', ' ', '\t', '\n']) {
            self.document(
                value,
                Place {
                    is_in_secret: true,
                    depth: place.depth + 1,
                    ..Place::USERS
                },
            );
        }
    }

    /// Learns from a text of any format.
    fn document(&mut self, text: &str, place: Place) {
        if place.depth > DEEPEST {
            return;
        }
        let has_tables = text.contains('\n') || text.starts_with('{');
        let read = has_tables
            .then(|| yaml::read_as_kubectl(text).ok())
            .flatten();
        match read.filter(|read| read.objects.iter().all(Json::is_object)) {
            Some(read) if !read.objects.is_empty() => {
                (flatten(&read.objects).into_iter()).for_each(|object| self.object(object, place));
                // Another format may pass for YAML, and be misread.
                if read.objects.iter().all(|object| object["kind"].is_null()) {
                    self.lines(text, place);
                }
            }
            _ => self.lines(text, place),
        }
    }

    fn object(&mut self, object: &Json, mut place: Place) {
        if is_crd(object) {
            return;
        }
        match group_and_kind(object) {
            Some(("", "Secret")) => self.secret_object(object, place),
            // Kubernetes's own kinds have few fields that are free in form.
            Some((group, _)) if !group.contains('.') || group.ends_with(".k8s.io") => {
                place.is_free_form = false;
            }
            _ => {}
        }
        self.visit("", object, place);
    }

    fn visit(&mut self, name: &str, value: &Json, mut place: Place) {
        const FREE_FORM: [&str; 4] = ["data", "args", "command", "annotations"];
        let folded = fold(name);
        place.is_free_form |= (place.is_users && FREE_FORM.contains(&name))
            || name == "env"
            || folded.ends_with("header")
            || folded.ends_with("headers");
        match value {
            _ if ["labels", "matchLabels", "valueFrom"].contains(&name) => {}
            // This is a key of an EncryptionConfiguration.
            Json::Object(fields) if name == "keys" && value["secret"].is_string() => {
                fields["secret"].as_str().inspect(|key| self.add_key(key));
            }
            Json::Object(fields) => {
                for (key, field) in fields {
                    match (key.as_str(), field.as_str()) {
                        ("apiVersion" | "kind" | "image" | "name" | "namespace", Some(text))
                            if name != "data" =>
                        {
                            self.add_name(text);
                        }
                        // A container's `env` gives the name and the value apart.
                        ("value", _) => {
                            self.visit(value["name"].as_str().unwrap_or(key), field, place);
                        }
                        _ => self.visit(key, field, place),
                    }
                }
            }
            Json::Array(items) => {
                let mut flag = None;
                for item in items {
                    let text = item.as_str().unwrap_or_default();
                    let is_flag = text.starts_with('-');
                    self.visit(flag.filter(|_| !is_flag).unwrap_or(name), item, place);
                    flag = (is_flag && !text.contains('=')).then_some(text);
                }
            }
            Json::String(text) => {
                self.named(name, text, place);
                // The kubelet undoes this escape in a command and in an environment.
                if text.contains("$$") {
                    self.named(name, &text.replace("$$", "$"), place);
                }
            }
            Json::Number(number) if takes_a_secret(name) => self.secret(&number.to_string(), place),
            _ => {}
        }
    }

    fn named(&mut self, name: &str, value: &str, place: Place) {
        if takes_a_secret(name) || holds_private_key(value.as_bytes()) {
            self.secret(value, place);
        } else if !is_pem(value) {
            let depth = place.depth + 1;
            self.document(value, Place { depth, ..place });
        }
    }

    fn lines(&mut self, text: &str, mut place: Place) {
        if holds_private_key(text.as_bytes()) {
            self.add_key(text);
            // The key's lines would otherwise leave the host as settings.
            place.is_free_form = false;
        }
        for password in login_ranges(text).into_iter().filter_map(|it| text.get(it)) {
            self.add_secret(password);
            self.add_secret(&percent_decode_str(password).decode_utf8_lossy());
        }
        for line in text.lines().map(str::trim) {
            if let Some(variable) = line.strip_prefix("Environment=") {
                let variable = unquoted(variable).replace("%%", "%");
                if let Some((name, value)) = variable.split_once('=') {
                    self.named(
                        name,
                        value,
                        Place {
                            is_free_form: true,
                            is_users: true,
                            ..place
                        },
                    );
                }
            }
            if place.is_free_form {
                self.setting(line, place);
                let quoted = line.split(['"', '\'']).skip(1).step_by(2);
                quoted.for_each(|text| self.setting(text, place));
                if place.is_in_secret {
                    self.words_of_secret(line);
                }
            }
            self.assignments(line, place);
            self.rest_of_line(line, place);
        }
    }

    fn setting(&mut self, value: &str, place: Place) {
        self.add_setting(value);
        if place.is_in_secret {
            self.add_plain_words(value);
        }
    }

    /// A webhook's token is a segment of its URL, and in a `.netrc` a password is the word after `password`.
    fn words_of_secret(&mut self, line: &str) {
        let mut before = "";
        for word in line
            .split([' ', '\t', '"', '\''])
            .filter(|it| !it.is_empty())
        {
            let path = word.split_once("://").map_or(word, |(_, rest)| rest);
            if path != word || word.starts_with('/') {
                let segments = path.split(['/', '?', '&', '=', '#']).skip(1);
                segments.for_each(|segment| self.add_setting(segment));
            }
            if takes_a_secret(before) {
                self.add_setting(word);
                self.add_plain_words(word);
            }
            before = word;
        }
    }

    /// In many formats a value follows the line's first word, and goes on past spaces.
    fn rest_of_line(&mut self, line: &str, place: Place) {
        const SEPARATORS: [char; 4] = [':', '=', ' ', '\t'];
        let Some((name, rest)) = line.split_once(SEPARATORS) else {
            return;
        };
        let value = unquoted(rest.trim_start_matches(SEPARATORS));
        if takes_a_secret(name) && (place.is_users || line.contains([':', '='])) {
            self.add_secret(&value);
        } else if place.is_free_form {
            self.setting(&value, place);
        }
    }

    fn assignments(&mut self, line: &str, place: Place) {
        let Some(pattern) = ASSIGNMENT.as_ref().filter(|_| line.contains([':', '='])) else {
            return;
        };
        for (_, [name, value]) in pattern.captures_iter(line).map(|found| found.extract()) {
            let value = unquoted(value);
            if value.starts_with("//") {
                // The match is a URL's scheme with the rest of the URL, and no assignment.
            } else if takes_a_secret(name) {
                self.add_secret(&value);
            } else if place.is_free_form {
                self.setting(&value, place);
            }
        }
    }
}

/// etcd's cluster token only tells clusters apart, and is the cluster's name.
fn takes_a_secret(name: &str) -> bool {
    (is_secret_field(name) || is_name_of_a_secret(name)) && !name.ends_with("initial-cluster-token")
}

fn unquoted(value: &str) -> String {
    serde_json::from_str(value).unwrap_or_else(|_| value.trim_matches(['"', '\'']).to_owned())
}

fn is_pem(text: &str) -> bool {
    let text = text.trim();
    text.starts_with("-----BEGIN") && text.ends_with("-----")
}

/// Whether kubebale writes this very file, from settings whose meaning it knows. Any other may be from `[files]`, a
/// template or a chart, however like these its path is.
fn is_kubebales(path: &str) -> bool {
    include_str!("own_files.txt")
        .lines()
        .any(|listed| listed == path)
}
