//! Mistakes of the kinds that users have reported, by each route that they can take.

use crate::common::*;
use crate::rules::broken;

const OWN_NETWORK: &str = "[network]\ncni = \"none\"";

fn object(version: &str, kind: &str, name: &str, rest: &str) -> String {
    format!(
        "---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}, namespace: kube-system}}, {rest}}}\n"
    )
}

fn config_map(name: &str, data: &str) -> String {
    object("v1", "ConfigMap", name, &format!("data: {{{data}}}"))
}

/// A privileged DaemonSet on the host's network, which mounts `paths`.
fn daemons(container: &str, more: &str, paths: &[&str]) -> String {
    let volume = |(index, path)| format!("{{name: v{index}, hostPath: {{path: {path}}}}}");
    let volumes: Vec<String> = paths.iter().enumerate().map(volume).collect();
    let pod = format!(
        "hostNetwork: true, volumes: [{}], \
         containers: [{{name: {container}, image: 'a.example/a:1', securityContext: {{privileged: true}}, {more}}}]",
        volumes.join(", ")
    );
    object(
        "apps/v1",
        "DaemonSet",
        container,
        &format!("spec: {{template: {{spec: {{{pod}}}}}}}"),
    )
}

fn cilium(settings: &str) -> String {
    config_map("cilium-config", settings) + &daemons("cilium-agent", "", &["/opt/cni/bin"])
}

fn flannel() -> String {
    daemons("kube-flannel", "", &["/opt/cni/bin", "/etc/cni/net.d"])
}

/// `check` reads no cache, so only a build sees a chart's objects.
fn broken_once_rendered(project: &Project) -> Vec<String> {
    if !project.path("cluster.lock").exists() {
        project.run("init").ok();
    }
    project.fetch_charts("").ok();
    let built = project.run("build");
    assert!(built.passed(), "{}", built.err);
    let warnings = built
        .err
        .lines()
        .filter_map(|line| line.strip_prefix("warning[")?.split(']').next());
    let mut rules: Vec<String> = warnings.map(str::to_owned).collect();
    rules.dedup();
    rules
}

/// Each case is the rules that the objects break. They come as a manifest, in `[files]`, and in a chart.
#[track_caller]
fn assert_breaks(spec: &str, cases: &[(&str, String)]) {
    for route in [
        "[bootstrap.manifests]\nown = \"chart/templates/all.yaml\"",
        "[files.\"/etc/kubernetes/bootstrap/60-own.yaml\"]\nsource = \"chart/templates/all.yaml\"",
        "[charts.own]\nsource = \"chart\"\nnamespace = \"kube-system\"",
    ] {
        let project = Project::with(&format!("{spec}\n{route}"));
        project
            .with_mock_helm()
            .write("chart/Chart.yaml", "name: own\nversion: 1.0.0\n");
        for (rules, objects) in cases {
            project.write("chart/templates/all.yaml", objects);
            let found = if route.starts_with("[charts") {
                broken_once_rendered(&project)
            } else {
                Vec::from_iter(broken(&project, ""))
            };
            assert_eq!(found.join(","), *rules, "{route}\n{objects}");
        }
    }
}

#[test]
fn a_cluster_has_one_pod_network() {
    let calico = daemons(
        "calico-node",
        "env: [{name: USE_POD_CIDR, value: 'true'}]",
        &[],
    );
    let policy = daemons(
        "calico-node",
        "env: [{name: CALICO_NETWORKING_BACKEND, value: none}]",
        &[],
    );
    assert_breaks(
        "",
        &[
            ("two-pod-networks", flannel()),
            ("two-pod-networks", calico.clone()),
            ("two-pod-networks", cilium("cni-chaining-mode: portmap")),
            ("two-pod-networks", daemons("kube-router", "", &[])),
            ("", cilium("cni-chaining-mode: generic-veth")),
            (
                "",
                daemons("kube-router", "args: [--run-router=false]", &[]),
            ),
            (
                "",
                daemons("kube-multus", "", &["/opt/cni/bin", "/etc/cni/net.d"]),
            ),
            (
                "",
                daemons("install-cni", "", &["/opt/cni/bin", "/etc/cni/net.d"]),
            ),
        ],
    );
    assert_breaks(
        OWN_NETWORK,
        &[
            ("two-pod-networks", flannel() + &calico),
            ("", flannel() + &policy),
        ],
    );
    for (rules, name, kind) in [
        ("two-pod-networks", "05-own.conf", "ptp"),
        ("", "00-multus.conf", "multus-shim"),
        ("", "99-loopback.conf", "loopback"),
    ] {
        let file =
            format!("[files.\"/etc/cni/net.d/{name}\"]\ncontent = '{{\"type\": \"{kind}\"}}'");
        assert_eq!(String::from_iter(broken(&Project::with(&file), "")), rules);
    }
}

#[test]
fn something_must_implement_services() {
    let spec = format!("{OWN_NETWORK}\nkube-proxy = \"none\"");
    let operator = |network: &str| {
        object(
            "operator.tigera.io/v1",
            "Installation",
            "default",
            &format!("spec: {{calicoNetwork: {{{network}}}}}"),
        )
    };
    assert_breaks(
        &spec,
        &[
            ("no-service-proxy", flannel()),
            (
                "no-service-proxy",
                cilium("kube-proxy-replacement: 'false'"),
            ),
            ("no-service-proxy", operator("")),
            ("", cilium("kube-proxy-replacement: 'true'")),
            ("", operator("linuxDataplane: BPF")),
            ("", flannel() + &daemons("kube-proxy", "", &[])),
            ("", flannel() + &daemons("unknown", "", &[])),
        ],
    );
}

#[test]
fn a_well_known_chart_is_judged_by_its_values_before_it_is_fetched() {
    let no_proxy = format!("{OWN_NETWORK}\nkube-proxy = \"none\"");
    let other_dns = "[kubelet.args]\ncluster-dns = \"10.43.0.10\"";
    for (rules, spec, chart, values) in [
        ("two-pod-networks", "", "flannel", ""),
        ("two-pod-networks", "", "tigera-operator", ""),
        ("two-pod-networks", "", "cilium", ""),
        ("", "", "cilium", "cni.chainingMode = \"generic-veth\""),
        ("no-service-proxy", &no_proxy, "cilium", ""),
        ("", &no_proxy, "cilium", "kubeProxyReplacement = true"),
        (
            "no-service-proxy",
            "[network]\nkube-proxy = \"none\"",
            "cert-manager",
            "",
        ),
        ("", "[network]\nkube-proxy = \"none\"", "kube-router", ""),
        ("cluster-dns", other_dns, "cert-manager", ""),
        ("", other_dns, "node-local-dns", ""),
    ] {
        let source = format!("source = \"oci://a.example/cilium/{chart}\"\nversion = \"1.0.0\"");
        let project = Project::with(&format!(
            "{spec}\n[charts.a]\n{source}\n[charts.a.values]\n{values}"
        ));
        assert_eq!(
            String::from_iter(broken(&project, "")),
            rules,
            "{chart} {values}"
        );
    }
}

#[test]
fn the_kubelet_must_name_a_dns_server_that_the_cluster_has() {
    let service = |address: &str| {
        object(
            "v1",
            "Service",
            "coredns",
            &format!("spec: {{{address} ports: [{{port: 53}}]}}"),
        )
    };
    let corefile = |domain: &str| {
        config_map(
            "coredns",
            &format!("Corefile: \".:53 {{\\n kubernetes {domain} in-addr.arpa {{\\n }}\\n}}\""),
        )
    };
    assert_breaks(
        "[network]\ndns = \"none\"",
        &[
            ("cluster-dns", service("")),
            ("cluster-dns", service("clusterIP: 10.96.0.53,")),
            ("", service("clusterIP: 10.96.0.10,")),
        ],
    );
    assert_breaks(
        "",
        &[
            ("cluster-dns", corefile("corp.local")),
            ("", corefile("cluster.local.")),
        ],
    );
    assert_breaks(
        "[kubelet.config]\nclusterDNS = [\"192.168.255.53\"]",
        &[
            (
                "cluster-dns",
                daemons("node-cache", "args: [-localip, 169.254.20.10]", &[]),
            ),
            (
                "",
                daemons(
                    "node-cache",
                    "args: [-localip, '192.168.255.53,10.96.0.10']",
                    &[],
                ),
            ),
        ],
    );
}

#[test]
fn a_load_balancer_must_keep_clear_of_the_clusters_addresses() {
    let metal = |range: &str| {
        object(
            "metallb.io/v1beta1",
            "IPAddressPool",
            "a",
            &format!("spec: {{addresses: ['{range}']}}"),
        )
    };
    let blocks = |block: &str| {
        object(
            "cilium.io/v2",
            "CiliumLoadBalancerIPPool",
            "a",
            &format!("spec: {{blocks: [{{{block}}}]}}"),
        )
    };
    let service = |address: &str| {
        object(
            "v1",
            "Service",
            "a",
            &format!("spec: {{type: LoadBalancer, loadBalancerIP: {address}}}"),
        )
    };
    assert_breaks(
        "[vip]\naddress = \"10.0.0.200\"",
        &[
            ("balancer-pool", metal("10.0.0.190 - 10.0.0.200")),
            ("balancer-pool", metal("10.0.0.0/28")),
            ("balancer-pool", metal("10.100.0.0/24")),
            (
                "balancer-pool",
                blocks("start: 10.0.0.200, stop: 10.0.0.210"),
            ),
            (
                "balancer-pool",
                config_map("kubevip", "cidr-global: 10.0.0.192/26"),
            ),
            (
                "balancer-pool",
                metal("10.0.0.201/32") + &service("10.0.0.200"),
            ),
            ("", metal("10.0.0.201-10.0.0.220") + &service("10.0.0.201")),
            ("", metal("fd00::/64") + &blocks("cidr: 10.0.1.0/24")),
        ],
    );
}

#[test]
fn a_plugins_host_paths_must_be_the_nodes() {
    let mounts = |paths: &[&str]| daemons("plugin", "", paths);
    assert_breaks(
        "",
        &[
            ("host-path", mounts(&["/home/kubernetes/bin"])),
            (
                "host-path",
                mounts(&["/var/lib/rancher/k3s/agent/etc/cni/net.d"]),
            ),
            (
                "host-path",
                mounts(&["/run/k3s/containerd/containerd.sock"]),
            ),
            (
                "host-path",
                mounts(&["/var/lib/k0s/kubelet/plugins_registry/"]),
            ),
            (
                "",
                mounts(&[
                    "/opt/cni/bin/",
                    "/var/run/containerd/containerd.sock",
                    "/var/lib/kubelet/pods",
                ]),
            ),
            (
                "",
                mounts(&["/run/k3s/containerd/containerd.sock", "/run/containerd"]),
            ),
        ],
    );
    assert_breaks(
        "[host]\ncni-bin-dir = \"/usr/lib/cni\"\n[kubelet.args]\nroot-dir = \"/data/k\"",
        &[
            ("host-path", mounts(&["/opt/cni/bin", "/"])),
            ("host-path", mounts(&["/var/lib/kubelet/plugins/a"])),
            ("", mounts(&["/usr/lib/cni", "/data/k/plugins_registry"])),
            ("", mounts(&["/var/lib/kubelet/device-plugins"])),
        ],
    );
}

#[test]
fn objects_must_have_real_sizes_and_lasting_folders() {
    let limited = |memory: &str| {
        daemons(
            "a",
            &format!("resources: {{limits: {{cpu: 100m, memory: {memory}}}}}"),
            &[],
        )
    };
    let volume = |path: &str| {
        object(
            "v1",
            "PersistentVolume",
            "a",
            &format!("spec: {{hostPath: {{path: {path}}}}}"),
        )
    };
    let custom = object(
        "a.example/v1",
        "Database",
        "a",
        "spec: {members: [{resources: {requests: {storage: 500m}}}]}",
    );
    assert_breaks(
        "",
        &[
            ("tiny-size", limited("128m")),
            ("tiny-size", limited("128")),
            ("tiny-size", custom),
            ("volatile-folder", volume("/tmp/data")),
            ("", limited("128M") + &volume("/srv/data")),
        ],
    );
}

#[test]
fn a_joiner_may_not_found_an_etcd_of_its_own() {
    let project = Project::new(SEVERAL);
    project
        .build()
        .append("[etcd.args]\ninitial-cluster-state = \"new\"")
        .run("check")
        .ok();
    project
        .append("[nodes.cp-4]\nrole = \"control-plane\"\naddress = \"10.0.0.14\"")
        .run("check")
        .refused("cp-4 would found an etcd cluster of its own");
}

/// The other cases need real programs, and tests/e2e judges them.
#[test]
fn check_alone_refuses_these_reported_cases() {
    for (case, rule) in [
        ("balancer-pool-holds-vip", "balancer-pool"),
        ("containerd-plugin-typo", "containerd-config"),
        ("dns-address-of-other-range", "cluster-dns"),
        ("etcd-data-in-run", "volatile-folder"),
        ("etcd-force-new-cluster", "etcd-split"),
        ("etcd-plain-listener", "weakened"),
        ("eviction-only-memory", "eviction-defaults"),
        ("host-path-cni-folder", "host-path"),
        ("memory-limit-milli", "tiny-size"),
        ("no-service-proxy", "no-service-proxy"),
        ("twice-coredns-configmap", "duplicate-object"),
        ("two-networks-flannel", "two-pod-networks"),
    ] {
        let project = Project::empty();
        project
            .sh(&format!("cp -r {ROOT}/tests/reported/{case}/. ."))
            .ok();
        assert_eq!(Vec::from_iter(broken(&project, "")), [rule], "{case}");
    }
}

#[test]
fn a_chart_excuses_a_rule_only_by_a_whole_word_of_its_name() {
    let spec = |chart: &str| {
        let source =
            format!("source = \"oci://r.example/{chart}\"\nversion = \"1.0.0\"\nnamespace = \"a\"");
        let project = Project::with(&format!(
            "[network]\nkube-proxy = \"none\"\n[kubelet.config]\nclusterDNS = [\"10.43.0.10\"]\n[charts.own]\n{source}"
        ));
        Vec::from_iter(broken(&project, "")).join(",")
    };
    for chart in ["kubernetes-dashboard", "metallb", "external-dns"] {
        assert_eq!(spec(chart), "cluster-dns,no-service-proxy", "{chart}");
    }
    assert_eq!(spec("node-local-dns"), "no-service-proxy");
    assert_eq!(spec("kube-router"), "cluster-dns");
}

#[test]
fn a_volume_and_the_kubelets_unit_have_sizes_too() {
    let pod = "spec: {containers: [{name: c, image: 'a.example/a:1'}], volumes: [{name: v, emptyDir: {sizeLimit: 512m}}]}";
    assert_breaks("", &[("tiny-size", object("v1", "Pod", "a", pod))]);
    for (size, rules) in [("512K", "tiny-size"), ("512M", ""), ("80%", "")] {
        let project = Project::with(&format!("[kubelet.unit.Service]\nMemoryMax = \"{size}\""));
        assert_eq!(Vec::from_iter(broken(&project, "")).join(","), rules);
    }
}
