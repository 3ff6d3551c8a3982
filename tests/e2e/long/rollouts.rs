//! Rollouts, restores and resets that meet a full disk, a late failure, a cut connection or each other.

use std::time::Instant;

use crate::common::*;
use crate::deploy::{CONTAINERD, deploy_breaker};
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::ssh::{CP_1, CP_2, CP_3, Machine, SERVERS, WORKER_1};
use crate::lab::{LATEST, eventually, step};

const ALL: [Machine; 4] = [CP_1, CP_2, CP_3, WORKER_1];
const ETCD: &str = "/var/lib/etcd";
const INCOMING: &str = "/var/cache/kubebale/incoming";
const IS_UNLOCKED: &str = "flock -n /run/kubebale-deploy true";
const IS_SETTLED: &str =
    "kubebale status --json > /root/status; grep '\"is_switching\": false' /root/status";

/// The operator is at 10.77.0.1.
const DROP_ALL_SSH: &str = "table inet cut {
    chain in { type filter hook input priority -10; ip saddr 10.77.0.1 tcp dport 22 drop; }
    chain out { type filter hook output priority -10; ip daddr 10.77.0.1 tcp sport 22 drop; }
}";
const DROP_NEW_SSH: &str = "table inet cut {
    chain in { type filter hook input priority -10; tcp dport 22 tcp flags & (syn | ack) == syn drop; }
}";
const HEAL: &str = "nft delete table inet cut";

#[test]
fn a_cluster_outlives_full_disks_late_failures_cut_connections_and_three_resets() {
    let fleet = Fleet::new(&cluster(LATEST, &SERVERS, &[WORKER_1]));
    step("install", || {
        fleet.build();
        fleet.boot(&ALL);
        fleet.deploy("result", "");
        fleet.create_secret("first");
    });
    step("a restore without room stops no member", || {
        restore_without_room(&fleet)
    });
    step("a broken containerd is taken back", || {
        fleet.build_variant(CONTAINERD.result, CONTAINERD.spec);
        deploy_breaker(&fleet, &CONTAINERD)
    });
    step("a kubelet that dies late is taken back", || {
        die_late(&fleet)
    });
    step("a change that nobody confirms is taken back", || {
        lock_out(&fleet)
    });
    step("a run that is cut off loses the lock", || cut_off(&fleet));
    step("three resets at once leave the data", || {
        reset_at_once(&fleet)
    });
}

fn restore_without_room(fleet: &Fleet) {
    fleet.run("backup", "result", "--out backup").ok();
    fleet.create_secret("later");
    let small_disk = "mount -t tmpfs -o size=256k,mode=700 small";
    // The running member's own data stays in sight, and has its room.
    let cramp_etcd = format!(
        "mkdir /run/member; mount --bind {ETCD}/member /run/member
         {small_disk} {ETCD}; mkdir {ETCD}/member; mount --bind /run/member {ETCD}/member"
    );
    let cramp_incoming = format!("mkdir -p {INCOMING}; {small_disk} {INCOMING}");
    let leftovers = format!("ls -d {ETCD}/kubebale-staged || true; ls -A {INCOMING} || true");
    let before = fleet.processes(&ALL);
    for (cramp, free) in [
        (
            cramp_etcd,
            format!("umount {ETCD}/member {ETCD} /run/member"),
        ),
        (cramp_incoming, format!("umount {INCOMING}")),
    ] {
        fleet.hosts.sh(CP_3.name, &cramp).ok();
        let refusal = fleet.run("restore", "result", "--from backup --yes");
        let said = refusal.refused("no member was stopped");
        assert!(said.contains("free"), "{said}");
        for server in SERVERS {
            assert_eq!(
                fleet.hosts.sh(server.name, &leftovers).ok(),
                "",
                "{}",
                server.name
            );
        }
        fleet.hosts.sh(CP_3.name, &free).ok();
        assert_eq!(fleet.touched(&ALL, &before), [""; 0]);
    }
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_secrets(&SERVERS, &["first", "later"]);
}

/// Each kubelet is well for longer than its own node watches it.
fn die_late(fleet: &Fleet) {
    fleet.build_variant(
        "dying",
        "[kubelet.unit.Service]\nRuntimeMaxSec = 45\nRestart = \"no\"",
    );
    let before = fleet.processes(&ALL);
    let report = fleet.deploy_fails("dying", "", "kubelet");
    assert_ne!(report.nodes("reverted"), [""; 0], "{report:?}");
    assert_eq!(report.nodes("reverted"), fleet.touched(&ALL, &before));
    assert_eq!(report.nodes("changed"), [""; 0]);
    assert_eq!(report.nodes("failed"), [""; 0]);
    for machine in ALL {
        let limit = "systemctl show --value -p RuntimeMaxUSec kubelet";
        assert_eq!(fleet.hosts.sh(machine.name, limit).ok(), "infinity\n");
    }
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_current(&ALL);
}

fn on_workers(setting: &str) -> String {
    format!("[overlays.workers]\nwhen.role = \"worker\"\n{setting}")
}

fn write_rules(fleet: &Fleet, machine: Machine, rules: &str) {
    let write = format!("echo '{rules}' > /root/cut.nft; nft --check -f /root/cut.nft");
    fleet.hosts.sh(machine.name, &write).ok();
}

/// The change leaves the worker well and the open connection alive, but no new one can confirm it.
fn lock_out(fleet: &Fleet) {
    write_rules(fleet, WORKER_1, DROP_NEW_SSH);
    let change = "kubelet.unit.Service.ExecStartPre = \"/usr/sbin/nft -f /root/cut.nft\"";
    fleet.build_variant("locking-out", &on_workers(change));
    let report = fleet.deploy_fails("locking-out", "", WORKER_1.name);
    assert_eq!(report.nodes("changed"), [""; 0]);

    let is_back = format!("{IS_SETTLED}; ! systemctl cat kubelet | grep cut.nft");
    fleet.hosts.eventually(WORKER_1.name, &is_back);
    // This fails unless the change was in force.
    fleet.hosts.sh(WORKER_1.name, HEAL).ok();
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_current(&ALL);
}

fn cut_off(fleet: &Fleet) {
    let is_verbose = || fleet.has_flag(WORKER_1, "kubelet", "--v=1");
    fleet.build_variant("verbose", &on_workers("kubelet.verbosity = 1"));
    for machine in ALL {
        write_rules(fleet, machine, DROP_ALL_SSH);
    }
    let first = fleet.start_deploy("verbose", "--soak 10m");
    eventually("the worker has the change", 180, is_verbose);
    fleet.hosts.eventually(WORKER_1.name, IS_SETTLED);

    let said = fleet
        .run("deploy", "result", "--yes")
        .refused("another deploy");
    assert!(
        said.contains(&format!("pid {}", first.child.id())),
        "{said}"
    );
    for machine in SERVERS {
        assert_eq!(fleet.hosts.sh(machine.name, IS_UNLOCKED).code, Some(1));
    }

    for machine in ALL {
        fleet.hosts.sh(machine.name, "nft -f /root/cut.nft").ok();
    }
    let cut = Instant::now();
    for server in SERVERS {
        let left = 60_u64.saturating_sub(cut.elapsed().as_secs());
        eventually("the lock lapses", left, || {
            fleet.hosts.sh(server.name, IS_UNLOCKED)
        });
    }
    first.finish(90).refused("lost the lock");

    for machine in ALL {
        fleet.hosts.sh(machine.name, HEAL).ok();
    }
    assert_eq!(fleet.deploy("result", "").nodes("changed"), [WORKER_1.name]);
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    assert!(!is_verbose().passed());
}

fn reset_at_once(fleet: &Fleet) {
    let names = SERVERS.map(|server| server.name);
    let resets: Vec<Done> = fleet.hosts.sh_at_once(&names, "kubebale reset --yes");
    let mut survivors = Vec::new();
    for (server, reset) in SERVERS.into_iter().zip(resets) {
        eprintln!("{}: {}{}", server.name, reset.err, reset.out);
        if reset.passed() {
            fleet
                .hosts
                .sh(server.name, &format!("test ! -e {ETCD}/member"))
                .ok();
        } else {
            reset.refused("--delete-last-copy");
            survivors.push(server);
        }
    }
    assert!(!survivors.is_empty(), "every copy of the data was deleted");

    // A write needs a quorum, which is left only if the others have left etcd.
    for survivor in &survivors {
        let write = "kubectl annotate --overwrite secret first written=$(date +%s%N)";
        eventually("a survivor takes writes", 120, || {
            fleet.through(*survivor, write)
        });
    }
    fleet.assert_secrets(&survivors, &["first", "later"]);
}
