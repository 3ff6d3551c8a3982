//! Turns a kubeadm configuration into a spec. Nothing here touches the disk.

mod cluster;
mod components;
mod draft;
mod etcd_urls;
mod fields;
mod nodes;
mod old_pki;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use draft::Draft;
use fields::Documents;

/// Facts about the old cluster that come from outside its kubeadm configuration.
#[derive(Default)]
pub struct Known {
    /// Control-plane nodes that the user names.
    pub nodes: Vec<(String, IpAddr)>,
    /// The text of `apiserver.crt`, in PEM.
    pub api_server_certificate: Option<String>,
    /// The text of `etcd/peer.crt`, in PEM.
    pub etcd_peer_certificate: Option<String>,
}

/// Where a file of the old cluster is.
pub enum Source {
    /// This path is relative to the PKI folder.
    Pki(PathBuf),
    Host(PathBuf),
}

impl Source {
    /// The PKI folder may be a copy, so a path beneath `certificatesDir` is looked for there.
    fn of(path: &Path, certificates_dir: &str) -> Self {
        path.strip_prefix(certificates_dir)
            .map_or_else(|_| Self::Host(path.into()), |rest| Self::Pki(rest.into()))
    }
}

pub struct Adoption {
    /// The text of `cluster.toml`.
    pub spec: String,
    /// The files to copy, each with its path beside the spec.
    pub files: Vec<(Source, String)>,
    pub not_carried: Vec<String>,
    pub changes: Vec<String>,
}

impl Adoption {
    pub fn notes(&self) -> String {
        let section = |title: &str, notes: &[String]| {
            let lines: String = notes.iter().map(|note| format!("  - {note}\n")).collect();
            if notes.is_empty() {
                lines
            } else {
                format!("{title}:\n{lines}")
            }
        };
        section("Not carried over", &self.not_carried)
            + &section("What differs or needs attention", &self.changes)
    }
}

/// Translates a kubeadm configuration. `exists` tells whether a file that the configuration names can be copied.
pub fn translate(
    config_text: &str,
    known: &Known,
    exists: &dyn Fn(&Source) -> bool,
) -> Result<Adoption> {
    let Documents {
        mut cluster,
        mut init,
        mut kubelet,
        mut proxy,
        others,
    } = Documents::read(config_text)?;
    let mut draft = Draft::default();
    let pki = cluster
        .text("certificatesDir")
        .unwrap_or("/etc/kubernetes/pki".into());
    let node = nodes::carry(&mut draft, &mut init, &cluster, known)?;
    let facts = cluster::carry(&mut draft, &mut cluster, &pki)?;
    components::control_plane(&mut draft, &mut cluster, &facts, node.as_ref(), &|path| {
        Some(Source::of(path, &pki)).filter(exists)
    });
    components::kubelet(&mut draft, &mut kubelet, &facts);
    components::kube_proxy(&mut draft, &mut proxy, &mut init, &mut cluster);
    draft
        .not_carried
        .extend([cluster.left_over(), init.left_over(), others].concat());
    draft
        .changes
        .push("profiling is off, and TLS follows the `intermediate` profile, unless an argument says otherwise".into());
    draft.changes.push(
        "containerd's config.toml is replaced: `containerd.manage = false` keeps the host's".into(),
    );
    draft.finish()
}
