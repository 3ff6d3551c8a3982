//! `[payload]`, `[images]`, pools and the host's settings.

use crate::common::payload::{image_of, images, program};
use crate::common::*;

const SERVERS: &str = "base-control-plane-amd64";

fn upstream_names(project: &Project) -> Vec<String> {
    project.run("images --json").json()["images"]
        .as_array()
        .unwrap()
        .iter()
        .map(|image| image["upstream"].as_str().unwrap().to_owned())
        .collect()
}

fn everything(tree: &Tree) -> String {
    tree.0.keys().map(|path| tree.text(path)).collect()
}

#[test]
fn an_air_gapped_build_lists_what_is_absent() {
    let project =
        Project::with("[payload]\nairgap = true\n[bootstrap.manifests]\napp = \"app.yaml\"");
    project.write("app.yaml", "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\nspec: {template: {spec: {initContainers: [{image: 'busybox:1'}]}}}");
    let names = upstream_names(&project);
    assert_eq!(
        (names.len(), &*names[0]),
        (8, "docker.io/library/busybox:1")
    );
    let said = project.run("build --init").refused("kubelet");
    assert!(
        names.iter().all(|name| said.contains(name))
            && said.contains("kubectl")
            && said.contains("kubebale fetch"),
        "{said}"
    );

    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    project
        .append("[payload.binaries]\nkubelet = \"k\"\nkubectl = \"k\"\n[payload.images]\nall = \"*.tar\"")
        .write("k", program("amd64"));
    project
        .write("most.tar", images("amd64", &names[1..]))
        .run("build --init")
        .refused("busybox:1");
    let base = project
        .write("last.tar", images("amd64", &["busybox:1"]))
        .build()
        .output(SERVERS);
    assert_eq!(
        (
            base.mode("usr/local/bin/kubelet"),
            base.text("var/lib/kubebale/images/list").lines().count()
        ),
        (0o755, 2)
    );
}

#[test]
fn a_worker_gets_its_own_part_of_an_archive_under_the_mirrors_names() {
    let project = Project::with(&format!(
        "{WORKER}[images]\nregistry = \"mirror.example/k8s\""
    ));
    let names = upstream_names(&project);
    project
        .write(
            "all.tar",
            images(
                "amd64",
                &names.iter().map(String::as_str).collect::<Vec<_>>(),
            ),
        )
        .append("[payload.images]\nall = \"all.tar\"")
        .build();
    let (servers, workers) = (
        everything(&project.output(SERVERS)),
        everything(&project.output("base-worker-amd64")),
    );
    assert!(
        servers.contains("layer of registry.k8s.io/kube-apiserver")
            && servers.contains("\"mirror.example/k8s/etcd:3.6.5-0\"")
    );
    assert!(
        workers.contains("layer of registry.k8s.io/kube-proxy")
            && !workers.contains("kube-apiserver")
            && !workers.contains("layer of registry.k8s.io/etcd")
    );
    assert!(workers.contains("sandbox_image = \"mirror.example/k8s/pause:3.10.1\""));
    assert!(!everything(&project.output("node-cp-1")).contains("registry.k8s.io"));
}

#[test]
fn each_architecture_gets_its_own_programs() {
    let project = Project::with(&format!(
        "{WORKER}arch = \"arm64\"\n[payload.binaries]\nkubelet = \"{{version}}/{{arch}}\"\nbridge = \"{{version}}/{{arch}}\""
    ));
    project
        .write("1.34.3/amd64", program("amd64"))
        .write("1.34.3/arm64", program("amd64"))
        .run("check")
        .refused("wrong architecture");
    let base = project
        .write("1.34.3/arm64", program("arm64"))
        .build()
        .output("base-worker-arm64");
    assert_eq!(
        (
            &base.0["usr/local/bin/kubelet"].1,
            base.has("opt/cni/bin/bridge")
        ),
        (&program("arm64"), true)
    );
}

#[test]
fn bad_archives_each_get_their_own_message() {
    let whole = images("amd64", &["example.com/a:1"]);
    for (bytes, mention) in [
        (&b"\x1f\x8b\x08\0"[..], "compressed"),
        (&whole[..520], "cut short"),
        (&[b'x'; 2000], "not a whole tar"),
        (&images("arm64", &["a:1"]), "architecture amd64"),
    ] {
        Project::with("[payload.images]\na = \"a.tar\"")
            .write("a.tar", bytes)
            .run("check")
            .refused(mention);
    }
}

#[test]
fn a_pools_archive_names_no_node_and_its_token_is_the_control_planes() {
    for (mode, verified) in [("approver", true), ("unverified", false)] {
        let project = Project::with(&format!(
            "[network]\ncni = \"none\"\n[pools.general]\ntoken-validity = \"2d\"\nserving-certs = \"{mode}\""
        ));
        project.run("build --init --at 2026-05-01").ok();
        let (pool, server) = (project.output("pool-general"), project.output("node-cp-1"));
        let secret = server
            .objects("etc/kubernetes/bootstrap/20-pools.yaml")
            .pop()
            .unwrap()["stringData"]
            .clone();
        let token = format!(
            "{}.{}",
            secret["token-id"].as_str().unwrap(),
            secret["token-secret"].as_str().unwrap()
        );
        assert_eq!(
            (token.len(), &secret["expiration"]),
            (23, &json!("2026-05-03T00:00:00Z"))
        );
        assert_eq!(
            pool.yaml("etc/kubernetes/bootstrap-kubelet.conf")["users"][0]["user"]["token"],
            token
        );
        assert_eq!(
            pool.yaml("var/lib/kubelet/config.yaml")["serverTLSBootstrap"],
            verified
        );
        assert_eq!(
            server
                .optional_flag("kube-apiserver", "kubelet-certificate-authority")
                .is_some(),
            verified
        );
        assert!(!everything(&pool).contains("PRIVATE"));
    }
}

#[test]
fn host_settings_reach_their_files() {
    let project = Project::with(
        "[host]\nbin-dir = \"/opt/my bin\"\nunits = { \"keepalived.service\" = true, \"no.timer\" = false }\n[containerd.config]\nversion = 3\n\
         [local-proxy]\nport = 7445\ninterval = \"3s\"\ntimeout = \"500ms\"\nhealthy-after = 4\nunhealthy-after = 5\n\
         [network]\nkube-proxy = \"nftables\"\ndns = \"none\"\nnode-ports = \"20000-20100\"",
    );
    let node = project
        .replace("[cluster]", "[cluster]\napi-access = \"prefer-local\"")
        .node();
    let (base, proxy) = (
        project.output(SERVERS),
        node.text("etc/kubernetes/local-proxy/haproxy.cfg"),
    );
    assert!(
        base.text("etc/systemd/system/kubelet.service")
            .contains("ExecStart=\"/opt/my bin/kubelet\"")
    );
    assert!(
        base.text("etc/containerd/config.toml")
            .contains("io.containerd.cri.v1.images\".pinned_images]")
    );
    assert_eq!(
        node.text("etc/systemd/system/kubebale.target.d/units.conf"),
        "[Unit]\nWants=keepalived.service\n"
    );
    assert!(
        [
            "127.0.0.1:7445",
            "inter 3000ms rise 4 fall 5",
            "timeout check 500ms"
        ]
        .iter()
        .all(|text| proxy.contains(text)),
        "{proxy}"
    );
    let kube_proxy = node.text("etc/kubernetes/bootstrap/30-kube-proxy.yaml");
    assert!(kube_proxy.contains("mode: nftables") && kube_proxy.contains("https://127.0.0.1:7445"));
    assert_eq!(
        (
            node.has("etc/kubernetes/bootstrap/35-coredns.yaml"),
            &*node.flag("kube-apiserver", "service-node-port-range")
        ),
        (false, "20000-20100")
    );
    assert!(
        !Project::with("[containerd]\nmanage = false")
            .build()
            .output(SERVERS)
            .has("etc/containerd/config.toml")
    );
}

#[test]
fn the_users_own_etcd_image_reaches_workers() {
    let (own, built_in) = (
        "registry.k8s.io/etcd:3.5.9-0",
        "registry.k8s.io/etcd:3.6.5-0",
    );
    let project = Project::with(&format!("{WORKER}[payload.images]\nall = \"all.tar\""));
    project.write("all.tar", images("amd64", &[own, built_in]));
    let on_workers = || {
        let base = project.build().output("base-worker-amd64");
        let list = base.text("var/lib/kubebale/images/list");
        [own, built_in].map(|name| list.contains(name))
    };
    assert_eq!(on_workers(), [true, false]);
    project.append(&format!("etcd = \"{built_in}\""));
    assert_eq!(on_workers(), [true, true]);
}

#[test]
fn a_mirrors_name_for_an_image_clashes_with_no_other_archive() {
    let mirrored = "mirror.example/pause:3.10.1";
    for (key, own, sandbox) in [
        ("", "registry.k8s.io/pause:3.10.1", "stock"),
        (
            "pause = \"own.example/pause:3.10.1\"",
            "own.example/pause:3.10.1",
            "own",
        ),
    ] {
        for files in [["a.tar", "b.tar"], ["b.tar", "a.tar"]] {
            let project = Project::with(&format!(
                "[images]\nregistry = \"mirror.example\"\n{key}\n[payload.images]\nall = \"*.tar\""
            ));
            let base = project
                .write(files[0], image_of(own, &[b"content: own".into()]))
                .write(files[1], image_of(mirrored, &[b"content: stock".into()]))
                .build()
                .output(SERVERS);
            let list = base.text("var/lib/kubebale/images/list");
            let content = |name: &str| {
                let line = list.lines().find(|line| line.contains(name)).unwrap();
                let file = line.split(' ').next().unwrap();
                base.text(&format!("var/lib/kubebale/images/{file}"))
            };
            assert!(content(own).contains("content: own"));
            assert!(content(mirrored).contains(&format!("content: {sandbox}")));
        }
    }
    Project::with("[images]\nregistry = \"mirror.example\"\npause = \"own.example/pause:1\"\n[payload]\nairgap = true")
        .run("build --init")
        .refused("the image own.example/pause:1");
}
