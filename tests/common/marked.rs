//! A project with a mark in every place that may rightly hold a secret, and every command run on it.

#![expect(deprecated, reason = "most age keys are of the classic kind")]

use std::collections::BTreeSet;
use std::net::TcpListener;

use age::secrecy::ExposeSecret;

use super::payload::images;
use super::registry::{MockRegistry, reply};
use super::{Done, MINIMAL, Project};

pub const MARK: &str = "Mark7secret";

pub fn marked_key() -> String {
    format!("-----BEGIN PRIVATE KEY-----\n{MARK}\n-----END PRIVATE KEY-----\n")
}

const CHART: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {all: VALUES}}\n";
const KUBEADM: &str =
    "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n";

pub struct Marked {
    pub project: Project,
    flags: &'static str,
    recipient: String,
    /// All that the commands have printed.
    pub said: String,
    /// The names of the commands that have run.
    pub commands: BTreeSet<String>,
}

impl Marked {
    /// Each command gets `flags`.
    pub fn new(flags: &'static str) -> Self {
        let project = Project::with(&format!(
            r#"
[nodes.cp-1.vars]
word = "{MARK}"
[api-server.env]
WORD = "{MARK}"
[etcd.args]
auth-token = "jwt,{MARK}"
[kubelet.config.staticPodURLHeader]
Authorization = ["{MARK}"]
[proxy]
http = "http://me:{MARK}@proxy.example.com"
https = "http://me:it's-{MARK}@proxy.example.com"
[registries."r.example.com"]
auth-file = "login.json"
mirrors."quay.io" = "quay"
[files."/etc/a"]
content = "{MARK}"
mode = "0600"
[files."/etc/b"]
source = "my keys/[b].pem"
[overlays.some.kubelet.env]
WORD = "{MARK}"
[charts.app]
source = "chart"
values-files = ["values.yaml"]
values.word = "{MARK}"
"#
        ));
        let identity = age::x25519::Identity::generate();
        for stem in ["ca", "front-proxy-ca", "etcd/ca", "sa"] {
            project.certificate(&format!("old/{stem}"), &[], 2090);
        }
        project
            .certificate("old/apiserver", &["kubernetes", "cp-1", "10.96.0.1", "10.0.0.11"], 2090)
            .with_mock_helm()
            .write("kubeadm.yaml", KUBEADM)
            .write("login.json", format!(r#"{{"username":"me","password":"{MARK}"}}"#))
            .write("my keys/[b].pem", marked_key())
            .write("chart/Chart.yaml", "name: app\nversion: 1.0.0\n")
            .write("chart/templates/all.yaml", CHART)
            .write("values.yaml", format!("db:\n  adminPassword: {MARK}\n"))
            .write("identity", identity.to_string().expose_secret())
            .write("appliance/cluster.toml", format!("{MINIMAL}[kubelet.env]\nWORD = \"{MARK}\"\n"))
            .ssh_key("signer").sh("rm old/apiserver.key; mkdir root box
                 chmod 600 cluster.toml */cluster.toml login.json values.yaml identity my*/* $(find old -name '*.key')")
            .ok();
        Self {
            project,
            flags,
            recipient: identity.to_public().to_string(),
            said: String::new(),
            commands: BTreeSet::new(),
        }
    }

    pub fn run(&mut self, words: &str) -> Done {
        self.run_after("", words)
    }

    /// `start` comes before the program's name.
    fn run_after(&mut self, start: &str, words: &str) -> Done {
        let done = self.project.mocked(&format!(
            "umask 000; {start} kubebale {words} {} 2>&1",
            self.flags
        ));
        self.commands
            .extend(words.split(' ').next().map(str::to_owned));
        self.said += &done.out;
        done
    }

    /// A part of each secret.
    pub fn secrets(&self) -> Vec<String> {
        let line = |text: String, number: usize| text.lines().nth(number).unwrap().to_owned();
        let file = |name: &str, number: usize| line(self.project.read(name), number);
        let ca_key = self
            .project
            .output("node-cp-1")
            .text("etc/kubernetes/pki/ca.key");
        vec![
            MARK.to_owned(),
            self.project.read("cluster.secret")[..64].to_owned(),
            line(ca_key, 2),
            file("identity", 0),
            file("signer", 4),
            file("old/ca.key", 2),
        ]
    }

    /// Those of the files that `find` lists with these tests, which hold a secret, packed or not.
    pub fn holders(&self, tests: &str) -> Vec<String> {
        let patterns: String = self
            .secrets()
            .iter()
            .map(|secret| format!(" -e '{secret}'"))
            .collect();
        let script = format!(
            r#"find . {tests} -type f -print | while read -r file; do
                 if gzip -dcf "$file" 2> /dev/null | grep -qaF {patterns}; then echo "${{file#./}}"; fi
               done"#
        );
        self.project
            .sh(&script)
            .ok()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Runs each command as far as it gets without a cluster.
    pub fn run_every_command(&mut self) {
        let set = format!(
            "--set scheduler.env.WORD={MARK} --set scheduler.args.leader-elect-resource-name={MARK} \
             --set overlays.more.kubelet.env.OTHER={MARK} --set 'nodes.cp-1.vars={{more=[\"{MARK}\"]}}'"
        );
        let hidden_set =
            format!("--set scheduler.env.WORD={MARK} --set etcd.args.auth-token=jwt,{MARK}2");
        let to = format!("--to {}", self.recipient);
        for words in ["init", "fetch", "build", "build appliance --public"] {
            self.run(words).ok();
        }
        self.project
            .with_mock_host(MARK)
            .sh("tar -xpzf appliance/result/*-base-* -C box")
            .ok();
        for words in [
            "check",
            "images",
            "explain nodes",
            "explain files",
            "explain proxy",
            "explain overlays",
            "explain charts",
            "explain kubelet.config",
            "explain api-server.env.WORD",
            "explain etcd.auth-token",
            "render --node cp-1 --out tree",
            "export result --node cp-1 --format ignition --max-size 1MiB --out user-data",
            "export result --node cp-1 --format nocloud --out seed",
            "sign result --key signer",
            "inspect result",
            "verify result",
            &format!("seal --out sealed {to}"),
            "verify sealed --identity identity",
            "backup --out etcd.tar",
            &format!("backup sealed --identity identity --out etcd.age {to}"),
            "csr --ca kubernetes",
            "renew",
            "rotate",
            &format!("build --out new {hidden_set}"),
            &format!("build --out other {set}"),
            &format!("build --public --out public {set}"),
            "diff result new",
            "delta result new --out plain.delta --split 16KiB",
            &format!("delta result new --out sealed.delta {to}"),
            "patch result plain.delta --out patched",
            "patch result sealed.delta --identity identity --out opened",
            "apply --root root --unsigned --identity identity sealed/*-node-*",
            "apply --root root --unsigned new/*-node-*",
            "status --root root",
            "support-bundle --root root --out support.tar.gz",
            "rollback --root root --force --allow dropped-key",
            "firstboot appliance --root box",
            "adopt kubeadm.yaml --pki old --out adopted",
            "schema",
            "completions bash",
            "man",
        ] {
            self.run(words).ok();
        }
        self.update();
        self.push();
        self.run("preflight --root root");
        self.run("boot --root root").refused("has no base");
        self.run("test");
        self.run("catalog old").refused("kube-apiserver");
        for words in [
            "deploy",
            "defrag",
            &format!("reboot --run 'echo {MARK}'"),
            "restore --from-node cp-1",
            "restore --from etcd.tar",
            "restore --from etcd.age --identity identity",
        ] {
            self.run(&format!("{words} --yes")).refused("cp-1");
        }

        // This server takes the connection, and says nothing.
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let script = format!(
            "umask 077; sed -E 's|https://[^\" ]*|https://{}|' tree/etc/kubernetes/admin.conf > kubeconfig",
            server.local_addr().unwrap()
        );
        self.project.sh(&script).ok();
        self.run("wait --kubeconfig kubeconfig --timeout 1s")
            .refused("127.0.0.1");

        self.project.sh("echo edit >> root/etc/a").ok();
        self.run("reset --root root --yes").ok();
        self.project.write("chart/fail", "");
        self.run("fetch").refused("cannot use");
        self.project.sh("rm chart/fail").ok();
    }

    /// The customer's settings are marked, and the second release no longer allows them.
    fn update(&mut self) {
        let maker = Project::edge();
        let product = "--set appliance.settings=[] --set cluster.release=3";
        let root = self.project.root().display().to_string();
        maker
            .sh(&format!(
                "kubebale build --public --out v1; mkdir {root}/clone; tar -xpzf v1/*-base-* -C {root}/clone
                 kubebale build --public --set cluster.release=2 --out {root}/v2
                 kubebale build --public {product} --out {root}/v3"
            ))
            .ok();
        let site = format!("proxy.http = 'http://user:{MARK}@proxy.example'");
        self.project.write("clone/etc/kubebale/site.toml", site);
        self.project
            .sh("chmod 600 clone/etc/kubebale/site.toml")
            .ok();
        self.run("firstboot --root clone --address 10.0.0.5 clone/etc/kubebale/cluster.toml")
            .ok();
        self.run("update --root clone --unsigned v2").ok();
        self.run("update --root clone --unsigned v3")
            .refused("not a setting");
    }

    /// The login, the token and the upload's address are all marked.
    fn push(&mut self) {
        let registry = MockRegistry::with(|store, request| match request.parts() {
            None => reply(200, "", &format!(r#"{{"token":"{MARK}"}}"#)),
            Some(_) if !request.login().contains(MARK) => {
                let realm = request.url.join("/token").unwrap();
                reply(
                    401,
                    &format!("WWW-Authenticate: Bearer realm=\"{realm}\"\r\n"),
                    "",
                )
            }
            Some(_) if request.method == "POST" => reply(
                202,
                &format!("Location: one?state=a%3D&signature={MARK}\r\n"),
                "",
            ),
            Some(_) => store.answer(request),
        });
        let host = &registry.host;
        self.project
            .write("image.tar", images("amd64", &["quay.io/a:1"]))
            .docker_login(host, "me", MARK);
        self.run("build --out pushed --set payload.images.a=image.tar")
            .ok();
        let start = "DOCKER_CONFIG=docker NO_PROXY=127.0.0.1";
        self.run_after(start, &format!("push pushed --to {host}"))
            .ok();
        self.run_after(start, &format!("push pushed --to me:{MARK}@{host}"))
            .refused("--to");
        self.project.sh("rm -r docker").ok();
    }

    /// Interrupts the commands that write secrets, and gives what each has left before and after its next run.
    pub fn interrupt_every_writer(&mut self) -> Vec<Leftovers> {
        let mut all = Vec::new();
        let mut note = |marked: &mut Self, what: String, is_kill: bool, again: &str| {
            let list = |marked: &Self| {
                marked.project.sh("find . -name '.*.partial.secret' -prune -printf '%m %p ' -exec cat {}/.gitignore \\;").ok()
            };
            let first = list(marked);
            marked.run(again).ok();
            all.push(Leftovers {
                what,
                is_kill,
                first,
                after_next_run: list(marked),
            });
        };
        for signal in ["INT", "TERM", "HUP", "KILL"] {
            let fetch = format!("fetch --cache cache-{signal}");
            let backup = format!("backup --out {signal}.tar");
            for words in [&fetch, &backup] {
                self.project.write("mock/signal", signal);
                // A test that runs in the background inherits ignored signals.
                let done = self.run_after("exec env --default-signal", words);
                assert_eq!(done.code, None, "{words}: {done:?}");
                self.project.sh("rm mock/signal").ok();
                note(self, words.clone(), signal == "KILL", words);
            }
        }
        for words in [
            "build --out cut",
            "render --node cp-1 --out cut-tree",
            "export result --node cp-1 --format ignition --max-size 1MiB --out cut-data",
        ] {
            // SIGXFSZ ends the process in the middle of a file, with no chance to clean up.
            let done = self.run_after("ulimit -c 0; ulimit -f 4; exec env --default-signal", words);
            assert_eq!(done.code, None, "{words}: {done:?}");
            note(self, words.to_owned(), true, words);
        }
        self.project
            .mocked("kubebale fetch -v --cache cache-PIPE 2>&1 | true")
            .ok();
        note(self, "a closed pipe".to_owned(), false, "check");
        all
    }
}

/// Each temporary folder is a line with its mode, its path and its `.gitignore`.
#[derive(Debug)]
pub struct Leftovers {
    pub what: String,
    /// The command had no chance to clean up.
    pub is_kill: bool,
    pub first: String,
    pub after_next_run: String,
}
