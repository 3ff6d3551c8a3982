//! The table of all rules, from which docs/reference/rules.md is generated.

use self::Check::{EachMachine, OnBakedSpec, OnPayload, Once};
use super::{
    Checker, admission, agreement, appliance, audit, audit_reach, baked_secrets, balancer_pools,
    cluster, companions, conflicts, containerd, contradictions, controllers, copied_spec, dns,
    duplicates, durability, encryption, etcd, expiry, fields, files, gates, host_paths, image_sets,
    imported, kubelet, names, needed_apis, network_plugins, node_masks, node_network, node_values,
    os_image, plugin_ranges, ports, probes, pruning, pulls, ranges, runtime, secrets, security,
    serving, sizes, static_pods, system_pods, unenforced, unserved_claims, unserved_traffic,
    values, vip,
};
use crate::compile::Loaded;
use crate::compile::payload::Payloads;
use crate::compile::plan::{MachinePlan, Plan, network_policy};
use crate::report::Severity;

pub struct Rule {
    pub name: &'static str,
    pub severity: Severity,
    pub summary: &'static str,
    pub check: Check,
}

pub enum Check {
    Once(fn(&Plan<'_>, &Checker<'_>)),
    EachMachine(fn(&MachinePlan<'_>, &Checker<'_>)),
    /// The rule needs to know what the bases and the image sets hold.
    OnPayload(fn(&Payloads, &Checker<'_>)),
    /// The rule checks what a base would hold of the spec. A clone builds no base, so its site may give secrets.
    OnBakedSpec(fn(&Loaded, &Checker<'_>)),
}

const fn error(name: &'static str, check: Check, summary: &'static str) -> Rule {
    Rule {
        name,
        severity: Severity::Error,
        summary,
        check,
    }
}

const fn warning(name: &'static str, check: Check, summary: &'static str) -> Rule {
    Rule {
        name,
        severity: Severity::Warning,
        summary,
        check,
    }
}

pub const RULES: &[Rule] = &[
    error(
        "duplicate-address",
        Once(cluster::duplicate_address),
        "Two nodes with one address.",
    ),
    error(
        "bridge-on-several-nodes",
        Once(cluster::bridge),
        "The bridge network with more than one node, or a pool.",
    ),
    error(
        "pod-network-nodes",
        Once(node_network::nodes),
        "With `routed` or `vxlan`: a pool, more than 500 nodes, a node that no route can lead to, or one without a range of its own.",
    ),
    error(
        "pod-network-allocator",
        EachMachine(node_network::allocator),
        "A controller manager that hands out pod ranges, where the lock fixes them.",
    ),
    warning(
        "two-pod-networks",
        Once(network_plugins::one_pod_network),
        "A network plugin beside the built-in pod network, or beside another. Chained plugins and Multus pass.",
    ),
    warning(
        "no-service-proxy",
        Once(network_plugins::services),
        "`kube-proxy = \"none\"` with a pod network that is not set to implement Services.",
    ),
    warning(
        "cluster-dns",
        Once(dns::agrees),
        "A kubelet whose DNS address or domain is not one that the cluster's DNS, or a cache on the node, serves.",
    ),
    warning(
        "balancer-pool",
        Once(balancer_pools::clear_of_the_cluster),
        "A load balancer's pool or address that covers the virtual IP, the endpoint, a node, or the pod or service range. Also a pool that still has the add-on's example addresses.",
    ),
    error(
        network_policy::RULE,
        Once(unenforced::policies),
        "A NetworkPolicy that nothing will enforce. Waiving it also ends the API server's warning.",
    ),
    warning(
        "unserved-claim",
        Once(unserved_claims::claims),
        "A PersistentVolumeClaim, or a template of one, that no StorageClass or PersistentVolume will serve.",
    ),
    warning(
        "unserved-load-balancer",
        Once(unserved_traffic::load_balancers),
        "A LoadBalancer Service that nothing will give an address.",
    ),
    warning(
        "unserved-ingress",
        Once(unserved_traffic::ingresses),
        "An Ingress that no controller will serve.",
    ),
    warning(
        "host-path",
        Once(host_paths::are_ours),
        "A DaemonSet that expects CNI's folders, containerd's socket or the kubelet's folder where nodes do not have them.",
    ),
    error(
        "vip-unreachable",
        EachMachine(vip::reachable),
        "A virtual IP that is a node's own address, is of another family, or is not where the API server listens.",
    ),
    error(
        "containerd-version",
        Once(runtime::containerd_version),
        "A containerd in `[runtime]` that is too old for the Kubernetes version or for its configuration.",
    ),
    error(
        "read-only-usr",
        EachMachine(runtime::read_only_usr),
        "A file or program folder that `host.os` cannot write.",
    ),
    error(
        "base-outside-usr",
        Once(os_image::base_in_usr),
        "With `host.layout = \"usr\"`: a base's file or program folder that an OS image cannot bring.",
    ),
    error(
        "node-file-in-usr",
        EachMachine(os_image::node_outside_usr),
        "With `host.layout = \"usr\"`: a node's file that belongs to the OS image.",
    ),
    error(
        "usr-needs-kubebale",
        Once(os_image::has_kubebale),
        "With `host.layout = \"usr\"`: a base without kubebale, which runs at each boot.",
    ),
    error(
        "endpoint-unreachable",
        Once(cluster::endpoint),
        "An endpoint that is a worker, a loopback address that others must use, or a control-plane node on another port.",
    ),
    warning(
        "nothing-schedulable",
        Once(cluster::nothing_schedulable),
        "A cluster in which no node takes workloads.",
    ),
    warning(
        "etcd-even-members",
        Once(cluster::even_members),
        "An even number of etcd members, which survives no more failures than one fewer.",
    ),
    error(
        "etcd-no-founder",
        Once(cluster::no_founder),
        "Control-plane nodes that all wait to join an etcd that nobody founds.",
    ),
    error(
        "etcd-split",
        Once(etcd::one_cluster),
        "A flag or variable with which etcd's members would not form one cluster, or would lose its data.",
    ),
    warning(
        "etcd-backup",
        EachMachine(etcd::backups),
        "A flag of etcd with which no backup can be taken, unless `etcd.backup` is `false`.",
    ),
    warning(
        "etcd-image",
        Once(etcd::restorable),
        "An image of etcd that cannot restore a backup.",
    ),
    error(
        "volatile-folder",
        Once(durability::folders),
        "etcd's data in a folder that a reboot empties. For backups, volumes, logs and programs it is a warning.",
    ),
    error(
        "tiny-size",
        Once(sizes::are_plausible),
        "A limit or quota of a few bytes, such as `2048m`. For requests, thresholds and your own objects it is a warning.",
    ),
    error(
        "duplicate-taint",
        EachMachine(cluster::duplicate_taint),
        "Two taints with one key and effect, with which a node cannot register.",
    ),
    error(
        "pool-reserved-label",
        EachMachine(cluster::pool_label),
        "A pool with a label that a kubelet may not give itself.",
    ),
    warning(
        "unused-overlay",
        Once(cluster::unused_overlay),
        "An overlay whose `when.nodes` matches no node or pool.",
    ),
    warning(
        "unknown-release",
        Once(names::release),
        "A release newer than the built-in catalogs, without `cluster.catalog`.",
    ),
    error(
        "unknown-flag",
        EachMachine(names::flags),
        "A flag that the component lacks in this version, or that makes it exit.",
    ),
    error(
        "flag-value",
        EachMachine(values::flag_values),
        "A value outside a flag's type, enumeration or range.",
    ),
    error(
        "flag-repeated",
        EachMachine(values::repeated_flags),
        "Several values for a flag that keeps only the last.",
    ),
    error(
        "flag-missing",
        EachMachine(companions::missing),
        "A flag that a component, or another flag or plugin, cannot do without.",
    ),
    error(
        "flag-conflict",
        EachMachine(conflicts::within_a_program),
        "Flags that exclude each other, and requests above their limits.",
    ),
    error(
        "flag-contradicts-spec",
        EachMachine(contradictions::flags),
        "A raw port, range, address or name that the certificates and kubeconfigs do not follow, or another node's address.",
    ),
    warning(
        "shared-node-value",
        Once(node_values::shared),
        "One address, provider ID or host name for several machines.",
    ),
    error(
        "servers-disagree",
        Once(agreement::api_servers),
        "API servers that would not read each other's data or tokens.",
    ),
    warning(
        "image-version",
        Once(names::image_versions),
        "A control-plane image whose tag is of another minor.",
    ),
    error(
        "needed-gate",
        EachMachine(gates::needed_gates),
        "A gate that is off while a setting needs it.",
    ),
    error(
        "unknown-gate",
        EachMachine(gates::gates),
        "A feature gate that the component lacks in this version.",
    ),
    error(
        "locked-gate",
        EachMachine(gates::locked_gates),
        "A gate set against its lock.",
    ),
    error(
        "gate-dependency",
        EachMachine(gates::gate_dependencies),
        "A gate that is on while one that it needs is off.",
    ),
    error(
        "unknown-plugin",
        EachMachine(names::plugins),
        "An admission plugin that this version lacks, even in the list to disable.",
    ),
    error(
        "unknown-controller",
        EachMachine(controllers::unknown),
        "A name in `--controllers` that this version lacks.",
    ),
    warning(
        "controllers-dropped",
        EachMachine(controllers::dropped),
        "A `--controllers` list without `*`, or without a controller that the cluster needs.",
    ),
    error(
        "needed-api",
        EachMachine(needed_apis::served),
        "A `--runtime-config` that turns off an API that the cluster itself uses.",
    ),
    error(
        "in-tree-cloud",
        EachMachine(names::in_tree_cloud),
        "A setting of the in-tree cloud providers.",
    ),
    error(
        "config-field",
        EachMachine(fields::known),
        "A kubelet or kube-proxy field that this version lacks, or a value of the wrong type.",
    ),
    error(
        "kubelet-value",
        EachMachine(kubelet::values),
        "A value, label or taint with which the kubelet exits.",
    ),
    warning(
        "eviction-defaults",
        EachMachine(kubelet::default_evictions),
        "Hard eviction thresholds that leave out a default one, and so turn it off.",
    ),
    error(
        "kube-proxy-value",
        EachMachine(fields::kube_proxy_values),
        "A mode, address or range with which kube-proxy exits.",
    ),
    error(
        "containerd-config",
        EachMachine(containerd::config),
        "A setting that containerd would ignore or refuse, or that the kubelet cannot work with.",
    ),
    error(
        "admission-config",
        EachMachine(admission::config),
        "A plugin's configuration that is missing, invalid or without effect.",
    ),
    error(
        "own-pods-refused",
        EachMachine(system_pods::admitted),
        "An admission default that keeps out kube-proxy, CoreDNS or the mirror pods.",
    ),
    error(
        "static-pod",
        EachMachine(static_pods::valid),
        "A static pod with a wrong type, name, mount or port, which the kubelet would pass over.",
    ),
    error(
        "encryption-resource",
        EachMachine(encryption::unknown_resources),
        "A resource to encrypt that does not exist: a singular, a misspelling or a wrong group.",
    ),
    warning(
        "plain-text",
        EachMachine(encryption::plain_text),
        "Encryption settings that leave out Secrets, or put `identity` first.",
    ),
    error(
        "secret-exposed",
        Once(secrets::exposed),
        "A private key or a registry's login in a public base, or the root secret in any output.",
    ),
    error(
        "baked-secret",
        OnBakedSpec(baked_secrets::in_appliance),
        "A value, a file or an object that may be a secret, in an appliance's image. `appliance.public` waives one by its name.",
    ),
    error(
        "baked-kubebale",
        OnPayload(appliance::program),
        "A kubebale in an appliance's base that is older than the one that bakes the spec.",
    ),
    error(
        "secret-namespace",
        Once(appliance::secrets_namespace),
        "One of `appliance.secrets` in a namespace that nothing creates.",
    ),
    error(
        "copied-spec-secret",
        OnBakedSpec(copied_spec::secrets),
        "A value that may be a secret, in a spec that `[files]` copies into a base.",
    ),
    error(
        "copied-spec-incomplete",
        OnBakedSpec(copied_spec::lacks),
        "A spec that `[files]` copies into a base for `firstboot`, without its imports, files, charts or `--set` values.",
    ),
    error(
        "readable-key",
        Once(secrets::readable_key),
        "A private key in `[files]` that every user of the node can read.",
    ),
    error(
        "tls-ciphers",
        EachMachine(values::ciphers),
        "A cipher suite that Go lacks, or a list that HTTP/2 cannot use.",
    ),
    error(
        "probes-locked-out",
        EachMachine(probes::admitted),
        "Settings under which anonymous health probes fail.",
    ),
    warning(
        "weakened",
        EachMachine(security::weakened),
        "A setting that turns off authentication, authorization, encryption or NodeRestriction, or that opens etcd to others.",
    ),
    error(
        "path-not-mounted",
        EachMachine(files::mounts),
        "A path that a flag names and the pod cannot see, or cannot write.",
    ),
    warning(
        "repeated-key",
        Once(files::repeated_keys),
        "A key that a bootstrap manifest gives twice.",
    ),
    error(
        "duplicate-object",
        EachMachine(duplicates::objects),
        "An object that manifests, charts or `[files]` define twice with different content, or a part of a built-in one.",
    ),
    error(
        "inventory-size",
        EachMachine(pruning::inventory_size),
        "With `prune`, more objects than the inventory's ConfigMap can list.",
    ),
    error(
        "uneven-bootstrap",
        Once(pruning::uneven_sets),
        "With `prune`, a bootstrap manifest that differs between control-plane nodes.",
    ),
    error(
        "stray-manifest",
        EachMachine(files::stray_manifests),
        "A backup or other stray file in the kubelet's manifest folder.",
    ),
    error(
        "file-collision",
        EachMachine(files::collisions),
        "One of the user's files at the path of a generated one, or among a node's data.",
    ),
    error(
        "network-overlap",
        EachMachine(ranges::overlap),
        "Pod and service ranges that overlap.",
    ),
    error(
        "address-in-cluster-range",
        EachMachine(ranges::address_in_range),
        "A node or endpoint inside the pod or service range.",
    ),
    warning(
        "plugin-range",
        Once(plugin_ranges::differ),
        "A range of flannel, Calico, Cilium, kube-router, Weave Net, kindnet or a CNI file that does not fit `network.pods`.",
    ),
    error(
        "ip-family",
        EachMachine(ranges::families),
        "Ranges and addresses whose families, or first families, differ.",
    ),
    error(
        "node-mask",
        EachMachine(node_masks::fit),
        "A node mask that does not fit the pod range, or leaves too few parts.",
    ),
    error(
        "service-range-size",
        EachMachine(ranges::service_size),
        "A service range that is too large for this version, or too small for DNS.",
    ),
    error(
        "port-collision",
        EachMachine(ports::clashes),
        "Two components on one port, or one among the node ports.",
    ),
    error(
        "audit-policy",
        EachMachine(audit::validity),
        "An audit policy that the server refuses, or reads more widely than was meant.",
    ),
    warning(
        "audit-never-matches",
        EachMachine(audit_reach::unmatched),
        "An audit rule with a verb, group, resource or wildcard that no request has, or behind a wider rule.",
    ),
    error(
        "audit-logs-secrets",
        EachMachine(audit::secrets),
        "An audit rule that is the first to match a Secret or a token, and logs its body.",
    ),
    error(
        "certificate-expired",
        Once(expiry::expired),
        "An expired CA or certificate. For users and pool tokens it is a warning.",
    ),
    warning(
        "certificate-expiring",
        Once(expiry::expiring),
        "One in its last 30 days (or last quarter, if that is shorter), or not yet valid.",
    ),
    error(
        "airgap-pull",
        Once(pulls::airgap_pull),
        "An image that an air-gapped node would try to pull although it has it.",
    ),
    error(
        "image-placement",
        OnPayload(image_sets::placement),
        "An air-gapped workload that could land on a node which does not get the image set with its image.",
    ),
    warning(
        "unused-image-set",
        Once(image_sets::unused),
        "An image set that has no images, or that goes to no node or pool.",
    ),
    error(
        "named-cert-internal",
        EachMachine(serving::internal_names),
        "A named certificate that covers the endpoint, or a name or address inside the cluster.",
    ),
    error(
        "named-cert-unusable",
        EachMachine(serving::unusable),
        "A named certificate that is no server's, or not valid for its `names`.",
    ),
    error(
        "cors-origin",
        EachMachine(serving::cors),
        "A CORS origin that is no regular expression, or does not pin its host.",
    ),
    error(
        "jwt-authenticator",
        EachMachine(serving::jwt),
        "An OIDC authenticator with which the API server would not start.",
    ),
    error(
        "image-not-allowed",
        Once(serving::allowed_images),
        "An image in the spec's own manifests that `allowed-registries` refuses.",
    ),
    warning(
        "proxy",
        Once(serving::proxy),
        "A proxy password that mirror pods would show, or nodes that NO_PROXY cannot list.",
    ),
    error(
        "automatic-address",
        Once(cluster::automatic_address),
        "`address = \"auto\"` in a cluster of more than one machine.",
    ),
    error(
        "ca-changed",
        Once(imported::changed),
        "An imported CA or service-account key that differs from the one that the cluster was built with.",
    ),
    error(
        "ca-constraints",
        EachMachine(imported::constraints),
        "An imported or certified CA whose key usage, name constraints or parents exclude the cluster's certificates.",
    ),
    warning(
        "ca-next",
        Once(imported::next),
        "A rotation that waits for a `next`, or a `next` that a finished rotation has used.",
    ),
    error(
        "user-ca",
        EachMachine(imported::revocable),
        "A revocable user whose CA the API server would not read.",
    ),
    warning(
        "ca-shared",
        Once(imported::shared),
        "One imported CA in two roles, or below another of the three.",
    ),
    error(
        "ca-chain",
        Once(imported::chain),
        "`prefer-local` under an intermediate CA whose file lacks the root.",
    ),
];
