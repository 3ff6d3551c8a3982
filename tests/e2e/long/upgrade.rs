//! A new minor, new certificates and a new root, each by `deploy` alone.

use crate::deploy::{back_up, restore};
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::ssh::{CP_1, CP_2, CP_3, Machine, POOLED, SERVERS};
use crate::lab::writer::Writer;
use crate::lab::{etcd_version, eventually, last_two_releases, minor, step};

const ALL: [Machine; 4] = [CP_1, CP_2, CP_3, POOLED];
const POOL_HOST: &str = "--host general=10.77.0.22";

fn with_pool(release: &str) -> String {
    cluster(release, &SERVERS, &[]) + "[pools.general]\nserving-certs = \"unverified\"\n"
}

fn installed(release: &str) -> Fleet {
    let mut fleet = Fleet::new(&with_pool(release));
    fleet.hosts.unkind = Some(CP_2.name);
    step(&format!("install {release}"), || {
        fleet.build();
        fleet.boot(&ALL);
        roll_out(&fleet, "result");
        fleet.create_secret("first");
    });
    fleet
}

#[test]
fn an_upgrade_a_renewal_and_a_rotation_lose_no_write() {
    let [old, new] = last_two_releases();
    let fleet = installed(&old);
    upgrade_and_restore(&fleet, &old, &new);
    renew_and_rotate(&fleet);
}

fn upgrade_and_restore(fleet: &Fleet, old: &str, new: &str) {
    back_up(fleet, "old.backup");
    let writer = Writer::start(fleet, "stopped");
    step("a broken kubelet stops the upgrade", || {
        stop_halfway(fleet, new);
        assert_halfway(fleet, old, new);
    });
    step("the stopped upgrade lost no write", || writer.finish(fleet));
    step("two servers lose power", || {
        cut_power(fleet);
        assert_halfway(fleet, old, new);
    });

    let writer = Writer::start(fleet, "upgrade");
    step("a good build completes the upgrade", || {
        roll_out(fleet, "result");
        assert_upgraded(fleet, new);
    });
    step("the upgrade lost no write", || writer.finish(fleet));

    step("restore a backup from after it", || {
        restore(fleet, POOLED, "second", back_up, &["first", "second"])
    });
    step("restore the backup from before it", || {
        fleet
            .run("restore", "result", "--from old.backup --yes")
            .ok();
        fleet.assert_secrets(&SERVERS, &["first"]);
        fleet.deploy("result", POOL_HOST);
        assert_upgraded(fleet, new);
    });
    step("the unkind host is wiped, and joins again", || {
        fleet.wipe(&[CP_2]);
        roll_out(fleet, "result");
    });
}

fn renew_and_rotate(fleet: &Fleet) {
    let writer = Writer::start(fleet, "rotation");
    step("renew", || {
        renew(fleet);
        writer.follow(&fleet.project);
    });
    fleet.project.sh("cp kubeconfig old-root.conf").ok();
    step("rotate: no step may be skipped", || skip_a_step(fleet));
    step("rotate: trust the new root", || {
        roll_out(fleet, "trusting");
        writer.follow(&fleet.project);
    });
    step("rotate: issue from it", || roll_out(fleet, "result"));
    step("rotate: drop the old root", || {
        fleet.project.run("rotate").ok();
        fleet.build();
        roll_out(fleet, "result");
        writer.follow(&fleet.project);
    });
    step("the renewal and the rotation lost no write", || {
        writer.finish(fleet)
    });
    step("only the new root is trusted", || assert_rotated(fleet));
}

#[track_caller]
fn roll_out(fleet: &Fleet, result: &str) {
    assert!(fleet.deploy(result, POOL_HOST).changed());
    fleet.assert_well(&SERVERS, &[POOLED]);
}

/// The run ends at the first new kubelet that it starts. So if every API server is new by then, no kubelet
/// went before one.
fn stop_halfway(fleet: &Fleet, new: &str) {
    fleet.project.write("cluster.toml", with_pool(new));
    fleet.build();
    fleet.build_variant(
        "broken",
        "[kubelet.unit.Service]\nExecStartPre = \"/bin/false\"",
    );
    let report = fleet.deploy_fails("broken", POOL_HOST, "kubelet");

    let has_tried = "journalctl -u kubelet | grep -F 'Failed to start kubelet.service'";
    let mut tried = ALL.map(|machine| machine.name).to_vec();
    tried.retain(|name| fleet.hosts.sh(name, has_tried).passed());
    assert_eq!(tried.len(), 1, "{tried:?}");
    assert_eq!(report.nodes("reverted"), tried, "{report:?}");
}

#[track_caller]
fn assert_halfway(fleet: &Fleet, old: &str, new: &str) {
    assert_servers_upgraded(fleet, new);
    // The first is what a reboot would start, and the second is what runs.
    let is_old = format!(
        "kubelet --version | grep -F v{old}; /proc/$(pidof -s kubelet)/exe --version | grep -F v{old}"
    );
    for machine in ALL {
        fleet.hosts.sh(machine.name, &is_old).ok();
    }
}

#[track_caller]
fn assert_servers_upgraded(fleet: &Fleet, new: &str) {
    fleet.assert_well(&SERVERS, &[POOLED]);
    // etcd raises the cluster's own version once all members can serve it.
    let etcd = format!(
        "curl -s 127.0.0.1:2381/metrics | grep '^etcd_cluster_version.*\"{}\".* 1$'",
        minor(&etcd_version(new))
    );
    for server in SERVERS {
        let version = format!("kubectl get --raw /version | grep -F v{new}");
        fleet.through(server, &version).ok();
        fleet.hosts.eventually(server.name, &etcd);
    }
}

/// With two of three gone, etcd has a quorum again only if their kubelets start.
fn cut_power(fleet: &Fleet) {
    for server in [CP_2, CP_3] {
        fleet.hosts.control(&["stop", server.name]);
    }
    for server in [CP_2, CP_3] {
        fleet.power_on(server);
    }
    for server in SERVERS {
        eventually(&format!("{} serves again", server.name), 240, || {
            fleet.through(server, "kubectl get --raw /readyz")
        });
    }
    for server in SERVERS {
        fleet.hosts.eventually(server.name, "kubebale status");
    }
    fleet.assert_secrets(&SERVERS, &["first"]);
}

fn assert_upgraded(fleet: &Fleet, new: &str) {
    assert_servers_upgraded(fleet, new);
    fleet.eventually(&format!(
        "test $(kubectl get nodes | grep -c ' v{new}') = 4"
    ));
    fleet.eventually(&format!(
        "kubectl -n kube-system get daemonset kube-proxy -o wide | grep v{new}
         kubectl -n kube-system rollout status --timeout 20s daemonset/kube-proxy"
    ));
}

fn renew(fleet: &Fleet) {
    let served = |server: Machine| {
        let fetch = format!(
            "openssl s_client -connect {}:6443 < /dev/null | openssl x509",
            server.address()
        );
        fleet.through(server, &fetch).ok()
    };
    let before = SERVERS.map(served);
    fleet.project.run("renew").ok();
    fleet.build();
    roll_out(fleet, "result");
    for (server, old) in SERVERS.into_iter().zip(before) {
        assert_ne!(served(server), old, "{}", server.name);
    }
    let tokens = fleet.ask("kubectl -n kube-system get secrets -l kubebale.io/pool -o name");
    // The previous token stays valid until it expires.
    assert_eq!(tokens.lines().count(), 2, "{tokens}");
}

/// Leaves the first step in `trusting` and on cp-1 alone, and the second in `result`.
fn skip_a_step(fleet: &Fleet) {
    fleet.project.run("rotate").ok();
    fleet.build();
    fleet.keep_result("trusting");
    let report = fleet.deploy("trusting", &format!("{POOL_HOST} --only cp-1"));
    assert_eq!(report.nodes("changed"), ["cp-1"]);

    fleet.project.run("rotate").ok();
    fleet.build();
    let before = fleet.processes(&ALL);
    // Even the node that has the first step may not go on.
    for only in ["", "--only cp-1"] {
        let flags = format!("--yes {POOL_HOST} {only}");
        fleet
            .run("deploy", "result", &flags)
            .refused("[rotation-behind]");
    }
    assert_eq!(fleet.touched(&ALL, &before), [""; 0]);
}

fn assert_rotated(fleet: &Fleet) {
    fleet.assert_secrets(&SERVERS, &["first"]);
    let as_old_admin =
        "kubectl --kubeconfig old-root.conf --insecure-skip-tls-verify get --raw /api/v1/secrets";
    for server in SERVERS {
        fleet
            .through(server, as_old_admin)
            .refused("You must be logged in");
    }
    fleet.eventually("kubectl -n kube-system rollout status --timeout 20s deployment/coredns daemonset/kube-proxy");
    // Only a kubelet that the cluster still trusts can report a new pod.
    fleet.eventually(
        r#"kubectl run late --image lab.test/test:1 --overrides '{"spec":{"nodeName":"pooled"}}' --command -- sleep 9999"#,
    );
    fleet.eventually("kubectl wait --for condition=Ready --timeout 15s pod/late");
}
