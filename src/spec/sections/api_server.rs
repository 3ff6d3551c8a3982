//! `[api-server]`.

use serde_json::Value as Json;

use super::documents::encryption_config;
use super::key_pair::leaf_pair;
use super::reader::At;
use super::tweaks::{Gates, KUBERNETES, POD, PROCESS, switches};
use crate::model::{Host, Name, Period, is_dns_name};
use crate::pki::KeyPair;
use crate::report::{Invalid, Sourced};
use crate::spec::tree::Value;
use crate::spec::tree::shape::Shape::{
    Bool, Choice, File, Foreign, Integer, List, Named, Switches, Table, Text,
};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, names, optional, required, section};

pub const SECTION: Key = section(
    "api-server",
    &[API_SERVER, PROCESS, KUBERNETES, POD],
    "Settings of kube-apiserver.",
);

const API_SERVER: &[Key] = &[
    default(
        "port",
        Integer,
        "6443",
        "The port that the API server listens on.",
    )
    .scope(Scope::Role)
    .in_base(),
    optional(
        "sans",
        TEXTS,
        "More DNS names and IP addresses for the API server's certificate.",
    ),
    default(
        "serving-certs",
        Choice(&names(&IS_SPLIT)),
        r#""single""#,
        "With `single`, one certificate has all the API server's names. With `split`, the external names, localhost and the service network each get their own, chosen by SNI.",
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
        "How long the API server keeps serving during a shutdown, after `/readyz` starts to fail.",
    ),
    optional(
        "anonymous",
        Choice(&names(&IS_HEALTH_ONLY)),
        "Which paths accept anonymous requests: only the health checks, or all. The default is `health` from Kubernetes 1.32 on, and `all` before that.",
    ),
    optional(
        "jwt",
        List(&Foreign),
        "OIDC authenticators, written as the `jwt` items of Kubernetes' AuthenticationConfiguration.",
    ),
    default(
        "encrypt",
        TEXTS,
        r#"["secrets"]"#,
        "The resources that are encrypted at rest.",
    )
    .scope(Scope::Role),
    optional(
        "encryption-config",
        File,
        "An EncryptionConfiguration to use instead of the generated one.",
    )
    .sensitive()
    .scope(Scope::Role),
    optional("admission", Table(&[ADMISSION]), "Admission plugins."),
    optional(
        "named-certs",
        Named(&Table(&[NAMED_CERT])),
        "Certificates from other CAs. The API server presents one to a client that asks for its name by SNI.",
    ),
];

const ADMISSION: &[Key] = &[
    optional(
        "plugins",
        Switches(&Bool),
        "Turns admission plugins on or off by name. The others keep their defaults.",
    ),
    optional(
        "config",
        Named(&Foreign),
        "Each plugin's configuration by the plugin's name, with the field names that Kubernetes uses.",
    ),
];

const NAMED_CERT: &[Key] = &[
    required(
        "cert",
        File,
        "The certificate in PEM, followed by its chain.",
    ),
    required("key", File, "Its key in PEM.").sensitive(),
    optional(
        "names",
        TEXTS,
        "The host names to present this certificate for. The default is the names in the certificate.",
    ),
];

const IS_SPLIT: [(&str, bool); 2] = [("single", false), ("split", true)];

const IS_HEALTH_ONLY: [(&str, bool); 2] = [("health", true), ("all", false)];

pub struct ApiServer {
    pub sans: Vec<Sourced<Host>>,
    pub split_certs: bool,
    pub cors_origins: Vec<Sourced<String>>,
    pub shutdown_delay: Sourced<Period>,
    /// Whether anonymous requests reach only the health paths. With `None`, the Kubernetes version decides.
    pub health_only: Option<Sourced<bool>>,
    pub jwt: Vec<Value>,
    pub plugins: Gates,
    pub plugin_configs: Vec<(Sourced<String>, Value)>,
    pub named_certs: Vec<NamedCert>,
}

impl ApiServer {
    pub(super) fn read(at: At<'_>) -> Self {
        let named_cert = |(name, at): (Sourced<&str>, At<'_>)| {
            let name = at.accept(name.origin, name.parse());
            let names = at.get("names").parse_all();
            Some(NamedCert {
                pair: leaf_pair(at, &names)?,
                name: name?,
                names,
            })
        };
        let config =
            |(name, config): (Sourced<&str>, At<'_>)| (name.map(str::to_owned), config.document());
        Self {
            sans: at.get("sans").parse_all(),
            split_certs: *at.get("serving-certs").choice_or(&IS_SPLIT, false),
            cors_origins: at.get("cors-origins").texts(),
            shutdown_delay: at.get("shutdown-delay").need(),
            health_only: at.get("anonymous").choice(&IS_HEALTH_ONLY),
            jwt: at
                .get("jwt")
                .items()
                .filter_map(At::value)
                .cloned()
                .collect(),
            plugins: switches(at.get("admission.plugins")),
            plugin_configs: at.get("admission.config").entries().map(config).collect(),
            named_certs: at
                .get("named-certs")
                .entries()
                .filter_map(named_cert)
                .collect(),
        }
    }
}

pub struct NamedCert {
    pub name: Sourced<Name>,
    pub pair: Sourced<KeyPair>,
    pub names: Vec<Sourced<Host>>,
}

impl NamedCert {
    /// Returns the names that the certificate is served for: those in the spec, or else those in the certificate.
    pub fn hosts(&self) -> Vec<Sourced<Host>> {
        let in_certificate = self
            .pair
            .certificate
            .names
            .iter()
            .filter_map(|name| Some(self.pair.origin.of(name.parse().ok()?)));
        if self.names.is_empty() {
            in_certificate.collect()
        } else {
            self.names.clone()
        }
    }
}

pub enum Encryption {
    /// The resources to encrypt under derived keys.
    Derived(Vec<String>),
    Given(Sourced<Json>),
}

impl Encryption {
    pub(super) fn read(at: At<'_>) -> Self {
        let resources = at.get("encrypt");
        let given = at.get("encryption-config");
        if resources.is_set_by_user() && given.present().is_some() {
            at.report.error(
                "conflict",
                &[resources.key(), given.key()],
                "`encryption-config` replaces this setting",
                "list the resources in that file",
            );
        }
        let resource = |text: &Sourced<String>| {
            at.accept(text.origin, parse_resource(text))
                .map(|name| name.value)
        };
        let derived = Self::Derived(resources.texts().iter().filter_map(resource).collect());
        given
            .parse_secret_file(encryption_config, super::stand_in::encryption)
            .map_or(derived, Self::Given)
    }
}

fn parse_resource(text: &str) -> Result<String, Invalid> {
    const UNSTORED: [&str; 3] = [
        "apiserveripinfo",
        "serviceipallocations",
        "servicenodeportallocations",
    ];
    let name = text.trim().to_lowercase();
    let (resource, group) = name.split_once('.').unwrap_or((&name, ""));
    let valid = match (resource, group) {
        (_, "extensions" | "events.k8s.io") => false,
        ("*", "" | "*") => name != "*",
        // The API server takes any name, so a singular would leave the resource in plain text.
        ("secret" | "configmap", "") => false,
        _ => is_dns_name(name.strip_prefix("*.").unwrap_or(&name)) && !UNSTORED.contains(&resource),
    };
    let fix =
        "write a plural with its group, as in `secrets`, `deployments.apps`, `*.apps` or `*.*`";
    if valid {
        Ok(name)
    } else {
        Err(Invalid::new(
            format!("{text:?} is not a resource that can be encrypted"),
            fix,
        ))
    }
}
