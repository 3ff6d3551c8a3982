//! The cluster's three CAs, and a certificate together with its key.

use super::derive::{self, Label};
use super::{Certificate, PrivateKey, RootId, RootSecret};

/// The name of each revocable user's CA starts with this prefix.
pub const USER_CA_PREFIX: &str = "kubebale-user-ca-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ca {
    Kubernetes,
    Etcd,
    FrontProxy,
}

impl Ca {
    pub const ALL: [Self; 3] = [Self::Kubernetes, Self::Etcd, Self::FrontProxy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubernetes => "kubernetes",
            Self::Etcd => "etcd",
            Self::FrontProxy => "front-proxy",
        }
    }

    /// Returns the common name of the derived CA, which its signing request has too.
    pub fn common_name(self, root: &RootId) -> String {
        format!("{}-ca-{root}", self.name())
    }

    /// Finds the CA whose signing request has this common name.
    pub fn of_common_name(name: &str) -> Option<Self> {
        let (prefix, root) = name.rsplit_once("-ca-")?;
        let is_root = root.len() == 16 && root.bytes().all(|digit| digit.is_ascii_hexdigit());
        Self::ALL
            .into_iter()
            .find(|ca| is_root && ca.name() == prefix)
    }

    pub fn derive_key(self, root: &RootSecret, cluster: &str) -> PrivateKey {
        let label = Label {
            purpose: "ca",
            cluster,
            kind: "ca",
            name: self.name(),
            issued: None,
        };
        derive::key(root, label)
    }
}

/// A certificate with the key that belongs to it.
#[derive(Clone)]
pub struct KeyPair {
    pub certificate: Certificate,
    pub key: PrivateKey,
    /// The other certificates in the certificate's file.
    pub parents: Vec<Certificate>,
}

impl KeyPair {
    pub fn chain_pem(&self) -> String {
        std::iter::once(&self.certificate)
            .chain(&self.parents)
            .map(Certificate::to_pem)
            .collect()
    }
}
