//! The keys that an overlay can set as well.

use super::{TEXTS, default, optional, required, section};
use crate::spec::load::shape::Key;
use crate::spec::load::shape::Shape::{
    self, Bool, Choice, File, Foreign, Integer, List, Named, Scalar, Switches, Table, Text,
};

const PROCESS: &[Key] = &[
    optional(
        "args",
        Switches(&List(&Scalar)),
        "Flags to set, without their dashes. A list repeats the flag.",
    ),
    optional("remove-args", TEXTS, "Flags to leave out."),
    optional(
        "add-arg-items",
        Named(&List(&Scalar)),
        "Items to add to a flag's comma list. `key=value` replaces the same key.",
    ),
    optional(
        "remove-arg-items",
        Named(&List(&Scalar)),
        "Items to take from a flag's comma list.",
    ),
    optional("env", Named(&Scalar), "Environment variables."),
];

const KUBERNETES: &[Key] = &[
    optional(
        "feature-gates",
        Switches(&Bool),
        "Gates for this component, over the top-level ones.",
    ),
    default("verbosity", Integer, "0", "The log level."),
];

const VOLUME: &[Key] = &[
    required("host-path", Text, "The path on the node."),
    optional(
        "mount-path",
        Text,
        "The path in the container. The default is `host-path`.",
    ),
    default("read-only", Bool, "true", "Whether the mount is read-only."),
    optional(
        "type",
        Choice(&[
            "DirectoryOrCreate",
            "Directory",
            "FileOrCreate",
            "File",
            "Socket",
            "CharDevice",
            "BlockDevice",
        ]),
        "What the kubelet expects at `host-path`. By default it checks nothing.",
    ),
];

const RESOURCES: &[Key] = &[
    optional(
        "requests",
        Named(&Scalar),
        "Quantities by resource, such as `cpu = \"500m\"`.",
    ),
    optional("limits", Named(&Scalar), "Quantities by resource."),
];

const POD: &[Key] = &[
    optional("labels", Named(&Scalar), "Labels of the pod."),
    optional("annotations", Named(&Scalar), "Annotations of the pod."),
    optional(
        "resources",
        Table(&[RESOURCES]),
        "The container's resources, over the default requests.",
    ),
    optional(
        "volumes",
        Named(&Table(&[VOLUME])),
        "Host paths to mount, by volume name.",
    ),
];

const ADMISSION: &[Key] = &[
    optional(
        "plugins",
        Switches(&Bool),
        "Plugins to turn on or off, over the defaults.",
    ),
    optional(
        "config",
        Named(&Foreign),
        "Each plugin's configuration, in upstream's field names.",
    ),
];

const NAMED_CERT: &[Key] = &[
    required(
        "cert",
        File,
        "The certificate in PEM, followed by its chain.",
    ),
    required("key", File, "Its key in PEM."),
    optional(
        "names",
        TEXTS,
        "The names to serve it for. The default is the certificate's own.",
    ),
];

const API_SERVER: &[Key] = &[
    default("port", Integer, "6443", "The port that it serves on."),
    optional(
        "sans",
        TEXTS,
        "More names and addresses for its certificate.",
    ),
    default(
        "serving-certs",
        Choice(&["single", "split"]),
        r#""single""#,
        "`split` gives external, localhost and service-network certificates, chosen by SNI.",
    ),
    optional(
        "cors-origins",
        TEXTS,
        "Regular expressions for the origins that browsers may call from.",
    ),
    default(
        "shutdown-delay",
        Text,
        r#""5s""#,
        "How long it goes on serving after `/readyz` starts to fail.",
    ),
    optional(
        "anonymous",
        Choice(&["health", "all"]),
        "The paths open to anonymous requests. The default is `health` from 1.32, and `all` before.",
    ),
    optional(
        "jwt",
        List(&Foreign),
        "OIDC authenticators, in upstream's field names.",
    ),
    default(
        "encrypt",
        TEXTS,
        r#"["secrets"]"#,
        "The resources that are encrypted at rest.",
    ),
    optional(
        "encryption-config",
        File,
        "An EncryptionConfiguration to use instead of the generated one.",
    ),
    optional("admission", Table(&[ADMISSION]), "Admission plugins."),
    optional(
        "named-certs",
        Named(&Table(&[NAMED_CERT])),
        "Other CAs' certificates, served by SNI name.",
    ),
];

const PROFILE: Shape = Choice(&[
    "default",
    "write-request-bodies",
    "all-request-bodies",
    "none",
]);

const AUDIT: &[Key] = &[
    default("profile", PROFILE, r#""default""#, "How much is logged."),
    optional(
        "groups",
        Named(&PROFILE),
        "A profile for each user group. For a user in several, the one that logs most holds.",
    ),
    optional(
        "rules",
        List(&Foreign),
        "Upstream policy rules, placed before the profile's.",
    ),
    optional(
        "policy",
        File,
        "A whole policy, instead of `profile`, `groups` and `rules`.",
    ),
    default(
        "path",
        Text,
        r#""/var/log/kubernetes/audit/audit.log""#,
        "The log file, or `-` for standard output.",
    ),
    default(
        "max-age-days",
        Integer,
        "30",
        "The age at which rotated logs are deleted; 0 for never.",
    ),
    default(
        "max-files",
        Integer,
        "10",
        "How many rotated logs are kept; 0 for all.",
    ),
    default(
        "max-size-mb",
        Integer,
        "200",
        "The size at which the log is rotated.",
    ),
    optional(
        "webhook",
        File,
        "A kubeconfig for a service that also receives the events.",
    ),
];

const TLS: &[Key] = &[
    default(
        "profile",
        Choice(&["old", "intermediate", "modern"]),
        r#""intermediate""#,
        "`old` allows TLS 1.0, `intermediate` 1.2 with AEAD ciphers, and `modern` 1.3 only.",
    ),
    optional(
        "min-version",
        Text,
        "`1.0` to `1.3`, or `VersionTLS12` and the like, over the profile's.",
    ),
    optional(
        "ciphers",
        TEXTS,
        "IANA names of TLS 1.2 cipher suites, in place of the profile's.",
    ),
];

const CONTROLLER_MANAGER: &[Key] = &[optional(
    "flex-volume-dir",
    Text,
    "The folder of FlexVolume drivers, mounted writable.",
)];

const EXTERNAL_ETCD: &[Key] = &[
    required("endpoints", TEXTS, "The members' client URLs."),
    required("ca", File, "The CA that signed their certificates."),
    required("cert", File, "The API server's client certificate."),
    required("key", File, "Its key."),
];

const ETCD: &[Key] = &[
    default(
        "data-dir",
        Text,
        r#""/var/lib/etcd""#,
        "Where members keep their data.",
    ),
    optional(
        "founders",
        TEXTS,
        "The nodes that start the etcd cluster. The default is the control-plane nodes of the first build.",
    ),
    optional(
        "external",
        Table(&[EXTERNAL_ETCD]),
        "An existing etcd cluster, instead of a member on each control-plane node.",
    ),
];

const KUBELET: &[Key] = &[
    optional("config", Foreign, "KubeletConfiguration fields."),
    optional(
        "unit",
        Named(&Switches(&List(&Scalar))),
        "More settings for `kubelet.service`, by section, in systemd's syntax.",
    ),
];

const KUBE_PROXY: &[Key] = &[optional(
    "config",
    Foreign,
    "KubeProxyConfiguration fields.",
)];

const CONTAINERD: &[Key] = &[
    default(
        "manage",
        Bool,
        "true",
        "`false` leaves the host's own `config.toml` alone.",
    ),
    optional(
        "config",
        Foreign,
        "Merged over the generated `config.toml`, which has `version = 2`: containerd 1.7 and 2 both read that.",
    ),
];

const FILE: &[Key] = &[
    optional("content", Text, "The file's text."),
    optional("source", File, "A file to copy, instead of `content`."),
    default("template", Bool, "false", "Whether it is a template."),
    default("mode", Text, r#""0644""#, "Its permissions, in octal."),
    default(
        "base",
        Bool,
        "false",
        "Puts it into the public base output. Its template then sees no node.",
    ),
];

const STATIC_POD: &[Key] = &[
    required("source", File, "A template of the Pod."),
    optional(
        "kubeconfig-groups",
        TEXTS,
        "Issues `/etc/kubernetes/<name>.conf` for the user `<name>` in these groups.",
    ),
];

pub const KEYS: &[Key] = &[
    optional(
        "feature-gates",
        Switches(&Bool),
        "Gates for every component, the kubelet and kube-proxy included.",
    ),
    section(
        "api-server",
        &[API_SERVER, PROCESS, KUBERNETES, POD],
        "kube-apiserver.",
    ),
    section("audit", &[AUDIT], "The API server's audit log."),
    section(
        "tls",
        &[TLS],
        "The TLS versions and ciphers of every server.",
    ),
    section(
        "controller-manager",
        &[CONTROLLER_MANAGER, PROCESS, KUBERNETES, POD],
        "kube-controller-manager.",
    ),
    section("scheduler", &[PROCESS, KUBERNETES, POD], "kube-scheduler."),
    section("etcd", &[ETCD, PROCESS, POD], "etcd."),
    section("kubelet", &[KUBELET, PROCESS, KUBERNETES], "The kubelet."),
    section("kube-proxy", &[KUBE_PROXY], "kube-proxy."),
    section("containerd", &[CONTAINERD], "containerd."),
    optional(
        "files",
        Named(&Table(&[FILE])),
        "More files for the nodes, by absolute path.",
    ),
    optional(
        "static-pods",
        Named(&Table(&[STATIC_POD])),
        "More static pods for each control-plane node.",
    ),
];
