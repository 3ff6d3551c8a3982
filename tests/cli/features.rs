//! The keys that configure components, each followed to the file that it lands in.

use crate::common::*;

const SERVER: &str = "kube-apiserver";

#[test]
fn the_edit_operations_apply_in_order_and_to_their_own_component() {
    let node = Project::with(
        r#"[feature-gates]
WatchList = true
APIResponseCompression = true
[api-server]
args = { service-account-issuer = ["https://b", "https://a"], runtime-config = "api/alpha=false,api/beta=true", feature-gates = "APIServerIdentity=false" }
add-arg-items = { runtime-config = ["api/alpha=true", "api/alpha=true"] }
remove-arg-items = { runtime-config = "api/beta", kubelet-preferred-address-types = "Hostname" }
remove-args = ["profiling"]
feature-gates = { WatchList = false }
verbosity = 3
shutdown-delay = "70s"
labels = { tier = "mine" }
annotations = { "example.com/note" = "no" }
resources = { requests.cpu = "1", limits.memory = "2Gi" }
volumes.oidc = { host-path = "/srv/oidc", mount-path = "/oidc", type = "Directory" }
[controller-manager]
flex-volume-dir = "/opt/flex"
[host]
ca-dirs = "/etc/trust"
[kubelet]
verbosity = 2
unit.Service.ExecStartPre = ["/bin/one", "-/bin/two %H"]"#,
    )
    .node();
    let flags = [
        "runtime-config",
        "kubelet-preferred-address-types",
        "feature-gates",
        "v",
        "shutdown-delay-duration",
    ];
    let gates = "APIResponseCompression=true,APIServerIdentity=false,WatchList=false";
    assert_eq!(
        flags.map(|flag| node.flag(SERVER, flag)),
        ["api/alpha=true", "InternalIP,ExternalIP", gates, "3", "70s"]
    );
    assert_eq!(node.optional_flag(SERVER, "profiling"), None);
    assert_eq!(
        node.flags(SERVER, "service-account-issuer"),
        ["https://b", "https://a"]
    );
    assert_eq!(
        node.flag("kube-scheduler", "feature-gates"),
        "APIResponseCompression=true,WatchList=true"
    );
    assert_eq!(
        node.yaml("var/lib/kubelet/config.yaml")["featureGates"],
        json!({ "APIResponseCompression": true, "WatchList": true })
    );
    assert!(
        node.text("etc/kubernetes/bootstrap/30-kube-proxy.yaml")
            .contains("WatchList: true")
    );

    let pod = node.pod(SERVER);
    assert_eq!(
        (
            &pod["metadata"]["labels"]["tier"],
            &pod["metadata"]["annotations"]["example.com/note"]
        ),
        (&json!("mine"), &json!("no"))
    );
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 100);
    assert_eq!(
        node.container(SERVER)["resources"],
        json!({ "requests": { "cpu": "1" }, "limits": { "memory": "2Gi" } })
    );
    let mounts = |pod| {
        node.container(pod)["volumeMounts"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert!(
        mounts(SERVER).contains(&json!({ "name": "oidc", "mountPath": "/oidc", "readOnly": true }))
    );
    assert!(
        pod["spec"]["volumes"].to_string().contains("/etc/trust")
            && !pod.to_string().contains("/etc/ssl")
    );
    assert!(
        mounts("kube-controller-manager").contains(
            &json!({ "name": "flex-volumes", "mountPath": "/opt/flex", "readOnly": false })
        )
    );
    let unit = node.text("etc/systemd/system/kubelet.service.d/10-kubebale.conf");
    assert!(
        unit.ends_with("--v=2\n\n[Service]\nExecStartPre=/bin/one\nExecStartPre=-/bin/two %H\n"),
        "{unit}"
    );
}

#[test]
fn the_named_certificate_guard_goes_by_labels_case_and_wildcards() {
    let check = |name: &str, year| {
        let project = Project::with(
            "[api-server.named-certs.public]\ncert = \"public.crt\"\nkey = \"public.key\"",
        );
        project
            .certificate("public", &[name], year)
            .run("check --set cluster.domain=corp.internal --set cluster.endpoint=api.example.com")
    };
    for name in [
        "LOCALHOST",
        "*.default.svc",
        "kubernetes.default.svc.corp.internal",
        "*.example.com",
        "10.96.0.7",
        "10.244.1.1",
        "127.0.0.9",
        "10.0.0.11",
        "::1",
    ] {
        check(name, 2999).refused("named-cert-internal");
    }
    for name in [
        "mykubernetes",
        "kubernetes.example.com",
        "*.api.example.com",
        "192.0.2.7",
    ] {
        check(name, 2999).ok();
    }
    check("k8s.example.org", 2001).refused("expired on 2001-01-01");
    let project = Project::with(
        "[api-server.named-certs.public]\ncert = \"a.crt\"\nkey = \"b.key\"\nnames = \"other.example.org\"",
    );
    project
        .certificate("a", &["k8s.example.org"], 2999)
        .certificate("b", &["k8s.example.org"], 2999)
        .run("check")
        .refused("does not match");
    project
        .replace("b.key", "a.key")
        .run("check")
        .refused("not valid for other.example.org");
}

#[test]
fn audit_rotation_a_webhook_and_tls_reach_their_flags() {
    let project = Project::with(
        "[audit]\npath = \"/srv/audit/log\"\nmax-age-days = 0\nmax-files = 3\nmax-size-mb = 5\nwebhook = \"hook.conf\"\n\
         [tls]\nprofile = \"old\"\nmin-version = \"TLSv1.1\"\n[pki]\nca-validity = \"30d\"\ncert-validity = \"2y\"\n[users.a]\nvalidity = \"2d\"",
    );
    project.write("hook.conf", "clusters: [{name: c, cluster: {server: 'https://audit.example'}}]\ncontexts: [{name: x, context: {cluster: c}}]\ncurrent-context: x");
    project.run("build --init --at 2030-01-01").ok();
    let node = project.output("node-cp-1");
    let flags = [
        "audit-log-path",
        "audit-log-maxage",
        "audit-log-maxbackup",
        "audit-log-maxsize",
        "tls-min-version",
    ];
    assert_eq!(
        flags.map(|flag| node.flag(SERVER, flag)),
        ["/srv/audit/log", "0", "3", "5", "VersionTLS11"]
    );
    assert!(
        node.text(&node.flag(SERVER, "audit-webhook-config-file"))
            .contains("https://audit.example")
    );
    assert_eq!(node.flag("etcd", "cipher-suites").split(',').count(), 18);
    assert_eq!(
        node.yaml("var/lib/kubelet/config.yaml")["tlsMinVersion"],
        "VersionTLS11"
    );
    assert_eq!(
        node.yaml("etc/kubebale/node.json")["expires"],
        "2030-01-31T00:00:00Z",
        "no leaf outlives its CA"
    );
    assert_eq!(
        project.output("admin").yaml("admin.json")["expires"],
        "2030-01-03T00:00:00Z"
    );
}

#[test]
fn no_proxy_is_computed_and_stays_out_of_the_base() {
    let project = Project::with(&format!(
        "{WORKER}[proxy]\nhttp = \"http://proxy.example:3128\"\nhttps = \"http://proxy.example:3129\"\nno-proxy = \".example.com\""
    ));
    let node = project.node();
    let listed = "localhost,127.0.0.1,::1,.svc,.cluster.local,10.0.0.11,10.96.0.0/12,10.244.0.0/16,cp-1,w-1,10.0.0.21,.example.com";
    assert_eq!(
        node.container(SERVER)["env"][2],
        json!({ "name": "NO_PROXY", "value": listed })
    );
    assert!(
        node.text("etc/systemd/system/containerd.service.d/kubebale-proxy.conf")
            .contains("Environment=HTTPS_PROXY=http://proxy.example:3129\n")
    );
    assert!(
        project
            .output("base-worker-amd64")
            .0
            .values()
            .all(|(_, bytes)| !String::from_utf8_lossy(bytes).contains("proxy.example"))
    );
    let before = project
        .replace("\".example.com\"", "\"10.0.0.0/24\"")
        .node();
    assert_eq!(
        project
            .append("[nodes.w-2]\nrole = \"worker\"\naddress = \"10.0.0.22\"")
            .node()
            .changed(&before),
        [REVISION_FILE]
    );
    assert!(
        !project
            .replace("//proxy", "//me:sesame@proxy")
            .run("check --strict")
            .refused("password")
            .contains("sesame")
    );
}

#[test]
fn templates_see_the_node_and_a_static_pod_gets_its_kubeconfig() {
    let project = Project::with(
        "vars = { interface = \"eno1\" }\n[files.\"/etc/motd\"]\ncontent = \"{{ node.name }} {{ control_plane[0].address }} {{ network.dns }}\\n\"\ntemplate = true\nmode = \"0640\"\n\
         [files.\"/etc/raw\"]\nsource = \"vip.yaml\"\n[static-pods.kube-vip]\nsource = \"vip.yaml\"\nkubeconfig-groups = \"kube-vip\"",
    );
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: kube-vip}\nspec: {containers: [{name: a, image: 'example.com/vip:1', args: [{{ node.vars.interface | tojson }}]}]}";
    let node = project.write("vip.yaml", pod).node();
    assert_eq!(
        (
            &*node.text("etc/motd"),
            node.mode("etc/motd"),
            &*node.text("etc/raw")
        ),
        ("cp-1 10.0.0.11 10.96.0.10\n", 0o640, pod)
    );
    assert_eq!(node.container("kube-vip")["args"], json!(["eno1"]));
    assert_eq!(
        node.yaml("etc/kubernetes/kube-vip.conf")["users"][0]["name"],
        "kube-vip"
    );
    project
        .run("check --set images.allowed-registries=example.org")
        .refused("example.com/vip:1");
    project
        .write("vip.yaml", pod.replace("interface", "nic"))
        .run("check")
        .refused("line 4 of the template");
}

#[test]
fn a_changed_cloud_conf_restarts_just_the_cloud_controller() {
    let project = Project::bundle("openstack");
    let (before, config) = (project.node(), project.read("cloud.conf"));
    let after = project
        .write("cloud.conf", config.replace("RegionOne", "RegionTwo"))
        .node();
    assert_eq!(
        after.changed(&before),
        ["etc/kubernetes/bootstrap/25-cloud.yaml"]
    );
    let template = |node: &Tree| {
        node.objects("etc/kubernetes/bootstrap/25-cloud.yaml")[1]["spec"]["template"]["metadata"]
            .clone()
    };
    assert_ne!(template(&before), template(&after));
    assert_eq!(after.optional_flag(SERVER, "cloud-provider"), None);
    assert_eq!(
        after.flag("kube-controller-manager", "cloud-provider"),
        "external"
    );
    assert!(
        project
            .output("node-worker-1")
            .text("etc/systemd/system/kubelet.service.d/10-kubebale.conf")
            .contains("--cloud-provider=external")
    );
    for (old, new, mention) in [
        ("auth-url", "auth-uri", "no `auth-url`"),
        ("\"replace-me\"", "sesame#x", "line 5"),
        ("auth-url", "auth_url", "line 2"),
    ] {
        assert!(
            !project
                .write("cloud.conf", config.replace(old, new))
                .run("check")
                .refused(mention)
                .contains("sesame")
        );
    }
    project
        .sh("rm cloud.conf; kubebale build --public --out public")
        .ok();
    let external = Project::with("[cloud]\nprovider = \"external\"").node();
    assert!(
        !external.has("etc/kubernetes/bootstrap/25-cloud.yaml")
            && external.flag("kube-controller-manager", "configure-cloud-routes") == "false"
    );
}

#[test]
fn a_given_encryption_config_is_used_whole_and_never_shown() {
    let project = Project::with("[api-server]\nencryption-config = \"own.yaml\"");
    let config = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: k, secret: c2VzYW1l}]}}]}]";
    let node = project.write("own.yaml", config).node();
    assert!(
        node.text(&node.flag(SERVER, "encryption-provider-config"))
            .contains("c2VzYW1l")
            && !node.text("etc/kubebale/node.json").contains("c2VzYW1l")
    );
    assert!(
        !project
            .write("own.yaml", config.replace("}]}}", "}}}"))
            .run("check")
            .refused("line 3")
            .contains("c2VzYW1l")
    );
}

#[test]
fn every_image_can_be_overridden() {
    let project = Project::bundle("openstack");
    project.append("[images]\napi-server = \"a.example/a:1\"\ncontroller-manager = \"a.example/b:1\"\nscheduler = \"a.example/c:1\"\nkube-proxy = \"a.example/d:1\"\ncloud-controller = \"a.example/e:1\"");
    let node = project
        .run("build --init --set schema=1")
        .passed()
        .then(|| project.output("node-cp-1"))
        .unwrap();
    let all: String = node.0.keys().map(|path| node.text(path)).collect();
    assert!(
        ["a", "b", "c", "d", "e"]
            .iter()
            .all(|name| all.contains(&format!("a.example/{name}:1")))
    );
}

#[test]
fn imported_keys_take_the_place_of_derived_ones() {
    let project = Project::with(
        "[pki]\nservice-account-key = \"own.key\"\nca.front-proxy = { cert = \"own.crt\", key = \"own.key\" }",
    );
    let node = project.certificate("own", &[], 2999).node();
    assert_eq!(
        node.text("etc/kubernetes/pki/front-proxy-ca.crt"),
        project.read("own.crt").replace('\r', "")
    );
    assert_eq!(
        node.text("etc/kubernetes/pki/sa.key"),
        project.read("own.key")
    );
}
