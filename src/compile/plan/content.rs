//! Planned files. They refer to keys without holding them: only the issue stage has those.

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

/// By path.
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
    /// Known to render with these variables. Its text is not kept, since each node has its own.
    UserTemplate(UserTemplate, Arc<Json>),
    Toml(Json),
    /// From a file that was not read, or that has a fault. It can be checked around, and never rendered.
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

/// A key's place: a JSON pointer that starts with the document's index.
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
    /// Those and an imported CA's parents, for OpenSSL, which wants a chain up to a root. Never for clients.
    TrustWithParents(Ca),
    /// Those of the Kubernetes CA, and each revocable user's own.
    ClientTrust,
    /// The one that signs.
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
    /// One of the user's own.
    Given(Arc<PrivateKey>),
    /// A value of one of an appliance's own Secrets, by `namespace/name/key`.
    Password(String),
    /// An HMAC of this text.
    Checksum(String),
}

/// Whose a key is. With the issue time, this decides its derivation.
#[derive(Clone, Debug)]
pub struct Owner {
    pub kind: &'static str,
    pub name: String,
    pub issued: Timestamp,
}

/// A certificate as data.
#[derive(Clone, Debug)]
pub struct Leaf {
    /// Tells the keys of one owner apart. It is part of the stored format.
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
