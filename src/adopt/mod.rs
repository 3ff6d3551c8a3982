//! Turns a kubeadm configuration into a spec. Nothing here touches the disk.

mod arguments;
mod cluster;
mod components;
mod draft;
mod etcd_urls;
mod fields;
mod nodes;
mod old_pki;
mod source;

use anyhow::Result;

pub use draft::Adoption;
pub use nodes::Known;
pub use source::Source;

use draft::Draft;
use fields::Documents;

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
