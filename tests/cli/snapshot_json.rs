//! What each command prints with `--json`, when it passes and when it refuses.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::common::payload::program;
use crate::common::server::Server;
use crate::common::snapshot::{assert_snapshot, mask_file_names};
use crate::common::*;

const POOL: &str = "[pools.general]\ntoken-validity = \"30d\"\nserving-certs = \"approver\"";
const NODE: &str = "result/*-base-control* result/*-node-cp-1-*";

/// Commands, each with its exit code and what it printed.
struct Transcript {
    project: Project,
    text: String,
}

impl Transcript {
    fn of(project: Project) -> Self {
        let text = String::new();
        Self { project, text }
    }

    /// Of a control-plane node, a worker and a pool, with a fixed secret.
    fn unbuilt() -> Self {
        let project = Project::with(&format!("{WORKER}{POOL}"));
        project.fix_secret(".", "demo");
        Self::of(project)
    }

    fn built() -> Self {
        let transcript = Self::unbuilt();
        transcript.project.run("build --at 2026-01-01").ok();
        transcript
    }

    #[track_caller]
    fn passes(&mut self, words: &str) {
        self.record(words, 0);
    }

    #[track_caller]
    fn refuses(&mut self, words: &str) {
        self.record(words, 1);
    }

    #[track_caller]
    fn record(&mut self, words: &str, code: i32) {
        let script = format!(
            "PATH=$PWD/bin:$PATH NO_PROXY=127.0.0.1 no_proxy=127.0.0.1 kubebale {words} --json"
        );
        let done = self.project.sh(&script);
        assert_eq!(done.code, Some(code), "{words}\n{}{}", done.out, done.err);
        let mut facts: Json = serde_json::from_str(&done.out)
            .unwrap_or_else(|error| panic!("{words}: {error} in\n{}", done.out));
        mask_archives(&mut facts);
        self.text += &format!("$ kubebale {words} --json\n{facts:#}\nexit {code}\n\n");
    }

    /// Hides something that differs from run to run.
    fn mask(&mut self, value: &str, name: &str) {
        self.text = self.text.replace(value, name);
    }

    #[track_caller]
    fn assert(mut self, name: &str) {
        let folder = self.project.root().canonicalize().unwrap();
        self.mask(folder.to_str().unwrap(), "PROJECT");
        assert_snapshot(&format!("json/{name}"), &mask_file_names(&self.text));
    }
}

/// Hides the hashes and sizes of whole archives, and user data, which holds keys. Their types still show.
fn mask_archives(facts: &mut Json) {
    match facts {
        Json::Array(items) => items.iter_mut().for_each(mask_archives),
        Json::Object(fields) => {
            let is_archive = fields.contains_key("file") || fields.contains_key("max-size");
            for (name, value) in fields {
                let varies =
                    ["sha256", "identity", "outline", "size", "user-data"].contains(&name.as_str());
                match value {
                    Json::String(_) if is_archive && varies => *value = json!("<string>"),
                    Json::String(_) if name == "checksum" => *value = json!("<string>"),
                    Json::Number(_) if is_archive && varies => *value = json!("<number>"),
                    _ => mask_archives(value),
                }
            }
        }
        _ => {}
    }
}

#[test]
fn init() {
    let mut it = Transcript::of(Project::empty());
    it.passes("init --at 2026-01-01");
    it.passes("init --at 2026-01-01");
    it.project
        .sh("kubebale build --at 2026-01-01; tar -xzf result/*-cp-1-* etc/kubebale/node.json; rm cluster.lock")
        .ok();
    it.refuses("init --at 2026-01-01");
    it.passes("init --recover etc/kubebale/node.json --at 2026-01-01");
    it.assert("init");
}

#[test]
fn adopt() {
    let mut it = Transcript::of(Project::empty());
    for stem in ["ca", "front-proxy-ca", "etcd/ca", "sa"] {
        it.project.certificate(&format!("old/{stem}"), &[], 2090);
    }
    let names = ["kubernetes", "cp-1", "10.96.0.1", "10.0.0.11"];
    it.project.certificate("old/apiserver", &names, 2090).write(
        "kubeadm.yaml",
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\nnovel: 1\n",
    );
    it.passes("adopt kubeadm.yaml --pki old --out new");
    it.refuses("adopt kubeadm.yaml --pki old --out new");
    it.refuses("adopt kubeadm.yaml --pki absent --out other");
    it.assert("adopt");
}

#[test]
fn check() {
    let mut it = Transcript::of(Project::with(""));
    it.passes("check --at 2026-01-01");
    it.passes("check --at 2026-01-01 --set cluster.kubernetes=1.99.0");
    it.refuses("check --at 2026-01-01 --set cluster.kubernetes=1.99.0 --strict");
    it.refuses("check absent.toml");
    it.project.append("[network]\npods = \"10.96.0.0/16\"");
    it.refuses("check --at 2026-01-01");
    it.project.replace("pods =", "pod =");
    it.refuses("check --at 2026-01-01");
    it.project.append("[broken");
    it.refuses("check --at 2026-01-01");
    it.assert("check");
}

#[test]
fn build() {
    let mut it = Transcript::unbuilt();
    it.refuses("build --at 2026-01-01 --locked");
    it.passes("build --at 2026-01-01");
    it.passes("build --at 2026-01-01 --check");
    it.refuses("build --at 2026-01-01 --check --set kubelet.verbosity=3");
    it.passes("build --at 2026-01-01 --public --out public");
    it.passes("build --at 2026-01-01 --only admin --out some --set kubelet.verbosity=3");
    it.refuses("build --at 2026-01-01 --only nothing");
    it.refuses("build --at 2026-01-01 --set network.pods=10.96.0.0/16");
    it.refuses("build --at 2026-01-01 --secret-file absent");
    it.assert("build");
}

#[test]
fn fetch() {
    let server = Server::start(|path, _| match path {
        "/tool" => (200, String::new(), program("amd64")),
        _ => (404, String::new(), Vec::new()),
    });
    let mut it = Transcript::unbuilt();
    let url = format!("http://{}/tool", server.host);
    it.project
        .append(&format!("[payload.binaries]\ntool = \"{url}\""));
    it.refuses("fetch --at 2026-01-01 --locked");
    it.passes("fetch --at 2026-01-01");
    it.passes("fetch --at 2026-01-01 --locked");
    it.passes("build --at 2026-01-01 --public");
    it.mask(&server.host, "SERVER");
    it.assert("fetch");
}

#[test]
fn render_images_and_explain() {
    let mut it = Transcript::built();
    it.passes("render --node w-1 --out tree --at 2026-01-01");
    it.refuses("render --node w-1 --out tree --at 2026-01-01");
    it.refuses("render --node absent --out other --at 2026-01-01");
    it.passes("images --at 2026-01-01 --set images.registry=mirror.example");
    it.refuses("images --at 2026-01-01 --set images.registry=7");
    it.passes("explain network.pods");
    it.passes("explain network.cni");
    it.passes("explain api-server.args.profiling --set api-server.args.profiling=true");
    it.passes("explain kubelet.verbosity --node w-1 --set kubelet.verbosity=3");
    it.refuses("explain network.pod");
    it.assert("render-images-explain");
}

#[test]
fn sign_and_verify() {
    let mut it = Transcript::built();
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32]));
    let public = key.public_key().to_openssh().unwrap();
    it.project
        .write("key", key.to_openssh(LineEnding::LF).unwrap())
        .write("signers", format!("ann {public}\n"));
    it.passes("verify result --at 2026-01-02");
    it.refuses("verify result --signers signers --at 2026-01-02");
    it.refuses("sign result --key signers");
    it.passes("sign result --key key");
    it.passes("verify result --signers signers --at 2026-01-02");
    it.passes("verify result/*-node-w-1-* --at 2026-01-02");
    it.refuses("verify result --valid-for 60d --at 2026-01-02");
    it.project.sh("rm result/*-admin-*").ok();
    it.refuses("verify result --at 2026-01-02");
    it.assert("sign-verify");
}

#[test]
fn inspect_and_export() {
    let mut it = Transcript::built();
    it.passes("inspect result/*-node-w-1-*");
    it.passes("inspect result/*-admin-* --graph");
    it.refuses("inspect absent");
    it.passes("export result --node w-1 --format ignition --at 2026-01-02");
    it.passes("export result --pool general --format cloud-init --out user-data --at 2026-01-02");
    it.passes("export result --node w-1 --format nocloud --out seed --at 2026-01-02");
    it.refuses("export result --node absent --format ignition");
    it.assert("inspect-export");
}

#[test]
fn diff() {
    let mut it = Transcript::built();
    it.passes("diff result result");
    let changes = "--set api-server.args.event-ttl=2h --set kubelet.config.maxPods=9";
    for (out, set) in [("safe", changes), ("unsafe", "--set etcd.data-dir=/data")] {
        let build = format!("build --at 2026-01-01 --out {out} {set}");
        it.project.run(&build).ok();
        it.passes(&format!("diff result {out}"));
    }
    it.refuses("diff result absent");
    it.assert("diff");
}

#[test]
fn renew_and_rotate() {
    let mut it = Transcript::built();
    it.passes("renew --at 2026-01-02 --only 'node-*'");
    it.refuses("renew --at 2026-01-02 --only nothing");
    it.passes("renew --at 2026-01-03");
    it.refuses("rotate --at 2026-01-04 --forget 0000000000000000");
    for day in 4..=6 {
        it.passes(&format!("rotate --at 2026-01-0{day}"));
        it.project.run(&format!("build --at 2026-01-0{day}")).ok();
    }
    let lock: toml::Table = it.project.read("cluster.lock").parse().unwrap();
    let retired = lock["retired"][0].as_str().unwrap();
    it.passes(&format!("rotate --at 2026-01-07 --forget {retired}"));
    it.mask(lock["root"]["id"].as_str().unwrap(), "NEW-ROOT");
    it.assert("renew-rotate");
}

#[test]
fn apply_status_and_rollback() {
    let mut it = Transcript::built();
    let on_node = "--root root --at 2026-01-02";
    let apply = format!("apply {on_node} --unsigned {NODE}");
    it.project.write("root/etc/containerd/config.toml", "own");
    it.refuses(&format!("status {on_node}"));
    it.refuses(&format!("rollback {on_node}"));
    it.refuses(&apply);
    it.passes(&format!("{apply} --take-over"));
    it.passes(&apply);
    it.project
        .run("build --at 2026-01-01 --set audit.profile=none --set kubelet.verbosity=3")
        .ok();
    it.passes(&apply);
    it.passes(&format!("status {on_node}"));
    it.passes(&format!("rollback {on_node}"));
    it.project
        .run("build --at 2026-01-01 --set etcd.data-dir=/data")
        .ok();
    it.refuses(&apply);
    it.project
        .sh("cd root/etc/kubernetes; cp manifests/etcd.yaml manifests/etcd.bak; rm pki/sa.pub")
        .ok();
    it.refuses(&format!("status {on_node}"));
    it.assert("apply-status-rollback");
}

#[test]
fn export_a_base_hold_and_boot() {
    let mut it = Transcript::unbuilt();
    it.project
        .append(crate::image_based::USR)
        .write("tool", program("amd64"));
    it.project
        .sh("kubebale build --at 2026-01-01; mkdir root")
        .ok();
    it.refuses("boot --root root");
    it.passes("export result --base control-plane --format sysext --out old");
    let install = "cp -a old/usr root; kubebale apply --root root --unsigned result/*-node-cp-1-* --at 2026-01-02";
    it.project.sh(install).ok();
    it.project
        .replace("1.34.3", "1.34.4")
        .run("build --at 2026-01-01")
        .ok();
    it.passes("apply --hold --root root --unsigned result/*-node-cp-1-* --at 2026-01-02");
    it.project
        .sh("rm -r root/usr; tar -xpzf result/*-base-control* -C root")
        .ok();
    it.passes("boot --root root");
    it.passes("status --root root --at 2026-01-02");
    it.assert("image-based");
}

#[test]
fn preflight() {
    let mut it = Transcript::of(Project::empty());
    it.project
        .write("bin/containerd", "#!/bin/sh\necho containerd a 2.1.0 b")
        .write("root/proc/swaps", "Filename\n/swap file")
        .sh("chmod +x bin/containerd")
        .ok();
    it.refuses("preflight --root root --at 2026-01-01");
    it.project
        .write("root/proc/swaps", "Filename")
        .write(
            "root/sys/fs/cgroup/cgroup.controllers",
            "cpuset cpu memory pids",
        )
        .write(
            "root/lib/modules/modules.dep",
            "fs/overlay.ko:\nnet/br_netfilter.ko:",
        );
    it.passes("preflight --root root --at 2026-01-01 --worker");
    it.assert("preflight");
}

#[test]
fn firstboot() {
    let mut it = Transcript::of(Project::edge());
    it.project
        .sh("kubebale build --public; mkdir root; tar -xpzf result/*-base-* -C root")
        .ok();
    let boot = "firstboot root/etc/kubebale/cluster.toml --root root --at 2100-01-01";
    it.passes(&format!("{boot} --address 10.0.0.5"));
    it.passes(&format!("{boot} --address 10.0.0.5"));
    it.project
        .write("root/etc/kubebale/site.toml", "network.dns = 'none'");
    it.refuses(&format!("{boot} --address 10.0.0.5"));
    it.assert("firstboot");
}

#[test]
fn update() {
    let appliance = crate::common::appliance::Appliance::booted();
    appliance.release("2", "").release("0", "");
    let mut it = Transcript::of(appliance.0);
    it.passes("update --root root --at 2100-01-01 v2");
    it.refuses("update --root root --at 2100-01-01 v0");
    it.assert("update");
}

/// Answers one request with 200, under a node's API server certificate. Returns its address.
fn ready_server(node: &Tree) -> String {
    let certificate = node.text("etc/kubernetes/pki/apiserver.crt");
    let key = node.text("etc/kubernetes/pki/apiserver.key");
    #[expect(
        deprecated,
        reason = "ring is the provider that kubebale is built with"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()],
            PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
        )
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let connection = rustls::ServerConnection::new(Arc::new(config)).unwrap();
        let mut stream = rustls::StreamOwned::new(connection, listener.accept().unwrap().0);
        let mut request = BufReader::new(&mut stream).lines();
        request.find(|line| line.as_ref().unwrap().is_empty());
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
            .unwrap();
    });
    address
}

/// `catalog` passes only on real binaries, where tests/e2e holds it to the committed catalogs.
#[test]
fn wait_and_catalog() {
    let mut it = Transcript::of(Project::with(""));
    let node = it.project.node();
    let address = ready_server(&node);
    let mut kubeconfig = node.yaml("etc/kubernetes/admin.conf");
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{address}"));
    it.project.write("admin.conf", kubeconfig.to_string());
    it.passes("wait --kubeconfig admin.conf --timeout 10s");
    it.refuses("wait --kubeconfig absent.conf");
    it.refuses("catalog absent");
    it.mask(&address, "SERVER");
    it.assert("wait-catalog");
}
