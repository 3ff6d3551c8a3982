//! Which keys can be left to an appliance's customer.

use std::fmt;

use crate::model::{below, layout};
use crate::report::{Invalid, suggestion};
use crate::spec::tree::shape::Shape;

const ANY_NAME: &str = "*";

/// Only the maker can set these keys, and each group comes with the reason. The same holds for every key that names a
/// file.
const MAKER_ONLY: [(&str, &[&str]); 4] = [
    (
        "it says what the product is",
        &[
            "appliance",
            "allow",
            "bootstrap",
            "cluster.name",
            "cluster.release",
            "imports",
            "pki.ca",
            "pki.service-account-next",
            "schema",
        ],
    ),
    (
        "it decides which programs, images or charts the image holds",
        &[
            "charts",
            "cloud",
            "cluster.api-access",
            "cluster.kubernetes",
            "etcd.external",
            "image-sets",
            "images",
            "network.cni",
            "network.dns",
            "network.kube-proxy",
            "nodes.*.arch",
            "nodes.*.schedulable",
            "payload",
            "runtime",
            "static-pods",
            "vip",
        ],
    ),
    (
        "it decides files of the image, which a clone does not build",
        &["containerd", "files.*.base", "host"],
    ),
    (
        "an appliance is one control-plane node",
        &["nodes.*.role", "overlays", "pools"],
    ),
];

fn starts_with(path: &[impl AsRef<str>], pattern: &[impl AsRef<str>]) -> bool {
    let mut pairs = pattern.iter().zip(path);
    pattern.len() <= path.len()
        && pairs.all(|(wanted, name)| [ANY_NAME, name.as_ref()].contains(&wanted.as_ref()))
}

fn is_file(shape: Shape) -> bool {
    match shape {
        Shape::File => true,
        Shape::List(inner) | Shape::Named(inner) => is_file(*inner),
        _ => false,
    }
}

/// Whether two paths are the same, or one lies below the other.
pub fn overlap(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|path| path.trim_end_matches('/'));
    below(one, other).or(below(other, one)).is_some()
}

/// Whether a path overlaps kubebale's folders, or is one of its units, drop-ins or links in any of systemd's folders.
fn is_kubebales(path: &str) -> bool {
    let folders = [layout::KUBEBALE, "/var/lib/kubebale", "/run/kubebale"];
    let (_, among_units) = path.split_once("/systemd/system").unwrap_or_default();
    (folders.iter().chain(&layout::RUN_FOLDERS)).any(|folder| overlap(path, folder))
        || among_units.contains("/kubebale")
}

/// Returns the reason why no site can set this key, whatever `settings` lists. `spec` is the shape of a whole spec.
pub fn why_only_the_makers(path: &[impl AsRef<str>], spec: Shape) -> Option<&'static str> {
    if let [section, file, ..] = path
        && section.as_ref() == "files"
        && is_kubebales(file.as_ref())
    {
        return Some("kubebale keeps its own files there");
    }
    let is_below = |key: &&str| starts_with(path, &Vec::from_iter(key.split('.')));
    let listed = MAKER_ONLY
        .iter()
        .find(|(_, keys)| keys.iter().any(is_below));
    let mut names = path.iter();
    let shape = names.try_fold(spec, |shape, name| shape.entry(name.as_ref()));
    let file = shape.filter(|shape| is_file(*shape));
    (listed.map(|(why, _)| *why)).or(file.map(|_| "it names a file, which the image would lack"))
}

/// Formats a key's path as a spec spells it.
pub fn dotted(path: &[impl AsRef<str>]) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_*".contains(letter);
    let spell = |name: &str| match !name.is_empty() && name.chars().all(is_plain) {
        true => name.to_owned(),
        false => format!("{name:?}"),
    };
    Vec::from_iter(path.iter().map(|name| spell(name.as_ref()))).join(".")
}

/// A key that a list in `[appliance]` names, stored as the names on its path.
#[derive(Clone)]
pub struct Setting(Vec<String>);

impl Setting {
    /// `node` is the name of the appliance's node, and `spec` is the shape of a whole spec.
    pub(super) fn parse(text: &str, node: &str, spec: Shape) -> Result<Self, Invalid> {
        let path = names_in(text).ok_or_else(|| {
            Invalid::new(
                format!("{text:?} is not a key"),
                "write it as in a spec, such as `network.pods` or `files.\"/etc/motd\"`",
            )
        })?;
        let mut shape = spec;
        for (depth, name) in path.iter().enumerate() {
            shape = shape.entry(name).ok_or_else(|| {
                let known = shape.keys().map(|key| key.name);
                let fix = match &path[..depth] {
                    above @ [_, ..] if name == ANY_NAME => Some(format!(
                        "write `{}`, which covers every key below it: `*` stands only for a name that you choose, such as a node's",
                        dotted(above)
                    )),
                    _ if name == ANY_NAME => None,
                    _ => suggestion(name, known),
                };
                let fix = fix.unwrap_or("docs/reference/keys.md lists the keys".into());
                Invalid::new(
                    format!("there is no key `{}`", dotted(&path[..=depth])),
                    fix,
                )
            })?;
        }
        if let [section, name, ..] = &path[..]
            && section == "nodes"
            && ![ANY_NAME, node].contains(&name.as_str())
        {
            let fix = format!("name the appliance's node, as in `nodes.{node}.address`");
            return Err(Invalid::new(format!("there is no node {name:?}"), fix));
        }
        Ok(Self(path))
    }

    pub(super) fn for_a_site(self, spec: Shape) -> Result<Self, Invalid> {
        match why_only_the_makers(&self.0, spec) {
            Some(why) => Err(Invalid::new(
                format!("`{self}` cannot be left to a site: {why}"),
                "take it out of `settings`, and set it in the spec. A site can give a file's text in `files`",
            )),
            None => Ok(self),
        }
    }

    pub(super) fn covers(&self, path: &[impl AsRef<str>]) -> bool {
        starts_with(path, &self.0)
    }

    /// Whether this key lies below the table at `path`.
    pub fn is_below(&self, path: &[impl AsRef<str>]) -> bool {
        path.len() < self.0.len() && starts_with(path, &self.0[..path.len()])
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&dotted(&self.0))
    }
}

/// Splits a dotted key into its names. TOML's own parser handles the quotes.
fn names_in(key: &str) -> Option<Vec<String>> {
    let quote_star = |part| if part == ANY_NAME { "'*'" } else { part };
    let key = Vec::from_iter(key.split('.').map(quote_star)).join(".");
    let table: toml::Table = format!("{key} = 0").parse().ok()?;
    let mut value = &toml::Value::Table(table);
    let mut names = Vec::new();
    while let Some(table) = value.as_table() {
        let (name, inner) = table.iter().next().filter(|_| table.len() == 1)?;
        names.push(name.clone());
        value = inner;
    }
    (!key.contains(['\n', '#'])).then_some(names)
}
