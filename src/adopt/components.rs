//! Carries over each component's arguments, volumes, environment and configuration.

use std::path::Path;

use serde_json::Value as Json;

use super::arguments::{Arguments, arguments, set_arguments};
use super::cluster::Facts;
use super::draft::{Draft, to_toml};
use super::fields::Fields;
use super::nodes::KubeadmNode;
use super::source::Source;
use super::{etcd_urls, old_pki};

type Find<'a> = &'a dyn Fn(&Path) -> Option<Source>;

pub fn control_plane(
    draft: &mut Draft,
    config: &mut Fields,
    facts: &Facts,
    node: Option<&KubeadmNode>,
    find: Find<'_>,
) {
    let etcd_servers = etcd_urls::advertised(config, node);
    for (table, path) in [
        ("api-server", "apiServer"),
        ("controller-manager", "controllerManager"),
        ("scheduler", "scheduler"),
        ("etcd", "etcd.local"),
    ] {
        let mut args = arguments(config, &format!("{path}.extraArgs"));
        let mounts = volumes(draft, config, table, path);
        match table {
            "api-server" => {
                encryption(draft, &mut args, &mounts, find);
                api_server(draft, &mut args, facts);
                if let Some(urls) = &etcd_servers {
                    args.entry("etcd-servers".into())
                        .or_insert(vec![urls.clone()]);
                }
            }
            "controller-manager" => controller_manager(draft, &mut args, facts),
            "etcd" => {
                etcd(draft, &args);
                etcd_urls::keep_loopback(draft, &mut args);
            }
            _ => {}
        }
        old_pki::follow(draft, table, &mut args, &mounts, &facts.certificates_dir);
        if let Some(node) = node {
            node.take_node_arguments(draft, table, &mut args);
        }
        set_arguments(draft, &[table], args);
        for (name, value) in config.pairs(&format!("{path}.extraEnvs")) {
            draft.set(&[table, "env", &name], value);
        }
    }
}

fn controller_manager(draft: &mut Draft, args: &mut Arguments, facts: &Facts) {
    if let Some(name) = &facts.old_name {
        args.entry("cluster-name".into())
            .or_insert(vec![name.clone()]);
    }
    if facts.has_pod_range {
        return;
    }
    args.entry("allocate-node-cidrs".into())
        .or_insert(vec!["false".into()]);
    // kubebale's default range is not this cluster's, and may lie among its services or nodes.
    if !args.contains_key("cluster-cidr") {
        draft.set(&["controller-manager", "remove-args"], vec!["cluster-cidr"]);
    }
}

/// etcd refuses a list of ciphers when it speaks only TLS 1.3.
fn etcd(draft: &mut Draft, args: &Arguments) {
    let minimum = args.get("tls-min-version").and_then(|values| values.last());
    if minimum.is_some_and(|version| version == "TLS1.3") {
        draft.set(&["etcd", "remove-args"], vec!["cipher-suites"]);
    }
}

/// Carries over a component's volumes, and returns each one's path in the container and on the host.
fn volumes(
    draft: &mut Draft,
    config: &mut Fields,
    table: &str,
    path: &str,
) -> Vec<(String, String)> {
    let mut mounts = Vec::new();
    for item in config.items(&format!("{path}.extraVolumes")) {
        let field = |name: &str| format!("{item}.{name}");
        let Some(name) = config.text(&field("name")) else {
            continue;
        };
        let (host, mount) = (
            config.text(&field("hostPath")),
            config.text(&field("mountPath")),
        );
        let key = |key| [table, "volumes", &name, key];
        draft.set_some(&key("host-path"), host.as_deref());
        draft.set_some(&key("mount-path"), mount.as_deref());
        draft.set_some(&key("type"), config.text(&field("pathType")));
        draft.set(
            &key("read-only"),
            config
                .take(&field("readOnly"), Json::as_bool)
                .unwrap_or(false),
        );
        mounts.extend(mount.zip(host));
    }
    mounts
}

fn encryption(
    draft: &mut Draft,
    args: &mut Arguments,
    mounts: &[(String, String)],
    find: Find<'_>,
) {
    const FLAG: &str = "encryption-provider-config";
    let source = args
        .get(FLAG)
        .and_then(|values| values.last())
        .and_then(|file| {
            let file = Path::new(file);
            let covering = mounts
                .iter()
                .filter_map(|(mount, host)| Some((host, file.strip_prefix(mount).ok()?)));
            match covering.min_by_key(|(_, rest)| rest.components().count()) {
                Some((host, rest)) => find(
                    &Path::new(host)
                        .components()
                        .chain(rest.components())
                        .collect::<std::path::PathBuf>(),
                ),
                // kubeadm mounts the PKI folder by itself.
                None => find(file).filter(|source| matches!(source, Source::Pki(_))),
            }
        });
    if let Some(source) = source {
        args.remove(FLAG);
        return draft.copy(
            &["api-server", "encryption-config"],
            source,
            "encryption.yaml",
        );
    }
    draft.set(&["api-server", "encrypt"], Vec::<String>::new());
    if args.contains_key(FLAG) {
        draft.changes.push(format!(
            "the file of {FLAG} was not found, so it must stay on each control-plane node"
        ));
    }
}

/// Keeps kubeadm's behaviour where kubebale's default would break a running cluster.
fn api_server(draft: &mut Draft, args: &mut Arguments, facts: &Facts) {
    draft.set(&["api-server", "anonymous"], "all");
    for (flag, value) in [
        (
            "service-account-issuer",
            format!("https://kubernetes.default.svc.{}", facts.domain),
        ),
        ("service-account-extend-token-expiration", "true".into()),
        ("enable-bootstrap-token-auth", "true".into()),
    ] {
        args.entry(flag.into()).or_insert(vec![value]);
    }
    let mut removed = Vec::new();
    if !args.contains_key("kubelet-certificate-authority") {
        removed.push("kubelet-certificate-authority".into());
        let note = "kubelets stay unverified, as kubeadm's sign their own serving certificates: once every node has \
                    moved, take kubelet-certificate-authority out of `api-server.remove-args`";
        draft.changes.push(note.into());
    }
    if args.contains_key("authorization-config") {
        removed.push("authorization-mode".into());
    }
    draft.set_list(&["api-server", "remove-args"], removed);
    if args.contains_key("audit-policy-file") {
        draft.set(&["audit", "profile"], "none");
    } else {
        draft.changes.push(
            "the API server writes an audit log: `audit.profile = \"none\"` turns it off".into(),
        );
    }
}

pub fn kubelet(draft: &mut Draft, config: &mut Fields, facts: &Facts) {
    // kubebale names its own copy of this CA, which follows a rotation.
    let ca = Path::new(&facts.certificates_dir).join("ca.crt");
    config.take("authentication.x509.clientCAFile", |json| {
        (Path::new(json.as_str()?) == ca).then_some(())
    });
    for field in [
        "rotateCertificates",
        "serverTLSBootstrap",
        "tlsCertFile",
        "tlsPrivateKeyFile",
    ] {
        if config
            .take(field, |json| (!json.is_null()).then_some(()))
            .is_some()
        {
            draft.not_carried.push(format!(
                "KubeletConfiguration.{field}: kubebale issues the kubelet's certificates"
            ));
        }
    }
    draft.changes.push(
        "kubelets no longer rotate their certificates: run `kubebale renew` before they expire"
            .into(),
    );
    fields(draft, "kubelet", config);
}

pub fn kube_proxy(draft: &mut Draft, config: &mut Fields, init: &mut Fields, cluster: &mut Fields) {
    let mode = |json: &Json| {
        json.as_str()
            .filter(|mode| ["", "iptables", "nftables"].contains(mode))
            .map(str::to_owned)
    };
    draft.set_some(
        &["network", "kube-proxy"],
        config.take("mode", mode).filter(|mode| !mode.is_empty()),
    );
    if cluster.take("proxy.disabled", Json::as_bool) == Some(true) {
        draft.set(&["network", "kube-proxy"], "none");
    }
    for item in init.items("skipPhases") {
        for (phase, key) in [("addon/kube-proxy", "kube-proxy"), ("addon/coredns", "dns")] {
            if init.get(&item) == phase || init.get(&item) == "addon" {
                draft.set(&["network", key], "none");
            }
        }
        init.take(&item, |json| {
            json.as_str()
                .filter(|phase| phase.starts_with("addon"))
                .map(drop)
        });
    }
    if config.text("clientConnection.kubeconfig").is_some() {
        draft.not_carried.push(
            "KubeProxyConfiguration.clientConnection.kubeconfig: kubebale writes its own".into(),
        );
    }
    draft.changes.push(
        "kubebale's CoreDNS and kube-proxy objects replace kubeadm's, and any edits of them".into(),
    );
    fields(draft, "kube-proxy", config);
}

/// Copies the remaining fields of a component's configuration into the spec unchanged.
fn fields(draft: &mut Draft, table: &str, config: &mut Fields) {
    let Json::Object(rest) = config.rest() else {
        return draft.changes.push(format!(
            "no configuration of {table} was given, so it gets kubebale's defaults"
        ));
    };
    for (field, value) in &rest {
        // These two fields are kept even when empty, since that turns something off.
        let value = match field.as_str() {
            "resolvConf" | "evictionHard" => value.clone(),
            _ => without_empty_fields(value),
        };
        draft.set_some(&[table, "config", field], to_toml(&value));
    }
}

/// kubeadm prints unset fields as empty ones, which must not override kubebale's values.
fn without_empty_fields(json: &Json) -> Json {
    match json {
        Json::String(text) if text.is_empty() => Json::Null,
        Json::Array(items) if items.is_empty() => Json::Null,
        Json::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(name, value)| (name.clone(), without_empty_fields(value)));
            let set: Vec<_> = fields.filter(|(_, value)| !value.is_null()).collect();
            if set.is_empty() {
                Json::Null
            } else {
                set.into_iter().collect()
            }
        }
        other => other.clone(),
    }
}
