//! `[host]`.

use super::reader::At;
use crate::model::{Layout, NodePath, is_in_usr, layout};
use crate::report::{Invalid, Sourced};
use crate::spec::tree::shape::Shape::{Bool, Choice, Named, Text};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, names, optional, section};
use crate::spec::tree::{Data, Value};

pub const SECTION: Key = section(
    "host",
    &[HOST],
    "The nodes' operating system, and where kubebale's files go on it.",
)
.scope(Scope::Cluster)
.in_base();

const HOST: &[Key] = &[
    default(
        "os",
        Choice(&names(&SYSTEMS)),
        r#""generic""#,
        "`fedora-coreos` and `flatcar` have a [read-only `/usr`](../guides/hosts.md#immutable-hosts). For them, `bin-dir` defaults to `/opt/bin`.",
    ),
    default(
        "layout",
        Choice(&names(&Layout::CHOICES)),
        r#""etc""#,
        "With `usr`, all of a base lies below `/usr`, and [the OS image brings it](../guides/image-based-hosts.md). `bin-dir` then defaults to `/usr/bin`.",
    ),
    default(
        "bin-dir",
        Text,
        r#""/usr/local/bin""#,
        "Where nodes keep the kubelet, kubectl and kubebale's scripts.",
    ),
    default(
        "cni-bin-dir",
        Text,
        r#""/opt/cni/bin""#,
        "Where nodes keep CNI plugins.",
    ),
    optional(
        "units",
        Named(&Bool),
        "systemd units that `kubebale.target` also starts. They may come from the host, or from `files`.",
    ),
    default(
        "ca-dirs",
        TEXTS,
        r#"["/etc/ssl/certs", "/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs"]"#,
        "The node's folders of trusted CA certificates, which are mounted into the API server and the controllers.",
    ),
];

const SYSTEMS: [(&str, Os); 3] = [
    ("generic", Os::Generic),
    ("fedora-coreos", Os::FedoraCoreos),
    ("flatcar", Os::Flatcar),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Os {
    Generic,
    FedoraCoreos,
    Flatcar,
}

impl Os {
    pub fn can_write(self, path: &str) -> bool {
        let is_system = is_in_usr(path);
        match self {
            Self::Generic => true,
            // On Fedora CoreOS, /usr/local is a link into /var.
            Self::FedoraCoreos => !is_system || crate::model::below(path, "/usr/local").is_some(),
            Self::Flatcar => !is_system,
        }
    }
}

/// Sets the default of `bin-dir` that follows from `os` and `layout`. It is set in the tree, so that `explain` finds
/// it.
pub(super) fn follow_os(tree: &mut Value) {
    let Some(mut host) = tree.get("host").cloned() else {
        return;
    };
    let chosen = host
        .get("os")
        .filter(|os| os.text().is_some_and(|name| name != "generic"));
    let in_usr = host
        .get("layout")
        .filter(|it| it.text().is_some_and(|name| name == "usr"));
    let chosen = (in_usr.map(|layout| ("/usr/bin", layout))).or(chosen.map(|os| ("/opt/bin", os)));
    let is_set_by_user = host
        .get("bin-dir")
        .is_some_and(|folder| folder.origin.span().is_some());
    if let Some((folder, cause)) = chosen.filter(|_| !is_set_by_user) {
        let folder = Value::new(Data::Text(folder.into()), cause.origin);
        host.set("bin-dir", folder);
        tree.set("host", host);
    }
}

pub struct HostLayout {
    pub os: Sourced<Os>,
    pub layout: Sourced<Layout>,
    pub bin_dir: NodePath,
    pub cni_bin_dir: NodePath,
    pub units: Vec<String>,
    pub ca_dirs: Vec<Sourced<NodePath>>,
}

impl HostLayout {
    /// Returns the folder of a base's CNI plugins. A network plugin installs itself into `cni-bin-dir`, which must then
    /// be writable.
    pub fn plugin_dir(&self) -> &str {
        match self.layout.is_usr() && !is_in_usr(&self.cni_bin_dir) {
            true => layout::usr::PLUGINS,
            false => &self.cni_bin_dir,
        }
    }

    pub(super) fn read(at: At<'_>) -> Self {
        let bin_dir = at.get("bin-dir").need::<NodePath>();
        // systemd refuses these in a program's path, however they are escaped.
        if bin_dir.contains(['"', '\'', '\\', '$']) {
            at.get("bin-dir").refuse(
                "systemd cannot run programs from this folder",
                "leave out quotes, `\\` and `$`",
            );
        }
        let unit = |(name, _): (Sourced<&str>, At<'_>)| {
            at.accept(name.origin, unit_name(&name))
                .map(|name| name.value)
        };
        Self {
            os: at.get("os").choice_or(&SYSTEMS, Os::Generic),
            layout: at.get("layout").choice_or(&Layout::CHOICES, Layout::Etc),
            bin_dir: bin_dir.value,
            cni_bin_dir: at.get("cni-bin-dir").need().value,
            units: at.get("units").entries().filter_map(unit).collect(),
            ca_dirs: at.get("ca-dirs").parse_all(),
        }
    }
}

fn unit_name(name: &str) -> Result<String, Invalid> {
    const KINDS: [&str; 8] = [
        "service",
        "socket",
        "target",
        "timer",
        "path",
        "mount",
        "automount",
        "swap",
    ];
    let plain = name
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || ":-_.\\@".contains(letter));
    match name.rsplit_once('.') {
        Some((stem, kind))
            if plain && name.len() < 256 && !stem.is_empty() && KINDS.contains(&kind) =>
        {
            Ok(name.to_owned())
        }
        _ => Err(Invalid::new(
            format!("{name:?} is not a unit's name"),
            "write it in full, as in \"keepalived.service\"",
        )),
    }
}
