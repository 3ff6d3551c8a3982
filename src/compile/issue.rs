//! The fifth stage turns the plan's key references into keys and certificates. No other stage sees the root secrets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;

use super::authorities::{Authorities, BACKDATING};
use super::plan::{KeyRef, Leaf};
use crate::model::Trust;
use crate::pki::derive::{self, Label};
use crate::pki::signing::{self, Request};
use crate::pki::{Ca, KeyPair, PrivateKey, RootSecret, Usage, stand_in, to_pem};
use crate::spec::{Cluster, KeySource, SERVICE_ACCOUNT};
use crate::store::{Lock, Secrets, Trusted};

pub struct Keyring<'a> {
    cluster: &'a str,
    secrets: &'a Secrets,
    root: &'a RootSecret,
    /// The trusted key pairs of each CA. The first one signs.
    authorities: BTreeMap<Ca, Vec<KeyPair>>,
    /// The CAs whose certificate was issued by an outside authority.
    certified: BTreeSet<Ca>,
    /// The trusted CAs of each revocable user. The first one signs.
    user_authorities: BTreeMap<&'a str, Vec<KeyPair>>,
    service_account_keys: Vec<PrivateKey>,
    /// The public ids of what signs and what is trusted, for the manifests.
    pub trust: BTreeMap<String, Trust>,
    /// What a review signs reaches no node, so a review may lack a file.
    pub is_for_review: bool,
}

impl<'a> Keyring<'a> {
    pub fn new(
        cluster: &'a Cluster,
        lock: &Lock,
        secrets: &'a Secrets,
        is_for_review: bool,
    ) -> Result<Self> {
        let mut keyring = Self {
            cluster: &cluster.name,
            secrets,
            root: secrets.get(&lock.root.id)?,
            authorities: BTreeMap::new(),
            certified: BTreeSet::new(),
            user_authorities: BTreeMap::new(),
            service_account_keys: Vec::new(),
            trust: BTreeMap::new(),
            is_for_review,
        };
        let authorities = Authorities {
            cluster,
            lock,
            secrets,
            is_for_review,
        };
        for ca in Ca::ALL {
            keyring.authorities.insert(ca, authorities.of(ca)?);
            let trusted = lock.trusted(&cluster.pki, ca.name());
            if trusted
                .first()
                .is_some_and(|signer| signer.source.is_certified())
            {
                keyring.certified.insert(ca);
            }
        }
        for user in cluster.users.iter().filter(|user| *user.revocable) {
            let user_cas = authorities.of_user(user)?;
            keyring.user_authorities.insert(&user.name, user_cas);
        }
        for trusted in lock.trusted(&cluster.pki, SERVICE_ACCOUNT) {
            let key = keyring.service_account_key(&trusted)?;
            keyring.service_account_keys.push(key);
        }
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

    fn service_account_key(&self, trusted: &Trusted<'_>) -> Result<PrivateKey> {
        Ok(match &trusted.source.value {
            KeySource::Derived => {
                let root = self.secrets.get(&trusted.root.id)?;
                derive::key(root, self.label("service-account"))
            }
            KeySource::Key(key, _) => key.clone(),
            KeySource::Absent(_) => stand_in::key(trusted.id),
            _ => bail!("the service-account key comes from a file that was not read"),
        })
    }

    fn signer(&self, ca: Ca) -> &KeyPair {
        &self.authorities[&ca][0]
    }

    fn signer_of(&self, leaf: &Leaf) -> &KeyPair {
        let user_cas = self.user_authorities.get(leaf.owner.name.as_str());
        match user_cas.filter(|_| leaf.owner.kind == "user") {
            Some(user_cas) => &user_cas[0],
            None => self.signer(leaf.ca),
        }
    }

    /// The ids of each revocable user's CAs.
    pub fn user_trust(&self) -> BTreeMap<String, Trust> {
        let all = self.user_authorities.iter();
        all.map(|(name, user_cas)| ((*name).to_owned(), trust_in(user_cas)))
            .collect()
    }

    /// Returns when a certificate expires, which is never later than its issuers do.
    pub fn expiry(&self, leaf: &Leaf) -> Timestamp {
        let signer = self.signer_of(leaf);
        let issuers = signer.parents.iter().chain([&signer.certificate]);
        issuers.fold(leaf.validity.after(leaf.owner.issued), |end, issuer| {
            end.min(issuer.not_after)
        })
    }

    /// The checksum is an HMAC, because mirror pods show their annotations to anyone who can list them.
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
        let authorities = self.authorities.iter();
        Ok(authorities
            .map(|(ca, all)| (ca.name().to_owned(), trust_in(all)))
            .chain([(SERVICE_ACCOUNT.to_owned(), Trust::new(keys))])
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

fn trust_in(authorities: &[KeyPair]) -> Trust {
    let ids = authorities
        .iter()
        .map(|pair| pair.certificate.authority_id());
    Trust::new(ids.collect())
}

/// Issues the keys and certificates of one output.
pub struct Issuer<'a> {
    pub keyring: &'a Keyring<'a>,
    /// The keys derived so far. Each is needed twice: for its certificate, and for its own file.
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
            KeyRef::ClientTrust => keyring.authorities[&Ca::Kubernetes]
                .iter()
                .chain(keyring.user_authorities.values().flatten())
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
            KeyRef::Password(name) => {
                let label = Label {
                    name,
                    ..keyring.label("password")
                };
                hex::encode(&derive::bytes(keyring.root, label, 0)[..16])
            }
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
        let (signer, not_after) = (self.keyring.signer_of(leaf), self.keyring.expiry(leaf));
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
        let der = signing::sign(&request, Some((&signer.certificate, &signer.key)))?;
        let mut text = to_pem("CERTIFICATE", &der);
        // The intermediates are appended for clients that know only the outside authority's root.
        if leaf.usage != Usage::Client && self.keyring.certified.contains(&leaf.ca) {
            let chain = std::iter::once(&signer.certificate).chain(&signer.parents);
            text.extend(
                chain
                    .filter(|certificate| !certificate.is_root())
                    .map(|certificate| certificate.to_pem()),
            );
        }
        Ok(text)
    }
}
