//! `adopt`: what it carries, what it lists, and what it refuses.

use std::os::unix::fs::PermissionsExt;

use crate::common::*;

const ADOPT: &str = "adopt kubeadm.yaml --pki old --out new";
const API: &str = "kube-apiserver";

fn kubeadm(version: &str, cluster: &str) -> Project {
    let project = Project::empty();
    for stem in ["ca", "front-proxy-ca", "etcd/ca", "sa"] {
        project.certificate(&format!("old/{stem}"), &[], 2090);
    }
    project.certificate(
        "old/apiserver",
        &["kubernetes", "cp-1", "10.96.0.1", "10.0.0.11"],
        2090,
    );
    let header = format!(
        "apiVersion: kubeadm.k8s.io/{version}\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3"
    );
    project.write("kubeadm.yaml", format!("{header}\n{cluster}\n"));
    project
}

fn built(project: &Project) -> Tree {
    project.run("build new --init --out result").ok();
    project.output("node-cp-1")
}

#[test]
fn v1beta3_keeps_keys_and_behaviour() {
    let project = kubeadm(
        "v1beta3",
        "apiServer: {certSANs: [api.example], extraArgs: {event-ttl: 2h}}",
    );
    project.run(ADOPT).ok();
    assert_eq!(project.files("new"), [".gitignore", "cluster.toml", "pki"]);
    assert_eq!(
        project
            .path("new/pki/sa.key")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let node = built(&project);
    assert_eq!(
        pem::parse(node.text("etc/kubernetes/pki/ca.crt")),
        pem::parse(project.read("old/ca.crt"))
    );
    assert!(
        node.sans("etc/kubernetes/pki/apiserver.crt")
            .contains(&"api.example".into())
    );
    assert_eq!(
        [
            node.flag(API, "event-ttl"),
            node.flag(API, "advertise-address")
        ],
        ["2h", "10.0.0.11"]
    );
    for flag in [
        "encryption-provider-config",
        "kubelet-certificate-authority",
        "authentication-config",
    ] {
        assert_eq!(node.optional_flag(API, flag), None, "{flag}");
    }
}

#[test]
fn v1beta4_carries_repeats_and_lists_the_rest() {
    let project = kubeadm(
        "v1beta4",
        r#"networking: {podSubnet: 10.32.0.0/16}
"odd\nkey = 1": 1
apiServer:
  extraArgs: [{name: service-account-issuer, value: "https://a"}, {name: service-account-issuer, value: "https://b"}]
  extraEnvs: [{name: GOGC, value: "50"}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
localAPIEndpoint: {advertiseAddress: 10.0.0.5, bindPort: 8443}
nodeRegistration: {name: cp-1, taints: [], kubeletExtraArgs: [{name: node-ip, value: 10.0.0.5}]}
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, maxPods: 50, rotateCertificates: true}"#,
    );
    let said = project.run(&format!("{ADOPT} --json")).json()["not_carried"].to_string();
    let spec = project.read("new/cluster.toml");
    for field in [
        "bootstrapTokens[0].token",
        "extraEnvs[1].valueFrom",
        "rotateCertificates",
        "key = 1",
    ] {
        assert!(
            said.contains(field) && spec.contains(field),
            "{field}: {said}"
        );
    }
    assert!(!said.contains("GOGC") && !format!("{said}{spec}").contains("0123456789abcdef"));
    let node = built(&project);
    assert_eq!(
        node.flags(API, "service-account-issuer"),
        ["https://a", "https://b"]
    );
    assert_eq!(
        [
            node.flag(API, "secure-port"),
            node.flag(API, "advertise-address")
        ],
        ["8443", "10.0.0.5"]
    );
    let kubelet = node.yaml("var/lib/kubelet/config.yaml");
    assert_eq!(
        (&kubelet["maxPods"], &kubelet["registerWithTaints"]),
        (&json!(50), &Json::Null)
    );
}

#[test]
fn a_spec_with_errors_is_still_written() {
    let project = kubeadm("v1beta4", "networking: {podSubnet: nonsense}");
    project
        .run(&format!("{ADOPT} --node cp-2=10.0.0.12"))
        .refused("does not pass");
    assert!(project.read("new/cluster.toml").contains("[nodes.cp-2]"));
    project.run(ADOPT).refused("not empty");
}

#[test]
fn bad_input_writes_nothing() {
    let project = kubeadm("v1beta4", "");
    let good = project.read("kubeadm.yaml");
    std::fs::remove_file(project.path("old/sa.key")).unwrap();
    for (text, mention) in [
        ("a: [".into(), "not valid YAML"),
        ("- 1".into(), "no ClusterConfiguration"),
        (good.replace("v1beta4", "v1beta2"), "config migrate"),
        (good.replace("v1.34.3", "stable"), "exact version"),
        (format!("{good}---\n{good}"), "more than one"),
        (
            json!({ "kind": "ConfigMap", "data": { "ClusterConfiguration": good } }).to_string(),
            "sa.key",
        ),
    ] {
        project
            .write("kubeadm.yaml", text)
            .run(ADOPT)
            .refused(mention);
        assert_eq!(project.files("."), ["kubeadm.yaml", "old"]);
    }
}

#[test]
fn external_etcd_images_and_files_on_the_host() {
    let project = kubeadm("v1beta3", "");
    let host = project.path("host").display().to_string();
    let more = format!(
        "imageRepository: mirror.example/k8s
dns: {{imageTag: v1.11.9}}
etcd:
  external:
    endpoints: ['https://10.0.0.9:2379']
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: {host}/client.crt
    keyFile: {host}/client.key
controllerManager: {{extraArgs: {{node-cidr-mask-size: '25'}}}}
apiServer:
  extraArgs: {{encryption-provider-config: /in/keys.yaml, audit-policy-file: /in/audit.yaml, oidc-client-id: k8s, oidc-issuer-url: 'https://id.example'}}
  extraVolumes: [{{name: own, hostPath: {host}, mountPath: /in}}]"
    );
    project
        .write("kubeadm.yaml", project.read("kubeadm.yaml") + &more)
        .certificate("host/client", &["client"], 2090);
    assert!(project.run(ADOPT).ok().contains("was not found"));
    let node = built(&project);
    assert_eq!(node.flag(API, "etcd-servers"), "https://10.0.0.9:2379");
    assert_eq!(
        node.flag(API, "encryption-provider-config"),
        "/in/keys.yaml"
    );
    assert_eq!(node.flag(API, "audit-policy-file"), "/in/audit.yaml");
    assert_eq!(
        node.container(API)["image"],
        "mirror.example/k8s/kube-apiserver:v1.34.3"
    );
    assert!(
        project
            .run("images new")
            .ok()
            .contains("mirror.example/k8s/coredns:v1.11.9")
    );
}

#[test]
fn a_dual_stack_node_keeps_both_addresses() {
    let networking = "networking: {podSubnet: '10.244.0.0/16,fd00:1::/56', serviceSubnet: '10.96.0.0/16,fd00:2::/112'}";
    let init = "---\napiVersion: kubeadm.k8s.io/v1beta3\nkind: InitConfiguration\n\
                nodeRegistration: {kubeletExtraArgs: {node-ip: '10.0.0.11,fd00::11'}}";
    for (more, flags) in [
        (init, ""),
        ("", " --node cp-1=fd00::11 --node cp-1=10.0.0.11"),
    ] {
        let project = kubeadm("v1beta3", &format!("{networking}\n{more}"));
        project.run(&format!("{ADOPT}{flags}")).ok();
        let names = built(&project).sans("var/lib/kubelet/pki/kubelet.crt");
        assert!(names.contains(&"10.0.0.11".into()) && names.contains(&"fd00::11".into()));
    }
}

#[test]
fn any_cluster_name_gives_a_valid_one() {
    for (old, new) in [("Prod_East", "prod-east"), ("ü", "kubernetes")] {
        let project = kubeadm("v1beta4", &format!("clusterName: {old}"));
        assert!(
            project
                .run(ADOPT)
                .ok()
                .contains(&format!("is named {new},"))
        );
        assert_eq!(
            built(&project).flag("kube-controller-manager", "cluster-name"),
            old
        );
    }
}

#[test]
fn etcd_with_tls_13_gets_no_ciphers() {
    let project = kubeadm(
        "v1beta3",
        "etcd: {local: {extraArgs: {tls-min-version: TLS1.3}}}",
    );
    project.run(ADOPT).ok();
    let node = built(&project);
    assert_eq!(node.flag("etcd", "tls-min-version"), "TLS1.3");
    assert_eq!(node.optional_flag("etcd", "cipher-suites"), None);
}

#[test]
fn without_a_pod_range_the_default_one_is_in_nobodys_way() {
    for cluster in [
        "networking: {serviceSubnet: 10.244.0.0/16}",
        "controlPlaneEndpoint: 10.244.0.5",
    ] {
        let project = kubeadm("v1beta4", cluster);
        project.run(ADOPT).ok();
        assert_eq!(
            built(&project).optional_flag("kube-controller-manager", "cluster-cidr"),
            None
        );
    }
}

#[test]
fn arguments_still_find_their_files_in_another_certificates_dir() {
    let project = kubeadm(
        "v1beta3",
        "certificatesDir: /srv/ssl/
apiServer:
  extraArgs:
    kubelet-certificate-authority: /srv/ssl/ca.crt
    oidc-ca-file: /srv/ssl/sso.crt
    oidc-client-id: k8s
    oidc-issuer-url: https://id.example",
    );
    assert!(project.run(ADOPT).ok().contains("must stay"));
    let node = built(&project);
    assert_eq!(
        node.flag(API, "kubelet-certificate-authority"),
        "/etc/kubernetes/pki/ca.crt"
    );
    assert_eq!(node.flag(API, "oidc-ca-file"), "/srv/ssl/sso.crt");
    assert!(
        node.container(API)["volumeMounts"]
            .to_string()
            .contains("\"/srv/ssl\"")
    );
}

#[test]
fn takes_config_maps_however_kubectl_prints_them() {
    let project = kubeadm("v1beta4", "networking: {podSubnet: 10.32.0.0/16}");
    let kubelet = |pods: u16| {
        format!(
            "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: {pods}\n\
         containerRuntimeEndpoint: ''\ncgroupDriver: ''\nclusterDNS: []\nmemorySwap: {{}}\nresolvConf: ''"
        )
    };
    let proxy = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nclusterCIDR: ''";
    let maps = [
        ("coredns", json!({ "Corefile": ".:53 {\n errors\n}" })),
        ("kube-proxy", json!({ "config.conf": proxy, "kubeconfig.conf": "kind: Config" })),
        ("kubeadm-config", json!({ "ClusterConfiguration": project.read("kubeadm.yaml") })),
        ("kubelet-config", json!({ "kubelet": kubelet(150) })),
        ("kubelet-config-1.23", json!({ "kubelet": kubelet(99) })),
    ]
    .map(|(name, data)| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data }));
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": maps });
    let bare = maps
        .clone()
        .map(|map| json!({ "metadata": map["metadata"], "data": map["data"] }));
    for text in [
        format!("{list:#}"),
        serde_saphyr::to_string(&list)
            .unwrap()
            .replace('\n', "\r\n"),
        json!({ "kind": "ConfigMapList", "items": bare }).to_string(),
        maps.map(|map| format!("{map:#}\n")).concat(),
    ] {
        let project = project.copy();
        let said = project.write("kubeadm.yaml", text).run(ADOPT).ok();
        assert!(said.contains("ConfigMap coredns"), "{said}");
        project
            .run("check new --strict --set nodes.cp-1.schedulable=true")
            .ok();
        let node = built(&project);
        let config = node.yaml("var/lib/kubelet/config.yaml");
        assert_eq!(
            ["maxPods", "cgroupDriver", "clusterDNS", "resolvConf"]
                .map(|field| config[field].clone()),
            [
                json!(150),
                json!("systemd"),
                json!(["10.96.0.10"]),
                json!("")
            ]
        );
        assert!(
            node.text("etc/kubernetes/bootstrap/30-kube-proxy.yaml")
                .contains("10.32.0.0/16")
        );
    }
}

#[test]
fn the_api_server_dials_what_etcd_advertises_on_that_node_alone() {
    const URL: &str = "https://10.0.0.11:2379";
    let args = format!("listen-client-urls: '{URL}', advertise-client-urls: '{URL}'");
    let project = kubeadm(
        "v1beta3",
        &format!("controlPlaneEndpoint: api.example\netcd: {{local: {{extraArgs: {{{args}}}}}}}"),
    );
    project
        .run(&format!(
            "{ADOPT} --node cp-2=10.0.0.12 --node cp-3=10.0.0.13"
        ))
        .ok();
    let node = built(&project);
    assert_eq!(node.flag(API, "etcd-servers"), URL);
    assert_eq!(
        node.flag("etcd", "listen-client-urls"),
        format!("{URL},https://127.0.0.1:2379")
    );
    let other = project.output("node-cp-2");
    assert_eq!(
        other.flag("etcd", "advertise-client-urls"),
        "https://10.0.0.12:2379"
    );
}

#[test]
fn the_certificates_win_over_kubeadms_placeholders() {
    let init = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
                localAPIEndpoint: {advertiseAddress: 1.2.3.4}\nnodeRegistration: {name: node}";
    let project = kubeadm("v1beta4", init);
    project.run(ADOPT).ok();
    assert_eq!(built(&project).flag(API, "advertise-address"), "10.0.0.11");
}
