//! Opens a program or a script of the payload, and checks its architecture.

use std::io::Read;
use std::path::Path;

use object::Endianness;
use object::elf::{EM_AARCH64, EM_X86_64, FileHeader32, FileHeader64, Machine};
use object::read::elf::FileHeader;

use crate::format::script;
use crate::model::{Arch, Entry, Part, limits};
use crate::report::Invalid;
use crate::spec::HostLayout;
use crate::sys::disk;

/// The reference plugins of the CNI project.
pub(super) const CNI_PLUGINS: [&str; 19] = [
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
            host.plugin_dir()
        } else {
            &host.bin_dir
        }
    )
}

/// Translates an architecture's name from that of `uname -m` and Rust to that of Go.
pub fn architecture_named(machine: &str) -> &str {
    match machine {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Reads the architecture of a program. Returns `None` if the file is no ELF program.
pub fn architecture_of(path: &Path) -> std::io::Result<Option<String>> {
    Ok(architecture(&head_of(&disk::open(path)?)?))
}

fn head_of(file: &std::fs::File) -> std::io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(script::HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

/// Reads the architecture from an ELF header.
fn architecture(head: &[u8]) -> Option<String> {
    fn machine<Header: FileHeader>(head: &[u8]) -> Option<Machine> {
        let header = Header::parse(head).ok()?;
        Some(header.e_machine(header.endian().ok()?))
    }
    let machine = machine::<FileHeader64<Endianness>>(head)
        .or_else(|| machine::<FileHeader32<Endianness>>(head))?;
    Some(match machine {
        EM_X86_64 => "amd64".into(),
        EM_AARCH64 => "arm64".into(),
        Machine(other) => format!("ELF machine {other}"),
    })
}

/// Opens a script, or an ELF program for `arch`. Messages call the file `shown`.
pub fn open(path: &Path, shown: &str, arch: Arch) -> Result<Entry, Invalid> {
    let unreadable = |error| {
        Invalid::new(
            format!("cannot read {shown}: {error}"),
            "paths are relative to the file that names them",
        )
    };
    let (head, size) = disk::open(path)
        .and_then(|file| Ok((head_of(&file)?, file.metadata()?)))
        .map_err(unreadable)?;
    if script::is_misencoded(&head) {
        let saved = disk::read(path, limits::FILE_BYTES).map_err(unreadable)?;
        return Ok(Entry {
            mode: 0o755,
            parts: vec![Part::Bytes(script::mend(&saved, shown)?.into())],
        });
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_in_its_own_class_and_byte_order() {
        let header = |class: u8, order: u8, machine: [u8; 2]| {
            [
                &b"\x7fELF"[..],
                &[class, order, 1],
                &[0; 11],
                &machine,
                &[0; 44],
            ]
            .concat()
        };
        let (amd64, i386, s390x) = (
            header(2, 1, [62, 0]),
            header(1, 1, [3, 0]),
            header(2, 2, [0, 22]),
        );
        assert_eq!(architecture(&amd64).unwrap(), "amd64");
        assert_eq!(architecture(&i386).unwrap(), "ELF machine 3");
        assert_eq!(architecture(&s390x).unwrap(), "ELF machine 22");
        assert_eq!(architecture(&amd64[..40]), None);
    }
}
