//! Each feature, judged by a real API server.

use crate::common::*;
use crate::lab::{self, LATEST, PODS, RELEASES, Sandbox};

const SERVER: &[&str] = &["etcd", "kube-apiserver"];

#[test]
fn each_name_gets_its_certificate_and_modern_refuses_tls_1_2() {
    let serving = "[api-server]\nserving-certs = \"split\"\nsans = \"api.example.com\"\ncors-origins = ['//a{1,2}\\.example$']\n\
                   named-certs.public = { cert = \"public.crt\", key = \"public.key\" }\n[tls]\nprofile = \"modern\"";
    let project = lab::project(LATEST, serving);
    let cluster = Sandbox::boot(
        project.certificate("public", &["*.example.org"], 2999),
        &PODS,
    );
    let pki = "/etc/kubernetes/pki";
    for (dial, expected) in [
        ("10.0.0.11:6443 -noservername", "apiserver"),
        (
            "10.0.0.11:6443 -servername kubernetes.default.svc",
            "apiserver",
        ),
        (
            "10.0.0.11:6443 -servername api.example.com",
            "apiserver-external",
        ),
        ("10.0.0.11:6443 -servername cp-1", "apiserver-external"),
        (
            "10.0.0.11:6443 -servername localhost",
            "apiserver-localhost",
        ),
        ("127.0.0.1:6443 -noservername", "apiserver-localhost"),
        ("10.0.0.11:6443 -servername k8s.example.org", "named/public"),
    ] {
        cluster
            .sh(&format!("openssl s_client -connect {dial} < /dev/null | openssl x509 | cmp - {pki}/{expected}.crt"))
            .ok();
    }
    for port in [6443, 2379, 10257, 10259] {
        cluster.eventually(&format!(
            "openssl s_client -connect 127.0.0.1:{port} -tls1_3 < /dev/null 2>&1 | grep 'Cipher is TLS_'"
        ));
        cluster
            .sh(&format!(
                "openssl s_client -connect 127.0.0.1:{port} -tls1_2 < /dev/null 2>&1 | grep 'alert protocol version'"
            ))
            .ok();
    }
    let curl = format!("curl -si --cacert {pki}/ca.crt https://10.0.0.11:6443");
    cluster.sh(&format!("{curl}/readyz -H 'Origin: https://aa.example' | grep -i 'allow-origin: https://aa.example'; {curl}/version | grep ' 401'")).ok();
}

#[test]
fn a_request_reaches_an_extension_server_with_its_callers_identity() {
    let more = "[network]\nkube-proxy = \"none\"\n[api-services.\"v1.echo.example.com\"]\nservice = \"echo/server:443\"\n[bootstrap.manifests]\nall = \"manifests/*.yaml\"";
    let project = lab::project(LATEST, more);
    project
        .sh(&format!("cp -r {ROOT}/tests/e2e/extension manifests"))
        .ok();
    let mut cluster = Sandbox::boot(&project, SERVER);
    cluster.bootstrap();
    cluster.sh("for part in crt key; do kubectl -n echo get secret server-serving-cert -o \"jsonpath={.data.tls\\.$part}\" | base64 -d > tls.$part; done").ok();
    cluster.start(
        "extension",
        &["python3".into(), "manifests/server.py".into()],
    );
    let seen = cluster
        .eventually("kubectl --kubeconfig admin.conf get --raw /apis/echo.example.com/v1/me");
    assert_eq!(
        serde_json::from_str::<Json>(&seen).unwrap(),
        json!({ "proxy": "front-proxy-client", "user": "kubernetes-admin", "groups": ["kubeadm:cluster-admins", "system:authenticated"] })
    );
    cluster.sh("kubectl get widgets.example.com first").ok();
}

#[test]
fn admission_refuses_other_registries_and_follows_its_configuration() {
    let more = "[api-server.admission]\nplugins = { ServiceAccount = false, EventRateLimit = true }\n\
                config.PodSecurity = { defaults.enforce = \"baseline\", exemptions.namespaces = [\"kube-system\"] }\n\
                config.EventRateLimit.limits = [{ type = \"Server\", qps = 5, burst = 5 }]\n\
                [[api-server.jwt]]\nissuer = { url = \"https://127.0.0.1:9\", audiences = [\"k\"] }\nclaimMappings.username = { claim = \"sub\", prefix = \"\" }";
    for release in [RELEASES[0], RELEASES[2], LATEST] {
        let project = lab::project(release, more);
        project.append("allowed-registries = [\"good.example\", \"docker.io/library/busybox\"]");
        let cluster = Sandbox::boot(&project, SERVER);
        cluster.bootstrap();
        let run = |image: &str| format!("kubectl run probe --dry-run=server --image {image}");
        cluster.eventually(&format!(
            "{} 2>&1 | grep 'bad.example/a:1 is not from an allowed registry'",
            run("bad.example/a:1")
        ));
        for image in [
            "good.example.evil.com/a",
            "good.example:5000/a",
            "busybox-evil",
            "nginx:1",
            "registry.k8s.io/other:1",
        ] {
            cluster.sh(&run(image)).refused("allowed registry");
        }
        for image in [
            "good.example/a/b:1",
            "busybox",
            "library/busybox:1",
            "registry.k8s.io/pause:3.10",
        ] {
            cluster.sh(&run(image)).ok();
        }
        cluster.sh(&run("busybox --privileged")).refused("baseline");
    }
}

#[test]
fn the_openstack_bundle_boots_and_its_objects_are_accepted() {
    for release in [RELEASES[0], LATEST] {
        let project = Project::bundle("openstack");
        let cluster = Sandbox::boot(
            project
                .replace(LATEST, release)
                .append("[images]\netcd = \"registry.k8s.io/etcd:3.5.16-0\""),
            &PODS,
        );
        cluster.bootstrap();
        cluster.eventually(
            "kubectl -n kube-system get controllerrevisions -o name | grep openstack-cloud-controller-manager",
        );
        cluster.sh("kubectl auth can-i patch nodes --subresource status --as system:serviceaccount:kube-system:cloud-controller-manager").ok();
        let script = "echo web.novalocal > /etc/hostname; unshare --uts sh -c 'tree/usr/local/bin/kubebale-short-hostname; hostname'";
        assert_eq!(cluster.sh(script).ok(), "web\n");
    }
}

mod long {
    use super::*;

    #[test]
    fn each_audit_profile_logs_what_its_table_says() {
        let table = [
            ("none", [None, None, None]),
            ("default", [Some("Metadata"); 3]),
            (
                "write-request-bodies",
                [Some("Metadata"), Some("RequestResponse"), Some("Metadata")],
            ),
            (
                "all-request-bodies",
                [
                    Some("RequestResponse"),
                    Some("RequestResponse"),
                    Some("Metadata"),
                ],
            ),
        ];
        for (index, (profile, _)) in table.iter().enumerate() {
            // The next profile is tried at the same time, as a group's.
            let for_group = table[(index + 1) % 4];
            let audit = format!(
                "[users.u]\ngroups = [\"watched\", \"kubeadm:cluster-admins\"]\n[audit]\nprofile = \"{profile}\"\ngroups.watched = \"{}\"\nrules = [{{ level = \"Metadata\", verbs = [\"delete\"] }}]",
                for_group.0
            );
            let project = lab::project(LATEST, &audit);
            let cluster = Sandbox::boot(&project, SERVER);
            cluster.bootstrap();
            for (user, name, (profile, levels)) in [
                ("admin", "plain", table[index]),
                ("users/u", "grouped", for_group),
            ] {
                let kubectl = format!("kubectl --kubeconfig {user}.conf");
                cluster.sh(&format!("{kubectl} create configmap {name}; {kubectl} get configmap {name}; {kubectl} create secret generic {name} --from-literal=a=sesame; {kubectl} delete configmap {name} --wait=false")).ok();
                cluster.eventually(&format!(
                "grep '\"verb\":\"delete\"' /var/log/kubernetes/audit/audit.log | grep -q {name}"
            ));
                let events = cluster.audit_events(name);
                let level = |verb: &str, resource: &str| {
                    events
                        .iter()
                        .find(|event| {
                            event["verb"] == verb && event["objectRef"]["resource"] == resource
                        })
                        .and_then(|event| event["level"].as_str())
                };
                assert_eq!(
                    [
                        level("get", "configmaps"),
                        level("create", "configmaps"),
                        level("create", "secrets")
                    ],
                    levels,
                    "{profile}"
                );
                assert!(!json!(events).to_string().contains("c2VzYW1l"));
            }
        }
    }
}
