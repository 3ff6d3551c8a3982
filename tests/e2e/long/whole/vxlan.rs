//! A control-plane node and workers with a router between them.

use super::{boot_bare, cut_power, fleet_of, pods, release_file, table, whole_spec};
use crate::lab::fleet::Fleet;
use crate::lab::ssh::{CP_1, Machine, WORKER_1};
use crate::lab::step;

const FAR: Machine = Machine {
    name: "far",
    subnet: 1,
    ..WORKER_1
};
const WORKER_2: Machine = Machine {
    name: "w-2",
    number: 23,
    ..WORKER_1
};
const BOTH: [Machine; 2] = [CP_1, FAR];
const MTU: u32 = 1450;

/// On cgroup v1, systemd moves some containers out of their `devices` group, and the next containerd takes those for
/// dead. `long/vm.rs` restarts containerd under the default driver, on cgroup v2.
const CGROUPFS: &str = r#"restrict_oom_score_adj = true
containerd.runtimes.runc.options.SystemdCgroup = false
[kubelet.config]
cgroupDriver = "cgroupfs""#;

#[test]
fn pods_reach_each_other_across_a_router_through_all_that_hosts_go_through() {
    let nodes = table(CP_1, "control-plane") + &table(FAR, "worker");
    let spec = whole_spec("vxlan", "", &nodes).replace("restrict_oom_score_adj = true", CGROUPFS);
    let fleet = fleet_of(&spec);
    step("what a host lacks is named", || {
        boot_bare(&fleet, &BOTH);
        fleet.hosts.sh(FAR.name, "mv /usr/sbin/nft /root").ok();
        fleet
            .run("deploy", "result", "--yes")
            .refused("must still bring nft (install nftables)");
        fleet.hosts.sh(FAR.name, "mv /root/nft /usr/sbin").ok();
    });
    step("install", || {
        fleet.deploy("result", "");
        pods::start(&fleet, &BOTH);
    });
    step("pods reach each other", || {
        pods::assert_connected(&fleet, CP_1, FAR, MTU);
        pods::assert_masqueraded(&fleet, FAR);
    });
    step("the host's network and firewall restart", || {
        let flush =
            "ip link delete kubebale0; ip address flush dev cni0; nft delete table inet kubebale";
        fleet.hosts.sh(FAR.name, flush).ok();
        pods::assert_connected(&fleet, FAR, CP_1, MTU);
        pods::assert_masqueraded(&fleet, FAR);
        fleet.hosts.sh(FAR.name, "ip neighbour flush dev cni0").ok();
        pods::assert_connected(&fleet, CP_1, FAR, MTU);
    });
    step("a new node restarts nothing on the others", || {
        add_a_node(&fleet)
    });
    step("another replaces it, and its host is as it was", || {
        replace_the_node(&fleet)
    });
    step("a new runtime leaves pods running", || {
        upgrade_runtime(&fleet)
    });
    step("after a power cut", || {
        cut_power(&fleet, &BOTH);
        pods::assert_connected(&fleet, CP_1, FAR, MTU);
        pods::assert_masqueraded(&fleet, FAR);
    });
}

/// The process ids of these programs on both hosts.
fn running(fleet: &Fleet, programs: &str) -> [String; 2] {
    BOTH.map(|machine| {
        fleet
            .hosts
            .sh(machine.name, &format!("pgrep -x '{programs}'"))
            .ok()
    })
}

const IN_PODS: &str = "etcd|kube-apiserver|kube-proxy|coredns|httpd|pause";

fn add_a_node(fleet: &Fleet) {
    let all = format!("{IN_PODS}|containerd|kubelet");
    let routing = || {
        BOTH.map(|machine| {
            fleet
                .hosts
                .sh(machine.name, "systemctl show -p MainPID kubebale-network")
                .ok()
        })
    };
    let before = (running(fleet, &all), routing());
    fleet.project.append(&table(WORKER_1, "worker"));
    fleet.build();
    boot_bare(fleet, &[WORKER_1]);
    fleet.deploy("result", "");
    assert_eq!((running(fleet, &all), routing()), before);
    pods::start(fleet, &[WORKER_1]);
    pods::assert_connected(fleet, FAR, WORKER_1, MTU);
    pods::assert_ranges_agree(fleet);
}

fn replace_the_node(fleet: &Fleet) {
    let range = |node: &str| {
        let ask = format!("kubectl get node {node} -o 'jsonpath={{.spec.podCIDR}}'");
        fleet.through(CP_1, &ask).ok()
    };
    let old_range = range(WORKER_1.name);
    fleet
        .project
        .replace(&table(WORKER_1, "worker"), &table(WORKER_2, "worker"));
    fleet.build();
    boot_bare(fleet, &[WORKER_2]);

    // The budget holds the run in the drain, while the leaver's pod must still be reached.
    let budget = "kubectl create pdb hold --selector app=w-1 --min-available 1";
    fleet.through(CP_1, budget).ok();
    let run = fleet.start_deploy("result", "--allow remove-node");
    fleet.eventually("kubectl get node w-1 | grep SchedulingDisabled");
    for machine in BOTH {
        pods::assert_connected(fleet, machine, WORKER_1, MTU);
    }
    fleet.through(CP_1, "kubectl delete pdb hold").ok();
    run.finish(400).ok();

    let traces = "pgrep -l 'containerd|kube|pause' || true; ip -o link | grep -E 'kubebale|cni' || true
        nft list tables | grep kube || true; find /etc/cni /opt /usr/local/bin -type f 2> /dev/null || true";
    assert_eq!(fleet.hosts.sh(WORKER_1.name, traces).ok(), "");
    let routes = format!(
        "ip route show proto 107 > /root/routes; test $(wc -l < /root/routes) = 2
         grep -F {} /root/routes; ! grep -F {old_range} /root/routes",
        range(WORKER_2.name)
    );
    for machine in BOTH {
        fleet.hosts.eventually(machine.name, &routes);
    }
}

fn upgrade_runtime(fleet: &Fleet) {
    let old = release_file("runtime", "containerd");
    let new = "containerd-static-1.7.99-linux-amd64.tar.gz";
    let repack = format!(
        "tar -xf {old}; for file in bin/*; do echo >> $file; done; tar -I 'pigz -1' -cf {new} bin"
    );
    fleet.project.sh(&repack).ok();
    fleet.project.replace(&old, new);
    fleet.build();
    let pods = running(fleet, IN_PODS);
    let runtimes = running(fleet, "containerd");
    fleet.deploy("result", "");
    assert_eq!(running(fleet, IN_PODS), pods);
    for (new, old) in running(fleet, "containerd").iter().zip(&runtimes) {
        assert_ne!(new, old);
    }
}
