//! The readers of what comes from a result, a node, a server or a release.

use std::io::{Read, Write};

use serde_json::json;

use super::reader::{Reader, now, scratch, seeds, text};
use super::specs::{PACKED, sample_bundle};
use crate::bundle::{Bundle, Sums};
use crate::change::{Contract, hazards};
use crate::model::{Index, Manifest, SUMS};
use crate::sys::disk::folder_of;

pub const ARCHIVE: Reader = Reader {
    name: "archive",
    seeds: || {
        let mut tar = Vec::new();
        flate2::read::GzDecoder::new(&PACKED[..])
            .read_to_end(&mut tar)
            .unwrap();
        vec![PACKED.clone(), tar]
    },
    read: |bytes| {
        let read = |bytes: &[u8]| {
            Bundle::read(bytes, &mut |_, _| Ok(()))
                .map(|own| own.certificates())
                .is_ok()
        };
        // Also inside a valid gzip stream, whose checksum would otherwise stop nearly every input.
        let mut wrapped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        wrapped.write_all(bytes).unwrap();
        read(bytes) || read(&wrapped.finish().unwrap())
    },
};

pub const MANIFEST: Reader = Reader {
    name: "manifest",
    seeds: || {
        let current = &sample_bundle().manifest;
        let first_release = Manifest {
            restarts: None,
            ..current.clone()
        };
        [current, &first_release]
            .map(|manifest| serde_json::to_vec(manifest).unwrap())
            .into()
    },
    read: |bytes| {
        let Ok(manifest) = Manifest::parse(bytes) else {
            return false;
        };
        let bundle = sample_bundle();
        let own = Contract::new(&manifest, &|file| bundle.files.get(&file.path).cloned());
        hazards(&own, &Contract::of(bundle));
        hazards(&Contract::of(bundle), &own);
        true
    },
};

const SIGNER: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILM+rvN+ot98qgEN796jTiQfZfG1KaT0PtFDJ/XFSqti";

/// The index, the sums and the allowed signers.
pub const LISTS: Reader = Reader {
    name: "lists",
    seeds: || {
        seeds(&[
            r#"{"format":1,"kubebale":"0","cluster":"a","kubernetes":"1","outputs":{"b":{"file":"a-b.tar.gz","sha256":"c","size":1,"secret":true}}}"#,
            &format!("{}  a-b.tar.gz\n", "ab".repeat(32)),
            &format!(
                "# note\n\"a b\" namespaces=\"kube*,!git\",valid-after=20200101,valid-before=\"29990101120000Z\" {SIGNER}\n"
            ),
        ])
    },
    read: |bytes| {
        let signer = ssh_key::PublicKey::from_openssh(SIGNER).unwrap();
        Index::parse(bytes).is_ok()
            || Sums::read(folder_of(&scratch(SUMS, bytes))).is_ok()
            || crate::bundle::signers::principal(&text(bytes), &signer, now()).is_ok()
    },
};

pub const STATE: Reader = Reader {
    name: "state",
    seeds: || {
        let generation =
            json!({ "number": 1, "base": null, "node": text(&sample_bundle().manifest_bytes) });
        let pending = json!({ "target": generation, "is_rollback": false, "paths": ["etc/a"] });
        let record = json!({ "format": 1, "history": [generation], "pending": pending, "saved": { "etc/a": 1 } });
        vec![record.to_string().into_bytes()]
    },
    read: |bytes| {
        let path = scratch("root/var/lib/kubebale/generations/state.json", bytes);
        crate::node::status(path.ancestors().nth(5).unwrap(), now()).is_ok()
    },
};

pub const HEADERS: Reader = Reader {
    name: "headers",
    seeds: || seeds(&[r#"Bearer realm="https://a.example/token",service="a,b",scope=c"#]),
    read: |bytes| crate::workspace::read_headers(&text(bytes)),
};

pub const ELF: Reader = Reader {
    name: "elf",
    seeds: || {
        // One readable segment, which is the whole file.
        let mut file = [0_u8; 256];
        file[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        for (offset, value) in [(32, 64), (54, 56), (56, 1), (64, 1), (68, 4), (97, 1)] {
            file[offset] = value;
        }
        vec![file.into()]
    },
    read: |bytes| {
        let Ok(elf) = crate::catalog::extract::elf::Elf::read(&scratch("program", bytes)) else {
            return false;
        };
        for address in elf.find(|first, second| first != second) {
            elf.word(address)
                .and_then(|start| elf.text(start, elf.word(address.wrapping_add(8))?));
        }
        elf.code().count();
        true
    },
};
