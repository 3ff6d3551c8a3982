//! Package URLs, by which scanners match a component.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::ImageRef;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const IN_NAME: &AsciiSet = &RESERVED.remove(b'/');

/// `qualifiers` must be sorted by key. A qualifier without a value is left out.
pub fn of(
    kind: &str,
    name: &str,
    version: Option<&str>,
    qualifiers: &[(&str, Option<&str>)],
) -> String {
    let mut purl = format!("pkg:{kind}/{}", utf8_percent_encode(name, IN_NAME));
    purl.extend(version.map(|version| format!("@{}", utf8_percent_encode(version, RESERVED))));
    let given = qualifiers
        .iter()
        .filter_map(|(key, value)| Some((key, (*value)?)));
    for (index, (key, value)) in given.enumerate() {
        let mark = if index == 0 { '?' } else { '&' };
        purl += &format!("{mark}{key}={}", utf8_percent_encode(value, IN_NAME));
    }
    purl
}

pub fn of_image(image: &ImageRef, digest: Option<&str>) -> String {
    let name = image.path.rsplit('/').next().unwrap_or(&image.path);
    let repository = image.repository();
    of(
        "oci",
        name,
        digest,
        &[
            ("repository_url", Some(&repository)),
            ("tag", image.tag.as_deref()),
        ],
    )
}

pub fn of_module(module: &str, version: &str) -> String {
    of("golang", module, Some(&format!("v{version}")), &[])
}
