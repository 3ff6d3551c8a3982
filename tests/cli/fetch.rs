//! `fetch` against servers on loopback, and builds from its cache.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::common::payload::program;
use crate::common::server::{Reply, Server};
use crate::common::*;

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn found(body: impl Into<Vec<u8>>) -> Reply {
    (200, String::new(), body.into())
}

fn status(code: u16) -> Reply {
    (code, String::new(), Vec::new())
}

fn tool(path: &str, _: &str) -> Reply {
    if path.ends_with("/tool") {
        found(program("amd64"))
    } else {
        status(404)
    }
}

fn with_tool(server: &Server) -> Project {
    let project = Project::with(&format!(
        "[payload.binaries]\ntool = \"http://{}/{{arch}}/tool\"",
        server.host
    ));
    project.run("init").ok();
    project
}

/// Every tag is one index of two architectures. Returns the registry, and the host that it redirects blobs to.
fn registry() -> (Server, Server) {
    let mut blobs = BTreeMap::new();
    let mut add = |bytes: String| {
        blobs.insert(digest(bytes.as_bytes()), bytes.clone());
        json!({ "digest": digest(bytes.as_bytes()), "size": bytes.len() })
    };
    let manifests = ["arm64", "amd64"].map(|arch| {
        let platform = json!({ "os": "linux", "architecture": arch });
        let manifest = json!({ "config": add(platform.to_string()), "layers": [add(format!("layer for {arch}"))] });
        let mut descriptor = add(manifest.to_string());
        descriptor["platform"] = platform;
        descriptor
    });
    let index = json!({ "manifests": manifests }).to_string();
    add(index.clone());
    let store = Server::start(move |path, _| found(blobs[&path[1..]].clone()));
    let elsewhere = store.host.clone();
    let registry = Server::start(move |path, head| {
        let (last, host) = (
            path.rsplit('/').next().unwrap(),
            head.lines().find_map(|line| line.strip_prefix("host: ")),
        );
        if path.starts_with("/token?scope=repository") {
            if head.contains("Basic dTpw") {
                found(r#"{"token":"granted"}"#)
            } else {
                status(401)
            }
        } else if !head.contains("Bearer granted") {
            (
                401,
                format!(
                    "WWW-Authenticate: Bearer realm=\"http://{}/token\",service=\"a,b\"\r\n",
                    host.unwrap()
                ),
                vec![],
            )
        } else if last.starts_with("sha256:") {
            (
                307,
                format!("Location: http://{elsewhere}/{last}\r\n"),
                vec![],
            )
        } else {
            found(index.clone())
        }
    });
    (registry, store)
}

fn log_in(project: &Project, registry: &Server) {
    project.write(
        "docker/config.json",
        json!({ "auths": { &registry.host: { "auth": "dTpw" } } }).to_string(),
    );
}

#[test]
fn a_binary_is_retried_pinned_built_offline_and_dropped() {
    let mut failures = 0..2;
    let server = Server::start(move |path, head| {
        match path.ends_with("/tool") && failures.next().is_some() {
            true => status(503),
            false => tool(path, head),
        }
    });
    let project = with_tool(&server);
    project.run("check").ok();
    project.run("build").refused("kubebale fetch");
    project
        .fetch("--locked", &[])
        .refused("the lock would change");
    assert_eq!(server.saw("GET"), 0);
    let revision = || {
        project.read("cluster.lock").parse::<toml::Table>().unwrap()["revision"]
            .as_integer()
            .unwrap()
    };
    let (before, pin) = (revision(), digest(&program("amd64")));
    project.fetch("", &[]).ok();
    project.fetch("", &[]).ok();
    assert!(project.read("cluster.lock").contains(&pin));
    assert_eq!(revision(), before + 1);
    assert_eq!(
        project.build().output("base-control-plane-amd64").0["usr/local/bin/tool"],
        (0o755, program("amd64"))
    );
    project.run("build --cache empty").refused("kubebale fetch");
    project
        .run("render --node cp-1 --out tree --cache empty")
        .refused("kubebale fetch");
    assert_eq!(server.saw("/amd64/tool "), 3);

    project
        .write(
            &format!("cache/blobs/{}", pin.replace(':', "/")),
            "#!changed",
        )
        .run("build")
        .refused("damaged");
    project.fetch("--locked", &[]).ok();
    project.run("build --check").ok();
    project
        .write("cluster.toml", MINIMAL)
        .fetch("--locked", &[])
        .refused("drop http");
    project.fetch("", &[]).ok();
    assert!(!project.read("cluster.lock").contains("inputs"));
}

#[test]
fn bytes_must_match_the_lock_the_checksum_and_the_architecture() {
    let mut count = 0;
    let project = with_tool(&Server::start(move |_, _| {
        count += 1;
        found(format!("#!{count}"))
    }));
    project.fetch("", &[]).ok();
    let lock = project.read("cluster.lock");
    project.fetch("--cache other", &[]).refused("in the lock");
    assert_eq!(
        (
            project.read("cluster.lock"),
            project.files("other/blobs/sha256")
        ),
        (lock, vec![])
    );

    let wrong = Server::start(|path, head| {
        if path.ends_with(".sha256") {
            found("0".repeat(64))
        } else {
            tool(path, head)
        }
    });
    with_tool(&wrong)
        .fetch("", &[])
        .refused("published checksum");
    with_tool(&Server::start(|_, _| found(program("arm64"))))
        .fetch("", &[])
        .refused("wrong architecture");
}

#[test]
fn the_proxy_is_honoured() {
    let (origin, proxy) = (Server::start(|_, _| status(404)), Server::start(tool));
    let (project, url) = (with_tool(&origin), format!("http://{}", proxy.host));
    project
        .fetch("", &[("HTTP_PROXY", &url), ("NO_PROXY", "127.0.0.1")])
        .refused("404");
    assert_eq!(proxy.saw(""), 0);
    project.fetch("", &[("HTTP_PROXY", &url)]).ok();
    assert_eq!(proxy.saw("/amd64/tool "), 1);
}

#[test]
fn a_token_is_earned_and_stays_with_its_host() {
    let (registry, store) = registry();
    let project = Project::with(&format!(
        "[payload.images]\napp = \"{}/app:1\"",
        registry.host
    ));
    project.fetch("", &[]).refused("kubebale init");
    project.run("init").ok();
    project.fetch("", &[]).refused("docker login");
    log_in(&project, &registry);
    project.fetch("", &[]).ok();
    assert_eq!(
        (store.saw("GET"), store.saw("granted"), store.saw("dTpw")),
        (3, 0, 0)
    );
    project.run("build --cache empty").refused("kubebale fetch");
}

#[test]
fn a_public_build_takes_the_manifests_images_from_the_lock() {
    let ((registry, _store), files) = (registry(), Server::start(tool));
    let host = &registry.host;
    let keys = [
        "api-server",
        "controller-manager",
        "scheduler",
        "etcd",
        "kube-proxy",
        "pause",
        "coredns",
    ];
    let images: String = keys
        .iter()
        .map(|key| format!("{key} = \"{host}/{key}:3.5.16\"\n"))
        .collect();
    let project = Project::with(&format!(
        "{WORKER}[images]\nregistry = \"mirror.example.com\"\n{images}[bootstrap.manifests]\napp = \"app.yaml\"\n\
         [payload]\nairgap = true\nbinaries = {{ kubelet = \"http://{0}/tool\", kubectl = \"http://{0}/tool\" }}",
        files.host
    ));
    let containers = json!([{ "name": "app", "image": format!("{host}/app:1") }]);
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "app" }, "spec": { "containers": containers } });
    project.write("app.yaml", pod.to_string()).run("init").ok();
    log_in(&project, &registry);
    project.fetch("", &[]).ok();
    let worker = project.build().output("base-worker-amd64");
    let list = worker.text("var/lib/kubebale/images/list");
    assert!(
        list.contains("/app:1")
            && list.contains("mirror.example.com/pause")
            && !list.contains("etcd"),
        "{list}"
    );

    let clone = project.copy();
    clone.sh("rm -r app.yaml cluster.secret cache").ok();
    clone.fetch("--locked", &[]).ok();
    clone.run("build --public --check").ok();
    clone
        .sh("rm -r result; kubebale build --public; kubebale build --public --check")
        .ok();
    assert_eq!(
        clone.index()["outputs"]["base-worker-amd64"],
        project.index()["outputs"]["base-worker-amd64"]
    );
    let file = clone.index()["sbom"]["file"].as_str().unwrap().to_owned();
    let sbom = clone.read(&format!("result/{file}"));
    assert!(
        clone
            .read("result/SHA256SUMS")
            .contains(&format!("{}  {file}", &digest(sbom.as_bytes())[7..]))
    );
    assert!(
        sbom.contains(&digest(&program("amd64"))[7..]) && sbom.contains("/app:1"),
        "{sbom}"
    );
    clone
        .write(&format!("result/{file}"), "{}")
        .run("build --public --check")
        .refused(&file);
}

#[test]
fn the_index_records_assignments_without_leaks() {
    let project = Project::with("");
    let set = "--set cluster={domain='a.local',endpoint='api.example.com'} --set nodes.cp-1.address=10.0.0.9 \
               --set proxy.http=http://me:hunter2@proxy.example.com --set kubelet.env.WORD=hunter2";
    project.run(&format!("build --init {set}")).ok();
    let recorded = project.index()["set"].to_string();
    assert!(
        recorded.contains("10.0.0.9") && recorded.contains("me:*") && !recorded.contains("hunter2"),
        "{recorded}"
    );
    project.run(&format!("build --public {set}")).ok();
    assert_eq!(
        project.index()["set"],
        json!([r#""cluster"."domain"="a.local""#])
    );
}

#[test]
fn verbose_logs_each_request_with_its_time_and_without_its_secrets() {
    let server = Server::start(|path, _| {
        if path.starts_with("/signed") {
            found(program("amd64"))
        } else if path.ends_with("/tool") {
            let location = "Location: /signed?signature=hunter2\r\n";
            (302, location.to_owned(), Vec::new())
        } else {
            status(404)
        }
    });
    let quiet = with_tool(&server).fetch("", &[]);
    assert!(!quiet.err.contains("GET "), "{}", quiet.err);

    let verbose = with_tool(&server).fetch("-v --json", &[]);
    let log = verbose.err.clone();
    verbose.json();
    let host = regex::escape(&server.host);
    for (path, status) in [("amd64/tool", "302 Found"), ("signed", "200 OK")] {
        let line = format!(r"(?m)^\[ *[\d.]+s\] GET http://{host}/{path} in [\d.]+s: {status}$");
        assert!(regex::Regex::new(&line).unwrap().is_match(&log), "{log}");
    }
    assert!(!log.contains("hunter2"), "{log}");
    let mut records = log.lines().filter(|line| line.starts_with('['));
    assert!(records.all(|line| line.contains("s] GET ")), "{log}");
}
