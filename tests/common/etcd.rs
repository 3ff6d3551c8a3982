//! A snapshot of etcd, and a script in the place of `ssh` to a host that gives it.

use sha2::{Digest, Sha256};

use super::{Json, Project, json};

pub const PAGE: usize = 4096;

/// A leaf page of a bbolt database.
fn leaf(entries: &[(Vec<u8>, Vec<u8>)]) -> Vec<u8> {
    let mut page = vec![0; 16];
    page[8] = 2;
    page[10] = entries.len() as u8;
    let mut data = Vec::new();
    for (index, (key, value)) in entries.iter().enumerate() {
        let distance = 16 * (entries.len() - index) + data.len();
        for number in [0, distance, key.len(), value.len()] {
            page.extend((number as u32).to_le_bytes());
        }
        data.extend([&key[..], value].concat());
    }
    [page, data].concat()
}

/// A snapshot after these writes and a restore. An empty value is a deletion.
pub fn snapshot(version: &str, writes: &[(&str, &str)]) -> Vec<u8> {
    let mut records = Vec::new();
    for (revision, (key, value)) in (2_u64..).zip(writes) {
        let deleted: &[u8] = if value.is_empty() { b"t" } else { b"" };
        let at = [&revision.to_be_bytes()[..], b"_", &[0; 8], deleted].concat();
        let field = |tag: u8, text: &str| [&[tag, text.len() as u8], text.as_bytes()].concat();
        records.push((at, [field(0x0a, key), field(0x2a, value)].concat()));
    }
    let bumped = [&(1_u64 << 40).to_be_bytes()[..], b"_", &[0; 8]].concat();
    records.push((bumped, Vec::new()));
    let inline = |entries: &[(Vec<u8>, Vec<u8>)]| [vec![0; 16], leaf(entries)].concat();
    let cluster = inline(&[("clusterVersion".into(), version.into())]);
    let root = leaf(&[
        ("cluster".into(), cluster),
        ("key".into(), inline(&records)),
    ]);
    let mut bytes = vec![0; 3 * PAGE];
    bytes[16..20].copy_from_slice(&0xED0C_DAED_u32.to_le_bytes());
    bytes[24..28].copy_from_slice(&(PAGE as u32).to_le_bytes());
    // The root is the third of three pages.
    (bytes[32], bytes[56]) = (2, 3);
    bytes[2 * PAGE..][..root.len()].copy_from_slice(&root);
    let checksum = Sha256::digest(&bytes);
    [&bytes[..], &checksum].concat()
}

/// Answers `backup`'s two requests from files, and hangs up on any other. If the file `signal` names a signal,
/// it sends that to kubebale in place of the snapshot.
const SSH: &str = r#"#!/bin/sh
here=$(dirname "$0")
echo "kubebale-host $(uname -m) root"; read -r next; echo kubebale-agent
header() { set -- $(dd bs=1 count=8 | od -An -tu1); [ $# = 8 ] && dd bs=1 count=$(($3 * 256 + $4)); }
while frame=$(header 2> /dev/null); do
  case $frame in
    *'[0,{"Look"'*) cat "$here/look" ;;
    *'"Request"'*)
      [ ! -e "$here/signal" ] || kill -s "$(cat "$here/signal")" $PPID
      case $frame in *'"Snapshot"'*) cat "$here/snapshot" ;; *) exit 255 ;; esac ;;
  esac
done
"#;

pub fn frame(header: &Json, bytes: &[u8]) -> Vec<u8> {
    let header = header.to_string().into_bytes();
    let lengths = [header.len(), bytes.len()].map(|length| (length as u32).to_be_bytes());
    [lengths.as_flattened(), &header, bytes].concat()
}

impl Project {
    /// `mock/ssh` then leads to the built cp-1, whose etcd holds `data`.
    pub fn with_mock_host(&self, data: &str) -> &Self {
        let contract = self.output("node-cp-1").yaml("etc/kubebale/node.json");
        let look = json!({
            "hostname": "cp-1",
            "facts": { "now": "2026-01-01T00:00:00Z", "is_state_damaged": false },
            "installed": {
                "generation": 1, "node": { "identity": "", "contract": contract },
                "image_sets": [], "is_unfinished": false, "is_damaged": false,
                "touched": [], "drift": [], "lost": [], "stray": [], "roster": {},
            },
            "has_etcd_data": true, "is_fenced": false, "is_asking": false, "is_founder": false, "received": [],
            "boot": { "id": "first" },
        });
        let answer =
            |id: u32, answer: Json| frame(&json!({ "Answer": [id, { "Ok": answer }] }), &[]);
        let database = snapshot("3.6.0", &[("/registry/configmaps/default/a", data)]);
        let snapshot = [
            frame(&json!({ "Piece": 1 }), &database),
            answer(1, json!({ "Snapshot": "3.6.5" })),
        ];
        self.write("mock/look", answer(0, json!({ "Look": look })))
            .write("mock/snapshot", snapshot.concat())
            .write("mock/ssh-script", SSH);
        // Copied by another process: a file that any thread has open for writing cannot be run.
        self.sh("install mock/ssh-script mock/ssh; chmod 600 mock/snapshot")
            .ok();
        self
    }

    /// Runs a script with the folder `mock` first on the path, and `tmp` for temporary files.
    pub fn mocked(&self, script: &str) -> super::Done {
        self.sh(&format!(
            "mkdir -p tmp; export PATH=$PWD/mock:$PATH TMPDIR=$PWD/tmp; {script}"
        ))
    }
}
