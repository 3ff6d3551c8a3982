//! The fifth stage: turns the plan's key references into keys and certificates. It alone sees root secrets.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;

use super::plan::{KeyRef, Leaf};
use crate::model::{Period, Trust};
use crate::pki::derive::{self, Label};
use crate::pki::signing::{self, Request};
use crate::pki::{Ca, Certificate, KeyPair, PrivateKey, RootSecret, stand_in, to_pem};
use crate::spec::Cluster;
use crate::store::{Lock, Root, Secrets};

/// Certificates start this much before their issue time, for nodes whose clocks are behind.
const BACKDATING: Period = Period::days(1);

pub struct Keyring<'a> {
    cluster: &'a str,
    secrets: &'a Secrets,
    root: &'a RootSecret,
    /// For each CA, all that are trusted. The first signs.
    authorities: BTreeMap<Ca, Vec<KeyPair>>,
    service_account_keys: Vec<PrivateKey>,
    /// The public ids of what signs and what is trusted, for the manifests.
    pub trust: BTreeMap<String, Trust>,
    /// What it signs reaches no node, so a file may be missing.
    pub is_for_review: bool,
}

impl<'a> Keyring<'a> {
    pub fn new(cluster: &'a Cluster, lock: &Lock, secrets: &'a Secrets) -> Result<Self> {
        let root = secrets.get(&lock.root.id)?;
        let mut keyring = Self {
            cluster: &cluster.name,
            secrets,
            root,
            authorities: BTreeMap::new(),
            service_account_keys: Vec::new(),
            trust: BTreeMap::new(),
            is_for_review: false,
        };
        // What stands in for an absent import follows that import's id, and no rotation.
        let absent = |name: &str| {
            let id = lock.imported.get(name);
            id.filter(|_| cluster.pki.absent.contains_key(name))
        };
        for ca in Ca::ALL {
            let trusted = match cluster.pki.imported.get(&ca) {
                Some(imported) => vec![imported.value.clone()],
                None if let Some(id) = absent(ca.name()) => vec![stand_in::authority(ca, id)?],
                None => lock
                    .trusted_roots()
                    .map(|root| keyring.derive_authority(ca, root))
                    .collect::<Result<_>>()?,
            };
            keyring.authorities.insert(ca, trusted);
        }
        let derived = |root: &Root| {
            Ok(derive::key(
                secrets.get(&root.id)?,
                keyring.label("service-account"),
            ))
        };
        keyring.service_account_keys = match &cluster.pki.service_account_key {
            Some(imported) => vec![imported.value.clone()],
            None if let Some(id) = absent("service-account") => vec![stand_in::key(id)],
            None => lock.trusted_roots().map(derived).collect::<Result<_>>()?,
        };
        keyring.trust = keyring.ids()?;
        Ok(keyring)
    }

    fn label<'b>(&'b self, purpose: &'b str) -> Label<'b> {
        Label {
            purpose,
            cluster: self.cluster,
            ..Label::default()
        }
    }

    fn derive_authority(&self, ca: Ca, root: &Root) -> Result<KeyPair> {
        let key = derive::key(
            self.secrets.get(&root.id)?,
            Label {
                kind: "ca",
                name: ca.name(),
                ..self.label("ca")
            },
        );
        let request = Request {
            common_name: &format!("{}-ca-{}", ca.name(), root.id),
            groups: &[],
            hosts: &[],
            usage: None,
            not_before: BACKDATING.before(root.created),
            not_after: root.expires,
            key: &key,
        };
        let certificate =
            Certificate::from_der(&signing::sign(&request, None)?).context("an unreadable CA")?;
        Ok(KeyPair {
            certificate,
            key,
            parents: Vec::new(),
        })
    }

    fn signer(&self, ca: Ca) -> &KeyPair {
        &self.authorities[&ca][0]
    }

    /// No leaf outlives its issuer.
    pub fn expiry(&self, leaf: &Leaf) -> Timestamp {
        let signer = self.signer(leaf.ca);
        let issuers = signer.parents.iter().chain([&signer.certificate]);
        issuers.fold(leaf.validity.after(leaf.owner.issued), |end, issuer| {
            end.min(issuer.not_after)
        })
    }

    /// An HMAC, because mirror pods show their annotations to anyone who can list them.
    pub fn checksum(&self, bytes: &[u8]) -> Result<String> {
        let key = derive::bytes(self.root, self.label("checksum"), 0);
        let mac = Hmac::<Sha256>::new_from_slice(key.as_ref())?.chain_update(bytes);
        Ok(hex::encode(&mac.finalize().into_bytes()[..16]))
    }

    fn ids(&self) -> Result<BTreeMap<String, Trust>> {
        let keys = self
            .service_account_keys
            .iter()
            .map(PrivateKey::id)
            .collect::<Result<_>>()?;
        let authorities = self.authorities.iter().map(|(ca, all)| {
            (
                ca.name().to_owned(),
                Trust::new(
                    all.iter()
                        .map(|pair| pair.certificate.authority_id())
                        .collect(),
                ),
            )
        });
        Ok(authorities
            .chain([("service-account".to_owned(), Trust::new(keys))])
            .collect())
    }

    pub fn issuer(&'a self) -> Issuer<'a> {
        Issuer {
            keyring: self,
            keys: BTreeMap::new(),
            starts: None,
            expires: None,
        }
    }
}

/// Issues for one output.
pub struct Issuer<'a> {
    pub keyring: &'a Keyring<'a>,
    /// A leaf's key is asked for twice: for its certificate, and for its own file.
    keys: BTreeMap<(String, String), PrivateKey>,
    /// When the last of the certificates issued so far, and of their issuers, becomes valid.
    pub starts: Option<Timestamp>,
    /// When the first of the certificates issued so far expires.
    pub expires: Option<Timestamp>,
}

impl Issuer<'_> {
    pub fn issue(&mut self, key: &KeyRef) -> Result<Vec<u8>> {
        let keyring = self.keyring;
        let text = match key {
            KeyRef::Trust(ca) => keyring.authorities[ca]
                .iter()
                .map(|pair| pair.certificate.to_pem())
                .collect(),
            KeyRef::TrustWithParents(ca) => keyring.authorities[ca]
                .iter()
                .map(KeyPair::chain_pem)
                .collect(),
            KeyRef::Signer(ca) => keyring.signer(*ca).certificate.to_pem(),
            KeyRef::SignerKey(ca) => keyring.signer(*ca).key.to_pem()?,
            KeyRef::Certificate(leaf) => self.certificate(leaf)?,
            KeyRef::PrivateKey(leaf) => self.key(leaf).to_pem()?,
            KeyRef::ServiceAccountKey => keyring.service_account_keys[0].to_pem()?,
            KeyRef::ServiceAccountTrust => {
                let public = |key: &PrivateKey| Ok(to_pem("PUBLIC KEY", &key.public_der()?));
                keyring
                    .service_account_keys
                    .iter()
                    .map(public)
                    .collect::<Result<_>>()?
            }
            KeyRef::EncryptionKey(root) => {
                return Ok(derive::bytes(
                    keyring.secrets.get(root)?,
                    keyring.label("encryption"),
                    0,
                )
                .to_vec());
            }
            KeyRef::Token { prefix, root, pool } => {
                let label = Label {
                    kind: pool.kind,
                    name: &pool.name,
                    issued: Some(pool.issued),
                    ..keyring.label("bootstrap-token")
                };
                format!(
                    "{prefix}{}",
                    derive::token(&derive::bytes(keyring.secrets.get(root)?, label, 0), 16)
                )
            }
            KeyRef::Given(key) => key.to_pem()?,
            KeyRef::Checksum(text) => keyring.checksum(text.as_bytes())?,
        };
        Ok(text.into_bytes())
    }

    fn key(&mut self, leaf: &Leaf) -> &PrivateKey {
        let (keyring, owner) = (self.keyring, &leaf.owner);
        let label = Label {
            kind: owner.kind,
            name: &owner.name,
            issued: Some(owner.issued),
            ..keyring.label(&leaf.purpose)
        };
        self.keys
            .entry((leaf.purpose.clone(), owner.name.clone()))
            .or_insert_with(|| derive::key(keyring.root, label))
    }

    fn certificate(&mut self, leaf: &Leaf) -> Result<String> {
        let (signer, not_after) = (self.keyring.signer(leaf.ca), self.keyring.expiry(leaf));
        self.expires = Some(self.expires.map_or(not_after, |known| known.min(not_after)));
        let not_before = BACKDATING.before(leaf.owner.issued);
        self.starts = self
            .starts
            .max(Some(not_before.max(signer.certificate.not_before)));
        let request = Request {
            common_name: &leaf.common_name,
            groups: &leaf.groups,
            hosts: &leaf.hosts,
            usage: Some(leaf.usage),
            not_before,
            not_after,
            key: self.key(leaf),
        };
        Ok(to_pem(
            "CERTIFICATE",
            &signing::sign(&request, Some((&signer.certificate, &signer.key)))?,
        ))
    }
}
