use std::io::Read;
use std::path::Path;

use crate::model::{Arch, Entry, Part};
use crate::report::Invalid;
use crate::spec::HostLayout;
use crate::sys::disk;

/// The reference plugins of the CNI project.
const CNI_PLUGINS: [&str; 19] = [
    "bandwidth",
    "bridge",
    "dhcp",
    "dummy",
    "firewall",
    "flannel",
    "host-device",
    "host-local",
    "ipvlan",
    "loopback",
    "macvlan",
    "portmap",
    "ptp",
    "sbr",
    "static",
    "tap",
    "tuning",
    "vlan",
    "vrf",
];

pub fn destination(name: &str, host: &HostLayout) -> String {
    format!(
        "{}/{name}",
        if CNI_PLUGINS.contains(&name) {
            &host.cni_bin_dir
        } else {
            &host.bin_dir
        }
    )
}

/// How much of a file [`architecture`] needs.
pub const HEAD_BYTES: u64 = 20;

/// What an ELF program is built for.
pub fn architecture(head: &[u8]) -> Option<String> {
    let [0x7f, b'E', b'L', b'F', .., low, high] = *head.get(..HEAD_BYTES as usize)? else {
        return None;
    };
    Some(match u16::from_le_bytes([low, high]) {
        62 => "amd64".into(),
        183 => "arm64".into(),
        other => format!("ELF machine {other}"),
    })
}

/// A script, or an ELF program for `arch`. Messages call it `shown`.
pub fn open(path: &Path, shown: &str, arch: Arch) -> Result<Entry, Invalid> {
    let mut head = Vec::new();
    let size = disk::open(path)
        .and_then(|file| {
            (&file)
                .take(HEAD_BYTES)
                .read_to_end(&mut head)
                .and(file.metadata())
        })
        .map_err(|error| {
            Invalid::new(
                format!("cannot read {shown}: {error}"),
                "paths are relative to the file that names them",
            )
        })?;
    let built_for = if head.starts_with(b"#!") {
        Some(arch.to_string())
    } else {
        architecture(&head)
    };
    let built_for = built_for.ok_or_else(|| {
        Invalid::new(
            format!("{shown} is not a Linux program or a script"),
            "unpack it first, or put it in [files]",
        )
    })?;
    if built_for != arch.to_string() {
        let problem = format!(
            "{shown} has the wrong architecture: it is for {built_for}, and nodes need {arch}"
        );
        return Err(Invalid::new(
            problem,
            "name one for each architecture, with {arch} in the path",
        ));
    }
    Ok(Entry {
        mode: 0o755,
        parts: vec![Part::File {
            path: path.to_owned(),
            offset: 0,
            size: size.len(),
        }],
    })
}
