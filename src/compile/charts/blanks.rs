//! Fields that a chart leaves empty for a hook or an operator to fill. `kubectl apply --force-conflicts`
//! would empty them again, so they are not shipped.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use crate::catalog::kinds::group_and_kind;
use crate::format::yaml::items;
use crate::model::layout;

const SECRET_TABLES: [&str; 2] = ["data", "stringData"];

/// Removes the blank fields from the objects of one chart.
pub fn drop_blanks(objects: &mut [Json]) {
    let mut read_keys = BTreeSet::new();
    for object in objects.iter() {
        find_read_keys(object, &mut read_keys);
    }
    for object in objects {
        match group_and_kind(object) {
            Some(("", "Secret")) => leave_empty_values(object, &read_keys),
            Some(("admissionregistration.k8s.io", _)) => {
                let webhooks = object.get_mut("webhooks").and_then(Json::as_array_mut);
                for webhook in webhooks.into_iter().flatten() {
                    drop_placeholder(webhook, "/clientConfig");
                }
            }
            Some(("apiextensions.k8s.io", _)) => {
                drop_placeholder(object, "/spec/conversion/webhook/clientConfig");
            }
            Some(("apiregistration.k8s.io", _)) => drop_placeholder(object, "/spec"),
            _ => {}
        }
    }
}

/// A `caBundle` without a certificate is a placeholder, as the usual `Cg==` is.
fn drop_placeholder(object: &mut Json, pointer: &str) {
    let Some(table) = object.pointer_mut(pointer).and_then(Json::as_object_mut) else {
        return;
    };
    let text = table.get("caBundle").and_then(Json::as_str);
    let encoded: String = text.unwrap_or_default().split_whitespace().collect();
    let bundle = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    if !String::from_utf8_lossy(&bundle).contains("-----BEGIN") {
        table.remove("caBundle");
    }
}

/// Adds each Secret's name and key that a variable, a volume or a custom resource refers to.
fn find_read_keys(value: &Json, found: &mut BTreeSet<(String, String)>) {
    let Some(fields) = value.as_object() else {
        return items(value)
            .iter()
            .for_each(|item| find_read_keys(item, found));
    };
    if let Some(secret) = value["secretName"].as_str().or(value["name"].as_str())
        && value["optional"] != true
    {
        let references = std::iter::once(value).chain(items(&value["items"]));
        let keys = references.filter_map(|reference| reference["key"].as_str());
        found.extend(keys.map(|key| (secret.to_owned(), key.to_owned())));
    }
    fields
        .values()
        .for_each(|field| find_read_keys(field, found));
}

fn leave_empty_values(secret: &mut Json, read_keys: &BTreeSet<(String, String)>) {
    let keys_where = |is_empty: bool| -> BTreeSet<String> {
        let tables = SECRET_TABLES.iter().filter_map(|it| secret[it].as_object());
        let entries = tables.flatten();
        let chosen = entries.filter(|(_, value)| (value.is_null() || *value == "") == is_empty);
        chosen.map(|(key, _)| key.clone()).collect()
    };
    let filled = keys_where(false);
    let mut empty = &keys_where(true) - &filled;
    if empty.is_empty() || secret["immutable"] == true {
        return;
    }
    let needs_an_empty_key = match secret["type"].as_str() {
        Some("kubernetes.io/tls") => empty.contains("tls.crt") || empty.contains("tls.key"),
        Some("kubernetes.io/basic-auth") => {
            !filled.contains("username") && !filled.contains("password")
        }
        _ => false,
    };
    if filled.is_empty() || needs_an_empty_key {
        return label_create_once(secret);
    }
    // A pod does not start without a key that it names.
    let name = secret["metadata"]["name"].as_str().unwrap_or_default();
    empty.retain(|key| !read_keys.contains(&(name.to_owned(), key.clone())));
    for table in SECRET_TABLES {
        if let Some(Json::Object(values)) = secret.get_mut(table) {
            values.retain(|key, _| !empty.contains(key));
        }
    }
}

fn label_create_once(object: &mut Json) {
    let Some(Json::Object(metadata)) = object.get_mut("metadata") else {
        return;
    };
    let labels = metadata.entry("labels").or_insert(Json::Null);
    if labels.is_null() || labels.is_object() {
        labels[layout::CREATE_ONCE] = "true".into();
    }
}
