//! A clone's `site.toml` is one more layer over an appliance's spec. It may set only the keys that the maker has
//! listed.

use std::path::Path;

use super::load::parse_layer;
use super::sections::keys::SPEC;
use super::sections::site_keys::{dotted, overlap, why_only_the_makers};
use super::{Appliance, Data, Value};
use crate::report::{Invalid, Report, Sources};

/// The appliance's image, which a site's settings are laid over.
pub struct Image<'a> {
    pub appliance: &'a Appliance,
    /// The paths of the files and programs in the image's base.
    pub files: Vec<String>,
}

/// Parses a site's text, and reports each key that it may not set. It opens no file, and returns `None` if the text is
/// not TOML.
pub fn read(
    text: String,
    name: &Path,
    image: &Image<'_>,
    sources: &mut Sources,
    report: &Report,
) -> Option<Value> {
    let layer = parse_layer(name, text, sources, report)?;
    refuse_unlisted(&layer, &[], image, report);
    Some(layer)
}

fn refuse_unlisted(table: &Value, above: &[&str], image: &Image<'_>, report: &Report) {
    for (name, value) in table.entries() {
        let path = [above, &[name]].concat();
        let is_table = matches!(value.data, Data::Table(_));
        match objection(&path, is_table, image) {
            _ if matches!(value.data, Data::Rejected) => {}
            Some(why) => report.error("site", &[value.key], why.problem, why.fix),
            None => refuse_unlisted(value, &path, image, report),
        }
    }
}

fn objection(path: &[&str], is_table: bool, image: &Image<'_>) -> Option<Invalid> {
    let (key, appliance) = (dotted(path), image.appliance);
    let reason = match path {
        ["files", file] if image.files.iter().any(|taken| overlap(file, taken)) => {
            Some("it would replace a file of the image")
        }
        ["files", file] if overlap(file, &appliance.inbox) => Some("the inbox is there"),
        ["nodes", name] if **name != *appliance.node || !is_table => {
            Some("an appliance has only its own node")
        }
        _ => why_only_the_makers(path, SPEC),
    };
    let listed = Vec::from_iter(appliance.settings.iter().map(|it| format!("`{it}`")));
    let fix = match &listed[..] {
        _ if matches!(path, ["files", _]) && reason.is_some() => "choose another path".to_owned(),
        [] => "remove it: this appliance has no settings".to_owned(),
        all => format!(
            "remove it: this appliance's settings are {}",
            all.join(", ")
        ),
    };
    if let Some(why) = reason {
        return Some(Invalid::new(
            format!("a site cannot set `{key}`: {why}"),
            fix,
        ));
    }
    let leads_to_one = is_table && appliance.settings.iter().any(|it| it.is_below(path));
    (!appliance.lists(path) && !leads_to_one)
        .then(|| Invalid::new(format!("`{key}` is not a setting of this appliance"), fix))
}
