//! Air-gapped clusters on real systemd, containerd and kubelets, installed by plain tar.

use crate::common::*;
use crate::lab::hosts::{Hosts, node, spec};
use crate::lab::{self, LATEST};

const REACH_API: &str = "curl -fsS -m 5 --cacert /var/run/secrets/kubernetes.io/serviceaccount/ca.crt https://kubernetes.default.svc/readyz";

/// The kubelet started before the last image was there, and yet nothing tried to pull.
fn assert_started_in_order(hosts: &Hosts) {
    let journal = hosts
        .sh("cp-1", "journalctl -o cat -u containerd -u kubelet")
        .ok();
    let line = |words: [&str; 2]| {
        let found = journal
            .lines()
            .position(|line| words.iter().all(|it| line.contains(it)));
        found.unwrap_or_else(|| panic!("{words:?} is not in {journal}"))
    };
    let order = [
        line(["ImageCreate", "/kube-apiserver:"]),
        line(["Started kubelet.service", ""]),
        line(["ImageCreate", "/coredns:"]),
        line(["RunPodSandbox", "Name:kube-scheduler"]),
    ];
    assert!(order.is_sorted(), "{order:?}");
    assert!(!journal.contains("PullImage"), "{journal}");
}

#[test]
fn one_node_boots_from_two_tarballs_and_survives_a_power_cut() {
    let hosts = Hosts::new();
    let more = "labels = { \"example.com/zone\" = \"on\", \"node-role.kubernetes.io/edge\" = \"\" }\ntaints = \"slow=1:PreferNoSchedule\"\n\
                [kubelet]\nenv = { ODD = \"a \\\"b\\\" 100% $HOME\\\\\" }\nconfig = { maxPods = 42 }\n[scheduler.env]\nODD = \"$(HOME) $$ no\"";
    let project = Project::new(&spec(
        LATEST,
        &format!("{}{more}", node("cp-1", "control-plane", 11)),
    ));
    project.build();
    hosts.up("cp-1", 11);
    hosts.install("cp-1", &project, "node-cp-1");
    hosts.install_kubebale("cp-1");
    hosts.sh("cp-1", "kubebale wait; pgrep kube-scheduler").ok();
    hosts.ready("cp-1", "cp-1");
    hosts.eventually("cp-1", "kubectl get nodes -l node-role.kubernetes.io/control-plane,node-role.kubernetes.io/edge,example.com/zone=on -o name | grep cp-1");
    let seen = hosts.sh("cp-1", "kubectl get node cp-1 -o json").json();
    assert_eq!(seen["status"]["capacity"]["pods"], "42");
    assert!(seen["spec"]["taints"].to_string().contains("slow"));
    for (program, value) in [
        ("kubelet", "a \"b\" 100% $HOME\\"),
        ("kube-scheduler", "$(HOME) $$ no"),
    ] {
        let environment = hosts
            .sh(
                "cp-1",
                &format!("cat /proc/{}/environ", hosts.process("cp-1", program)),
            )
            .ok();
        assert!(
            environment.contains(&format!("ODD={value}\0")),
            "{environment}"
        );
    }

    hosts.eventually(
        "cp-1",
        "kubectl run probe --image lab.test/test:1 --command -- sh -c 'echo alive; sleep 9999'",
    );
    hosts.eventually("cp-1", "kubectl logs probe | grep alive");
    assert_eq!(
        hosts.eventually("cp-1", &format!("kubectl exec probe -- {REACH_API}")),
        "ok"
    );
    assert_started_in_order(&hosts);
    assert_eq!(
        project
            .output("node-cp-1")
            .flag("kube-apiserver", "kubelet-certificate-authority"),
        "/etc/kubernetes/pki/ca.crt"
    );
    assert_eq!(
        hosts.sh("cp-1", "stat -c '%a %U:%G' /var/lib/etcd").ok(),
        "700 etcd:etcd\n"
    );

    let pinned = "ctr -n k8s.io images list -q 'labels.\"io.cri-containerd.pinned\"==pinned' | grep -x lab.test/haproxy:3.0";
    hosts
        .sh(
            "cp-1",
            &format!("{pinned}; ctr -n k8s.io images delete lab.test/haproxy:3.0"),
        )
        .ok();
    hosts.control(&["stop", "cp-1"]);
    hosts.control(&["start", "cp-1"]);
    assert_eq!(
        hosts.eventually("cp-1", &format!("kubectl exec probe -- {REACH_API}")),
        "ok"
    );
    hosts
        .sh(
            "cp-1",
            &format!("{pinned}; systemctl is-system-running --wait"),
        )
        .ok();

    // A node with an older set of manifests leaves the cluster's alone.
    let bootstrap = "systemctl restart kubebale-bootstrap; until [ $(systemctl show -P SubState kubebale-bootstrap) = exited ]; do sleep 1; done";
    let set = |word: &str| {
        format!(
            "kubectl create configmap marker --from-literal=word={word} --dry-run=client -o yaml > /etc/kubernetes/bootstrap/60.yaml"
        )
    };
    let word = |script: String| {
        hosts
            .sh("cp-1", &format!("{script}; {bootstrap}; kubectl get configmap marker -o 'jsonpath={{.data.word}}'"))
            .ok()
    };
    assert_eq!(
        word(format!(
            "{}; cp /etc/kubernetes/bootstrap/60.yaml /root",
            set("old")
        )),
        "old"
    );
    assert_eq!(
        word(format!(
            "cp /var/lib/kubebale/bootstrap-handled /root; {}",
            set("new")
        )),
        "new"
    );
    assert_eq!(
        word(format!(
            "cp /root/bootstrap-handled /var/lib/kubebale; {}",
            set("old")
        )),
        "new"
    );
    assert_eq!(
        word(format!(
            "sed -i /^REVISION/d /etc/kubebale/bootstrap.env; {}",
            set("older")
        )),
        "new"
    );

    hosts
        .sh("cp-1", "mv /etc/kubernetes/manifests/etcd.yaml /root")
        .ok();
    hosts.eventually(
        "cp-1",
        "kubebale wait --timeout 0s 2>&1 | grep 'these checks fail: etcd'",
    );
    hosts.control(&["down", "cp-1"]);

    hosts.up("idle", 12);
    hosts.pipe(
        "idle",
        "tar -xzf - -C /",
        &project.archive("base-control-plane-amd64"),
    );
    hosts.control(&["stop", "idle"]);
    hosts.control(&["start", "idle"]);
    hosts.eventually(
        "idle",
        "systemctl is-system-running --wait; systemctl is-active kubebale.target; ! pgrep kubelet",
    );
}

mod long {
    use super::*;

    #[test]
    fn prefer_local_needs_no_load_balancer_and_survives_losing_a_node() {
        let hosts = Hosts::new();
        let machines = [
            ("cp-1", 11),
            ("cp-2", 12),
            ("cp-3", 13),
            ("w-1", 21),
            ("pooled", 22),
        ];
        let nodes: String = machines[..4]
            .iter()
            .map(|(name, number)| {
                node(
                    name,
                    if *number < 20 {
                        "control-plane"
                    } else {
                        "worker"
                    },
                    *number,
                )
            })
            .collect();
        let project = Project::new(&spec(
            LATEST,
            &format!(
                "{nodes}[pools.general]\nserving-certs = \"approver\"\nlabels = {{ pool = \"general\" }}\n[network]\ncni = \"none\""
            ),
        ));
        project
            .replace("[cluster]", "[cluster]\napi-access = \"prefer-local\"")
            .build();
        for (name, number) in machines {
            hosts.up(name, number);
            hosts.route_pods(name, number);
        }
        for (name, _) in machines {
            hosts.install(
                name,
                &project,
                &if name == "pooled" {
                    "pool-general".into()
                } else {
                    format!("node-{name}")
                },
            );
        }
        hosts.ready("cp-1", "cp-1 cp-2 cp-3 w-1 pooled");
        // The test is the pool's approver.
        hosts.eventually("cp-1", "kubectl certificate approve $(kubectl get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving -o name)");
        hosts.eventually(
            "cp-1",
            "kubectl get --raw /api/v1/nodes/pooled/proxy/healthz",
        );
        hosts.eventually(
        "cp-1",
        "kubectl -n kube-system rollout status --timeout 20s deployment/coredns daemonset/kube-proxy",
    );

        let holder = |through: &str| {
            hosts.eventually(
            through,
            "kubectl -n kube-system get lease kube-controller-manager -o 'jsonpath={.spec.holderIdentity}' | grep .",
        )
        };
        let held = holder("cp-1");
        let leader = held.split('_').next().unwrap();
        let (other, number) = (if leader == "cp-1" { "cp-2" } else { "cp-1" }, &leader[3..]);
        let manager = hosts.process(leader, "kube-controller-manager");
        let proxied = "ss -Htnp state established '( dport = :6443 )' | grep haproxy";
        // With the kubelet paused, the server stays down for longer than a lease lasts.
        hosts
            .sh(
                leader,
                &format!(
                    "kill -STOP {}; kill -KILL {}",
                    hosts.process(leader, "kubelet"),
                    hosts.process(leader, "kube-apiserver")
                ),
            )
            .ok();
        std::thread::sleep(std::time::Duration::from_secs(20));
        hosts
            .sh(
                leader,
                &format!(
                    "{proxied} | grep -v 10.77.0.1{number}:6443; kill -CONT {}",
                    hosts.process(leader, "kubelet")
                ),
            )
            .ok();
        hosts.eventually(
        leader,
        &format!(
            "{proxied} | grep 10.77.0.1{number}:6443; ! {proxied} | grep -v 10.77.0.1{number}:6443"
        ),
    );
        assert_eq!(
            (
                holder(other),
                hosts.process(leader, "kube-controller-manager")
            ),
            (held.clone(), manager)
        );

        hosts.control(&["stop", leader]);
        hosts.eventually(
            other,
            "kubectl --request-timeout 5s create configmap after-the-cut",
        );
        hosts.sh(other, &format!("kubectl cordon {leader}; kubectl create deployment late --image lab.test/test:1 --replicas 3 -- sleep 9999")).ok();
        hosts.eventually(
            other,
            "kubectl rollout status --timeout 20s deployment/late",
        );
    }

    /// containerd pulls through a mirror that has its own CA and asks for a password.
    #[test]
    fn registries_give_containerd_a_mirror_its_ca_and_credentials() {
        let hosts = Hosts::new();
        let registry = "[registries.\"10.77.0.11:5443\"]\nca = \"mirror.crt\"\nauth-file = \"auth.json\"\nmirrors = { \"example.com\" = \"cache\" }";
        let project = Project::new(&spec(
            LATEST,
            &format!("{}{registry}", node("cp-1", "control-plane", 11)),
        ));
        project.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mirror -addext subjectAltName=IP:10.77.0.11 -keyout mirror.key -out mirror.crt; cat mirror.crt mirror.key > mirror.pem").ok();
        project
            .write(
                "auth.json",
                r#"{"auths": {"10.77.0.11:5443": {"username": "puller", "password": "sesame"}}}"#,
            )
            .build();
        assert!(
            project
                .output("base-control-plane-amd64")
                .0
                .keys()
                .all(|path| !path.contains("certs.d") && !path.contains("credentials"))
        );
        hosts.up("cp-1", 11);
        hosts.install("cp-1", &project, "node-cp-1");
        let gate = "defaults\n mode http\n timeout connect 5s\n timeout client 1m\n timeout server 1m\nuserlist users\n user puller insecure-password sesame\n\
                listen mirror\n bind :5443 ssl crt /root/mirror.pem\n http-request auth unless { http_auth(users) }\n server registry 127.0.0.1:5000\n";
        for (name, file) in [
            ("crane", lab::folder().join("tools/bin/crane")),
            ("test.tar", lab::folder().join("images/1.34/test.tar")),
            ("mirror.pem", project.path("mirror.pem")),
            ("gate.cfg", project.write("gate.cfg", gate).path("gate.cfg")),
        ] {
            hosts.pipe(
                "cp-1",
                &format!("cat > /root/{name}; chmod +x /root/{name}"),
                &file,
            );
        }
        hosts.sh("cp-1", "systemd-run /root/crane registry serve --address 127.0.0.1:5000; systemd-run haproxy -db -f /root/gate.cfg").ok();
        hosts.eventually("cp-1", "/root/crane mutate -l copy=1 $(/root/crane push /root/test.tar 127.0.0.1:5000/seed:1) -t 127.0.0.1:5000/cache/tools/app:1");
        hosts.eventually(
        "cp-1",
        "kubectl run mirrored --image example.com/tools/app:1 --command -- sh -c 'echo pulled; sleep 9999'",
    );
        hosts.eventually("cp-1", "kubectl logs mirrored | grep pulled");
    }
}
