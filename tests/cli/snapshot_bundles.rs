//! Every file in every output of each example in bundles/, from a fixed secret and time.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::common::payload::{containerd_release, images, plugins_release, program};
use crate::common::snapshot::{assert_snapshot, mask_file_names};
use crate::common::*;

const BUILD: &str = "build --at 2026-01-01";

struct Entry {
    path: String,
    mode: u32,
    /// `None` for a folder.
    bytes: Option<Vec<u8>>,
}

fn entries(archive: &Path) -> Vec<Entry> {
    let file = std::fs::File::open(archive).unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(file));
    let mut entries = Vec::new();
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        entries.push(Entry {
            path: entry.path().unwrap().display().to_string(),
            mode: entry.header().mode().unwrap(),
            bytes: entry.header().entry_type().is_file().then_some(bytes),
        });
    }
    entries
}

/// Keys, certificates and tokens give way to their hashes.
fn hide_credentials(text: &str) -> String {
    static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"-----BEGIN (?<label>[A-Z ]+)-----[^-]+-----END [A-Z ]+-----",
            // The same, in base64.
            r"LS0tLS1CRUdJTi[A-Za-z0-9+/=]+",
            r"(?<field> (?:secret|token|token-secret): )[!-~]+",
        ];
        Regex::new(&forms.join("|")).unwrap()
    });
    let hashed = |found: &Captures<'_>| {
        let hash = &sha256(&found[0])[..16];
        match (found.name("label"), found.name("field")) {
            (Some(label), _) => format!("<{} {hash}>", label.as_str()),
            (_, Some(field)) => format!("{}<secret {hash}>", field.as_str()),
            _ => format!("<PEM in base64 {hash}>"),
        }
    };
    CREDENTIAL.replace_all(text, hashed).into_owned()
}

fn readable(bytes: &[u8]) -> String {
    match std::str::from_utf8(bytes) {
        Ok(text) if text.contains('\0') => format!("<binary {}>\n", sha256(bytes)),
        Ok(text) if text.ends_with('\n') => hide_credentials(text),
        Ok(text) => format!("{}<no newline>\n", hide_credentials(text)),
        Err(_) => format!("<binary {}>\n", sha256(bytes)),
    }
}

/// A line for each field and file. Sizes, hashes and modes are checked, and so need not be shown.
fn describe_manifest(manifest: &Entry, others: &[Entry]) -> String {
    let mut fields: BTreeMap<String, Json> =
        serde_json::from_slice(manifest.bytes.as_ref().unwrap()).unwrap();
    let mut listed: Vec<BTreeMap<String, Json>> =
        serde_json::from_value(fields.remove("files").unwrap()).unwrap();
    let mut text = format!("==> {} {:04o}\n", manifest.path, manifest.mode);
    for (name, value) in fields {
        text += &format!("{name}: {value}\n");
    }
    let files: Vec<&Entry> = others.iter().filter(|it| it.bytes.is_some()).collect();
    assert_eq!(listed.len(), files.len());
    for (listing, file) in listed.iter_mut().zip(files) {
        let bytes = file.bytes.as_ref().unwrap();
        for (field, value) in [
            ("path", json!(file.path)),
            ("mode", json!(format!("{:04o}", file.mode))),
            ("size", json!(bytes.len())),
            ("sha256", json!(sha256(bytes))),
        ] {
            assert_eq!(listing.remove(field), Some(value), "{}", file.path);
        }
        text += &format!("file {}", file.path);
        for (name, value) in listing {
            text += &format!(" {name}={value}");
        }
        text += "\n";
    }
    text
}

#[derive(Default)]
struct Snapshot {
    files: String,
    manifests: String,
    /// The output in which a file with this path and content was shown.
    shown: BTreeMap<(String, Vec<u8>), String>,
}

impl Snapshot {
    fn add_result(&mut self, project: &Project, folder: &str) {
        let index: Json =
            serde_json::from_str(&project.read(&format!("{folder}/index.json"))).unwrap();
        let path = |listing: &Json| format!("{folder}/{}", listing["file"].as_str().unwrap());
        for (output, listing) in index["outputs"].as_object().unwrap() {
            self.add_archive(output, &project.path(&path(listing)));
        }
        if let Some(listing) = index.get("sbom") {
            let mut sbom = mask_file_names(&project.read(&path(listing)));
            for listing in index["outputs"].as_object().unwrap().values() {
                sbom = sbom.replace(listing["sha256"].as_str().unwrap(), "HASH");
            }
            self.files += &format!("######## sbom\n{sbom}");
        }
    }

    fn add_archive(&mut self, output: &str, archive: &Path) {
        let mut entries = entries(archive);
        let manifest = entries.remove(0);
        self.manifests += &format!("######## {output}\n");
        self.manifests += &describe_manifest(&manifest, &entries);
        self.files += &format!("######## {output}\n");
        for Entry { path, mode, bytes } in entries {
            self.files += &format!("==> {path} {mode:04o}");
            let Some(bytes) = bytes else {
                self.files += " folder\n";
                continue;
            };
            let file = (path, bytes);
            if let Some(earlier) = self.shown.get(&file) {
                self.files += &format!(" as in {earlier}\n");
            } else {
                self.files += &format!("\n{}", readable(&file.1));
                self.shown.insert(file, output.to_owned());
            }
        }
    }

    #[track_caller]
    fn assert(&self, bundle: &str) {
        assert_snapshot(&format!("bundles/{bundle}"), &self.files);
        assert_snapshot(&format!("manifests/{bundle}"), &self.manifests);
    }
}

#[track_caller]
fn assert_build(project: &Project, bundle: &str, cluster: &str) {
    project.fix_secret(".", cluster).run(BUILD).ok();
    let mut snapshot = Snapshot::default();
    snapshot.add_result(project, "result");
    snapshot.assert(bundle);
}

/// With stand-ins for all that `fetch` would bring.
fn with_payload(bundle: &str) -> Project {
    let project = Project::bundle(bundle);
    let listed = project.run("images --json").json();
    let listed = listed["images"].as_array().unwrap().iter();
    let names: Vec<&str> = listed.map(|it| it["upstream"].as_str().unwrap()).collect();
    project
        .write("program", program("amd64"))
        .write("images.tar", images("amd64", &names))
        .write("containerd-2.2.1.tar.gz", containerd_release("amd64"))
        .write("plugins.tgz", plugins_release("amd64"));
    let mut spec: toml::Table = project.read("cluster.toml").parse().unwrap();
    let payload = spec["payload"].as_table_mut().unwrap();
    payload.insert(
        "binaries".into(),
        toml::toml! { kubelet = "program" kubectl = "program" }.into(),
    );
    if payload.contains_key("airgap") {
        payload.insert("images".into(), toml::toml! { all = "images.tar" }.into());
    }
    if let Some(runtime) = spec.get_mut("runtime") {
        *runtime = toml::toml! { containerd = "containerd-2.2.1.tar.gz" runc = "program" cni-plugins = "plugins.tgz" }.into();
    }
    project.write("cluster.toml", spec.to_string());
    project
}

#[test]
fn every_example_has_a_snapshot() {
    for example in std::fs::read_dir(format!("{ROOT}/bundles")).unwrap() {
        let name = example.unwrap().file_name().into_string().unwrap();
        let known = [
            "airgap",
            "cilium",
            "edge",
            "fleet",
            "ha",
            "openstack",
            "packer",
            "single-node",
        ];
        assert!(known.contains(&name.as_str()), "add a test of {name} here");
    }
}

#[test]
fn airgap() {
    assert_build(&with_payload("airgap"), "airgap", "airgap");
}

/// With a stand-in for the chart.
#[test]
fn cilium() {
    let project = Project::bundle("cilium");
    project
        .with_mock_helm()
        .write("served/Chart.yaml", "name: cilium\nversion: 1.18.4\n")
        .write(
            "served/templates/a.yaml",
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: cilium}}",
        )
        .fix_secret(".", "cilium");
    project.fetch_charts("").ok();
    project.run(BUILD).ok();
    let mut snapshot = Snapshot::default();
    snapshot.add_result(&project, "result");
    snapshot.assert("cilium");
}

#[test]
fn edge() {
    let project = Project::edge();
    let own = "root/var/lib/kubebale/firstboot";
    project
        .fix_secret(own, "edge")
        .sh("kubebale build --public; tar -xpzf result/*-base-* -C root")
        .ok();
    project
        .run("firstboot root/etc/kubebale/cluster.toml --root root --address 10.0.0.5 --at 2026-01-01 --allow not-yet-valid")
        .ok();
    let mut snapshot = Snapshot::default();
    snapshot.add_result(&project, "result");
    snapshot.add_result(&project, &format!("{own}/result"));
    snapshot.assert("edge");
}

/// The sites differ only in their nodes.
#[test]
fn fleet() {
    let project = Project::bundle("fleet");
    project.fix_secret("sites/oslo", "oslo");
    project.run(&format!("{BUILD} sites/oslo")).ok();
    let mut snapshot = Snapshot::default();
    snapshot.add_result(&project, "sites/oslo/result");
    snapshot.assert("fleet");
}

#[test]
fn ha() {
    assert_build(&with_payload("ha"), "ha", "ha");
}

#[test]
fn openstack() {
    assert_build(&Project::bundle("openstack"), "openstack", "openstack");
}

#[test]
fn packer() {
    assert_build(&with_payload("packer"), "packer", "baked");
}

#[test]
fn single_node() {
    let name = "single-node";
    assert_build(&Project::bundle(name), name, name);
}
