//! A control plane that the real kubeadm set up goes on under kubebale's manifests.

use crate::common::*;
use crate::lab::{LATEST, PODS, RELEASES, Sandbox};

const CONFIG: &str = r#"apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.0.0.11}
nodeRegistration: {name: cp-1, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: vRELEASE
networking: {podSubnet: 10.32.0.0/16, dnsDomain: corp.local}
etcd: {local: {imageTag: 3.5.16-0}}
apiServer:
  extraArgs: [{name: encryption-provider-config, value: /etc/keys/config.yaml}, {name: event-ttl, value: 2h}]
  extraVolumes: [{name: keys, hostPath: /etc/keys, mountPath: /etc/keys, readOnly: true}]
"#;

const ENCRYPTION: &str = "apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers: [{aescbc: {keys: [{name: old, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]
";

fn start(cluster: &mut Sandbox<'_>) {
    for pod in &PODS[..2] {
        let manifest = cluster
            .sh(&format!("cat /etc/kubernetes/manifests/{pod}.yaml"))
            .ok();
        let manifest: Json = serde_saphyr::from_str(&manifest).unwrap();
        let command: Vec<String> =
            serde_json::from_value(manifest["spec"]["containers"][0]["command"].clone()).unwrap();
        cluster.start(pod, &command);
    }
    cluster.ready();
}

#[test]
fn data_and_credentials_survive() {
    let project = Project::empty();
    project
        .write("kubeadm.yaml", CONFIG.replace("RELEASE", LATEST))
        .write("tree/etc/keys/config.yaml", ENCRYPTION);
    let mut cluster = Sandbox::new(&project, LATEST, &["10.0.0.11"]);
    // kubeadm looks for a default route even when it is given an address.
    cluster.sh("ip route add default dev lo").ok();
    for phase in [
        "certs all",
        "kubeconfig all",
        "etcd local",
        "control-plane all",
    ] {
        cluster
            .sh(&format!("kubeadm init phase {phase} --config kubeadm.yaml"))
            .ok();
    }
    start(&mut cluster);
    cluster.sh("kubectl create clusterrolebinding old --clusterrole cluster-admin --group kubeadm:cluster-admins").ok();
    cluster.sh("cp /etc/kubernetes/admin.conf old.conf").ok();
    let old = "kubectl --kubeconfig old.conf -n kube-system";
    cluster.eventually(&format!(
        "{old} create secret generic canary --from-literal=word=kept"
    ));
    cluster
        .sh(&format!(
            "{old} create configmap canary --from-literal=word=plain; {old} create sa robot"
        ))
        .ok();
    let token = cluster.sh(&format!("{old} create token robot")).ok();
    cluster.stop();

    cluster
        .sh(&format!(
            "{KUBEBALE} adopt kubeadm.yaml --pki /etc/kubernetes/pki --out new"
        ))
        .ok();
    project.run("build new --init --out result").ok();
    assert_eq!(project.output("node-cp-1").flag(PODS[1], "event-ttl"), "2h");
    // Nothing of kubeadm's is left to lean on, but etcd's data.
    cluster.sh("rm -r /etc/kubernetes /etc/keys/config.yaml; tar -xzf result/*-node-cp-1-* -C / etc/kubernetes").ok();
    start(&mut cluster);
    let word = |kind: &str| {
        cluster.eventually(&format!(
            "{old} get {kind} canary -o 'jsonpath={{.data.word}}'"
        ))
    };
    assert_eq!([word("secret"), word("configmap")], ["a2VwdA==", "plain"]);
    let robot = "kubectl --kubeconfig /dev/null -s https://10.0.0.11:6443 --certificate-authority new/pki/ca.crt";
    let seen = cluster
        .sh(&format!(
            "{robot} --token {} auth whoami -o json",
            token.trim()
        ))
        .json();
    assert_eq!(
        seen["status"]["userInfo"]["username"],
        "system:serviceaccount:kube-system:robot"
    );
}

/// The sandbox's own kubeadm makes the keys.
fn with_keys<'a>(project: &'a Project, release: &str) -> Sandbox<'a> {
    let cluster = Sandbox::new(project, release, &["10.0.0.11"]);
    cluster.sh("ip route add default dev lo").ok();
    cluster
        .sh(
            "kubeadm config print init-defaults | sed 's/1.2.3.4/10.0.0.11/; s/name: node/name: cp-1/' > keys.yaml
             kubeadm init phase certs all --config keys.yaml
             cp -r /etc/kubernetes/pki pki",
        )
        .ok();
    cluster
}

#[test]
fn what_each_kubeadm_prints_passes_a_strict_check() {
    for release in RELEASES {
        let project = Project::empty();
        let cluster = with_keys(&project, release);
        let components = "--component-configs KubeletConfiguration,KubeProxyConfiguration";
        cluster
            .sh(&format!(
                "kubeadm config print init-defaults {components} > defaults.yaml
                 kubeadm config migrate --old-config defaults.yaml > migrated.yaml"
            ))
            .ok();
        for name in ["defaults", "migrated"] {
            let said = project
                .run(&format!("adopt {name}.yaml --pki pki --out {name}"))
                .ok();
            assert!(
                said.contains("InitConfiguration.bootstrapTokens[0].token"),
                "{said}"
            );
            project
                .run(&format!(
                    "check {name} --strict --set nodes.cp-1.schedulable=true"
                ))
                .ok();
        }
    }
}

#[test]
fn each_reported_configuration_is_adopted_and_builds() {
    let project = Project::empty();
    with_keys(&project, LATEST);
    let cases = std::fs::read_dir(format!("{ROOT}/tests/reported")).unwrap();
    let configs = cases.map(|case| case.unwrap().path().join("kubeadm.yaml"));
    let configs: Vec<_> = configs.filter(|config| config.exists()).collect();
    assert!(configs.len() >= 2);
    for (index, config) in configs.iter().enumerate() {
        project
            .run(&format!(
                "adopt {} --pki pki --out s{index}",
                config.display()
            ))
            .ok();
        project.run(&format!("build --init s{index}")).ok();
    }
}
