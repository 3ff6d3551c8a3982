//! A scratch project, and the command run on it as a user would.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod appliance;
pub mod certificates;
pub mod etcd;
pub mod guide;
pub mod helm;
pub mod immutable;
pub mod manual;
pub mod marked;
pub mod metrics;
pub mod payload;
pub mod pinned;
pub mod registry;
pub mod server;
pub mod sites;
pub mod snapshot;
pub mod support;
pub mod switch_model;
pub mod tls;
pub mod untracked;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

pub const KUBEBALE: &str = env!("CARGO_BIN_EXE_kubebale");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const MINIMAL: &str = "[cluster]\nname = \"demo\"\nkubernetes = \"1.34.3\"\n\n[nodes.cp-1]\nrole = \"control-plane\"\nschedulable = true\naddress = \"10.0.0.11\"\n";
pub const SEVERAL: &str = include_str!("several.toml");
pub const WORKER: &str =
    "[network]\ncni = \"none\"\n[nodes.w-1]\nrole = \"worker\"\naddress = \"10.0.0.21\"\n";

/// It holds the lock's revision, so on the control plane it changes whenever the lock does.
pub const REVISION_FILE: &str = "etc/kubebale/bootstrap.env";

/// The one place where tests read their environment.
#[allow(clippy::disallowed_methods, reason = "a test is not a build")]
pub fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[derive(Debug)]
pub struct Done {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Done {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.out, self.err);
        self.out
    }

    pub fn passed(&self) -> bool {
        self.code == Some(0)
    }

    #[track_caller]
    pub fn json(self) -> Json {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn refused(self, mention: &str) -> String {
        let said = format!("{}{}", self.out, self.err);
        assert_eq!(
            self.code,
            Some(1),
            "expected a refusal with {mention:?}:\n{said}"
        );
        assert!(said.contains(mention), "no {mention:?} in:\n{said}");
        said
    }
}

pub fn feed(command: &mut Command, input: &[u8]) -> Done {
    let child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Done {
        code: output.status.code(),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

pub fn run(command: &mut Command) -> Done {
    feed(command, b"")
}

pub struct Project(tempfile::TempDir);

impl Project {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn new(spec: &str) -> Self {
        let project = Self::empty();
        project.write("cluster.toml", spec);
        project
    }

    /// The minimal spec, followed by `more`.
    pub fn with(more: &str) -> Self {
        Self::new(&format!("{MINIMAL}\n{more}\n"))
    }

    pub fn bundle(name: &str) -> Self {
        let project = Self::empty();
        project
            .sh(&format!(
                "cp -r {ROOT}/bundles/{name}/. . && rm -rf result *.lock *.secret sites/*/result sites/*/*.lock sites/*/*.secret"
            ))
            .ok();
        project
    }

    /// The `edge` example with a script in kubebale's place, so that its base is small and always the same.
    pub fn edge() -> Self {
        let project = Self::bundle("edge");
        project.write("dist/kubebale", "#!/bin/sh\n").replace(
            "# [payload.binaries]\n# kubebale",
            "[payload.binaries]\nkubebale",
        );
        project
    }

    /// A copy of each example, with the path of each spec in it.
    pub fn examples() -> Vec<(String, Self, String)> {
        let specs = glob::glob(&format!("{ROOT}/bundles/**/cluster.toml")).unwrap();
        let example = |spec: PathBuf| {
            let below = spec.strip_prefix(format!("{ROOT}/bundles")).unwrap();
            let (name, spec) = below.to_str().unwrap().split_once('/').unwrap();
            (name.to_owned(), Self::bundle(name), spec.to_owned())
        };
        specs.flatten().map(example).collect()
    }

    pub fn copy(&self) -> Self {
        let project = Self::empty();
        project
            .sh(&format!("cp -a {}/. .", self.root().display()))
            .ok();
        project
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    #[track_caller]
    /// Makes the private key `name` and `name.pub`. The fast tests need nothing but Rust, so this is not `ssh-keygen`.
    pub fn ssh_key(&self, name: &str) -> &Self {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).unwrap();
        let key = ssh_key::PrivateKey::from(ssh_key::private::Ed25519Keypair::from_seed(&seed));
        let public = key.public_key().to_openssh().unwrap();
        self.write(name, key.to_openssh(ssh_key::LineEnding::LF).unwrap())
            .write(&format!("{name}.pub"), public + "\n")
            .sh(&format!("chmod 600 {name}"))
            .ok();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn append(&self, more: &str) -> &Self {
        self.write(
            "cluster.toml",
            format!("{}\n{more}\n", self.read("cluster.toml")),
        )
    }

    #[track_caller]
    pub fn replace(&self, old: &str, new: &str) -> &Self {
        assert!(
            self.read("cluster.toml").contains(old),
            "the spec has no {old:?}"
        );
        self.write("cluster.toml", self.read("cluster.toml").replace(old, new))
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!(
            "{}:{}",
            Path::new(KUBEBALE).parent().unwrap().display(),
            environment("PATH").unwrap()
        );
        command
            .current_dir(self.root())
            .env("PATH", path)
            .env("KUBEBALE_CACHE", self.path("cache"))
            .env_remove("KUBEBALE_SECRET_FILE");
        command
    }

    /// Runs kubebale with these words.
    pub fn run(&self, words: &str) -> Done {
        run(self.command(KUBEBALE).args(words.split_whitespace()))
    }

    /// Runs a script in the project's folder, with kubebale on the path.
    pub fn sh(&self, script: &str) -> Done {
        run(self.command("sh").args(["-ec", script]))
    }

    #[track_caller]
    pub fn build(&self) -> &Self {
        self.run("build --init").ok();
        self
    }

    pub fn index(&self) -> Json {
        serde_json::from_str(&self.read("result/index.json")).unwrap()
    }

    #[track_caller]
    pub fn archive(&self, output: &str) -> PathBuf {
        self.path("result").join(
            self.index()["outputs"][output]["file"]
                .as_str()
                .expect(output),
        )
    }

    #[track_caller]
    pub fn output(&self, output: &str) -> Tree {
        Tree::of(&self.archive(output))
    }

    /// Builds, and unpacks cp-1.
    #[track_caller]
    pub fn node(&self) -> Tree {
        self.build().output("node-cp-1")
    }

    pub fn files(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<String> = fs::read_dir(self.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

/// An archive's files by path, each with its mode.
#[derive(Debug, PartialEq)]
pub struct Tree(pub BTreeMap<String, (u32, Vec<u8>)>);

impl Tree {
    pub fn of(archive: &Path) -> Self {
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(
            fs::File::open(archive).unwrap(),
        ));
        let files = archive
            .entries()
            .unwrap()
            .map(Result::unwrap)
            .filter(|entry| entry.header().entry_type().is_file());
        let read = |mut entry: tar::Entry<'_, _>| {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).unwrap();
            (
                entry.path().unwrap().display().to_string(),
                (entry.header().mode().unwrap(), bytes),
            )
        };
        Self(files.map(read).collect())
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path.trim_start_matches('/'))
    }

    #[track_caller]
    fn get(&self, path: &str) -> &(u32, Vec<u8>) {
        self.0
            .get(path.trim_start_matches('/'))
            .unwrap_or_else(|| panic!("no {path} among {:?}", self.0.keys()))
    }

    #[track_caller]
    pub fn mode(&self, path: &str) -> u32 {
        self.get(path).0
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&self.get(path).1).into_owned()
    }

    #[track_caller]
    pub fn objects(&self, path: &str) -> Vec<Json> {
        serde_saphyr::from_multiple(&self.text(path)).unwrap()
    }

    #[track_caller]
    pub fn yaml(&self, path: &str) -> Json {
        self.objects(path).remove(0)
    }

    #[track_caller]
    pub fn pod(&self, name: &str) -> Json {
        self.yaml(&format!("etc/kubernetes/manifests/{name}.yaml"))
    }

    pub fn container(&self, pod: &str) -> Json {
        self.pod(pod)["spec"]["containers"][0].clone()
    }

    /// The command line as the kubelet expands it.
    pub fn command(&self, pod: &str) -> Vec<String> {
        self.container(pod)["command"]
            .as_array()
            .unwrap()
            .iter()
            .map(|word| word.as_str().unwrap().replace("$$", "$"))
            .collect()
    }

    /// Each value that a flag is given.
    pub fn flags(&self, pod: &str, flag: &str) -> Vec<String> {
        self.command(pod)
            .iter()
            .filter_map(|word| word.strip_prefix(&format!("--{flag}=")))
            .map(str::to_owned)
            .collect()
    }

    /// The value that a flag ends up with, if it is given.
    pub fn optional_flag(&self, pod: &str, flag: &str) -> Option<String> {
        self.flags(pod, flag).pop()
    }

    #[track_caller]
    pub fn flag(&self, pod: &str, flag: &str) -> String {
        let value = self.optional_flag(pod, flag);
        value.unwrap_or_else(|| panic!("no --{flag} in {:?}", self.command(pod)))
    }

    /// The paths at which two trees differ, besides the manifest.
    pub fn changed(&self, other: &Self) -> Vec<String> {
        const MANIFESTS: [&str; 2] = ["etc/kubebale/base.json", "etc/kubebale/node.json"];
        let paths: BTreeSet<&String> = self.0.keys().chain(other.0.keys()).collect();
        paths
            .into_iter()
            .filter(|path| !MANIFESTS.contains(&path.as_str()))
            .filter(|path| self.0.get(*path) != other.0.get(*path))
            .cloned()
            .collect()
    }

    /// The SANs of a certificate.
    pub fn sans(&self, path: &str) -> Vec<String> {
        use x509_parser::extensions::GeneralName;
        let der = pem::parse(self.text(path)).unwrap().into_contents();
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).unwrap();
        let text = |name: &GeneralName<'_>| match name {
            GeneralName::DNSName(name) => name.to_string(),
            GeneralName::IPAddress([a, b, c, d]) => format!("{a}.{b}.{c}.{d}"),
            GeneralName::IPAddress(bytes) => {
                std::net::Ipv6Addr::from(<[u8; 16]>::try_from(*bytes).unwrap()).to_string()
            }
            other => panic!("{other:?}"),
        };
        certificate
            .subject_alternative_name()
            .unwrap()
            .unwrap()
            .value
            .general_names
            .iter()
            .map(text)
            .collect()
    }
}
