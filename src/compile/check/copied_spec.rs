//! Rules on a spec that `[files]` copies into its own base, as appliances did before there was `[appliance]`.

use std::path::{Path, PathBuf};

use super::secret_search::Finder;
use super::{Checker, baked_secrets};
use crate::compile::Loaded;
use crate::report::Origin;
use crate::spec::site_keys::dotted;
use crate::spec::{Attachments, Data, UserFile, Value};
use crate::sys::{disk, pattern};

const MOVE: &str = "add [appliance], and remove this copy of the spec and the units of `firstboot`";

fn base_files<'a>(checker: &Checker<'a>) -> impl Iterator<Item = &'a UserFile> + use<'a> {
    let cluster = checker.cluster;
    let roles = cluster
        .platforms()
        .into_iter()
        .map(|platform| platform.role);
    roles
        .flat_map(move |role| &cluster.settings_of(role).files)
        .filter(|file| file.base)
}

/// Each of the spec's own files that a base holds, with the number of its source.
fn copies<'a>(loaded: &Loaded, checker: &Checker<'a>) -> Vec<(usize, &'a UserFile)> {
    let copied_source = |file: &'a UserFile| {
        let real = file.source.as_ref()?.canonicalize().ok()?;
        let is_match = |index: &usize| {
            let name = Path::new(&loaded.sources.get(*index).name);
            name.canonicalize().is_ok_and(|it| it == real)
        };
        Some(((0..loaded.sources.count()).find(is_match)?, file))
    };
    base_files(checker).filter_map(copied_source).collect()
}

fn is_from(layer: &Value, source: usize) -> bool {
    layer.origin.span().is_some_and(|it| it.source == source)
}

pub fn secrets(loaded: &Loaded, checker: &Checker<'_>) {
    let finder = Finder::default();
    for (source, copy) in copies(loaded, checker) {
        let refuse = |what: &str| {
            checker.report(
                &[copy.path.origin],
                format!("this copies the spec into a public base, and {what}"),
                format!("take that out of the spec. If it is no secret, {MOVE}: `appliance.public` then admits it"),
            );
        };
        for layer in (loaded.layers.separate.iter()).filter(|layer| is_from(layer, source)) {
            baked_secrets::in_values(finder, layer, &[], &mut |path, _, reason| {
                refuse(&format!("`{}` {reason}", dotted(path)));
            });
        }
        if !finder
            .in_comments(&loaded.sources.get(source).text)
            .is_empty()
        {
            refuse("a comment holds a password or a token");
        }
    }
}

/// Reports what a clone's `firstboot` would read or run, but the base lacks.
pub fn lacks(loaded: &Loaded, checker: &Checker<'_>) {
    let mentions = |words: &str| {
        let mut bodies = base_files(checker).filter_map(|file| file.body.given());
        bodies.any(|body| String::from_utf8_lossy(body.bytes()).contains(words))
    };
    let copies = copies(loaded, checker);
    let Some((_, copy)) = copies.iter().find(|(source, _)| *source == 0) else {
        return;
    };
    if !mentions("firstboot") {
        return;
    }
    let refuse = |origin: Origin, what: String| {
        let message = format!("the base holds a copy of this spec for `firstboot`, but {what}");
        checker.report(&[origin, copy.path.origin], message, MOVE);
    };
    let cluster = checker.cluster;
    let trees = Vec::from_iter(
        cluster
            .machines
            .iter()
            .take(1)
            .map(|it| cluster.tree_for(it)),
    );
    let mut named = Vec::new();
    for layer in &loaded.layers.separate {
        named_files(layer.get("imports"), &mut named);
    }
    for (name, section) in trees.iter().flat_map(Value::entries) {
        if !["payload", "runtime", "image-sets", "overlays", "charts"].contains(&name) {
            named_files(Some(section), &mut named);
        }
    }
    for (origin, typed, source) in named {
        let on_node = match Path::new(typed).is_absolute() {
            true => source,
            false => disk::folder_of(Path::new(&*copy.path.value))
                .join(pattern::relative(&source, loaded.project.folder())),
        };
        let on_node = pattern::without_dots(&on_node).unwrap_or(on_node);
        if !base_files(checker).any(|file| on_node == Path::new(&*file.path.value)) {
            refuse(origin, format!("not {}", on_node.display()));
        }
    }
    for chart in &cluster.charts {
        refuse(chart.origin, format!("not the chart {}", chart.name));
    }
    for (name, section) in loaded.layers.overrides.entries() {
        if !["payload", "allow"].contains(&name) {
            refuse(section.key, "without what --set gives".into());
        }
    }
    if let Some(second) = cluster.machines.get(1) {
        refuse(second.name.origin, "that takes only one node".into());
    }
    let has_program = (cluster.payload.binaries.iter()).any(|(name, _)| name == "kubebale");
    let usual = "/usr/local/bin";
    if has_program
        && *cluster.host.bin_dir != *usual
        && mentions(&format!("{usual}/kubebale firstboot"))
    {
        refuse(
            copy.path.origin,
            format!(
                "its unit looks for kubebale in {usual}, and not in {}",
                cluster.host.bin_dir
            ),
        );
    }
}

/// Adds each file that a value names to `found`, with the value's origin, its text, and the file's path on this
/// machine.
fn named_files<'a>(value: Option<&'a Value>, found: &mut Vec<(Origin, &'a str, PathBuf)>) {
    let Some(value) = value else { return };
    if let Data::Path(typed, folder) = &value.data {
        let matches = Attachments::matches(folder, typed).unwrap_or(vec![folder.join(typed)]);
        found.extend(
            matches
                .into_iter()
                .map(|it| (value.origin, typed.as_str(), it)),
        );
    }
    for inner in value.entries().map(|(_, entry)| entry).chain(value.items()) {
        named_files(Some(inner), found);
    }
}
