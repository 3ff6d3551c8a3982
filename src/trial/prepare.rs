//! Turns a built machine into the job that its sandbox runs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use super::job::{CommandLine, ControlPlane, Job, Mount, NeededVersion, NodeFile, Pod, Program};
use super::programs::ProgramFinder;
use super::stand_ins::{self, Flags};
use crate::compile::payload::binary;
use crate::compile::{Process, Subject};
use crate::format::yaml;
use crate::model::{Component, FileTree, below, layout};
use crate::sys::disk;

/// The kubeconfigs that must lead to the sandbox's own API server, wherever they lead on a node.
const CLIENTS: [&str; 3] = ["controller-manager", "scheduler", "super-admin"];
/// A pool's machines have no address in the spec, so they get one that is reserved for documentation (RFC 5737).
const POOL_ADDRESS: [u8; 4] = [192, 0, 2, 1];

#[derive(Clone, Copy)]
pub struct Parts {
    pub control_plane: bool,
    /// Whether containerd and the kubelet are tried.
    pub node: bool,
}

pub struct Prepared {
    pub job: Job,
    pub unjudged: Vec<String>,
    /// The flags that were left out, since they name a file that is not here.
    pub dropped: Vec<(Program, String)>,
    pub has_stand_in_etcd: bool,
}

pub fn prepare(
    subject: Subject<'_>,
    parts: Parts,
    files: &FileTree,
    finder: &ProgramFinder<'_>,
    keeps_logs: bool,
) -> Result<Prepared> {
    let machine = subject.machine();
    let addresses = match machine.node() {
        Some(node) => node.addresses.iter().map(|address| *address).collect(),
        None => vec![IpAddr::from(POOL_ADDRESS)],
    };
    let job = Job {
        hostname: machine.name.chars().take(63).collect(),
        addresses,
        files: BTreeMap::new(),
        programs: BTreeMap::new(),
        control_plane: None,
        kubelet: None,
        keeps_logs,
    };
    let mut preparer = Preparer {
        subject,
        finder,
        files: contents(subject, files)?,
        prepared: Prepared {
            job,
            unjudged: Vec::new(),
            dropped: Vec::new(),
            has_stand_in_etcd: false,
        },
    };
    if parts.control_plane {
        preparer.control_plane()?;
    }
    if parts.node {
        preparer.node()?;
    }
    Ok(preparer.finish())
}

type Files = BTreeMap<String, (u32, Vec<u8>)>;

fn contents(subject: Subject<'_>, tree: &FileTree) -> Result<Files> {
    let mut files = Files::new();
    for (path, entry) in tree.0.iter().filter(|(path, _)| !subject.is_withheld(path)) {
        files.insert(path.clone(), (entry.mode, entry.to_bytes()?));
    }
    Ok(files)
}

struct Preparer<'a> {
    subject: Subject<'a>,
    finder: &'a ProgramFinder<'a>,
    files: Files,
    prepared: Prepared,
}

impl Preparer<'_> {
    fn finish(mut self) -> Prepared {
        for (path, (mode, bytes)) in self.files {
            self.prepared.job.files.insert(
                path,
                NodeFile {
                    mode,
                    base64: BASE64_STANDARD.encode(bytes),
                },
            );
        }
        self.prepared
    }

    fn supply(&mut self, program: Program, version: NeededVersion) -> Result<()> {
        self.prepared
            .job
            .programs
            .insert(program, self.finder.need(program, version)?);
        Ok(())
    }

    fn release(&self) -> NeededVersion {
        NeededVersion::Exactly(1, self.finder.cluster().version.minor)
    }

    fn node(&mut self) -> Result<()> {
        let cluster = self.finder.cluster();
        match self.subject.containerd_config() {
            Some(config) if crate::compile::is_containerd_2_only(&config) => {
                self.supply(Program::Containerd, NeededVersion::AtLeast(2, 0))?
            }
            Some(_) => self.supply(Program::Containerd, NeededVersion::AtLeast(1, 6))?,
            None => self.prepared.unjudged.push(
                "the host's own container runtime, and what the kubelet does once it has one"
                    .into(),
            ),
        }
        // The sandbox starts containerd without flags, and shows this machine's libraries in /usr/lib.
        if let Some(config) = self.files.remove(layout::usr::CONTAINERD_CONFIG) {
            self.files.insert(layout::CONTAINERD_CONFIG.into(), config);
        }
        self.supply(Program::Kubelet, self.release())?;
        // The kubelet only checks that its plugins exist, so empty files will do.
        for (name, _) in &cluster.payload.binaries {
            self.files.insert(
                binary::destination(name, &cluster.host),
                (0o755, Vec::new()),
            );
        }
        let kubelet = self
            .subject
            .process(Component::Kubelet)
            .context("a machine without a kubelet")?;
        self.prepared.job.kubelet = Some(command(kubelet, &Flags::of(kubelet)));
        Ok(())
    }

    fn control_plane(&mut self) -> Result<()> {
        let mut pods = BTreeMap::new();
        let mut as_written = None;
        for program in [
            Program::Etcd,
            Program::ApiServer,
            Program::ControllerManager,
            Program::Scheduler,
        ] {
            let Some(component) = program.component() else {
                continue;
            };
            let Some(process) = self.subject.process(component) else {
                continue;
            };
            let mut flags = Flags::of(process);
            self.drop_absent_files(program, process, &mut flags);
            if program == Program::Etcd {
                self.supply(
                    program,
                    NeededVersion::Exactly(3, self.finder.cluster().images.etcd.0),
                )?;
                stand_ins::lone_member(&mut flags);
            } else {
                self.supply(program, self.release())?;
            }
            if program == Program::ApiServer {
                if !pods.contains_key(&Program::Etcd) {
                    pods.extend(
                        self.external_etcd(&mut flags)?
                            .map(|pod| (Program::Etcd, pod)),
                    );
                }
                let whole = flags.clone();
                self.prepared
                    .unjudged
                    .extend(stand_ins::without_outside_services(
                        self.subject,
                        &mut flags,
                    ));
                as_written = (whole != flags).then(|| command(process, &whole));
            }
            pods.insert(program, self.pod(component, process, &flags));
        }
        let kube_proxy_config = self
            .subject
            .kube_proxy_config()
            .map(|config| yaml::write(&[config.to_json()]));
        if kube_proxy_config.is_some() {
            self.supply(Program::KubeProxy, self.release())?;
        }
        if self.subject.process(Component::LocalProxy).is_some() {
            self.prepared
                .unjudged
                .push("the local proxy's haproxy".into());
        }
        if self.subject.process(Component::Vip).is_some() {
            self.prepared
                .unjudged
                .push("the virtual IP's keepalived".into());
        }
        self.point_clients_at_sandbox()?;
        self.prepared.job.control_plane = Some(ControlPlane {
            pods,
            as_written,
            kube_proxy_config: kube_proxy_config.transpose()?,
            manifests: self.manifests()?,
        });
        Ok(())
    }

    fn pod(&self, component: Component, process: &Process, flags: &Flags) -> Pod {
        let mounts = process.volumes.values().map(|volume| Mount {
            host_path: volume.host_path.clone(),
            mount_path: volume.mount_path.clone(),
            is_read_only: volume.read_only,
        });
        let mut probes = Vec::new();
        if let Some(endpoints) = self.subject.probes(component) {
            probes.extend(
                [endpoints.live]
                    .into_iter()
                    .chain(endpoints.ready)
                    .map(|path| endpoints.url(path)),
            );
        }
        Pod {
            command: command(process, flags),
            mounts: mounts.collect(),
            probes,
        }
    }

    /// Any etcd will do to let the API server start.
    fn external_etcd(&mut self, flags: &mut Flags) -> Result<Option<Pod>> {
        self.prepared.unjudged.push(
            "whether the external etcd answers, and takes the API server's certificate".into(),
        );
        let Some(supply) = self
            .finder
            .find(Program::Etcd, NeededVersion::AtLeast(3, 4))?
        else {
            return Ok(None);
        };
        self.prepared.job.programs.insert(Program::Etcd, supply);
        self.prepared.has_stand_in_etcd = true;
        Ok(Some(stand_ins::plain_etcd(flags)))
    }

    /// Drops the flags that name a file which is not here. A secret may be absent from this checkout, and one of the
    /// user's volumes may mount a file of the host's.
    fn drop_absent_files(&mut self, program: Program, process: &Process, flags: &mut Flags) {
        for (name, flag) in &process.flags {
            // `--tls-sni-cert-key` puts names after a colon.
            let mut paths = flag.items().filter_map(|item| item.value.split(':').next());
            let absent = paths.find_map(|path| {
                let (volume, on_node) = process.host_path(path)?;
                let is_shipped = self
                    .files
                    .keys()
                    .any(|file| below(file, &on_node).is_some());
                let is_read = volume.read_only || stand_ins::names_an_input(name);
                let is_the_hosts = volume.origin.span().is_some() && is_read;
                (!is_shipped && (is_the_hosts || self.subject.is_withheld(&on_node)))
                    .then_some(on_node)
            });
            if let Some(path) = absent {
                flags.drop_with_companions(name);
                self.prepared.unjudged.push(format!(
                    "{program}'s --{name}: {path} is not among the files here"
                ));
                self.prepared.dropped.push((program, name.clone()));
            }
        }
    }

    fn point_clients_at_sandbox(&mut self) -> Result<()> {
        let Some(server) = self.subject.probes(Component::ApiServer) else {
            return Ok(());
        };
        for path in CLIENTS.map(layout::kubeconfig) {
            let Some((_, bytes)) = self.files.get_mut(&path) else {
                continue;
            };
            let Ok(mut documents) = yaml::read(&disk::text(bytes)?) else {
                continue;
            };
            if let Some(url) = documents
                .first_mut()
                .and_then(|config| config.pointer_mut("/clusters/0/cluster/server"))
            {
                *url = server.url("").into();
            }
            *bytes = yaml::write(&documents)?.into_bytes();
        }
        Ok(())
    }

    /// Reads the objects that `kubectl apply` would take from the bootstrap folder.
    fn manifests(&self) -> Result<BTreeMap<String, Vec<Json>>> {
        let mut manifests = BTreeMap::new();
        for (path, (_, bytes)) in &self.files {
            let is_taken = [".yaml", ".yml", ".json"]
                .iter()
                .any(|ending| path.ends_with(ending));
            if is_taken
                && path
                    .rsplit_once('/')
                    .is_some_and(|(folder, _)| folder == layout::BOOTSTRAP)
            {
                let read = yaml::read_as_kubectl(&disk::text(bytes)?).map_err(anyhow::Error::msg);
                manifests.insert(
                    path.clone(),
                    read.with_context(|| format!("cannot read {path}"))?.objects,
                );
            }
        }
        Ok(manifests)
    }
}

fn command(process: &Process, flags: &Flags) -> CommandLine {
    let environment = process
        .env
        .iter()
        .map(|(name, value)| (name.clone(), value.to_string()));
    CommandLine {
        arguments: [process.words.clone(), flags.arguments()].concat(),
        environment: environment.collect(),
    }
}
