//! Builds a new archive from some of the images of others.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::image::{ArchivedImage, NAME, Record};
use crate::model::{Entry, Part};
use crate::pack::tar::{END, file_header, padding};

/// Builds an archive of `images` under their current names. They must all be of one format.
pub fn assemble(images: &[ArchivedImage]) -> Entry {
    let (mut descriptors, mut records) = (Vec::new(), Vec::new());
    for image in images {
        match &image.record {
            Record::Oci(descriptor) => descriptors.extend(
                image
                    .names
                    .iter()
                    .map(|name| with(descriptor, "annotations", json!({ NAME: name }))),
            ),
            Record::Docker(record) => records.push(with(record, "RepoTags", json!(image.names))),
        }
    }
    let metadata = match records.is_empty() {
        true => vec![
            ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
            (
                "index.json",
                json!({ "schemaVersion": 2, "manifests": descriptors }),
            ),
        ],
        false => vec![("manifest.json", records.into())],
    };
    let mut files: BTreeMap<String, Part> = images
        .iter()
        .flat_map(|image| image.files.clone())
        .collect();
    files.extend(metadata.into_iter().map(|(name, json)| {
        (
            name.to_owned(),
            Part::Bytes(json.to_string().as_bytes().into()),
        )
    }));
    let bytes = |bytes: &[u8]| Part::Bytes(bytes.into());
    let parts = files.into_iter().flat_map(|(name, part)| {
        let size = part.size();
        [
            bytes(&file_header(&name, 0o644, size)),
            part,
            bytes(padding(size)),
        ]
    });
    Entry {
        mode: 0o644,
        parts: parts.chain([bytes(&END)]).collect(),
    }
}

fn with(object: &Json, field: &str, value: Json) -> Json {
    let mut object = object.clone();
    object[field] = value;
    object
}
