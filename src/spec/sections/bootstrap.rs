//! `[bootstrap]`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;

use super::reader::At;
use crate::format::yaml;
use crate::report::{Invalid, Sourced};
use crate::spec::tree::Data;
use crate::spec::tree::shape::Shape::{Bool, File, List, Named, Table};
use crate::spec::tree::shape::{Key, Scope, default, optional};

pub const SECTION: Key = optional(
    "bootstrap",
    Table(&[BOOTSTRAP]),
    "Kubernetes objects that are applied to the cluster once the control plane is ready.",
)
.scope(Scope::Cluster);

const BOOTSTRAP: &[Key] = &[
    optional(
        "manifests",
        Named(&List(&File)),
        "Files of objects, or glob patterns, under names that you choose. They are applied in the order of those names, after the built-in manifests.",
    ),
    default(
        "prune",
        Bool,
        "false",
        "Deletes the objects that an earlier build's manifests and charts applied, and that this build no longer has.",
    ),
];

/// One of the user's files of objects. It is shipped as written.
pub struct Manifest {
    /// The name sorts by the entry in `manifests`, and then by the file's position in that entry.
    pub name: String,
    pub text: Sourced<Arc<[u8]>>,
    pub source: Option<PathBuf>,
    /// The name of the manifest's file or chart, for messages.
    pub place: String,
    pub objects: Vec<Json>,
    /// The file and position of a key that is given twice.
    pub repeated_key: Option<String>,
}

/// A file's name or a glob pattern in `manifests`.
pub struct ManifestPattern {
    pub typed: String,
    /// The folder of the spec file that has the pattern.
    pub folder: PathBuf,
}

pub(super) fn patterns(at: At<'_>) -> Vec<Sourced<ManifestPattern>> {
    let items = at.entries().flat_map(|(_, patterns)| patterns.items());
    let pattern = |item: At<'_>| match &item.value()?.data {
        Data::Path(typed, folder) => Some(item.origin().of(ManifestPattern {
            typed: typed.clone(),
            folder: folder.to_path_buf(),
        })),
        _ => None,
    };
    items.filter_map(pattern).collect()
}

pub(super) fn manifests(at: At<'_>) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for (name, patterns) in at.entries() {
        let plain = name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
        if !plain || !(1..=63).contains(&name.len()) {
            let why = Invalid::new(
                format!("{:?} cannot name a file", *name),
                "use letters, digits, `-`, `_` and `.`",
            );
            at.report.invalid(name.origin, why);
        }
        let files = patterns
            .items()
            .filter_map(At::value)
            .flat_map(|pattern| at.files.private_matches(pattern));
        for (number, file) in (1..).zip(files) {
            let read = file
                .text()
                .and_then(|text| Ok((objects(&file.name, &text)?, text)));
            if let Some(Sourced {
                value: (applied, text),
                origin,
            }) = at.accept(file.origin, read)
            {
                // `+` sorts before every character that a name can hold.
                let name = format!("{name}+{}", in_name_order(number));
                manifests.push(Manifest {
                    name,
                    text: origin.of(text.as_bytes().into()),
                    source: file.path.clone(),
                    place: file.path.as_deref().map_or(file.name.clone(), shown),
                    objects: applied.objects,
                    repeated_key: applied
                        .repeated_key
                        .map(|why| format!("{}: {why}", file.name)),
                });
            }
        }
    }
    // kubectl fails on a file of comments alone.
    manifests.retain(|manifest| !manifest.objects.is_empty());
    manifests
}

fn shown(path: &Path) -> String {
    path.strip_prefix(".").unwrap_or(path).display().to_string()
}

/// Formats a number so that text order equals numeric order. `_` sorts after the `.` of `9999.yaml`.
fn in_name_order(number: u32) -> String {
    if number <= 9999 {
        format!("{number:04}")
    } else {
        format!("9999_{number:010}")
    }
}

fn objects(file: &str, text: &str) -> Result<yaml::Applied, Invalid> {
    let applied = yaml::read_as_kubectl(text)
        .map_err(|why| Invalid::new(format!("{file}: {why}"), "correct the file"))?;
    let named =
        |object: &Json| object["metadata"]["name"].is_string() || object["items"].is_array();
    match applied.objects.iter().position(|object| {
        !(object["apiVersion"].is_string() && object["kind"].is_string() && named(object))
    }) {
        None => Ok(applied),
        Some(index) => Err(Invalid::new(
            format!("{file}: document {} is not a Kubernetes object", index + 1),
            "each needs `apiVersion`, `kind` and `metadata.name`; render charts and kustomizations first",
        )),
    }
}
