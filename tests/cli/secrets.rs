//! No secret reaches a message, a public output, git or a file that others can read.

use crate::common::marked::{MARK, Marked, marked_key};
use crate::common::*;

#[test]
fn no_secret_reaches_a_message_or_a_file_that_others_can_read() {
    for format in ["", "--json"] {
        let project =
            Project::with("[network]\ncni = \"none\"\n[pools.p]\nserving-certs = \"approver\"");
        let run = |words: &str| project.sh(&format!("umask 000; kubebale {words} {format} 2>&1"));
        project.sh("mkdir root").ok();
        let mut said = String::new();
        for words in [
            "init",
            "build",
            "check",
            "images",
            "explain api-server",
            "render --node cp-1 --out tree",
            "inspect result",
            "verify result",
            "renew",
            "rotate",
            "build --out new",
            "diff result new",
            "apply --root root --unsigned result/*-node-*",
            "status --root root",
        ] {
            said += &run(words).ok();
        }
        said += &run("check cluster.secret").refused("cluster.secret");

        let holders = |secret: &str, test: &str| {
            let files = project.sh(&format!("find . -type f {test}")).ok();
            let holds = |file: &&str| {
                let bytes = std::fs::read(project.path(file)).unwrap();
                String::from_utf8_lossy(&bytes).contains(secret)
            };
            files.lines().filter(holds).collect::<Vec<_>>().join(" ")
        };
        for secret in secrets(&project) {
            assert!(!said.contains(&secret), "{said}");
            assert_ne!(holders(&secret, ""), "");
            assert_eq!(holders(&secret, "-perm /044"), "");
        }
    }
}

/// A part of each kind of secret that a project with the pool `p` has.
fn secrets(project: &Project) -> [String; 5] {
    let node = project.output("node-cp-1");
    let pool = project.output("pool-p");
    let text = |json: &Json| json.as_str().unwrap().to_owned();
    let ca_key = node.text("etc/kubernetes/pki/ca.key");
    let admin = node.yaml("etc/kubernetes/admin.conf");
    let encryption = node.yaml("etc/kubernetes/api-server/encryption.yaml");
    let bootstrap = pool.yaml("etc/kubernetes/bootstrap-kubelet.conf");
    [
        project.read("cluster.secret")[..64].to_owned(),
        ca_key.lines().nth(2).unwrap().to_owned(),
        text(&admin["users"][0]["user"]["client-key-data"])[100..160].to_owned(),
        text(&encryption["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"]),
        text(&bootstrap["users"][0]["user"]["token"])[7..].to_owned(),
    ]
}

/// The commands that `--help` lists.
fn commands() -> Vec<String> {
    let help = Project::empty().run("--help").ok();
    let lines = help.lines().take_while(|line| *line != "Options:");
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.map(str::to_owned).collect()
}

#[test]
fn a_marked_secret_reaches_no_message_and_no_public_file() {
    for flags in ["", "--json --verbose"] {
        let mut marked = Marked::new(flags);
        marked.run_every_command();
        let all = commands();
        assert!(all.len() > 30, "{all:?}");
        for command in all {
            assert!(
                marked.commands.contains(&command),
                "add `{command}` to Marked::run_every_command"
            );
        }

        for left in marked.interrupt_every_writer() {
            assert_eq!(left.first.is_empty(), !left.is_kill, "{left:?}");
            let is_safe = |line: &str| line.starts_with("700 ") && line.ends_with(" *");
            assert!(
                left.first.lines().all(is_safe) && left.after_next_run.is_empty(),
                "{left:?}"
            );
        }

        let root = marked.project.read("cluster.secret")[..64].to_owned();
        marked
            .project
            .sh("umask 077; cp cluster.secret prod.key")
            .ok();
        for words in [
            "check login.json",
            "check my*/*",
            "build prod.key",
            "init --recover login.json",
            "build --secret-file login.json",
            "adopt --kubeadm-config login.json --pki . --out adopted",
            "verify login.json",
            "inspect prod.key",
            "sign result --key login.json",
            "apply --root root --unsigned login.json",
            "firstboot prod.key --root root",
            &format!("build --secret-file {root}"),
            &format!("build --at {root}"),
            &format!("rotate --forget {root} --secret-out x"),
            &root.to_string(),
            &format!("check --set kubelet.env.WORD={root}"),
            &format!("check kubelet.env.WORD={MARK}"),
            &format!("check . kubelet.env.WORD={MARK}"),
            &format!("check --set kubelet.env.WORD:{MARK}"),
            &format!("check --set kubelt.env.WORD={MARK}"),
            &format!("check --set kubelet.env={MARK}"),
            "check --set \"pki.service-account-key=$(cat my*/*)\"",
            "check --set \"registries.a.auth-file=$(cat login.json)\"",
        ] {
            assert!(!marked.run(words).passed(), "{words}");
        }
        let Marked { project, said, .. } = &mut marked;
        let in_variable = format!("KUBEBALE_SECRET_FILE={root} kubebale build {flags}");
        *said += &project.sh(&in_variable).refused("in place of its path");
        *said += &project.sh(&format!("{in_variable} --help")).ok();

        for secret in marked.secrets() {
            let lines: Vec<&str> = marked
                .said
                .lines()
                .filter(|line| line.contains(&secret))
                .collect();
            assert!(lines.is_empty(), "{lines:?}");
        }
        let holders = marked.holders("");
        for expected in [
            "tree/etc/b",
            "etcd.tar",
            "cache/",
            "patched/",
            "adopted/",
            "box/",
        ] {
            assert!(
                holders.iter().any(|file| file.starts_with(expected)),
                "{expected}"
            );
        }
        for public in ["public/", "sealed", "etcd.age", "tmp/", "cluster.lock"] {
            assert!(
                !holders.iter().any(|file| file.starts_with(public)),
                "{public}"
            );
        }
        // Others cannot enter a closed folder, whatever the modes within it.
        let readable = marked.holders("-type d ! -perm /011 ! -name . -prune -o -perm /044");
        assert_eq!(readable, [""; 0]);
    }
}

#[test]
fn a_finding_quotes_no_secret_from_its_line() {
    for more in [
        format!("[kubelet.env]\nWORD = {MARK}"),
        format!("[kubelet.env]\nWORD = \"{MARK}"),
        format!("[kubelet.env]\nWORD = \"a\"{MARK}\""),
        format!("[kubelet.env]\nWORD = \"a\"\nWORD = \"{MARK}\""),
        format!("[kubelet]\nenv = {{ \"A=B\" = \"{MARK}\", C = [] }}"),
        format!("[files]\n\"a\" = {{ content = \"{MARK}\" }}"),
        format!("[files.\"/a\"]\ncontnet = \"{MARK}\""),
        format!("[files.\"/a\"]\ncontent = \"a\n{MARK}\n\""),
        format!("[files.\"/a\"]\ntemplate = true\ncontent = \"{MARK} {{{{\""),
        format!("[api-server.args]\nno-such-password = \"{MARK}\""),
        format!(
            "[pki]\nservice-account-key = \"\"\"\n{}\"\"\"",
            marked_key()
        ),
        format!(
            "[containerd.config.plugins.a.registry.headers]\nAuthorization = [\"Bearer {MARK}\"]"
        ),
    ] {
        for words in ["check", "check --json"] {
            let said = Project::with(&more).run(words).refused("cluster.toml");
            assert!(!said.contains(MARK), "{said}");
        }
    }
}

#[test]
fn a_secret_in_a_base_is_found_however_its_file_was_saved() {
    let project = Project::with("");
    let key = project.node().text("etc/kubernetes/pki/ca.key");
    let root = project.read("cluster.secret");
    project.append("[files.\"/etc/a\"]\nsource = \"a\"\nbase = true");
    let encoded = project
        .sh("tar -xzOf result/*-node-* etc/kubernetes/pki/ca.key | base64")
        .ok();
    for secret in [
        [b"M\xfcller\r\n", key.as_bytes()].concat(),
        json!({ "key": key }).to_string().into_bytes(),
        pem::parse(&key).unwrap().into_contents(),
        encoded.into_bytes(),
        format!("SECRET={}", root.to_uppercase()).into_bytes(),
        br#"{"auths": {"a": {"auth": "dTpw"}}}"#.to_vec(),
        b"[host.a.header]\nauthorization = \"Basic dTpw\"".to_vec(),
        b"HTTP_PROXY=http://me:word@proxy".to_vec(),
    ] {
        project
            .write("a", secret)
            .run("build --public")
            .refused("secret-exposed");
    }
    for harmless in [
        "grep -e '-----BEGIN PRIVATE KEY-----' \"$1\"",
        "curl -H \"Authorization: Bearer $TOKEN\" https://host:5000/a@sha256:00",
        r#"{"auths": {}}"#,
    ] {
        project.write("a", harmless).run("build --public").ok();
    }
}

#[test]
fn a_key_in_files_is_closed_to_others() {
    let project =
        Project::with("[files.\"/etc/b\"]\ncontent = \"b\"\n[files.\"/etc/a\"]\nsource = \"a\"");
    let node = project.write("a", marked_key()).node();
    assert_eq!([node.mode("etc/a"), node.mode("etc/b")], [0o600, 0o644]);
    project
        .append("mode = \"0644\"")
        .run("check")
        .refused("readable-key");
    assert_eq!(project.replace("0644", "0640").node().mode("etc/a"), 0o640);
}

#[test]
fn a_public_index_records_an_overlay_that_changes_a_base() {
    let project = Project::with("");
    let set = "overlays.a.containerd.config.oom_score=-999";
    project
        .run(&format!(
            "build --public --set {set} --set overlays.a.etcd.args.log-level=warn"
        ))
        .ok();
    assert_eq!(project.index()["set"], json!([set]));
}
