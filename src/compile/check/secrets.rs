//! Rules on secrets that would reach those who must not have them.

use std::collections::BTreeSet;

use super::Checker;
use crate::compile::plan::{Content, Plan};
use crate::pki::{RootSecret, derive};
use crate::report::{Origin, fold, holds_login, holds_private_key, long_words, names_a_secret};
use crate::spec::{Body, Settings, Value};

/// Machines with the same overlays share their settings.
fn distinct_settings<'a>(checker: &Checker<'a>) -> impl Iterator<Item = &'a Settings> {
    let mut seen = BTreeSet::new();
    let all = checker
        .cluster
        .machines
        .iter()
        .map(|machine| &*machine.settings);
    all.filter(move |settings| seen.insert(std::ptr::from_ref::<Settings>(settings)))
}

pub fn exposed(plan: &Plan<'_>, checker: &Checker<'_>) {
    root_in_values(&checker.cluster.tree, checker);
    for settings in distinct_settings(checker) {
        for file in &settings.files {
            let Some(bytes) = file.body.given().map(Body::bytes) else {
                continue;
            };
            let origins = [file.path.origin];
            let fix = "take out `base = true`";
            if file.base && holds_private_key(bytes) {
                checker.report(&origins, "this puts a private key into a public base", fix);
            } else if file.base && holds_login(bytes) {
                checker.report(&origins, "this puts a login into a public base", fix);
            }
            root_in(&String::from_utf8_lossy(bytes), file.path.origin, checker);
        }
        if let Some(config) = &settings.containerd {
            logins_in_containerd("config", config, checker);
        }
    }
    // The control plane's planned files include the manifests and the static pods.
    let servers = plan
        .machines
        .iter()
        .filter(|plan| plan.machine.control_plane().is_some());
    for file in servers.flat_map(|plan| plan.files.values()) {
        match &file.content {
            Content::Bytes(bytes) => root_in(&String::from_utf8_lossy(bytes), file.origin, checker),
            Content::Objects(objects, _) => {
                for object in objects {
                    root_in(&object.to_string(), file.origin, checker);
                }
            }
            _ => {}
        }
    }
}

fn root_in(text: &str, origin: Origin, checker: &Checker<'_>) {
    let lock = checker.plan.context.lock;
    let is_root = |secret: RootSecret| {
        let id = derive::root_id(&secret);
        lock.reading_roots().any(|root| *root == id)
    };
    // In JSON a line break is `\n`, whose `n` would count as the start of the word.
    let words = long_words(text).map(|word| word.trim_start_matches('n'));
    if words.filter_map(RootSecret::from_hex).any(is_root) {
        checker.report(
            &[origin],
            "this holds the cluster's root secret, which no node may have",
            "remove it",
        );
    }
}

fn root_in_values(value: &Value, checker: &Checker<'_>) {
    if let Some(text) = value.text() {
        root_in(&text, value.origin, checker);
    }
    let entries = value.entries().map(|(_, entry)| entry);
    for inner in entries.chain(value.items()) {
        root_in_values(inner, checker);
    }
}

fn logins_in_containerd(name: &str, value: &Value, checker: &Checker<'_>) {
    let is_login = |text: String| {
        let is_named =
            names_a_secret(name) || fold(name).ends_with("authorization") || fold(name) == "cookie";
        let is_empty = ["", "true", "false"].contains(&text.as_str());
        (is_named && !is_empty)
            || holds_login(text.as_bytes())
            || holds_private_key(text.as_bytes())
    };
    if value.text().is_some_and(is_login) {
        checker.report(
            &[value.origin],
            "[containerd.config] goes into the public base, and this login with it",
            "use `auth-file` in [registries], which reaches secret outputs only",
        );
    }
    for item in value.items() {
        logins_in_containerd(name, item, checker);
    }
    for (name, entry) in value.entries() {
        logins_in_containerd(name, entry, checker);
    }
}

pub fn readable_key(plan: &Plan<'_>, checker: &Checker<'_>) {
    let check_file = |bytes: &[u8], mode: u32, origin: Origin| {
        if mode & 0o004 != 0 && holds_private_key(bytes) {
            checker.report(
                &[origin],
                format!("this file holds a private key, and the mode {mode:04o} lets every user of the node read it"),
                "set `mode = \"0600\"`",
            );
        }
    };
    for file in distinct_settings(checker).flat_map(|settings| &settings.files) {
        if let Some(Body::Bytes(bytes)) = file.body.given() {
            check_file(bytes, file.mode, file.path.origin);
        }
    }
    // A template may take its key from a node's `vars`.
    for machine in &plan.machines {
        for file in &machine.settings().files {
            let planned = machine
                .files
                .get(&*file.path.value)
                .map(|planned| &planned.content);
            if let (Some(Body::Template(_)), Some(Content::Bytes(bytes))) =
                (file.body.given(), planned)
            {
                check_file(bytes, file.mode, file.path.origin);
            }
        }
    }
}
