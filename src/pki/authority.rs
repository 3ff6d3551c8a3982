//! The cluster's three CAs, and a certificate together with its key.

use super::{Certificate, PrivateKey};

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
}

/// A certificate with the key that belongs to it.
#[derive(Clone)]
pub struct KeyPair {
    pub certificate: Certificate,
    pub key: PrivateKey,
    /// The file's other certificates.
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
