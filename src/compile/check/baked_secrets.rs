//! The rule on secrets that an appliance's public base would hold, and that all of its clones would share.

use std::collections::BTreeMap;
use std::path::Path;

use super::Checker;
use super::secret_search::{Finder, Found};
use crate::api::flatten;
use crate::compile::Loaded;
use crate::model::layout;
use crate::report::{Origin, redact};
use crate::spec::keys::SPEC;
use crate::spec::site_keys::{dotted, why_only_the_makers};
use crate::spec::{Appliance, Body, Data, Machine, Sensitivity, UserFile, Value};
use crate::sys::ignored::is_ignored;

const MARKED: &str = "may be a secret";
const SPELT_OUT: &str = "holds a key, a password or a token";
const IGNORED: &str = "names a file that git ignores";
const NAME_A_SECRET: &str =
    "have the workload name a Secret from `appliance.secrets`, whose values each clone makes up";

pub fn in_appliance(loaded: &Loaded, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let (Some(appliance), Some((node, _))) = (&cluster.appliance, cluster.control_plane().next())
    else {
        return;
    };
    let secrets = Vec::from_iter(appliance.secrets.iter().map(|it| it.name.as_str()));
    let search = Search {
        finder: Finder::knowing(&secrets),
        loaded,
        checker,
        appliance,
    };
    search.keys(node);
    search.files(node);
    search.manifests();
    search.objects();
}

/// Calls `found` with the path, the value and the reason of each secret that is written in a spec itself.
pub(super) fn in_values(
    finder: Finder<'_>,
    value: &Value,
    path: &[&str],
    found: &mut impl FnMut(&[&str], &Value, &str),
) {
    let is_in_base = matches!(value.get("base").map(|it| &it.data), Some(Data::Bool(true)));
    match (path, &value.data) {
        ([.., "files", _], _) if is_in_base => {}
        // A chart's values are mostly switches and names, so only those that look like secrets count.
        (["charts", _, "values"], _) => {
            let places = finder.in_values(&value.to_json());
            if !places.is_empty() {
                found(path, value, &spelt_out(&places));
            }
        }
        (_, Data::List(items)) => items
            .iter()
            .for_each(|it| in_values(finder, it, path, found)),
        (_, Data::Table(_)) => {
            for (name, entry) in value.entries() {
                in_values(finder, entry, &[path, &[name]].concat(), found);
            }
        }
        _ => {
            let text = value.text().filter(|_| value.origin.span().is_some());
            let Some(text) = text.filter(|it| !["", "true", "false"].contains(&it.as_str())) else {
                return;
            };
            let is_login = path.first() == Some(&"proxy") && redact(&text) != text;
            if is_login || !finder.in_file(text.as_bytes()).is_empty() {
                found(path, value, SPELT_OUT);
            } else if Sensitivity::at(path).hides(&text) {
                found(path, value, MARKED);
            }
        }
    }
}

fn spelt_out(places: &[String]) -> String {
    const MOST: usize = 8;
    let mut list = places[..places.len().min(MOST)].join(", ");
    if places.len() > MOST {
        list += &format!(" and {} more", places.len() - MOST);
    }
    format!("{SPELT_OUT} ({list})")
}

/// Calls `found` with the path of each text and number that is baked as it is written, and with its source.
fn written_values(value: &Value, path: &[&str], found: &mut impl FnMut(&[&str], usize)) {
    let is_written = match &value.data {
        Data::Text(text) => !text.is_empty(),
        Data::Path(typed, _) => typed.contains("://"),
        other => matches!(other, Data::Integer(_) | Data::Float(..)),
    };
    if let Some(span) = value.origin.span().filter(|_| is_written) {
        found(path, span.source);
    }
    for item in value.items() {
        written_values(item, path, found);
    }
    for (name, entry) in value.entries() {
        written_values(entry, &[path, &[name]].concat(), found);
    }
}

struct Search<'a> {
    finder: Finder<'a>,
    loaded: &'a Loaded,
    checker: &'a Checker<'a>,
    appliance: &'a Appliance,
}

impl Search<'_> {
    fn refuse(&self, path: &[&str], origin: Origin, reason: &str) {
        if self.appliance.public.has_key(path) {
            return;
        }
        let key = dotted(path);
        let way_out = match path {
            ["charts" | "bootstrap", ..] => NAME_A_SECRET.to_owned(),
            _ if why_only_the_makers(path, SPEC).is_some() => {
                "take it out, and let each clone's site.toml give what it needs in `files`"
                    .to_owned()
            }
            _ => format!(
                "take it out, and list `{key}` in `appliance.settings`, so that each clone's site.toml gives it"
            ),
        };
        self.checker.report(
            &[origin],
            format!("`{key}` {reason}, and an appliance's image is public"),
            format!("{way_out}. If it is no secret, list `{key}` in `appliance.public`"),
        );
    }

    /// In `appliance.public`, a file's key allows the whole file, and an object's name allows only that object.
    fn refuse_content(&self, path: &[&str], origin: Origin, bytes: &[u8]) {
        for found in self.finder.in_file(bytes) {
            match &found.object {
                None => self.refuse(path, origin, &spelt_out(&found.places)),
                Some(_) if self.appliance.public.has_key(path) => {}
                Some(_) => self.refuse_object(&found, &format!("`{}`", dotted(path)), origin),
            }
        }
    }

    fn refuse_object(&self, found: &Found, place: &str, origin: Origin) {
        let label = found.object.as_deref().unwrap_or("an object");
        if found.places.is_empty() || self.appliance.public.objects.contains(label) {
            return;
        }
        let reason = spelt_out(&found.places);
        self.checker.report(
            &[origin],
            format!("{label} in {place} {reason}, and an appliance's image is public"),
            format!("{NAME_A_SECRET}, or let site.toml give the value. If it is no secret, list {label:?} in `appliance.public`"),
        );
    }

    fn keys(&self, node: &Machine) {
        const UNBAKED: [&str; 3] = ["overlays", "payload", "runtime"];
        const SEARCHED_APART: [&str; 3] = ["appliance", "bootstrap", "files"];
        let imports = self.ignored_imports();
        let tree = self.checker.cluster.tree_for(node);
        for (name, section) in tree.entries().filter(|it| !UNBAKED.contains(&it.0)) {
            let mut refused = Vec::new();
            if !SEARCHED_APART.contains(&name) {
                in_values(self.finder, section, &[name], &mut |path, value, reason| {
                    // A finding quotes its line, and stars out only what is known to be secret.
                    let text = value.text().unwrap_or_default();
                    let is_starred = Sensitivity::at(path).hides(&text) || redact(&text) != text;
                    let origin = if is_starred {
                        value.key
                    } else {
                        self.appliance.origin
                    };
                    self.refuse(path, origin, reason);
                    refused.push(dotted(path));
                });
                self.named_files(section, &[name]);
            }
            written_values(section, &[name], &mut |path, source| {
                if let Some(import) = imports
                    .get(&source)
                    .filter(|_| !refused.contains(&dotted(path)))
                {
                    let reason = format!("comes from {import}, which git ignores");
                    self.refuse(path, self.appliance.origin, &reason);
                }
            });
        }
    }

    /// Returns the names of the imports that git ignores, keyed by their source numbers.
    fn ignored_imports(&self) -> BTreeMap<usize, &str> {
        let sources = &self.loaded.sources;
        let imports = 1..sources
            .count()
            .saturating_sub(self.loaded.layers.assignments);
        let named = imports.map(|source| (source, sources.get(source).name.as_str()));
        named
            .filter(|(_, name)| is_ignored(Path::new(name)))
            .collect()
    }

    fn named_files(&self, value: &Value, path: &[&str]) {
        if let Data::Path(typed, folder) = &value.data {
            let source = folder.join(typed);
            match (path, self.loaded.attached.get(&source)) {
                // Files under `pki` are already refused when the spec is read.
                (["pki", ..], _) => {}
                _ if Sensitivity::at(path).is_marked() => {
                    self.refuse(path, value.origin, "names a file that holds a secret");
                }
                (_, Some(_)) if is_ignored(&source) => self.refuse(path, value.origin, IGNORED),
                (_, Some(file)) => self.refuse_content(path, value.origin, &file.bytes),
                (_, None) => {}
            }
        }
        for item in value.items() {
            self.named_files(item, path);
        }
        for (name, entry) in value.entries() {
            self.named_files(entry, &[path, &[name]].concat());
        }
    }

    fn files(&self, node: &Machine) {
        for file in &node.settings.files {
            let (path, origin) = (["files", &file.path], file.path.origin);
            let bytes = file.body.given().map(Body::bytes);
            // `base = true` says that a file is public, so only its content can speak against it.
            let needs_a_look = !file.base && bytes.is_none_or(|it| !it.is_empty());
            match sign_of_secrecy(file).filter(|_| needs_a_look) {
                Some(reason) => self.refuse(&path, origin, reason),
                None => self.refuse_content(&path, origin, bytes.unwrap_or_default()),
            }
        }
    }

    /// Checks each manifest's comments, and whether git ignores it. `objects` searches the objects in it.
    fn manifests(&self) {
        for manifest in &self.checker.cluster.manifests {
            let (Some(source), Some((entry, _))) =
                (&manifest.source, manifest.name.split_once('+'))
            else {
                continue;
            };
            let places = (self.finder).in_comments(&String::from_utf8_lossy(&manifest.text));
            let reason = if is_ignored(source) {
                IGNORED.to_owned()
            } else if !places.is_empty() {
                format!(
                    "has a comment in {} that {}",
                    manifest.place,
                    spelt_out(&places)
                )
            } else {
                continue;
            };
            self.refuse(
                &["bootstrap", "manifests", entry],
                manifest.text.origin,
                &reason,
            );
        }
    }

    fn objects(&self) {
        for plan in &self.checker.plan.machines {
            for file in plan.set_files().iter().filter(|file| !file.is_built_in) {
                // A file from `[files]` has already been searched as it is written. Here it is searched as it is
                // rendered.
                let is_user_file = plan
                    .settings()
                    .files
                    .iter()
                    .any(|it| *it.path.value == *file.path);
                let is_settled = self.appliance.public.has_key(&["files", file.path])
                    || self.loaded.report.has_error_at(file.origin);
                if is_user_file && is_settled {
                    continue;
                }
                for object in flatten(&file.objects) {
                    self.refuse_object(&self.finder.in_object(object), file.place, file.origin);
                }
            }
        }
    }
}

/// Returns the reason to treat a file as secret whatever it holds, if there is one.
fn sign_of_secrecy(file: &UserFile) -> Option<&'static str> {
    const OTHERS_READ: u32 = 0o004;
    // A template's private mode protects what a clone fills in, and not the template itself.
    let is_filled_in =
        matches!(file.body.given(), Some(Body::Template(text)) if text.contains("{{"));
    match &file.source {
        _ if file.mode & OTHERS_READ == 0 && !is_filled_in => Some("has a private mode"),
        // A review passes over only a file that git ignores.
        Some(source) => (file.body.given().is_none() || is_ignored(source)).then_some(IGNORED),
        // Objects are searched as a manifest's are, wherever they are written.
        None if layout::is_bootstrap_manifest(&file.path) => None,
        None => Some(MARKED),
    }
}
