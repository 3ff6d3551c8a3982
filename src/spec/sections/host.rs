//! `[host]`.

use super::reader::At;
use crate::model::NodePath;
use crate::report::{Invalid, Sourced};
use crate::spec::load::key::{Key, Scope, TEXTS, default, optional, section};
use crate::spec::load::shape::Shape::{Bool, Named, Text};

pub const SECTION: Key = section(
    "host",
    &[HOST],
    "The layout of the nodes' operating system.",
)
.scope(Scope::Cluster)
.in_base();

const HOST: &[Key] = &[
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
        "Units of the host, or of `files`, that start with `kubebale.target`.",
    ),
    default(
        "ca-dirs",
        TEXTS,
        r#"["/etc/ssl/certs", "/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs"]"#,
        "The node's CA folders, mounted into the API server and the controllers.",
    ),
];

pub struct HostLayout {
    pub bin_dir: NodePath,
    pub cni_bin_dir: NodePath,
    pub units: Vec<String>,
    pub ca_dirs: Vec<Sourced<NodePath>>,
}

impl HostLayout {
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
