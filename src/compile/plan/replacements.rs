//! Lets a complete object of the user's replace the built-in one of the same name, so that only one copy is shipped.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::content::Fill;
use super::set::{Definition, definitions};
use super::{Content, MachinePlan};
use crate::catalog::kinds::is_namespace;
use crate::format::yaml::items;
use crate::sys::sha256;

const DATA_TABLES: [&str; 3] = ["binaryData", "data", "stringData"];
/// The fields of a built-in `spec` that an object works without.
const OPTIONAL: [&str; 5] = [
    "caBundle",
    "failurePolicy",
    "replicas",
    "strategy",
    "variables",
];

/// Applies the replacements. This must run after every file of the set is planned.
pub(super) fn apply(plan: &mut MachinePlan<'_>) {
    let set = plan.set_files();
    let mut replaced = Vec::new();
    let mut checksums = Vec::new();
    for (name, copies) in definitions(&set) {
        let last_user_copy = copies.iter().rfind(|copy| !copy.file.is_built_in);
        for built_in in copies.iter().filter(|copy| copy.file.is_built_in) {
            let whole = last_user_copy.filter(|replacement| {
                plan.lacking_fields(*built_in, replacement.object)
                    .is_empty()
            });
            // The objects that follow a namespace in its file need it, and an equal copy does no harm.
            if whole.is_some_and(|replacement| {
                !(is_namespace(replacement.object) && replacement.equals(*built_in))
            }) {
                replaced.push((built_in.file.path.to_owned(), built_in.object.clone()));
            }
            if name.is("", "ConfigMap") {
                let data = &whole.unwrap_or(built_in).object["data"];
                checksums.push((built_in.file.path.to_owned(), sha256(data.to_string())));
            }
        }
    }
    drop(set);
    for (path, object) in replaced {
        remove(plan, &path, &object);
    }
    for (path, checksum) in checksums {
        annotate(plan, &path, &checksum);
    }
}

impl MachinePlan<'_> {
    /// Lists what keeps `replacement` from being complete: the built-in object's fields, keys of data and fields of
    /// `spec` that it lacks.
    pub fn lacking_fields(&self, built_in: Definition<'_>, replacement: &Json) -> Vec<String> {
        let mut lacking = Vec::new();
        let needed = &data_keys(built_in.object) | &self.filled_keys(built_in);
        let absent = &needed - &data_keys(replacement);
        lacking.extend(absent.iter().map(|key| format!("data.{key}")));
        for field in keys(built_in.object) {
            if replacement[field].is_null() && field != "spec" && !DATA_TABLES.contains(&field) {
                lacking.push(field.to_owned());
            }
        }
        for field in keys(&built_in.object["spec"]) {
            if replacement["spec"][field].is_null() && !OPTIONAL.contains(&field) {
                lacking.push(format!("spec.{field}"));
            }
        }
        let template = &replacement["spec"]["template"];
        let containers = items(&template["spec"]["containers"]);
        let has_images = containers.iter().all(|it| it["image"].is_string());
        if !template.is_null() && (containers.is_empty() || !has_images) {
            lacking.push("spec.template.spec.containers[].image".into());
        }
        lacking
    }

    /// The keys of a built-in Secret that get their values only when keys are issued.
    fn filled_keys<'a>(&'a self, built_in: Definition<'_>) -> BTreeSet<&'a str> {
        let content = self.files.get(built_in.file.path).map(|file| &file.content);
        let Some(Content::Objects(objects, fills)) = content else {
            return BTreeSet::new();
        };
        let key = |fill: &'a Fill| {
            let (index, place) = split(fill)?;
            let (table, key) = place.split_once('/')?;
            let is_of_object = objects.get(index) == Some(built_in.object);
            (is_of_object && DATA_TABLES.contains(&table)).then_some(key)
        };
        fills.iter().filter_map(key).collect()
    }
}

fn keys(table: &Json) -> impl Iterator<Item = &str> {
    let fields = table.as_object().into_iter().flatten();
    fields.map(|(key, _)| key.as_str())
}

fn data_keys(object: &Json) -> BTreeSet<&str> {
    let tables = DATA_TABLES.iter();
    tables.flat_map(|table| keys(&object[table])).collect()
}

/// The index of a fill's object, and the rest of its pointer.
fn split(fill: &Fill) -> Option<(usize, &str)> {
    let (index, place) = fill.pointer.strip_prefix('/')?.split_once('/')?;
    Some((index.parse().ok()?, place))
}

fn built_in_file<'a>(
    plan: &'a mut MachinePlan<'_>,
    path: &str,
) -> Option<(&'a mut Vec<Json>, &'a mut Vec<Fill>)> {
    match &mut plan.files.get_mut(path)?.content {
        Content::Objects(objects, fills) => Some((objects, fills)),
        _ => None,
    }
}

fn remove(plan: &mut MachinePlan<'_>, path: &str, object: &Json) {
    let Some((objects, fills)) = built_in_file(plan, path) else {
        return;
    };
    let Some(removed) = objects.iter().position(|other| other == object) else {
        return;
    };
    objects.remove(removed);
    fills.retain(|fill| split(fill).is_none_or(|(index, _)| index != removed));
    for fill in fills {
        if let Some((index, place)) = split(fill).filter(|(index, _)| *index > removed) {
            fill.pointer = format!("/{}/{place}", index - 1);
        }
    }
    // kubectl fails on a file without objects.
    if objects.is_empty() {
        plan.files.remove(path);
    }
}

/// Makes the workload of a built-in file restart when that file's ConfigMap changes.
fn annotate(plan: &mut MachinePlan<'_>, path: &str, checksum: &str) {
    let objects = built_in_file(plan, path).into_iter();
    for object in objects.flat_map(|(objects, _)| objects) {
        if let Some(template) = object.pointer_mut("/spec/template/metadata") {
            template["annotations"]["checksum/config"] = checksum.into();
        }
    }
}
