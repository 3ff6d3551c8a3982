//! The contents of planned files. They refer to keys without holding them, since only the issue stage has the keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use crate::format::{Template, UserTemplate};
use crate::model::{Endpoint, Host, Period};
use crate::pki::{Ca, PrivateKey, RootId, Usage};
use crate::report::Origin;
use crate::spec::Value;
use crate::sys::disk;

/// The planned files of one output, keyed by path.
pub type Files = BTreeMap<String, File>;

/// Turns a path on a node into the same file's path in an archive.
pub fn in_archive(path: &str) -> String {
    path.trim_start_matches('/').to_owned()
}

#[derive(Clone)]
pub struct File {
    pub content: Content,
    pub mode: u32,
    pub origin: Origin,
}

#[derive(Clone)]
pub enum Content {
    Bytes(Arc<[u8]>),
    Key(KeyRef),
    /// One YAML document, whose values rules can trace.
    Document(Value),
    /// YAML documents, with the places in them that keys go into.
    Objects(Vec<Json>, Vec<Fill>),
    Template(Template, Json),
    /// A template that is known to render with these variables. The result is not kept, since it differs for each
    /// node.
    UserTemplate(UserTemplate, Arc<Json>),
    Toml(Json),
    /// The content of a file that was not read, or that has a fault. The rest of the plan can be checked, but this
    /// cannot be rendered.
    Withheld,
}

impl Content {
    /// A file for a script to source.
    pub fn shell_variables(all: Json) -> Self {
        Self::Template(Template::SHELL_VARIABLES, json!({ "all": all }))
    }

    /// The text of one of the user's own files.
    pub fn user_text(&self) -> Option<String> {
        match self {
            Self::Bytes(bytes) => disk::text(bytes).ok(),
            Self::UserTemplate(template, variables) => template.render(variables).ok(),
            _ => None,
        }
    }

    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Bytes(text.as_ref().as_bytes().into())
    }
}

/// The place where a key goes, as a JSON pointer that starts with the document's index.
#[derive(Clone)]
pub struct Fill {
    pub pointer: String,
    pub key: KeyRef,
    pub base64: bool,
}

impl KeyRef {
    pub fn base64_at(self, pointer: impl Into<String>) -> Fill {
        Fill {
            pointer: pointer.into(),
            key: self,
            base64: true,
        }
    }

    pub fn text_at(self, pointer: impl Into<String>) -> Fill {
        Fill {
            base64: false,
            ..self.base64_at(pointer)
        }
    }
}

#[derive(Clone)]
pub enum KeyRef {
    /// Every trusted certificate of a CA.
    Trust(Ca),
    /// The trusted certificates and an imported CA's parents, for OpenSSL, which needs a chain up to a root. This is
    /// never used to verify clients.
    TrustWithParents(Ca),
    /// The trusted certificates of the Kubernetes CA and of each revocable user's CA.
    ClientTrust,
    /// The certificate with which a CA signs now.
    Signer(Ca),
    SignerKey(Ca),
    Certificate(Arc<Leaf>),
    PrivateKey(Arc<Leaf>),
    ServiceAccountKey,
    ServiceAccountTrust,
    EncryptionKey(RootId),
    /// The secret half of a pool's bootstrap token, after `prefix`.
    Token {
        prefix: String,
        root: RootId,
        pool: Owner,
    },
    /// A private key that the user has supplied.
    Given(Arc<PrivateKey>),
    /// A generated value of one of an appliance's Secrets, named `namespace/name/key`.
    Password(String),
    /// An HMAC of this text.
    Checksum(String),
}

/// The owner of a key. The key is derived from all of these fields, including the issue time.
#[derive(Clone, Debug)]
pub struct Owner {
    pub kind: &'static str,
    pub name: String,
    pub issued: Timestamp,
}

/// Describes a certificate that is yet to be issued.
#[derive(Clone, Debug)]
pub struct Leaf {
    /// The purpose tells the keys of one owner apart. It is part of the stored format.
    pub purpose: String,
    pub owner: Owner,
    pub validity: Period,
    pub ca: Ca,
    pub usage: Usage,
    pub common_name: String,
    pub groups: Vec<String>,
    pub hosts: Vec<Host>,
}

impl Leaf {
    pub fn under(self, ca: Ca) -> Self {
        Self { ca, ..self }
    }

    pub fn in_groups(self, groups: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            groups: groups.into_iter().map(|group| group.to_string()).collect(),
            ..self
        }
    }

    pub fn serving(self, usage: Usage, hosts: impl IntoIterator<Item = Host>) -> Self {
        let hosts: std::collections::BTreeSet<Host> = hosts.into_iter().collect();
        Self {
            usage,
            hosts: hosts.into_iter().collect(),
            ..self
        }
    }

    /// A kubeconfig that embeds this certificate.
    pub fn kubeconfig(self, cluster: &str, server: &Endpoint) -> Content {
        let config = kubeconfig(
            cluster,
            &self.common_name,
            json!({ "server": server.url() }),
            json!({}),
        );
        let leaf = Arc::new(self);
        let fills = vec![
            KeyRef::Trust(Ca::Kubernetes)
                .base64_at("/0/clusters/0/cluster/certificate-authority-data"),
            KeyRef::Certificate(leaf.clone()).base64_at("/0/users/0/user/client-certificate-data"),
            KeyRef::PrivateKey(leaf).base64_at("/0/users/0/user/client-key-data"),
        ];
        Content::Objects(vec![config], fills)
    }
}

pub fn kubeconfig(cluster_name: &str, user_name: &str, cluster: Json, user: Json) -> Json {
    let context = format!("{user_name}@{cluster_name}");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": cluster_name, "cluster": cluster }],
        "users": [{ "name": user_name, "user": user }],
        "contexts": [{ "name": context, "context": { "cluster": cluster_name, "user": user_name } }],
        "current-context": context,
    })
}
