//! `[runtime]` and `host.os`.

use crate::common::payload::{containerd_release, plugins_release, program, release};
use crate::common::server::Server;
use crate::common::*;

const BASE: &str = "base-control-plane-amd64";
const LOCAL: &str = "[runtime]\ncontainerd = \"containerd-static-2.2.1-linux-{arch}.tar.gz\"\n\
                     runc = \"runc.{arch}\"\ncni-plugins = \"plugins.tgz\"\n";
const CONTAINERD: &str = "containerd-static-2.2.1-linux-amd64.tar.gz";

fn with_files(more: &str) -> Project {
    let project = Project::with(&format!("{LOCAL}{more}"));
    project
        .write(CONTAINERD, containerd_release("amd64"))
        .write("runc.amd64", program("amd64"))
        .write("plugins.tgz", plugins_release("amd64"));
    project
}

#[test]
fn a_base_holds_the_programs_and_restarts_containerd_for_its_own() {
    let project = with_files("[host]\nbin-dir = \"/opt/my bin\"");
    let base = project.build().output(BASE);
    for path in ["containerd", "containerd-shim-runc-v2", "ctr", "runc"] {
        assert_eq!(base.mode(&format!("opt/my bin/{path}")), 0o755);
    }
    assert!(base.has("opt/cni/bin/bridge"));
    assert!(!base.has("opt/cni/bin/LICENSE") && !base.has("opt/my bin/containerd-stress"));
    assert!(
        base.text("etc/systemd/system/containerd.service")
            .contains("ExecStart=\"/opt/my bin/containerd\"")
    );
    let manifest = base.yaml("etc/kubebale/base.json");
    let restart = manifest["restarts"]
        .as_array()
        .unwrap()
        .iter()
        .find(|each| each["name"] == "containerd");
    let files = restart.unwrap()["files"].to_string();
    assert!(
        files.contains("bin/containerd\"") && !files.contains("runc"),
        "{files}"
    );
}

#[test]
fn a_file_that_is_not_upstreams_is_refused_with_its_fault() {
    let whole = containerd_release("amd64");
    let mut damaged = whole.clone();
    damaged[whole.len() - 6] ^= 1;
    for (file, bytes, fault) in [
        (
            CONTAINERD,
            containerd_release("arm64"),
            "wrong architecture",
        ),
        (
            CONTAINERD,
            release("amd64", &["bin/containerd", "bin/ctr"]),
            "lacks containerd-shim-runc-v2",
        ),
        (CONTAINERD, plugins_release("amd64"), "lacks containerd"),
        (CONTAINERD, b"<html>".to_vec(), "cannot unpack"),
        (
            CONTAINERD,
            whole[..whole.len() / 2].to_vec(),
            "cannot unpack",
        ),
        (CONTAINERD, damaged, "cannot unpack"),
        ("runc.amd64", program("arm64"), "wrong architecture"),
        (
            "plugins.tgz",
            release("amd64", &["loopback", "bridge"]),
            "lacks the plugin host-local",
        ),
    ] {
        with_files("")
            .write(file, bytes)
            .run("check")
            .refused(fault);
    }
    Project::with("[runtime]\ncontainerd = \"2.2\"")
        .run("check")
        .refused("not an exact version");
}

/// Serves the three files, with their sums as upstream lists them. `runc_sum` is the one that it claims.
fn mirror(runc_sum: String) -> Project {
    let server = Server::start(move |path, _| {
        let line = |bytes: Vec<u8>, name: &str| format!("{}  {name}\n", sha256(bytes)).into_bytes();
        let body = match path.rsplit('/').next().unwrap() {
            CONTAINERD => containerd_release("amd64"),
            "containerd-static-2.2.1-linux-amd64.tar.gz.sha256sum" => line(containerd_release("amd64"), CONTAINERD),
            "plugins.tgz" => plugins_release("amd64"),
            "plugins.tgz.sha256" => line(plugins_release("amd64"), "plugins.tgz"),
            "runc.amd64" => program("amd64"),
            "runc.sha256sum" => format!(
                "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{}  libseccomp.tar.gz\n{runc_sum}  runc.amd64\n{}  runc.arm64\n",
                sha256("a"),
                sha256("b")
            )
            .into_bytes(),
            _ => return (404, String::new(), Vec::new()),
        };
        (200, String::new(), body)
    });
    let project = Project::with(&LOCAL.replace("= \"", &format!("= \"http://{}/", server.host)));
    project.run("init").ok();
    project
}

#[test]
fn fetch_holds_each_file_to_its_published_sum_and_pins_it() {
    mirror(sha256("other"))
        .fetch("", &[])
        .refused("published checksum");

    let project = mirror(sha256(program("amd64")));
    project.run("build --cache cache").refused("kubebale fetch");
    let fetched = project.fetch("", &[]);
    assert!(
        fetched.passed() && !fetched.err.contains("no checksum"),
        "{fetched:?}"
    );
    assert!(
        project
            .read("cluster.lock")
            .contains(&sha256(containerd_release("amd64")))
    );
    project.run("build --cache cache").ok();
    assert_eq!(
        project.index()["outputs"][BASE],
        with_files("").build().index()["outputs"][BASE]
    );
}

#[test]
fn a_version_names_upstreams_files() {
    let project = Project::with(
        "[runtime]\ncontainerd = \"2.2.1\"\nrunc = \" v1.4.0\"\ncni-plugins = \"1.9.1\"",
    );
    let said = project
        .run("build --init --cache cache")
        .refused("kubebale fetch");
    for ending in [
        "containerd/containerd/releases/download/v2.2.1/containerd-static-2.2.1-linux-amd64.tar.gz",
        "opencontainers/runc/releases/download/v1.4.0/runc.amd64",
        "containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux-amd64-v1.9.1.tgz",
    ] {
        assert!(said.contains(ending), "{said}");
    }
}

#[test]
fn preflight_names_what_the_base_leaves_to_the_host() {
    let project = with_files("[network]\ncni = \"vxlan\"");
    let manifest = project.build().output(BASE).text("etc/kubebale/base.json");
    project.write("host/etc/kubebale/base.json", manifest);
    for program in ["usr/bin/mount", "usr/bin/umount", "usr/sbin/ip"] {
        project.write(&format!("host/{program}"), "");
    }
    let report: Json =
        serde_json::from_str(&project.run("preflight --root host --json").out).unwrap();
    let said = |name: &str| {
        let mut checks = report["checks"].as_array().unwrap().iter();
        checks.find(|check| check["name"] == name).unwrap()["message"].to_string()
    };
    assert_eq!(
        said("programs"),
        "\"the host must still bring bridge (install iproute2), nft (install nftables), \
         /usr/local/bin/kubelet (install it, or add it to [payload])\""
    );
    assert!(said("modules").contains("vxlan") && said("containerd").contains("the base brings it"));
}

#[test]
fn nothing_of_an_immutable_host_lies_below_usr() {
    for os in ["flatcar", "fedora-coreos"] {
        let project = with_files(&format!("[host]\nos = \"{os}\""));
        project.build();
        for manifest in [
            project.output(BASE).yaml("etc/kubebale/base.json"),
            project.node().yaml("etc/kubebale/node.json"),
        ] {
            assert!(
                !manifest["files"].to_string().contains("\"usr/"),
                "{manifest}"
            );
        }
    }
    let node = Project::with("").build().node();
    for pod in ["kube-apiserver", "kube-controller-manager"] {
        assert!(
            !node.pod(pod)["spec"]["volumes"]
                .to_string()
                .contains("\"/usr/")
        );
        assert!(
            node.container(pod)["volumeMounts"]
                .to_string()
                .contains("/usr/share/ca-certificates")
        );
    }
}

#[test]
fn the_cni_folder_and_logins_suit_each_containerd() {
    const LOGIN: &str = "cHVsbGVyOnNlc2FtZQ==";
    let registry = "[registries.\"r.example\"]\nauth-file = \"auth.json\"\nmirrors = { \"docker.io\" = \"hub\" }";
    for (version, format, key, has_configs, has_header) in [
        ("", 2, "bin_dir =", true, true),
        ("", 3, "bin_dirs =", true, true),
        ("1.7.28", 2, "bin_dir =", true, false),
        ("2.0.6", 3, "bin_dir =", true, false),
        ("2.4.0", 2, "bin_dirs =", false, true),
        ("2.4.0", 3, "bin_dirs =", false, true),
    ] {
        let project = Project::with(&format!(
            "{registry}\n[containerd.config]\nversion = {format}"
        ));
        project.write("auth.json", json!({ "auth": LOGIN }).to_string());
        if !version.is_empty() {
            let file = format!("containerd-{version}.tar.gz");
            project
                .write(&file, containerd_release("amd64"))
                .append(&format!("[runtime]\ncontainerd = \"{file}\""));
        }
        let node = project.node();
        let config = project
            .output("base-control-plane-amd64")
            .text("etc/containerd/config.toml");
        assert!(
            config.contains(key) && config.matches("bin_dir").count() == 1,
            "{config}"
        );
        assert_eq!(
            node.has("etc/containerd/kubebale/credentials.toml"),
            has_configs
        );
        for host in ["r.example", "docker.io"] {
            let path = format!("etc/containerd/certs.d/{host}/hosts.toml");
            let logs_in = node.has(&path) && node.text(&path).contains(&format!("Basic {LOGIN}"));
            assert_eq!(logs_in, has_header, "{version} {host}");
        }
        let upstream: toml::Table = node
            .text("etc/containerd/certs.d/docker.io/hosts.toml")
            .parse()
            .unwrap();
        assert!(
            !upstream.contains_key("header"),
            "the mirror's login goes to docker.io"
        );

        project
            .write("auth.json", r#"{"auth": "YTpi"}"#)
            .run("build --out next")
            .ok();
        let shown = project.run("diff result next").ok();
        assert!(
            shown.contains("containerd") && !shown.contains(LOGIN),
            "{shown}"
        );
    }
}
