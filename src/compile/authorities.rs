//! Derives or imports the CAs of a build, with their keys, as a part of the issue stage.

use anyhow::{Context, Result, bail};

use crate::model::Period;
use crate::pki::derive::{self, Label};
use crate::pki::{Ca, Chain, KeyPair, PrivateKey, RootId, USER_CA_PREFIX, signing, stand_in};
use crate::spec::{Cluster, KeySource, User};
use crate::store::{Lock, Root, Secrets, Trusted};

/// Certificates start this much before their issue time, for nodes whose clocks are behind.
pub const BACKDATING: Period = Period::days(1);

pub struct Authorities<'a> {
    pub cluster: &'a Cluster,
    pub lock: &'a Lock,
    pub secrets: &'a Secrets,
    /// A review has only a stand-in secret, so no certificate from outside can match the keys that it derives.
    pub is_for_review: bool,
}

impl Authorities<'_> {
    /// Returns every key pair that is trusted for this CA. The first one signs.
    pub fn of(&self, ca: Ca) -> Result<Vec<KeyPair>> {
        let trusted = self.lock.trusted(&self.cluster.pki, ca.name());
        trusted.iter().map(|entry| self.one(ca, entry)).collect()
    }

    fn one(&self, ca: Ca, trusted: &Trusted<'_>) -> Result<KeyPair> {
        let root = trusted.root;
        match &trusted.source.value {
            KeySource::Derived => signing::authority(
                &ca.common_name(&root.id),
                self.key(ca, root)?,
                BACKDATING.before(root.created),
                root.expires,
            ),
            KeySource::Imported(pair) => Ok(KeyPair::clone(pair)),
            KeySource::Absent(_) => stand_in::authority(ca, trusted.id),
            KeySource::Certified { chain, .. } if self.is_for_review => {
                self.in_place_of(chain, ca, root)
            }
            KeySource::Certified { chain, file } => {
                let key = self.key(ca, root)?;
                if !chain.certificate.belongs_to(&key) {
                    bail!("{file} {}", self.mismatch(chain, ca, root)?);
                }
                Ok(KeyPair {
                    certificate: chain.certificate.clone(),
                    key,
                    parents: chain.parents.clone(),
                })
            }
            KeySource::Key(..) | KeySource::Awaited | KeySource::Withheld => {
                bail!("the {} CA comes from a file that was not read", ca.name())
            }
        }
    }

    fn key(&self, ca: Ca, root: &Root) -> Result<PrivateKey> {
        Ok(ca.derive_key(self.secrets.get(&root.id)?, &self.cluster.name))
    }

    /// Makes a review's stand-in for a certified CA. It has the dates of `chain`, and two stand-ins are equal exactly
    /// when the real CAs are.
    fn in_place_of(&self, chain: &Chain, ca: Ca, root: &Root) -> Result<KeyPair> {
        let certificate = &chain.certificate;
        let mut name = ca.common_name(&root.id);
        if !signing::is_named(certificate, &name) {
            name = format!("stand-in-{}-ca-{}", ca.name(), certificate.authority_id());
        }
        let ends = chain.parents.iter().map(|parent| parent.not_after);
        let end = ends.fold(certificate.not_after, Ord::min);
        signing::authority(&name, self.key(ca, root)?, certificate.not_before, end)
    }

    /// Explains whose key a certificate is for, when it does not match the key of `ca` under `root`.
    fn mismatch(&self, chain: &Chain, ca: Ca, root: &Root) -> Result<String> {
        let name = ca.name();
        let is_next_root = |id: &RootId| self.lock.step() == Some(1) && *id != self.lock.root.id;
        let flag = match self.lock.step() {
            Some(1) if !is_next_root(&root.id) => " --current",
            _ => "",
        };
        let request = format!(
            "name the certificate that your CA issued for the request from `kubebale csr --ca {name}{flag}`"
        );
        for id in self.lock.reading_roots() {
            let secret = self.secrets.get(id)?;
            let fits = |other: &Ca| {
                let key = other.derive_key(secret, &self.cluster.name);
                chain.certificate.belongs_to(&key)
            };
            match Ca::ALL.into_iter().find(fits) {
                None => {}
                Some(other) if other != ca => {
                    return Ok(format!(
                        "certifies the key of the {} CA, and not of the {name} CA: {request}",
                        other.name()
                    ));
                }
                Some(_) if is_next_root(id) && !self.lock.retired.contains(id) => {
                    return Ok(format!(
                        "certifies the {name} CA's next key, which signs nothing yet: name it as pki.ca.{name}.next.cert"
                    ));
                }
                Some(_) => {
                    return Ok(format!(
                        "certifies the {name} CA's key under the root {id}, and a rotation has changed that to {}: {request}",
                        root.id
                    ));
                }
            }
        }
        Ok(format!(
            "is for another key: {} does not match the {name} CA's key, which depends on the secret and the cluster's \
             name. Either {request}, or name the certificate's own `key`",
            chain.certificate.subject
        ))
    }

    /// Returns the CAs of a revocable user, one for each trusted root. The first one signs.
    pub fn of_user(&self, user: &User) -> Result<Vec<KeyPair>> {
        let since = self.lock.revocable.get(&*user.name);
        let since = *since.with_context(|| format!("the lock has no CA for {}", user.name))?;
        let issued = self.lock.issue_time(&format!("user-{}", user.name));
        let label = Label {
            purpose: "user-ca",
            cluster: &self.cluster.name,
            kind: "user",
            name: &user.name,
            issued: Some(since),
        };
        let under = |root: &Root| {
            let key = derive::key(self.secrets.get(&root.id)?, label);
            // The CA is not named after the user, because the API server shows its CAs' names to anyone who connects.
            let name = format!("{USER_CA_PREFIX}{}", key.id()?);
            let start = BACKDATING.before(since.min(issued));
            signing::authority(&name, key, start, user.validity.after(issued))
        };
        self.lock.trusted_roots().map(under).collect()
    }
}
