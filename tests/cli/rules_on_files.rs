//! Rules on what the user's own files hold: encryption settings, manifests and static pods.

use crate::common::*;
use crate::rules::broken;

/// Each case is the rules that `own.yaml` breaks, between commas, and its text.
fn assert_breaks(spec: &str, cases: &[(&str, String)]) {
    let project = Project::with(spec);
    for (rules, text) in cases {
        let found = Vec::from_iter(broken(project.write("own.yaml", text), ""));
        assert_eq!(found.join(","), *rules, "{text}");
    }
}

#[test]
fn encryption_settings_must_reach_secrets() {
    let key = format!(
        "{{aescbc: {{keys: [{{name: a, secret: {}=}}]}}}}",
        "A".repeat(43)
    );
    let config = |entries: &str| {
        let entries = entries
            .replace("KEY", &key)
            .replace("PLAIN", "{identity: {}}");
        format!(
            "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources: [{entries}]"
        )
    };
    let good = config("{resources: [secrets], providers: [KEY, PLAIN]}");
    let old_header = good
        .replace("apiserver.config.k8s.io/", "")
        .replace("Configuration", "Config");
    assert_breaks(
        "[api-server]\nencryption-config = \"own.yaml\"",
        &[
            ("", good.clone()),
            ("", old_header),
            (
                "",
                config(
                    "{resources: [events], providers: [PLAIN]}, {resources: ['*.*'], providers: [KEY]}",
                ),
            ),
            (
                "encryption-resource,plain-text",
                good.replace("[secrets]", "[secret]"),
            ),
            (
                "encryption-resource,plain-text",
                good.replace("[secrets]", "[secrets.core]"),
            ),
            (
                "encryption-resource",
                good.replace("[secrets]", "[secrets, confgmaps]"),
            ),
            ("plain-text", good.replace("[secrets]", "['*.apps']")),
            (
                "plain-text",
                config("{resources: [secrets], providers: [PLAIN, KEY]}"),
            ),
            (
                "plain-text",
                config(
                    "{resources: [secrets], providers: [PLAIN]}, {resources: ['*.*'], providers: [KEY]}",
                ),
            ),
        ],
    );
}

#[test]
fn a_network_plugins_range_must_fit_the_pod_range() {
    let object = |version: &str, kind: &str, rest: &str| {
        format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: a}}, {rest}}}")
    };
    let map = |data: &str| object("v1", "ConfigMap", &format!("data: {{{data}}}"));
    let daemons = |container: &str| {
        let spec = format!("spec: {{template: {{spec: {{containers: [{{{container}}}]}}}}}}");
        object("apps/v1", "DaemonSet", &spec)
    };
    let mut cases = vec![
        ("plugin-range", daemons("name: calico-node")),
        (
            "",
            map("ipam: kubernetes, cluster-pool-ipv4-cidr: 10.0.0.0/8"),
        ),
        ("", map(r#"net-conf.json: '{"Network": "10.224.0.0/12"}'"#)),
        (
            "",
            object(
                "projectcalico.org/v3",
                "IPPool",
                "spec: {cidr: 10.224.1.0/24}",
            ),
        ),
        (
            "",
            object(
                "projectcalico.org/v3",
                "IPPool",
                "spec: {cidr: 192.0.2.0/24, allowedUses: [LoadBalancer]}",
            ),
        ),
    ];
    for text in [
        map(r#"net-conf.json: '{"Network": "RANGE"}'"#),
        map("ipam: cluster-pool, cluster-pool-ipv4-cidr: RANGE"),
        daemons("name: calico-node, env: [{name: CALICO_IPV4POOL_CIDR, value: RANGE}]"),
        daemons("name: kube-router, args: [--cluster-cidr=RANGE]"),
        object("crd.projectcalico.org/v1", "IPPool", "spec: {cidr: RANGE}"),
        object(
            "operator.tigera.io/v1",
            "Installation",
            "spec: {calicoNetwork: {ipPools: [{cidr: RANGE}]}}",
        ),
    ] {
        cases.push(("", text.replace("RANGE", "10.224.0.0/16")));
        cases.push(("plugin-range", text.replace("RANGE", "10.244.0.0/16")));
    }
    assert_breaks(
        "[network]\ncni = \"none\"\npods = \"10.224.0.0/16\"\n[bootstrap.manifests]\na = \"own.yaml\"",
        &cases,
    );
}

#[test]
fn a_label_on_kube_system_lets_the_clusters_pods_in() {
    let namespace = |name: &str| {
        format!(
            "apiVersion: v1\nkind: Namespace\nmetadata: {{name: {name}, labels: {{pod-security.kubernetes.io/enforce: privileged}}}}"
        )
    };
    assert_breaks(
        "[bootstrap.manifests]\na = \"own.yaml\"\n[api-server.admission.config.PodSecurity]\ndefaults.enforce = \"restricted\"",
        &[
            ("", namespace("kube-system")),
            ("own-pods-refused", namespace("other")),
        ],
    );
}

#[test]
fn a_static_pod_must_be_one_that_the_kubelet_takes() {
    let good = "apiVersion: v1
kind: Pod
metadata: {name: own, labels: {a: '1'}}
spec:
  hostNetwork: true
  volumes: [{name: conf, hostPath: {path: /c, type: Directory}}]
  containers:
  - name: c
    image: example.com/c:1
    args: ['80']
    env: [{name: ARP, value: 'true'}]
    ports: [{containerPort: 80, hostPort: 80}]
    resources: {requests: {cpu: 100m}, limits: {cpu: 1}}
    volumeMounts: [{name: conf, mountPath: /c}]";
    let mut cases = vec![("", good.to_owned())];
    for (right, wrong) in [
        ("'true'", "true"),
        ("'1'", "1"),
        ("['80']", "[80]"),
        ("['80']", "run"),
        ("name: own", "name: Own"),
        ("name: c\n", "name: c_1\n"),
        ("{name: conf, mountPath", "{name: other, mountPath"),
        ("hostPort: 80", "hostPort: 81"),
        ("type: Directory", "type: directory"),
        ("100m", "2"),
        ("100m", "1core"),
        ("image:", "imag:"),
    ] {
        cases.push(("static-pod", good.replace(right, wrong)));
    }
    assert_breaks("[static-pods.own]\nsource = \"own.yaml\"", &cases);
}
