//! What a site meets over the years: a lost quorum, new addresses, reboots and a full database.

use crate::lab::fleet::Fleet;
use crate::lab::ssh::{CP_1, CP_2, CP_3, SERVERS, WORKER_1};
use crate::lab::writer::Writer;

/// Takes the disks of all but cp-2 while a client writes. With `cuts_power`, cp-2 dies too, and boots again.
pub fn lose_the_quorum(fleet: &Fleet, prefix: &'static str, cuts_power: bool) {
    let writer = Writer::start(fleet, prefix);
    fleet.eventually(&format!("kubectl get configmap {prefix}-20"));
    fleet.hosts.control(&["stop", CP_1.name]);
    let next = if cuts_power { CP_2 } else { CP_3 };
    let later = format!(
        "kubectl create configmap {prefix}-later --dry-run=client -o yaml | kubectl apply -f -"
    );
    crate::lab::eventually("two members write", 60, || fleet.through(CP_2, &later));
    fleet.hosts.control(&["stop", next.name]);
    fleet.wipe(&[CP_1, CP_3]);
    if cuts_power {
        fleet.power_on(CP_2);
    }

    let refused = fleet.deploy_fails("result", "", "`kubebale restore --from-node cp-2");
    assert_eq!(refused.0["steps"], serde_json::json!([]));
    let flags = format!("--out {prefix}.backup");
    let backup = fleet.run("backup", "result", &flags);
    assert!(backup.passed() && backup.err.contains("files of cp-2"));
    let has_write = format!("grep -qF /registry/configmaps/default/{prefix}-later {prefix}.backup");
    fleet.operator.folder.sh(&has_write).ok();
    fleet
        .run("restore", "result", "--from-node cp-1 --yes")
        .refused("cp-2 has the most");

    fleet
        .run("restore", "result", "--from-node cp-2 --yes")
        .ok();
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    writer.finish(fleet);
}

mod long {
    use super::*;
    use crate::lab::fleet::{Report, cluster, names};
    use crate::lab::manifests::WRITE;
    use crate::lab::ssh::Machine;
    use crate::lab::{LATEST, eventually, last_two_releases, step};

    const ALL: [Machine; 4] = [CP_1, CP_2, CP_3, WORKER_1];
    /// Two pods, of which one may be away.
    const GUARDED: &str = "kubectl create deployment guarded --image lab.test/test:1 --replicas 2 -- sleep 9999
        kubectl patch deployment guarded -p '{\"spec\":{\"template\":{\"spec\":{\"terminationGracePeriodSeconds\":1}}}}'
        kubectl create pdb guarded --selector app=guarded --min-available 1";
    const DNS_TO_WORKER: &str = "kubectl cordon cp-1 cp-2 cp-3
        kubectl -n kube-system delete pod -l k8s-app=kube-dns --field-selector spec.nodeName!=w-1 --grace-period 1";

    fn installed(fleet: Fleet) -> Fleet {
        step("install", || {
            fleet.build();
            fleet.boot(&ALL);
            fleet.deploy("result", "");
        });
        fleet
    }

    #[test]
    fn a_full_database_a_lost_quorum_and_reboots_are_each_got_through_twice() {
        let spec = cluster(LATEST, &SERVERS, &[WORKER_1]);
        let mut fleet = Fleet::new(&format!(
            "allow = [\"tiny-size\"]\n{spec}[etcd.args]\nquota-backend-bytes = 33554432"
        ));
        fleet.hosts.unkind = Some(CP_2.name);
        let fleet = installed(fleet);
        cure_etcd(&fleet);
        reboot_every_host(&fleet);
    }

    fn cure_etcd(fleet: &Fleet) {
        for prefix in ["first-full", "second-full"] {
            step(prefix, || fill_and_defrag(fleet, prefix));
        }
        for (prefix, cuts_power) in [("first-loss", true), ("second-loss", false)] {
            step(prefix, || lose_the_quorum(fleet, prefix, cuts_power));
        }
        step("a backup from a member's files restores", || {
            fleet
                .run("restore", "result", "--from first-loss.backup --yes")
                .ok();
            fleet.eventually("kubectl get configmap first-loss-later");
            fleet
                .through(CP_1, "kubectl get configmap second-loss-later")
                .refused("not found");
        });
    }

    fn fill_and_defrag(fleet: &Fleet, prefix: &'static str) {
        let writer = Writer::start(fleet, prefix);
        let churn = "for _ in $(seq 90); do head -c 700000 /dev/urandom > filler
            kubectl create configmap filler --from-file filler --dry-run=client -o json | kubectl apply --server-side -f -; done";
        for script in [churn, WRITE] {
            let done = fleet.through(CP_1, script);
            done.refused("database space exceeded");
        }
        let status = fleet.hosts.sh(CP_1.name, "kubebale status");
        assert!(status.out.contains("kubebale defrag"), "{status:?}");

        let report = fleet.run("defrag", "result", "--yes --json").json();
        for node in report["nodes"].as_array().unwrap() {
            assert!(node["database"]["after"].as_u64().unwrap() < 16 << 20);
        }
        assert_eq!(Report(report).nodes("changed"), names(&SERVERS));
        fleet.assert_writes();
        fleet.assert_well(&SERVERS, &[WORKER_1]);
        writer.finish(fleet);
    }

    fn reboot_every_host(fleet: &Fleet) {
        const PATCH: &str =
            "--run 'echo \"$HOME 100% $(cat /proc/sys/kernel/random/boot_id)\" >> /root/patches'";
        fleet.through(CP_1, GUARDED).ok();
        fleet.eventually("kubectl rollout status --timeout 15s deployment/guarded");
        // Each host has run the command in this many boots, none of which is the present one.
        let assert_boots = |count: usize| {
            for machine in ALL {
                let list = "! grep $(cat /proc/sys/kernel/random/boot_id) /root/patches; sort -u /root/patches";
                let patches = fleet.hosts.sh(machine.name, list).ok();
                assert_eq!(patches.matches("/root 100% ").count(), count, "{patches}");
            }
            fleet.assert_well(&SERVERS, &[WORKER_1]);
        };

        let writer = Writer::start(fleet, "reboot");
        step("a failing command reboots nothing", || {
            let before = fleet.processes(&ALL);
            let flags = "--yes --run 'echo no such package; exit 3'";
            (fleet.run("reboot", "result", flags)).refused("no such package");
            assert_eq!(fleet.touched(&ALL, &before), [""; 0]);
            fleet.assert_well(&SERVERS, &[WORKER_1]);
        });
        step("reboot", || {
            (fleet.run("reboot", "result", &format!("--yes {PATCH}"))).ok();
            assert_boots(1);
        });
        step("reboot, killed halfway", || {
            let first = fleet.start("reboot", "result", PATCH);
            let marks = || {
                let has_mark = |it: &Machine| {
                    let test = "test -e /var/lib/kubebale/reboot.json";
                    fleet.hosts.sh(it.name, test).passed()
                };
                let count = ALL.into_iter().filter(has_mark).count();
                fleet.project.sh(&format!("test {count} -ge 2"))
            };
            eventually("a second host goes down", 600, marks);
            drop(first);
            (fleet.run("reboot", "result", &format!("--yes {PATCH}"))).ok();
            assert_boots(2);
        });
        step("no write was lost", || writer.finish(fleet));
        step("it stops at a host that does not come back", || {
            let before = fleet.processes(&[WORKER_1]);
            let flags = "--yes --timeout 25s --only cp-3 --only w-1 --run 'systemctl mask ssh'";
            (fleet.run("reboot", "result", flags)).refused("cp-3 has not come back");
            assert_eq!(fleet.touched(&[WORKER_1], &before), [""; 0]);
        });
    }

    #[test]
    fn an_upgrade_keeps_a_backup_from_before_it() {
        let [old, new] = last_two_releases();
        let fleet = Fleet::new(&cluster(&old, &[CP_1], &[]));
        fleet.build();
        fleet.boot(&[CP_1]);
        fleet.deploy("result", "");
        fleet.create_secret("before");

        fleet
            .project
            .write("cluster.toml", cluster(&new, &[CP_1], &[]));
        fleet.build();
        let file = "/var/lib/kubebale/backups/before-upgrade.tar";
        let notes = fleet.deploy("result", "").0["notes"].to_string();
        assert!(notes.contains(file), "{notes}");
        fleet.create_secret("after");

        let copy = format!("ssh -F ssh-config {} cat {file} > kept", CP_1.login());
        crate::common::run(&mut fleet.hosts.beside(&fleet.operator.folder, &copy)).ok();
        fleet.run("restore", "result", "--from kept --yes").ok();
        fleet.assert_secrets(&[CP_1], &["before"]);
    }

    fn spec_of(machines: &[Machine; 4]) -> String {
        cluster(LATEST, &machines[..3], &machines[3..]).replace("\"none\"", "\"vxlan\"")
    }

    #[test]
    fn a_node_and_then_the_whole_site_move_there_and_back() {
        let mut fleet = Fleet::new(&spec_of(&ALL));
        fleet.hosts.routes_pods = false;
        let fleet = installed(fleet);
        // The worker gets its route to a moved server last, and the server's DNS then depends on it.
        fleet.through(CP_1, DNS_TO_WORKER).ok();
        fleet.eventually("kubectl -n kube-system rollout status --timeout 15s deployment/coredns");
        fleet.through(CP_1, "kubectl uncordon cp-1 cp-2 cp-3").ok();
        let away = ALL.map(|machine| Machine {
            subnet: 1,
            ..machine
        });
        let writer = Writer::start_at(&fleet, "move", [&SERVERS[..], &away[..3]].concat());
        for cp_3 in [away[2], CP_3] {
            step(&format!("cp-3 moves to {}", cp_3.address()), || {
                fleet.hosts.control(&["plug", cp_3.name, &cp_3.address()]);
                fleet.operator.know(&fleet.hosts, cp_3);
                follow(&fleet, &[CP_1, CP_2, cp_3, WORKER_1], "deploy");
            });
        }
        for site in [away, ALL] {
            step(
                &format!("the site moves to subnet {}", site[0].subnet),
                || {
                    for machine in site {
                        fleet.hosts.control(&["stop", machine.name]);
                    }
                    for machine in site {
                        (fleet.hosts).control(&["start", machine.name, &machine.address()]);
                        fleet.operator.know(&fleet.hosts, machine);
                    }
                    follow(&fleet, &site, "restore");
                },
            );
        }
        step("no write was lost", || writer.finish(&fleet));
    }

    /// Edits the spec, and runs the command that `diff` names.
    fn follow(fleet: &Fleet, machines: &[Machine; 4], verb: &str) {
        fleet.project.sh("rm -rf running").ok();
        fleet.keep_result("running");
        fleet.project.write("cluster.toml", spec_of(machines));
        fleet.build();
        let diff = fleet.project.run("diff running result").ok();
        let hazard = diff.lines().find(|it| it.ends_with("[etcd-address]"));
        let command = hazard.unwrap().split('`').nth(1).unwrap();
        let flags = command.strip_prefix(&format!("kubebale {verb} ")).unwrap();
        fleet.run(verb, "result", &format!("{flags} --yes")).ok();

        fleet.assert_well(&machines[..3], &machines[3..]);
        for machine in machines {
            let lookup = "busybox nslookup -type=a kubernetes.default.svc.cluster.local 10.96.0.10";
            fleet.hosts.eventually(machine.name, lookup);
        }
        assert!(!fleet.deploy("result", "").changed());
    }
}
