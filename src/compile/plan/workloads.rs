//! The objects that a cluster starts with, whether they are built in or come from manifests, charts or `[files]`.

use serde_json::Value as Json;

use super::go_syntax::parse_bool;
use super::set::{SetFile, definitions};
use super::{Content, MachinePlan, Plan};
use crate::format::yaml::{self, items, texts};
use crate::model::{ObjectName, below, layout};
use crate::report::Origin;
use crate::spec::{Chart, ChartSource, Cluster};
use crate::sys::disk;

pub struct Object<'a> {
    pub name: ObjectName,
    pub json: &'a Json,
    pub origin: Origin,
}

pub fn first_control_plane<'a, 'b>(plan: &'a Plan<'b>) -> Option<&'a MachinePlan<'b>> {
    let mut machines = plan.machines.iter();
    machines.find(|plan| plan.machine.control_plane().is_some())
}

/// The bootstrap set of the first control-plane node.
pub fn bootstrap_set<'a>(plan: &'a Plan<'_>) -> Vec<SetFile<'a>> {
    first_control_plane(plan).map(set_of).unwrap_or_default()
}

/// A control-plane node's set, with the files that its base brings.
pub fn set_of<'a>(plan: &'a MachinePlan<'_>) -> Vec<SetFile<'a>> {
    let mut set = plan.set_files();
    for file in &plan.settings().files {
        if file.base && layout::is_bootstrap_manifest(&file.path) {
            let text = file.body.given().and_then(|it| disk::text(it.bytes()).ok());
            let read = text.and_then(|text| yaml::read_as_kubectl(&text).ok());
            set.push(SetFile {
                path: &file.path,
                origin: file.path.origin,
                place: &file.path,
                is_built_in: false,
                objects: read.map_or(Vec::new(), |read| read.objects).into(),
            });
        }
    }
    set.sort_by_key(|file| file.path);
    set
}

/// The definition of each object that is applied last.
pub fn objects<'a>(set: &'a [SetFile<'a>]) -> Vec<Object<'a>> {
    let mut all = Vec::new();
    for (name, copies) in definitions(set) {
        all.extend(copies.last().map(|last| Object {
            name,
            json: last.object,
            origin: last.file.origin,
        }));
    }
    all
}

/// The charts whose objects are not available, as in `check`, which reads no cache.
pub fn unrendered_charts(cluster: &Cluster) -> impl Iterator<Item = &Chart> {
    cluster.charts.iter().filter(|chart| {
        let mut manifests = cluster.manifests.iter();
        !manifests
            .any(|manifest| manifest.text.origin == chart.origin && !manifest.objects.is_empty())
    })
}

/// The name under which a repository or a registry publishes a chart.
pub fn published_name(chart: &Chart) -> Option<&str> {
    match &chart.source {
        ChartSource::Repository { chart, .. } => Some(chart),
        ChartSource::Registry(url) => url.path().rsplit('/').next()?.split(['@', ':']).next(),
        ChartSource::Archive(_) | ChartSource::Local { .. } => None,
    }
}

/// Whether an unrendered chart may be about one of `topics`, going by the words of its name.
pub fn may_be_about(chart: &Chart, topics: &[&str]) -> bool {
    published_name(chart).is_none_or(|name| {
        topics
            .iter()
            .any(|topic| format!("-{name}-").contains(&format!("-{topic}-")))
    })
}

/// Whether the spec may have objects about one of `topics` that cannot be seen, because they are in an unrendered
/// chart or in a file of the set that was not read.
pub fn may_lack(plan: &Plan<'_>, topics: &[&str]) -> bool {
    let mut files = first_control_plane(plan)
        .into_iter()
        .flat_map(|it| &it.files);
    unrendered_charts(plan.context.cluster).any(|chart| may_be_about(chart, topics))
        || files.any(|(path, file)| {
            layout::is_bootstrap_manifest(path) && matches!(file.content, Content::Withheld)
        })
}

/// The static pods that the user gives a machine.
pub fn static_pods(plan: &MachinePlan<'_>) -> Vec<(Origin, Json)> {
    let mut all = Vec::new();
    for (path, file) in &plan.files {
        if file.origin.span().is_none() || below(path, layout::MANIFESTS).is_none() {
            continue;
        }
        let pods = match &file.content {
            Content::Objects(pods, _) => Some(pods.clone()),
            other => other.user_text().and_then(|text| yaml::read(&text).ok()),
        };
        all.extend(pods.into_iter().flatten().map(|pod| (file.origin, pod)));
    }
    all
}

/// The `spec` of a Pod, or of the pods that a workload makes. It is null for any other object.
pub fn pod_spec(object: &Json) -> &Json {
    match object["kind"].as_str() {
        Some("Pod") => &object["spec"],
        Some("CronJob") => &object["spec"]["jobTemplate"]["spec"]["template"]["spec"],
        _ => &object["spec"]["template"]["spec"],
    }
}

pub fn containers(object: &Json) -> &[Json] {
    items(&pod_spec(object)["containers"])
}

/// Whether the container's name, or the last part of its image's name, is `program`.
pub fn is_program(container: &Json, program: &str) -> bool {
    let image = container["image"].as_str().unwrap_or_default();
    let last = image.rsplit('/').next().unwrap_or_default();
    container["name"] == program || last.split([':', '@']).next() == Some(program)
}

/// Whether one of the objects runs one of the programs.
pub fn runs_any(objects: &[Object<'_>], programs: &[&str]) -> bool {
    let mut all = objects.iter().flat_map(|object| containers(object.json));
    all.any(|container| programs.iter().any(|name| is_program(container, name)))
}

pub fn variable<'a>(container: &'a Json, name: &str) -> Option<&'a Json> {
    let mut all = items(&container["env"]).iter();
    all.find(|variable| variable["name"] == name)
}

/// A container's command and arguments.
pub fn words(container: &Json) -> impl Iterator<Item = &str> {
    texts(&container["command"]).chain(texts(&container["args"]))
}

/// The value that a container's arguments last give to a boolean flag, as in `--flag=false`.
pub fn bool_flag(container: &Json, flag: &str) -> Option<bool> {
    let values = words(container).filter_map(|word| word.strip_prefix(flag)?.strip_prefix('='));
    values.last().and_then(parse_bool)
}

/// The texts that a ConfigMap holds, each with its key.
pub fn config_texts(object: &Json) -> impl Iterator<Item = (&str, &str)> {
    let data = object["data"].as_object();
    let entries = data.filter(|_| object["kind"] == "ConfigMap");
    let entries = entries.into_iter().flatten();
    entries.filter_map(|(key, text)| Some((key.as_str(), text.as_str()?)))
}

/// Whether an object is of `kind`, in `group` or in a group below it.
pub fn is_custom(object: &Json, group: &str, kind: &str) -> bool {
    let version = object["apiVersion"].as_str().unwrap_or_default();
    let object_group = version.split('/').next().unwrap_or_default();
    object["kind"] == kind && object_group.ends_with(group)
}
