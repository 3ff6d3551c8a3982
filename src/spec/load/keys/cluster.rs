//! The keys that hold for the whole cluster.

use super::{ROLE, TEXTS, default, optional, required, section};
use crate::spec::load::shape::Key;
use crate::spec::load::shape::Shape::{
    self, Bool, Choice, File, Foreign, Integer, List, Named, Scalar, Table, Text,
};

const CLUSTER: &[Key] = &[
    required(
        "name",
        Text,
        "Names the archives, and takes part in every key. It cannot change.",
    ),
    required(
        "kubernetes",
        Text,
        "An exact version from 1.29.0 on, such as `1.34.3`.",
    ),
    optional(
        "endpoint",
        Text,
        "`host[:port]` of the API. The default is the only control-plane node; the default port is `api-server.port`.",
    ),
    default(
        "domain",
        Text,
        r#""cluster.local""#,
        "The DNS domain of Services.",
    ),
    default(
        "api-access",
        Choice(&["direct", "prefer-local", "endpoint"]),
        r#""direct""#,
        "How nodes reach the API. `direct`: control-plane nodes use their own server, workers the endpoint. `prefer-local`: a loopback HAProxy on each node. `endpoint`: everything uses the endpoint.",
    ),
    optional(
        "catalog",
        File,
        "The output of `kubebale catalog`, used in place of the built-in one.",
    ),
];

const LOCAL_PROXY: &[Key] = &[
    default("port", Integer, "6445", "The proxy's port on 127.0.0.1."),
    default(
        "interval",
        Text,
        r#""1s""#,
        "The time between checks of `/readyz`.",
    ),
    default(
        "timeout",
        Text,
        r#""2s""#,
        "The time allowed to connect, and to answer a check.",
    ),
    default(
        "healthy-after",
        Integer,
        "3",
        "Passed checks in a row before a server gets traffic again.",
    ),
    default(
        "unhealthy-after",
        Integer,
        "2",
        "Failed checks in a row before a server loses its traffic.",
    ),
];

const NETWORK: &[Key] = &[
    default(
        "pods",
        TEXTS,
        r#"["10.244.0.0/16"]"#,
        "The pod range; one of each family for dual stack.",
    ),
    default(
        "services",
        TEXTS,
        r#"["10.96.0.0/12"]"#,
        "The service range; one of each family for dual stack. The first is the primary family.",
    ),
    default(
        "node-mask-ipv4",
        Integer,
        "24",
        "The prefix length of each node's IPv4 pod range.",
    ),
    optional(
        "node-mask-ipv6",
        Integer,
        "The same for IPv6. The default is 64 where the range allows it, and otherwise the whole byte that gives at most 65,536 nodes.",
    ),
    default(
        "node-ports",
        Text,
        r#""30000-32767""#,
        "The ports of NodePort Services.",
    ),
    default(
        "cni",
        Choice(&["bridge", "none"]),
        r#""bridge""#,
        "`bridge` serves one node only. With `none`, bring a network plugin in `bootstrap.manifests`.",
    ),
    default(
        "kube-proxy",
        Choice(&["iptables", "nftables", "none"]),
        r#""iptables""#,
        "kube-proxy's mode.",
    ),
    default(
        "dns",
        Choice(&["coredns", "none"]),
        r#""coredns""#,
        "Whether CoreDNS is installed.",
    ),
];

const MACHINE: &[Key] = &[
    default(
        "arch",
        Choice(&["amd64", "arm64"]),
        r#""amd64""#,
        "The processor architecture.",
    ),
    optional(
        "labels",
        Named(&Scalar),
        "Node labels. The control plane sets those that a kubelet may not.",
    ),
    optional(
        "taints",
        TEXTS,
        "Taints to register with, as `key[=value]:Effect`.",
    ),
    optional("vars", Foreign, "Values for templates, as `node.vars`."),
];

const NODE: &[Key] = &[
    required("role", ROLE, "What the node runs."),
    required(
        "address",
        TEXTS,
        "The node's IP address; one of each family for dual stack; or `auto`, for `firstboot`.",
    ),
    default(
        "schedulable",
        Bool,
        "false",
        "Lets a control-plane node run workloads.",
    ),
];

const POOL: &[Key] = &[
    default(
        "token-validity",
        Text,
        r#""7d""#,
        "How long the pool's archive can join nodes. Its token can join under any node name.",
    ),
    required(
        "serving-certs",
        Choice(&["approver", "unverified"]),
        "`approver`: the cluster runs an approver of kubelet serving certificates. `unverified`: the API server verifies no kubelet.",
    ),
];

const USER: &[Key] = &[
    optional("groups", TEXTS, "The user's groups."),
    optional(
        "validity",
        Text,
        "How long the user's certificate lasts. The default is `pki.cert-validity`.",
    ),
];

const IMPORTED_CA: Shape = Table(&[&[
    required(
        "cert",
        File,
        "The CA's certificate in PEM, optionally with its parents.",
    ),
    required(
        "key",
        File,
        "Its RSA, P-256 or P-384 key in PEM, not encrypted.",
    ),
]]);

const AUTHORITIES: &[Key] = &[
    optional(
        "kubernetes",
        IMPORTED_CA,
        "Signs the certificates of the API server, kubelets and users.",
    ),
    optional(
        "etcd",
        IMPORTED_CA,
        "Signs the certificates of etcd and its clients.",
    ),
    optional(
        "front-proxy",
        IMPORTED_CA,
        "Signs the aggregator's client certificate.",
    ),
];

const PKI: &[Key] = &[
    default(
        "ca-validity",
        Text,
        r#""10y""#,
        "How long new CAs last. The lock fixes it at the first build and at `rotate`.",
    ),
    default(
        "cert-validity",
        Text,
        r#""1y""#,
        "How long other certificates last, from their issue time in the lock.",
    ),
    optional(
        "service-account-key",
        File,
        "An existing RSA or ECDSA key that signs service-account tokens.",
    ),
    optional(
        "ca",
        Table(&[AUTHORITIES]),
        "Existing root or intermediate CAs, used in place of derived ones.",
    ),
];

const HOST: &[Key] = &[
    default(
        "bin-dir",
        Text,
        r#""/usr/local/bin""#,
        "Where nodes keep the kubelet, kubectl and kubebale's scripts.",
    ),
    default(
        "cni-bin-dir",
        Text,
        r#""/opt/cni/bin""#,
        "Where nodes keep CNI plugins.",
    ),
    optional(
        "units",
        Named(&Bool),
        "Units of the host, or of `files`, that start with `kubebale.target`.",
    ),
    default(
        "ca-dirs",
        TEXTS,
        r#"["/etc/ssl/certs", "/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs"]"#,
        "The node's CA folders, mounted into the API server and the controllers.",
    ),
];

const PROXY: &[Key] = &[
    optional("http", Text, "The URL for `HTTP_PROXY`."),
    optional("https", Text, "The URL for `HTTPS_PROXY`."),
    optional(
        "no-proxy",
        TEXTS,
        "More for `NO_PROXY`, which always holds the cluster's ranges and names.",
    ),
];

const CLOUD: &[Key] = &[
    required(
        "provider",
        Choice(&["openstack", "external"]),
        "`openstack` installs its cloud controller. With `external`, bring one in `bootstrap.manifests`.",
    ),
    optional(
        "config",
        File,
        "The provider's `cloud.conf`. It becomes the Secret `kube-system/cloud-config`.",
    ),
];

const IMAGES: &[Key] = &[
    default(
        "registry",
        Text,
        r#""registry.k8s.io""#,
        "`host[/prefix]` that nodes pull kubebale's images from. Each image keeps its path.",
    ),
    optional("api-server", Text, "The image of kube-apiserver."),
    optional(
        "controller-manager",
        Text,
        "The image of kube-controller-manager.",
    ),
    optional("scheduler", Text, "The image of kube-scheduler."),
    optional(
        "etcd",
        Text,
        "The image of etcd. Its flags follow the tag's version.",
    ),
    optional("kube-proxy", Text, "The image of kube-proxy."),
    optional("pause", Text, "The sandbox image."),
    optional("coredns", Text, "The image of CoreDNS."),
    optional("haproxy", Text, "The image of `prefer-local`'s proxy."),
    optional(
        "cloud-controller",
        Text,
        "The image of the provider's cloud controller.",
    ),
    optional(
        "allowed-registries",
        TEXTS,
        "If not empty, pods may use only images under these `host[/prefix]`es, and kubebale's own.",
    ),
];

const REGISTRY: &[Key] = &[
    optional(
        "ca",
        File,
        "A CA that containerd also trusts for this registry.",
    ),
    optional(
        "auth-file",
        File,
        "Credentials, in the form of docker's `config.json`.",
    ),
    optional(
        "mirrors",
        Named(&Text),
        "Upstream hosts that this registry mirrors, each with its path here, or `\"\"`.",
    ),
];

const BOOTSTRAP: &[Key] = &[optional(
    "manifests",
    Named(&List(&File)),
    "Files or glob patterns, applied in name order after the built-in manifests.",
)];

const API_SERVICE: &[Key] = &[required(
    "service",
    Text,
    "`namespace/name[:port]` of its Service. The Secret `<name>-serving-cert` there gets its certificate.",
)];

const PAYLOAD: &[Key] = &[
    default(
        "airgap",
        Bool,
        "false",
        "The build fails unless the bases hold the kubelet, kubectl and every image in use. `fetch` gets those not given here.",
    ),
    optional(
        "binaries",
        Named(&File),
        "Programs by name: a path or a URL. `{arch}` and `{version}` are replaced.",
    ),
    optional(
        "images",
        Named(&List(&File)),
        "OCI or docker archives (paths or glob patterns), or image references to `fetch`.",
    ),
];

pub const KEYS: &[Key] = &[
    required(
        "cluster",
        Table(&[CLUSTER]),
        "It holds `name` and `kubernetes`.",
    ),
    section(
        "local-proxy",
        &[LOCAL_PROXY],
        "The proxy of `api-access = \"prefer-local\"`.",
    ),
    section("network", &[NETWORK], "Address ranges and network add-ons."),
    required(
        "nodes",
        Named(&Table(&[NODE, MACHINE])),
        "Nodes by name, each with a `role` and an `address`.",
    ),
    optional(
        "pools",
        Named(&Table(&[POOL, MACHINE])),
        "Groups of unnamed workers that join by TLS bootstrap.",
    ),
    optional(
        "users",
        Named(&Table(&[USER])),
        "People and programs that get a kubeconfig in the admin archive.",
    ),
    section("pki", &[PKI], "Certificates and keys."),
    section(
        "host",
        &[HOST],
        "The layout of the nodes' operating system.",
    ),
    optional(
        "proxy",
        Table(&[PROXY]),
        "An HTTP proxy for containerd, the kubelet and the control plane.",
    ),
    optional("cloud", Table(&[CLOUD]), "An external cloud provider."),
    section("images", &[IMAGES], "Container images."),
    optional(
        "registries",
        Named(&Table(&[REGISTRY])),
        "containerd's settings for each registry host. They go into secret outputs only.",
    ),
    optional(
        "bootstrap",
        Table(&[BOOTSTRAP]),
        "What the control plane applies once it is ready.",
    ),
    optional(
        "api-services",
        Named(&Table(&[API_SERVICE])),
        "Extension API servers, by `version.group`.",
    ),
    section(
        "payload",
        &[PAYLOAD],
        "Binaries and images for the base outputs.",
    ),
];
