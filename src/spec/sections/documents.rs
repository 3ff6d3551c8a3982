//! Parses the YAML files that the spec's keys name.

use serde_json::Value as Json;

use crate::format::yaml;
use crate::report::Invalid;

fn document(text: &str) -> Result<Json, Invalid> {
    let mut documents = yaml::read(text)
        .map_err(|why| Invalid::new(format!("cannot be read: {why}"), "correct it"))?;
    let only = documents
        .pop()
        .filter(|last| last.is_object() && documents.is_empty());
    only.ok_or_else(|| Invalid::new("must hold one YAML object", "name the right file"))
}

/// Parses one YAML object of the given kind.
pub(super) fn object(text: &str, kind: &str) -> Result<Json, Invalid> {
    let object = document(text)?;
    if object["kind"] != kind || !object["apiVersion"].is_string() {
        return Err(Invalid::new(
            format!("holds no {kind}"),
            format!("give it an `apiVersion` and `kind: {kind}`"),
        ));
    }
    Ok(object)
}

/// The API server also takes the kind `EncryptionConfig` in `v1`, which the Kubernetes manual once showed.
pub(super) fn encryption_config(text: &str) -> Result<Json, Invalid> {
    match object(text, "EncryptionConfig") {
        Ok(old) if old["apiVersion"] == "v1" => Ok(old),
        _ => object(text, "EncryptionConfiguration"),
    }
}

pub(super) fn kubeconfig(text: &str) -> Result<Json, Invalid> {
    let config = document(text)?;
    // The API server takes the context named "" when there is no current one.
    let current = config["current-context"].as_str().unwrap_or_default();
    let named = |list: &str, name: &str| {
        yaml::items(&config[list])
            .iter()
            .find(|each| each["name"].as_str().unwrap_or_default() == name)
            .cloned()
    };
    let context = named("contexts", current).unwrap_or_default();
    match named(
        "clusters",
        context["context"]["cluster"].as_str().unwrap_or_default(),
    ) {
        Some(cluster) if cluster["cluster"]["server"].is_string() => Ok(config),
        _ => Err(Invalid::new(
            "leads to no server",
            "give it a `current-context` whose cluster has a `server`",
        )),
    }
}
