//! What nodes that share a kernel cannot show: modules, cgroup v2, containerd 2 and cloud-init. `just e2e-vm` runs it.

use std::process::Command;

use crate::common::*;
use crate::lab::hosts::spec;
use crate::lab::releases::runtime;
use crate::lab::{LATEST, eventually, step};

/// Emulation is slow.
const PATIENCE: u64 = 1200;

/// An emulated machine is too slow to keep a lease, and has no time to spare for DNS or an audit log.
const LIGHT: &str = "[controller-manager.args]\nleader-elect = false\n[scheduler.args]\nleader-elect = false\n\
                     [audit]\nprofile = \"none\"\n[network]\ncni = \"vxlan\"\ndns = \"none\"\n";

/// Loses its power when dropped.
struct Machine;

impl Machine {
    fn control(words: &[&str]) -> Done {
        run(Command::new(format!("{ROOT}/tests/lab/vm.sh")).args(words))
    }

    fn sh(&self, script: &str) -> Done {
        Self::control(&["exec", "sh", "-ec", script])
    }

    fn eventually(&self, script: &str) -> String {
        eventually(script, PATIENCE, || self.sh(script))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                "journalctl -n 60 -u kubelet -u containerd -u 'kubebale-*'; kubectl get pods -A";
            eprintln!("{}", self.sh(logs).out);
        }
        Self::control(&["down"]);
    }
}

#[test]
fn a_base_and_user_data_boot_to_a_running_pod() {
    let node =
        "[nodes.vm]\nrole = \"control-plane\"\naddress = \"10.78.0.2\"\nschedulable = true\n";
    let tables = format!("{node}{LIGHT}{}", runtime("vm/runtime"));
    // Its kernel is its own, so it needs none of the lab's allowances.
    let lab_spec = spec(LATEST, &tables).replace("cni-bin-dir = \"/usr/lib/cni\"", "");
    let (own_spec, _) = lab_spec.split_once("[containerd.config").unwrap();
    let project = Project::new(own_spec);
    project
        .build()
        .run("export result --node vm --format cloud-init --out user-data")
        .ok();

    let machine = Machine;
    step("boot", || {
        let user_data = project.path("user-data");
        let base = project.archive("base-control-plane-amd64");
        Machine::control(&["up", user_data.to_str().unwrap(), base.to_str().unwrap()]).ok();
    });
    // Asking kubectl all the while would take one of its two processors.
    step("the bootstrap set is applied", || {
        machine.eventually(
            "timeout 60 sh -c 'until test -e /var/lib/kubebale/bootstrap-handled; do sleep 5; done'",
        )
    });
    step("a pod reaches a Service", || {
        let ask = "until curl -sk --max-time 20 -o /dev/null https://10.96.0.1/livez; do sleep 5; done; echo reached; exec sleep 9999";
        machine.eventually(&format!(
            "kubectl run web --image lab.test/test:1 -- -c '{ask}'"
        ));
        machine.eventually("sleep 10; grep reached /var/log/pods/default_web_*/web/0.log");
    });
    step("a restart of containerd leaves pods running", || {
        let in_pods = "pgrep -x 'pause|etcd|kube-apiserver|kube-proxy'";
        let before = machine.sh(in_pods).ok();
        machine.sh("systemctl restart containerd; sleep 45").ok();
        machine
            .sh("! journalctl -u containerd | grep 'leaked shim'")
            .ok();
        assert_eq!(machine.sh(in_pods).ok(), before);
    });
    let facts = "stat -fc %T /sys/fs/cgroup; cut -d ' ' -f 1 /proc/modules
        kubectl get node vm -o 'jsonpath={.status.nodeInfo.containerRuntimeVersion}'";
    let facts = machine.sh(facts).ok();
    for fact in [
        "cgroup2fs\n",
        "br_netfilter\n",
        "vxlan\n",
        "containerd://2.",
    ] {
        assert!(facts.contains(fact), "{fact} is not in {facts}");
    }
}
