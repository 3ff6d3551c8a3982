//! Image sets on running nodes.

use crate::common::payload::{tar, untar};
use crate::common::*;
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::hosts::Hosts;
use crate::lab::registry::{Registry, SiteRegistry};
use crate::lab::ssh::{CP_1, Machine, WORKER_1};
use crate::lab::{LATEST, images, step};

const BOTH: [Machine; 2] = [CP_1, WORKER_1];
const SET: &str = "images-apps-amd64";

/// The lab's test image, with one more layer that has the file `/version`.
fn app_image(version: u8) -> Vec<u8> {
    let mut files = untar(&std::fs::read(images(LATEST).join("test.tar")).unwrap());
    let mut take = |is_it: fn(&str) -> bool| -> Json {
        let position = files.iter().position(|(path, _)| is_it(path)).unwrap();
        serde_json::from_slice(&files.remove(position).1).unwrap()
    };
    let mut manifest = take(|path| path == "manifest.json");
    let mut config = take(|path| path.ends_with(".json"));
    let layer = tar(&[("version".into(), format!("{version}\n").into_bytes())]);
    let path = format!("{}/layer.tar", sha256(&layer));
    let ids = config["rootfs"]["diff_ids"].as_array_mut().unwrap();
    ids.push(json!(format!("sha256:{}", sha256(&layer))));
    let config_path = format!("{}.json", sha256(config.to_string()));
    manifest[0]["Layers"]
        .as_array_mut()
        .unwrap()
        .push(json!(path));
    manifest[0]["RepoTags"] = json!([format!("example.com/app:{version}")]);
    manifest[0]["Config"] = json!(config_path);
    files.push((path, layer));
    files.push((config_path, config.to_string().into_bytes()));
    files.push(("manifest.json".into(), manifest.to_string().into_bytes()));
    tar(&files)
}

impl Fleet {
    fn build_app(&self, version: u8) {
        self.project.write("app.tar", app_image(version));
        self.build();
    }

    /// The versions of the application that containerd has pinned.
    fn pinned(&self, machine: Machine) -> String {
        let list = r#"ctr -n k8s.io images list -q 'labels."io.cri-containerd.pinned"==pinned' | sed -n 's,^example.com/app:,,p' | sort | xargs"#;
        self.hosts.sh(machine.name, list).ok().trim().to_owned()
    }

    fn await_version(&self, version: u8) {
        self.eventually(&format!(
            "kubectl rollout status deployment/app --timeout 10s; kubectl exec deployment/app -- cat /version | grep -x {version}"
        ));
    }
}

#[test]
fn a_set_reaches_the_chosen_worker_alone_and_changes_without_a_restart() {
    let fleet = Fleet::new(&cluster(LATEST, &[CP_1], &[WORKER_1]));
    let pod = json!({
        "nodeSelector": { "kubernetes.io/hostname": WORKER_1.name },
        "terminationGracePeriodSeconds": 0,
        "containers": [{ "name": "app", "image": "example.com/app:1", "command": ["sleep", "9999"] }],
    });
    let labels = json!({ "app": "app" });
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "app" },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    });
    let declared = format!(
        "[image-sets.apps]\nimages = \"app.tar\"\nwhen.nodes = \"{}\"",
        WORKER_1.name
    );
    fleet
        .project
        .append(&declared)
        .write("app.json", deployment.to_string());
    let on_worker = |script: &str| fleet.hosts.sh(WORKER_1.name, script).ok();

    step("deploy sends it to the worker, whose pod runs", || {
        fleet.build_app(1);
        fleet.boot(&BOTH);
        fleet.deploy("result", "");
        fleet.through(CP_1, "kubectl apply -f app.json").ok();
        fleet.await_version(1);
        assert_eq!(BOTH.map(|machine| fleet.pinned(machine)), ["", "1"]);
        let untouched = "test ! -e /var/lib/kubebale/images/sets; ! ctr -n k8s.io images list -q | grep example.com";
        fleet.hosts.sh(CP_1.name, untouched).ok();
    });
    let before = fleet.processes(&BOTH);
    step("a new version restarts nothing and drains nothing", || {
        let pod = fleet.eventually("kubectl get pods -o name");
        fleet.build_app(2);
        let report = fleet.deploy("result", "");
        assert_eq!(report.nodes("changed"), [WORKER_1.name]);
        for step in report.0["steps"].as_array().unwrap() {
            let restarts = step["restarts"].as_array().map_or(0, Vec::len);
            assert!(restarts == 0 && step["step"] != "drain", "{step}");
        }
        assert_eq!(fleet.eventually("kubectl get pods -o name"), pod);
        fleet.assert_current(&BOTH);
        on_worker(
            "test $(find /var/lib/kubebale /var/cache/kubebale -xdev -type f -size $(stat -c %sc /var/lib/kubebale/images/sets/*.tar) -printf '%i\\n' | sort -u | wc -l) = 2",
        );
    });
    step("the workload and the node can both roll back", || {
        assert_eq!(fleet.pinned(WORKER_1), "1 2");
        fleet
            .through(
                CP_1,
                "kubectl set image deployment/app app=example.com/app:2",
            )
            .ok();
        fleet.await_version(2);
        fleet
            .through(CP_1, "kubectl rollout undo deployment/app")
            .ok();
        fleet.await_version(1);
        on_worker("kubebale rollback; grep app:1 /var/lib/kubebale/images/sets/apps.list");
        assert_eq!(fleet.pinned(WORKER_1), "1 2");
    });
    step(
        "by tar, twice, only the version before stays pinned",
        || {
            fleet.build_app(3);
            for _ in 0..2 {
                let install = "tar -xzf - -C / && systemctl restart kubebale-images";
                fleet
                    .hosts
                    .pipe(WORKER_1.name, install, &fleet.project.archive(SET));
                assert_eq!(fleet.pinned(WORKER_1), "1 3");
            }
            fleet.assert_current(&BOTH);
        },
    );
    step("a set that leaves the spec leaves the node", || {
        fleet.project.replace(&declared, "");
        fleet.build();
        fleet.deploy("result", "");
        on_worker(
            "test -z \"$(find /var/lib/kubebale/images/sets /etc/kubebale/image-sets -type f)\"",
        );
        assert_eq!(fleet.pinned(WORKER_1), "3");
        fleet.assert_current(&BOTH);
    });
    assert!(fleet.touched(&BOTH, &before).is_empty());
    step("reset removes the version before too", || {
        on_worker("kubebale reset --yes");
        assert_eq!(fleet.pinned(WORKER_1), "");
    });
}

#[test]
fn after_push_a_node_runs_images_that_its_bundle_lacks_by_tag_and_by_digest() {
    let hosts = Hosts::new();
    let project = Project::new(&cluster(LATEST, &[CP_1], &[WORKER_1]));
    project
        .write("1.tar", app_image(1))
        .write("2.tar", app_image(2));
    let upstream = Registry::start(&project);
    let host = upstream.host;
    upstream.publish(&project, "1.tar", "tagged", "1");
    let digest = upstream.publish(&project, "2.tar", "pinned", "2");
    let names = [
        format!("{host}/tagged:1"),
        format!("{host}/pinned@{digest}"),
    ];
    let site = SiteRegistry::at(&project, "10.77.0.1:5000");
    project
        .append(&format!(
            "{}mirrors = {{ '{host}' = 'upstream' }}",
            site.section()
        ))
        .append(&format!(
            "[image-sets.apps]\nimages = {names:?}\nwhen.role = 'worker'"
        ))
        .run("init")
        .ok();
    upstream.fetch(&project);
    project.build().run("build --public --out public").ok();

    hosts.up(CP_1.name, CP_1.number);
    hosts.route_pods(CP_1.name, CP_1.number);
    hosts.install(CP_1.name, &project, "node-cp-1");
    let site = site.serve(&project, Some(&hosts));
    site.sh(&project, "kubebale push public --to 10.77.0.1:5000")
        .ok();
    hosts.ready(CP_1.name, CP_1.name);
    let held = hosts.sh(CP_1.name, "ctr -n k8s.io images list -q").ok();
    assert!(!held.contains(&host.to_string()), "{held}");
    for (name, version) in names.iter().zip(1..) {
        let start = format!(
            "kubectl run v{version} --restart Never --image {name} --command -- cat /version"
        );
        hosts.eventually(CP_1.name, &start);
        hosts.eventually(
            CP_1.name,
            &format!("kubectl logs v{version} | grep -x {version}"),
        );
    }
}
