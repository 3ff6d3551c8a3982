//! A clone's `site.toml`: one more layer over an appliance's spec, with only the keys that its maker has listed.

use std::path::Path;

use super::load::parse_layer;
use super::sections::site_keys::{dotted, why_only_the_makers};
use super::{Appliance, Data, Value};
use crate::report::{Invalid, Report, Sources};

/// Opens no file. Each fault goes to the report, and `None` is for a text that is no TOML.
pub fn read(
    text: String,
    name: &Path,
    appliance: &Appliance,
    sources: &mut Sources,
    report: &Report,
) -> Option<Value> {
    let layer = parse_layer(name, text, sources, report)?;
    refuse_unlisted(&layer, &[], appliance, report);
    Some(layer)
}

fn refuse_unlisted(table: &Value, above: &[&str], appliance: &Appliance, report: &Report) {
    for (name, value) in table.entries() {
        let path = [above, &[name]].concat();
        let is_table = matches!(value.data, Data::Table(_));
        match objection(&path, is_table, appliance) {
            _ if matches!(value.data, Data::Rejected) => {}
            Some(why) => report.error("site", &[value.key], why.problem, why.fix),
            None => refuse_unlisted(value, &path, appliance, report),
        }
    }
}

fn objection(path: &[&str], is_table: bool, appliance: &Appliance) -> Option<Invalid> {
    let key = dotted(path);
    let reason = match path {
        ["files", file]
            if (appliance.base_files.iter()).any(|it| it == file.trim_end_matches('/')) =>
        {
            Some("the file is part of the image")
        }
        ["nodes", name] if **name != *appliance.node || !is_table => {
            Some("an appliance has only its own node")
        }
        _ => why_only_the_makers(path),
    };
    let listed = Vec::from_iter(appliance.settings.iter().map(|it| format!("`{it}`")));
    let fix = match &listed[..] {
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
