//! Compares each static pod's file with the containers that run.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value as Json;

use super::look::{PodLook, Queued};
use super::probe::{self, Probe};
use super::{BackgroundCheck, Look, Part, client_cas, cluster, container_log};
use crate::format::log::last_words;
use crate::format::yaml;
use crate::model::layout;
use crate::node::containers::Container;
use crate::node::kubelet::Settings;
use crate::node::root::Root;
use crate::node::unit::Unit;
use crate::sys::environment;

pub const API_SERVER: &str = "kube-apiserver";

/// The kubelet reads the folder every 20 s at the latest. A pod that has outlasted a write of its file
/// by this many seconds, and shows no difference, is one that the write did not change.
const REACTION_SECONDS: i64 = 30;
/// The roots of the pods' cgroups under cgroup v2 and v1.
const CGROUPS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/pids"];

struct PodFile {
    path: String,
    name: String,
    namespace: String,
    pod: Json,
    /// The inode's change time, which `tar` cannot set back.
    written: Timestamp,
}

/// The sandboxes and containers with one UID, the oldest first.
struct Instance<'a>(Vec<&'a Container>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Outdated,
    /// The pod matches its file so far, but the kubelet may be about to find a difference.
    Unsettled,
    Current,
}

impl PodFile {
    fn read(root: &Root, path: &str) -> Result<Self> {
        let text = root.text(path).context("it is not text")?;
        let documents = yaml::read(&text).map_err(anyhow::Error::msg)?;
        let pod = documents.into_iter().next().context("it is empty")?;
        let metadata = &pod["metadata"];
        let inode = root.path(path)?.metadata()?;
        Ok(Self {
            path: path.to_owned(),
            name: metadata["name"].as_str().context("it has no name")?.into(),
            namespace: metadata["namespace"].as_str().unwrap_or("default").into(),
            written: Timestamp::new(inode.ctime(), inode.ctime_nsec().try_into()?)?,
            pod,
        })
    }

    fn containers(&self) -> &[Json] {
        yaml::items(&self.pod["spec"]["containers"])
    }

    fn has_name_of(&self, other: &Self) -> bool {
        self.name == other.name && self.namespace == other.namespace
    }

    /// The kubelet appends the node's name to a static pod's name.
    fn may_name(&self, container: &Container) -> bool {
        let prefix = format!("{}-", self.name);
        container.namespace == self.namespace && container.pod_name.starts_with(&prefix)
    }

    fn part(&self) -> Part {
        match self.name.as_str() {
            "etcd" => Part::Etcd,
            API_SERVER => Part::ApiServer,
            _ => Part::Pod,
        }
    }
}

impl<'a> Instance<'a> {
    fn sandbox(&self) -> Option<&'a Container> {
        self.0
            .iter()
            .copied()
            .rfind(|container| container.name.is_none())
    }

    fn programs(&self) -> impl DoubleEndedIterator<Item = &'a Container> {
        self.0
            .iter()
            .copied()
            .filter(|container| container.name.is_some())
    }

    fn latest(&self, wanted: &Json) -> Option<&'a Container> {
        self.programs()
            .rfind(|container| container.name.as_deref() == wanted["name"].as_str())
    }

    /// The kubelet removes a pod's cgroup last, up to 2 s after its containers have stopped.
    fn has_ended(&self) -> bool {
        let parent = |sandbox: &'a Container| sandbox.config["linux"]["cgroup_parent"].as_str();
        let has_cgroup = self.sandbox().and_then(parent).is_some_and(|parent| {
            let mut places = CGROUPS.iter().map(|top| format!("{top}/{parent}"));
            places.any(|place| Path::new(&place).exists())
        });
        !has_cgroup && self.0.iter().all(|container| !container.is_running)
    }

    fn origin(&self, file: &PodFile, now: Timestamp) -> Origin {
        let Some(sandbox) = self.sandbox() else {
            return Origin::Outdated;
        };
        let annotations = &sandbox.config["annotations"];
        let differs = |is_same: &dyn Fn(&Json, &Container) -> bool| {
            let mut wanted = file.containers().iter();
            wanted.any(|wanted| {
                self.latest(wanted)
                    .is_some_and(|container| !is_same(wanted, container))
            })
        };
        let wanted = &file.pod["metadata"]["annotations"];
        if file_annotations(annotations) != file_annotations(wanted) || differs(&has_same_command) {
            return Origin::Outdated;
        }
        let seen = annotations["kubernetes.io/config.seen"].as_str();
        let seen = seen.and_then(|time| time.parse::<Timestamp>().ok());
        let age = now.as_second() - file.written.as_second();
        if seen.is_some_and(|seen| seen >= file.written) {
            Origin::Current
        } else if differs(&has_same_image) {
            Origin::Outdated
        } else if (0..REACTION_SECONDS).contains(&age) {
            Origin::Unsettled
        } else {
            Origin::Current
        }
    }
}

/// Drops the annotations that the kubelet adds. The rest include the checksums of the files that the pod reads.
fn file_annotations(annotations: &Json) -> BTreeMap<&String, &Json> {
    let all = annotations.as_object().into_iter().flatten();
    all.filter(|(key, _)| !key.contains("kubernetes.io/"))
        .collect()
}

fn has_same_command(wanted: &Json, container: &Container) -> bool {
    ["command", "args"].iter().all(|field| {
        let written: Vec<&str> = yaml::texts(&wanted[field]).collect();
        let given: Vec<&str> = yaml::texts(&container.config[field]).collect();
        // The kubelet expands variables, so a word that has one may differ.
        let is_same = |(written, given): (&&str, &&str)| written == given || written.contains('$');
        written.len() == given.len() && written.iter().zip(&given).all(is_same)
    })
}

fn has_same_image(wanted: &Json, container: &Container) -> bool {
    let image = wanted["image"].as_str();
    match container.config["image"]["user_specified_image"].as_str() {
        Some(given) => image == Some(given),
        // containerd completes a name, and keeps only one of a tag and a digest.
        None => image.is_some_and(|image| image.contains('@') || container.image.contains(image)),
    }
}

pub fn judge(
    root: &Root,
    settings: &Settings,
    containers: &[Container],
    kubelet: &Unit,
    look: &mut Look,
) {
    let files = read_files(root, settings, look);
    let mut instances: BTreeMap<&str, Instance<'_>> = BTreeMap::new();
    for container in containers {
        let instance = instances.entry(&container.pod_uid);
        instance.or_insert(Instance(Vec::new())).0.push(container);
    }
    let mut checks = Vec::new();
    for file in &files {
        let is_of_file = |_: &&str, instance: &mut Instance<'_>| {
            instance.0.iter().any(|container| file.may_name(container))
        };
        let of_file: Vec<Instance<'_>> = instances
            .extract_if(.., is_of_file)
            .map(|(_, instance)| instance)
            .collect();
        let (mut pod, verdict) = judge_pod(file, &of_file, look);
        match verdict {
            Verdict::Runs(instance) => {
                let mut asked = ask(file, instance, settings);
                asked.extend(ask_for_client_cas(root, file));
                checks.extend(asked.into_iter().map(|check| (file, check)));
            }
            Verdict::Outdated => {
                let words = format!("{} still runs from before its file was written", file.name);
                look.problems.push(file.part().because(words));
            }
            Verdict::Exited(log) => {
                let problem = file.part().because(if log.is_empty() {
                    format!("{} has exited, and wrote nothing", file.name)
                } else {
                    format!("{} has exited: {}", file.name, last_words(&log))
                });
                look.problems.push(problem.clone());
                pod.crash = Some(problem);
            }
            Verdict::NotStarted => {
                let fault = format!("{} has not started", file.name);
                let name = format!("/{}-", file.name);
                let reason = kubelet
                    .last_line(|line| line.contains("Error syncing pod") && line.contains(&name));
                let words = reason.map_or(fault.clone(), |line| format!("{fault}: {line}"));
                look.problems.push(file.part().because(words));
            }
        }
        look.pods.push(pod);
    }
    for (file, check) in checks {
        if let Err(error) = check.wait() {
            let words = format!("{} is not ready: {error:#}", file.name);
            look.problems.push(file.part().because(words));
        }
    }
    let orphans = instances.values().flat_map(Instance::programs);
    for orphan in orphans.filter(|container| container.is_running) {
        let words = format!("{} still runs, and has no file", orphan.pod_name);
        look.problems.push(Part::Pod.because(words));
        look.outdated.push(orphan.clone());
    }
}

/// Reads the static pods' files. The longest name comes first, so that `etcd` does not claim the containers of a pod
/// named `etcd-proxy`.
fn read_files(root: &Root, settings: &Settings, look: &mut Look) -> Vec<PodFile> {
    let folder = settings.manifests();
    let mut files: Vec<PodFile> = Vec::new();
    // `kubebale-first-start` hides this file, and the controller manager's, until their time has come.
    if root.has(&format!("{folder}/.kube-scheduler.yaml"))
        && !root.has(&format!("{folder}/kube-scheduler.yaml"))
    {
        let words =
            "the cluster is starting: the scheduler waits for the images and the API server";
        look.problems.push(Part::Pod.because(words));
    }
    for name in root.list(&folder) {
        let path = format!("{folder}/{name}");
        if name.starts_with('.') || root.path(&path).is_ok_and(|path| path.is_dir()) {
            continue;
        }
        let fault = match PodFile::read(root, &path) {
            Ok(file) if files.iter().any(|other| other.has_name_of(&file)) => {
                format!("{path} is a second file for {}", file.name)
            }
            Ok(file) => {
                files.push(file);
                continue;
            }
            Err(error) => format!("{path} is no pod: {error:#}"),
        };
        look.problems.push(Part::Pod.because(fault));
    }
    files.sort_by_key(|file| std::cmp::Reverse(file.name.len()));
    files
}

enum Verdict<'a> {
    Runs(&'a Instance<'a>),
    NotStarted,
    Outdated,
    /// A container has exited, and this is the end of its log.
    Exited(String),
}

fn judge_pod<'a>(
    file: &PodFile,
    instances: &'a [Instance<'a>],
    look: &mut Look,
) -> (PodLook, Verdict<'a>) {
    let now = environment::now();
    let newest = instances
        .iter()
        .filter_map(|instance| Some((instance, instance.sandbox()?, instance.origin(file, now))))
        .filter(|(_, sandbox, origin)| sandbox.is_running && *origin != Origin::Outdated)
        .max_by_key(|(_, sandbox, _)| sandbox.created);
    let uid = newest.map(|(_, sandbox, _)| &sandbox.pod_uid);
    let all = || instances.iter().flat_map(Instance::programs);
    let others: Vec<&Container> = all()
        .filter(|container| container.is_running && Some(&container.pod_uid) != uid)
        .collect();
    let current = newest.filter(|(_, _, origin)| *origin == Origin::Current);
    let current_programs = || {
        current
            .iter()
            .flat_map(|(instance, _, _)| instance.programs())
    };

    let is_lasting = |container: &&Container| {
        let mut lasting = file.containers().iter();
        lasting.any(|wanted| wanted["name"].as_str() == container.name.as_deref())
    };
    let log_of = |container: &Container| container_log::after_exit(container.log.as_ref()?, now);
    let has_run = |container: &&Container| log_of(container).is_some();
    let failed = current_programs()
        .filter(|container| !container.is_running)
        .filter(is_lasting);
    let running = current_programs().filter(|container| container.is_running);
    let is_closed = || {
        let first = file.containers().first();
        first.is_some_and(|first| Probe::of(&file.pod, first).is_closed())
    };
    let is_earlier = |instance: &Instance<'_>| instance.origin(file, now) != Origin::Current;
    let is_queued = instances.iter().all(|it| is_earlier(it) && it.has_ended());
    let pod = PodLook {
        name: file.name.clone(),
        part: file.part(),
        running: running.map(|container| container.id.clone()).collect(),
        failed: failed
            .filter(has_run)
            .map(|container| container.id.clone())
            .collect(),
        crash: None,
        lingering: others
            .first()
            .filter(|_| is_closed())
            .map(|container| container.id.clone()),
        queued: is_queued.then(|| Queued {
            file: file.path.clone(),
            written: file.written,
        }),
        has_predecessor: instances.iter().any(is_earlier),
        has_sandbox: newest.is_some(),
    };
    look.outdated.extend(others.iter().copied().cloned());

    let verdict = match current {
        _ if !others.is_empty() => Verdict::Outdated,
        Some((instance, _, _)) => judge_containers(file, instance, log_of),
        None if newest.is_some() => Verdict::Outdated,
        None => Verdict::NotStarted,
    };
    (pod, verdict)
}

fn judge_containers<'a>(
    file: &PodFile,
    instance: &'a Instance<'a>,
    log_of: impl Fn(&Container) -> Option<String>,
) -> Verdict<'a> {
    for wanted in file.containers() {
        match instance.latest(wanted) {
            Some(container) if container.is_running => {}
            ended => {
                return ended
                    .and_then(log_of)
                    .map_or(Verdict::NotStarted, Verdict::Exited);
            }
        }
    }
    Verdict::Runs(instance)
}

fn ask(file: &PodFile, instance: &Instance<'_>, settings: &Settings) -> Vec<BackgroundCheck<()>> {
    let check = |wanted: &Json| {
        let container = instance.latest(wanted)?.clone();
        let mut probe = Probe::of(&file.pod, wanted);
        // Before 3.5.11 etcd has no `/readyz`, and its `/health` fails on a full quota, with which it still votes.
        if let Probe::Http { path, .. } = &mut probe
            && file.part() == Part::Etcd
            && path.starts_with("/health?")
        {
            path.push_str("&exclude=NOSPACE");
        }
        let kubeconfig = settings.kubeconfig();
        Some(BackgroundCheck::start(move || match probe {
            Probe::None => Ok(()),
            Probe::Http {
                scheme,
                host,
                port,
                path,
            } => probe::get(&scheme, &host, port, &path),
            Probe::Reported => cluster::check_mirror(
                &kubeconfig,
                &container.namespace,
                &container.pod_name,
                &container.pod_uid,
            ),
        }))
    };
    file.containers().iter().filter_map(check).collect()
}

/// Returns the URL at which the kubelet probes this node's API server.
pub fn api_server_url(root: &Root) -> Option<String> {
    let file = PodFile::read(root, &layout::static_pod(API_SERVER)).ok()?;
    match Probe::of(&file.pod, file.containers().first()?) {
        Probe::Http {
            scheme, host, port, ..
        } => Some(probe::origin(&scheme, &host, port)),
        _ => None,
    }
}

/// Checks only an API server that reads kubebale's client CA file, which changes without a restart.
fn ask_for_client_cas(root: &Root, file: &PodFile) -> Option<BackgroundCheck<()>> {
    let server = file
        .containers()
        .first()
        .filter(|_| file.name == API_SERVER)?;
    let words = yaml::texts(&server["command"]);
    let paths = words.filter_map(|word| word.strip_prefix("--client-ca-file="));
    let path = paths.last().filter(|path| *path == layout::CLIENT_CA)?;
    let Probe::Http { host, port, .. } = Probe::of(&file.pod, server) else {
        return None;
    };
    let host = host.parse().ok()?;
    let text = root.text(path);
    Some(BackgroundCheck::start(move || {
        let text = text.context("its client CAs' file cannot be read")?;
        client_cas::check(host, port, &text)
    }))
}
