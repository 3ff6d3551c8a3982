//! The rules on what an application needs: an enforcer of policies, storage, a load balancer and an ingress controller.

use crate::common::*;
use crate::rules::broken;

const OWN: &str = "[bootstrap.manifests]\nown = 'own.yaml'\n";
const NO_NETWORK: &str = "[network]\ncni = 'none'\n";
const WARNING: &str = "etc/kubernetes/bootstrap/16-policy-warning.yaml";

fn object(version: &str, kind: &str, name: &str, rest: &str) -> String {
    format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}}}, {rest}}}\n")
}

fn policy() -> String {
    object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        "closed",
        "spec: {podSelector: {}}",
    )
}

fn agent(container: &str) -> String {
    let spec = format!("spec: {{template: {{spec: {{containers: [{{{container}}}]}}}}}}");
    object("apps/v1", "DaemonSet", "agent", &spec)
}

fn chart(name: &str) -> String {
    format!("[charts.a]\nsource = 'oci://example.com/{name}'\nversion = '1.0.0'\n")
}

/// Each case is whether `rule` is broken, more of the spec, and the objects.
#[track_caller]
fn assert_judges(rule: &str, cases: &[(bool, &str, String)]) {
    for (is_broken, spec, objects) in cases {
        let project = Project::with(&format!("{OWN}{spec}"));
        let mut found = broken(project.write("own.yaml", objects), "");
        found.remove("two-pod-networks");
        let expected = Vec::from_iter(is_broken.then_some(rule));
        assert_eq!(Vec::from_iter(found), expected, "{spec}\n{objects}");
        if *is_broken {
            assert!(
                project
                    .run("check")
                    .err
                    .contains(&format!("add \"{rule}\" to `allow`"))
            );
            assert!(!broken(&project, &format!("--set allow={rule}")).contains(rule));
        }
    }
}

#[test]
fn a_policy_needs_an_enforcer() {
    let with = |container: &str| policy() + &agent(container);
    let flannel = with("name: kube-flannel, image: 'ghcr.io/flannel-io/flannel:v1'");
    let cilium = with("name: cilium-agent, image: 'quay.io/cilium/cilium:v1'");
    let router =
        "name: a, image: 'docker.io/cloudnativelabs/kube-router:v2', args: [--run-firewall";
    let aws =
        "name: a, image: 'a.example/aws-network-policy-agent:v1', args: [--enable-network-policy";
    let typed_list = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicyList\n\
                      items: [{metadata: {name: closed}, spec: {podSelector: {}}}]";
    let cilium_is_off = object(
        "v1",
        "ConfigMap",
        "cilium-config",
        "data: {enable-policy: never}",
    );
    assert_judges(
        "unenforced-policy",
        &[
            (true, "", policy()),
            (true, "[network]\ncni = 'vxlan'", policy()),
            (true, "[network]\ncni = 'routed'", policy()),
            (true, &chart("metallb"), policy()),
            (
                true,
                "",
                with("name: a, image: 'example.com/kube-network-policies-ui:1'"),
            ),
            (
                false,
                "",
                with("name: a, image: 'mirror.example/kube-network-policies:v1'"),
            ),
            (false, "", with(&format!("{router}=true]"))),
            (true, "", with(&format!("{router}=false]"))),
            (true, "", with(&format!("{router}=False]"))),
            (true, NO_NETWORK, with(&format!("{router}=0]"))),
            (true, NO_NETWORK, with(&format!("{aws}=false]"))),
            (false, NO_NETWORK, with(&format!("{aws}=true]"))),
            (true, "", typed_list.to_owned()),
            (
                false,
                "",
                object("example.com/v1", "NetworkPolicy", "other", "spec: {}"),
            ),
            (false, NO_NETWORK, policy()),
            (true, NO_NETWORK, flannel),
            (false, NO_NETWORK, cilium.clone()),
            (true, NO_NETWORK, cilium + &cilium_is_off),
            (false, &chart("cilium"), policy()),
            (true, &format!("{NO_NETWORK}{}", chart("flannel")), policy()),
            (
                false,
                &format!(
                    "{NO_NETWORK}{}values.netpol.enabled = true",
                    chart("flannel")
                ),
                policy(),
            ),
        ],
    );
}

#[test]
fn a_policy_is_found_wherever_it_comes_from() {
    let list = |item: &str| format!("{{apiVersion: v1, kind: List, items: [{item}]}}");
    let nested = format!(
        "---\n{}",
        list(&list(policy().trim_start_matches("---\n").trim()))
    );
    let in_files = "[files.'/etc/kubernetes/bootstrap/60-own.yaml']\nsource = 'own.yaml'";
    for spec in [OWN, in_files, &format!("{in_files}\nbase = true")] {
        let project = Project::with(spec);
        let said = project
            .write("own.yaml", &nested)
            .run("check")
            .refused("NetworkPolicy default/closed");
        assert!(
            said.contains("kubebale init --addon network-policy"),
            "{said}"
        );
    }

    let project = Project::with("[charts.app]\nsource = 'chart'");
    project
        .with_mock_helm()
        .write("chart/Chart.yaml", "name: app\nversion: 1.0.0\n")
        .write("chart/templates/all.yaml", policy())
        .run("init")
        .ok();
    project.fetch_charts("").refused("unenforced-policy");
    project.run("init --addon network-policy").ok();
    project.fetch_charts("").ok();
    project.build();
}

#[test]
fn only_a_cluster_that_is_known_to_enforce_nothing_gets_the_warning() {
    let warns = |project: &Project| project.node().has(WARNING);
    assert!(warns(&Project::with("")));
    assert!(!warns(&Project::with(NO_NETWORK)));
    assert!(!warns(Project::with("").replace("1.34.3", "1.29.4")));
    assert!(!warns(&Project::new(&format!(
        "allow = 'unenforced-policy'\n{MINIMAL}"
    ))));
    assert!(!warns(&Project::with(
        "[api-server.args]\nruntime-config = 'admissionregistration.k8s.io/v1=false'"
    )));
}

#[test]
fn the_warning_leaves_with_its_cause_even_without_pruning() {
    let project = Project::with("");
    project
        .build()
        .sh("mv result old; kubebale init --addon network-policy; kubebale build")
        .ok();
    let report = project.run("diff old result --json").json();
    assert_eq!(
        report["pruned"],
        json!([
            "ValidatingAdmissionPolicy kubebale-unenforced-policy",
            "ValidatingAdmissionPolicyBinding kubebale-unenforced-policy"
        ])
    );
}

#[test]
fn a_claim_needs_a_class_or_a_volume() {
    let claim = |spec: &str| {
        object(
            "v1",
            "PersistentVolumeClaim",
            "data",
            &format!("spec: {{{spec}}}"),
        )
    };
    let volume = |spec: &str| {
        object(
            "v1",
            "PersistentVolume",
            "disk",
            &format!("spec: {{{spec}}}"),
        )
    };
    let class = |name: &str, by: &str| {
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            name,
            &format!("provisioner: {by}"),
        )
    };
    let default = class(
        "fast, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}",
        "a.example",
    );
    let (fast, manual) = (
        class("fast", "a.example"),
        class("fast", "kubernetes.io/no-provisioner"),
    );
    let asks = claim("storageClassName: fast");
    let set = object(
        "apps/v1",
        "StatefulSet",
        "db",
        "spec: {volumeClaimTemplates: [{metadata: {name: a}, spec: {}}]}",
    );
    let made = claim("volumeName: disk").replace("name: data", "name: a-db-0");
    let job = object(
        "batch/v1",
        "CronJob",
        "job",
        "spec: {jobTemplate: {spec: {template: {spec: {volumes: [{name: a, ephemeral: {volumeClaimTemplate: {spec: {}}}}]}}}}}",
    );
    assert_judges(
        "unserved-claim",
        &[
            (true, "", claim("")),
            (true, "", claim("") + &fast),
            (false, "", claim("") + &default),
            (false, "", claim("") + &volume("")),
            (true, "", claim("storageClassName: ''") + &default),
            (true, "", claim("storageClassName: slow") + &default),
            (false, "", asks.clone() + &fast),
            (true, "", asks.clone() + &manual),
            (true, "", asks.clone() + &volume("")),
            (
                false,
                "",
                asks.clone() + &manual + &volume("storageClassName: fast"),
            ),
            (
                false,
                "",
                asks.clone() + &volume("claimRef: {name: data, namespace: default}"),
            ),
            (
                false,
                "",
                asks + &agent("name: a, image: 'longhornio/longhorn-manager:v1'"),
            ),
            (true, "", claim("volumeName: other") + &volume("")),
            (true, "", set.clone()),
            (false, "", set.clone() + &default),
            (false, "", set + &made + &volume("storageClassName: own")),
            (true, "", job.clone()),
            (false, "", job + &default),
            (false, &chart("csi-driver-nfs"), claim("")),
            (true, &chart("metallb"), claim("")),
        ],
    );
}

#[test]
fn a_load_balancer_service_needs_addresses() {
    let service = |more: &str| {
        object(
            "v1",
            "Service",
            "web",
            &format!("spec: {{type: LoadBalancer, {more}}}"),
        )
    };
    let pool = object(
        "metallb.io/v1beta1",
        "IPAddressPool",
        "a",
        "spec: {addresses: [10.0.0.240/28]}",
    );
    let kube_vip = "name: a, image: 'ghcr.io/kube-vip/kube-vip:v1'";
    let of_class = service("loadBalancerClass: tailscale");
    assert_judges(
        "unserved-load-balancer",
        &[
            (true, "", service("")),
            (true, "", service("loadBalancerIP: 10.0.0.240")),
            (false, "", service("").replace("LoadBalancer", "NodePort")),
            (false, "", service("externalIPs: [10.0.0.240]")),
            (false, "", service("") + &pool),
            (true, &chart("metallb"), service("")),
            (false, "[cloud]\nprovider = 'external'", service("")),
            (true, "", service("") + &agent(kube_vip)),
            (
                false,
                "",
                service("")
                    + &agent(&format!(
                        "{kube_vip}, env: [{{name: svc_enable, value: 'true'}}]"
                    )),
            ),
            (true, "", of_class.clone()),
            (
                false,
                "",
                of_class + &agent("name: a, image: 'tailscale/k8s-operator:v1'"),
            ),
        ],
    );
}

#[test]
fn an_ingress_needs_a_controller() {
    let ingress = |spec: &str| {
        object(
            "networking.k8s.io/v1",
            "Ingress",
            "web",
            &format!("spec: {{{spec}}}"),
        )
    };
    let class = object(
        "networking.k8s.io/v1",
        "IngressClass",
        "own",
        "spec: {controller: a.example/b}",
    );
    let traefik = agent("name: a, image: 'traefik:v3'");
    assert_judges(
        "unserved-ingress",
        &[
            (true, "", ingress("")),
            (false, "", ingress("") + &class),
            (false, "", ingress("ingressClassName: own") + &class),
            (true, "", ingress("ingressClassName: nginx") + &class),
            (false, "", ingress("") + &traefik),
            (true, "", ingress("ingressClassName: nginx") + &traefik),
            (
                false,
                "",
                ingress("ingressClassName: x")
                    + &agent("name: a, image: 'a:1', args: [--ingress-class=x]"),
            ),
            (false, &chart("ingress-nginx"), ingress("")),
            (true, &chart("metallb"), ingress("")),
        ],
    );
}
