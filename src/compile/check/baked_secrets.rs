//! The rule on secrets that an appliance's public base would hold, and that all of its clones would share.

use std::path::Path;

use serde_json::Value as Json;

use super::Judge;
use crate::api::flatten;
use crate::catalog::kinds::{group_and_kind, is_crd};
use crate::compile::Loaded;
use crate::report::{Origin, gives_a_secret, redact, spells_out_a_secret};
use crate::spec::site_keys::{dotted, why_only_the_makers};
use crate::spec::{Appliance, Data, Machine, Sensitivity, Value};
use crate::sys::ignored::is_ignored;

const MARKED: &str = "may be a secret";
const SPELT_OUT: &str = "holds a key, a password or a token";
const IGNORED: &str = "names a file that git ignores";

pub fn in_appliance(loaded: &Loaded, judge: &Judge<'_>) {
    let cluster = judge.cluster;
    let (Some(appliance), Some((node, _))) = (&cluster.appliance, cluster.control_plane().next())
    else {
        return;
    };
    let search = Search {
        loaded,
        judge,
        appliance,
    };
    search.keys(node);
    search.files(node);
    search.manifests();
    search.objects();
}

/// Calls `found` with the path, the value and the reason of each secret that is written in a spec itself.
pub(super) fn in_values(
    value: &Value,
    path: &[&str],
    found: &mut impl FnMut(&[&str], &Value, &'static str),
) {
    let is_in_base = matches!(value.get("base").map(|it| &it.data), Some(Data::Bool(true)));
    match (path, &value.data) {
        ([.., "files", _], _) if is_in_base => {}
        // A chart's values are mostly switches and names, so their look decides.
        (["charts", _, "values"], _) => {
            if is_in_json(&value.to_json()) {
                found(path, value, SPELT_OUT);
            }
        }
        (_, Data::List(items)) => items.iter().for_each(|it| in_values(it, path, found)),
        (_, Data::Table(_)) => {
            for (name, entry) in value.entries() {
                in_values(entry, &[path, &[name]].concat(), found);
            }
        }
        _ => {
            let text = value.text().filter(|_| value.origin.span().is_some());
            let Some(text) = text.filter(|it| !["", "true", "false"].contains(&it.as_str())) else {
                return;
            };
            let is_login = path.first() == Some(&"proxy") && redact(&text) != text;
            if is_login || spells_out_a_secret(text.as_bytes()) {
                found(path, value, SPELT_OUT);
            } else if Sensitivity::at(path).hides(&text) {
                found(path, value, MARKED);
            }
        }
    }
}

/// A file is baked as it is written, with its comments.
pub(super) fn is_in_comments(text: &str) -> bool {
    let mut comments = text.lines().filter_map(|line| {
        let whole_line = line.trim_start().strip_prefix('#');
        whole_line.or(line.split_once(" # ").map(|(_, comment)| comment))
    });
    comments.any(|comment| spells_out_a_secret(comment.as_bytes()))
}

fn is_in_json(value: &Json) -> bool {
    fn is_in_a_text(value: &Json) -> bool {
        match value {
            Json::Object(fields) => fields.values().any(is_in_a_text),
            Json::Array(items) => items.iter().any(is_in_a_text),
            Json::String(text) => spells_out_a_secret(text.as_bytes()),
            _ => false,
        }
    }
    /// Charts restart their pods by annotations such as `checksum/secret`.
    fn drop_checksums(value: &mut Json) {
        match value {
            Json::Object(fields) => {
                fields.retain(|name, _| !name.contains("checksum"));
                fields.values_mut().for_each(drop_checksums);
            }
            Json::Array(items) => items.iter_mut().for_each(drop_checksums),
            _ => {}
        }
    }
    let mut value = value.clone();
    drop_checksums(&mut value);
    gives_a_secret(&value) || is_in_a_text(&value)
}

fn is_filled_secret(object: &Json) -> bool {
    let tables = ["data", "stringData"].map(|name| object[name].as_object());
    let mut values = tables.into_iter().flatten().flat_map(|it| it.values());
    group_and_kind(object) == Some(("", "Secret")) && values.any(|it| !it.is_null() && *it != "")
}

struct Search<'a> {
    loaded: &'a Loaded,
    judge: &'a Judge<'a>,
    appliance: &'a Appliance,
}

impl Search<'_> {
    fn refuse(&self, path: &[&str], origin: Origin, reason: &str) {
        if self.appliance.public.has_key(path) {
            return;
        }
        let key = dotted(path);
        let way_out = match path {
            ["charts" | "bootstrap", ..] => {
                "have the workload name a Secret from `appliance.secrets`, whose values each clone makes up".to_owned()
            }
            _ if why_only_the_makers(path).is_some() => {
                "take it out, and let each clone's site.toml give what it needs in `files`".to_owned()
            }
            _ => format!("take it out, and list `{key}` in `appliance.settings`, so that each clone's site.toml gives it"),
        };
        self.judge.found(
            &[origin],
            format!("`{key}` {reason}, and an appliance's image is public"),
            format!("{way_out}. If it is no secret, list `{key}` in `appliance.public`"),
        );
    }

    fn keys(&self, node: &Machine) {
        const UNBAKED_OR_SEARCHED_APART: [&str; 6] = [
            "overlays",
            "payload",
            "runtime",
            "appliance",
            "bootstrap",
            "files",
        ];
        let tree = self.judge.cluster.tree_for(node);
        let sections = tree.entries();
        for (name, section) in sections.filter(|it| !UNBAKED_OR_SEARCHED_APART.contains(&it.0)) {
            in_values(section, &[name], &mut |path, value, reason| {
                // A finding quotes its line, and stars out only what is known to be secret.
                let text = value.text().unwrap_or_default();
                let is_starred = Sensitivity::at(path).hides(&text) || redact(&text) != text;
                let origin = if is_starred {
                    value.key
                } else {
                    self.appliance.origin
                };
                self.refuse(path, origin, reason);
            });
            self.named_files(section, &[name]);
        }
    }

    fn named_files(&self, value: &Value, path: &[&str]) {
        if let Data::Path(typed, folder) = &value.data {
            let source = folder.join(typed);
            let reason = match path {
                // These are refused as faults of form.
                ["pki", ..] => None,
                _ if Sensitivity::at(path).is_marked() => Some("names a file that holds a secret"),
                _ => self.objection_to(&source),
            };
            reason.inspect(|reason| self.refuse(path, value.origin, reason));
        }
        for item in value.items() {
            self.named_files(item, path);
        }
        for (name, entry) in value.entries() {
            self.named_files(entry, &[path, &[name]].concat());
        }
    }

    fn objection_to(&self, source: &Path) -> Option<&'static str> {
        let file = self.loaded.attached.get(source)?;
        let is_known = self.loaded.secret_files.iter().any(|it| it == source);
        if is_known || spells_out_a_secret(&file.bytes) {
            return Some(SPELT_OUT);
        }
        is_ignored(source).then_some(IGNORED)
    }

    /// One with `base = true` is declared public, and `secret-exposed` judges it.
    fn files(&self, node: &Machine) {
        const OTHERS_READ: u32 = 0o004;
        for file in node.settings.files.iter().filter(|file| !file.base) {
            let reason = match &file.source {
                _ if file.body.given().is_some_and(|it| it.bytes().is_empty()) => None,
                _ if file.mode & OTHERS_READ == 0 => Some("has a private mode"),
                // A review passes over only a file that git ignores.
                Some(_) if file.body.given().is_none() => Some(IGNORED),
                Some(source) => self.objection_to(source),
                None => Some(MARKED),
            };
            reason.inspect(|reason| self.refuse(&["files", &file.path], file.path.origin, reason));
        }
    }

    /// Their objects are searched apart.
    fn manifests(&self) {
        for manifest in &self.judge.cluster.manifests {
            let (Some(source), Some((entry, _))) =
                (&manifest.source, manifest.name.split_once('+'))
            else {
                continue;
            };
            let reason = if is_ignored(source) {
                IGNORED
            } else if is_in_comments(&String::from_utf8_lossy(&manifest.text)) {
                "has a password or a token in a comment"
            } else {
                continue;
            };
            self.refuse(
                &["bootstrap", "manifests", entry],
                manifest.text.origin,
                reason,
            );
        }
    }

    fn objects(&self) {
        let machines = self.judge.plan.machines.iter();
        let files = machines.flat_map(|plan| plan.set_files());
        for file in files.filter(|file| !file.is_built_in) {
            for object in flatten(&file.objects) {
                let reason = match object {
                    _ if is_filled_secret(object) => "has values",
                    // Its schema describes passwords, and gives none.
                    _ if !is_crd(object) && is_in_json(object) => SPELT_OUT,
                    _ => continue,
                };
                let [kind, name] = [&object["kind"], &object["metadata"]["name"]]
                    .map(|text| text.as_str().unwrap_or_default());
                let label = format!("{kind}/{name}");
                if !self.appliance.public.objects.contains(&label) {
                    self.judge.found(
                        &[file.origin],
                        format!("{label} in {} {reason}, and an appliance's image is public", file.place),
                        format!(
                            "have the workload name a Secret from `appliance.secrets`, whose values each clone makes up, \
                             or one that site.toml gives. If it is no secret, list {label:?} in `appliance.public`"
                        ),
                    );
                }
            }
        }
    }
}
