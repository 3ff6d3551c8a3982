//! When the certificates and the token of an archive are valid.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Bundle;
use super::fault::{Code, Fault};
use crate::model::{Manifest, date};
use crate::pki::{Certificate, USER_CA_PREFIX};

const RENEW: &str = "run `kubebale renew`";

/// The time in which all of an archive's credentials are valid.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Validity {
    pub starts: Option<Timestamp>,
    pub expires: Option<Timestamp>,
}

/// One certificate or token of an output. For a sealed output, one value stands for all of them.
pub struct Credential {
    output: String,
    what: String,
    /// The file that holds the certificate, unless it is a CA's.
    holder: Option<String>,
    fix: &'static str,
    validity: Validity,
}

impl Validity {
    pub fn of(credentials: &[Credential]) -> Self {
        let all = || credentials.iter().map(|credential| credential.validity);
        Self {
            starts: all().filter_map(|it| it.starts).max(),
            expires: all().filter_map(|it| it.expires).min(),
        }
    }

    /// A manifest has the dates only of what kubebale has issued.
    fn in_manifest(manifest: &Manifest) -> Self {
        let identity = manifest.identity.as_ref();
        Self {
            starts: identity.and_then(|identity| identity.starts),
            expires: identity.and_then(|identity| identity.expires),
        }
    }
}

impl Credential {
    pub fn all_in(bundle: &Bundle) -> Vec<Self> {
        let output = &bundle.manifest.output;
        let mut credentials = Vec::new();
        let mut all = bundle.certificates();
        // A revocable user's CA expires with that user's certificate, and the node does not need it.
        all.retain(|(_, it)| !(it.signs_certificates && it.subject.contains(USER_CA_PREFIX)));
        for (path, certificate) in &all {
            let ends_with = |(_, ca): &(String, Certificate)| {
                ca.not_after <= certificate.not_after && ca.has_issued(certificate)
            };
            credentials.push(Self {
                output: output.clone(),
                what: format!("the certificate {} in {path}", certificate.subject),
                holder: (!certificate.signs_certificates).then(|| path.clone()),
                fix: if certificate.signs_certificates {
                    "replace that CA"
                } else if all.iter().any(ends_with) {
                    "replace its CA, with which it ends"
                } else {
                    "run `kubebale renew`, or replace a file of your own"
                },
                validity: Validity {
                    starts: Some(certificate.not_before),
                    expires: Some(certificate.not_after),
                },
            });
        }
        // Only the manifest knows when a token expires.
        let mut token = Self::issued(&bundle.manifest);
        token.validity.starts = None;
        if (credentials.iter())
            .all(|credential| credential.validity.expires != token.validity.expires)
        {
            credentials.push(token);
        }
        credentials
    }

    /// Returns the certificates in one file that its holder presents to others.
    pub fn shown_from(bundle: &Bundle, path: &str) -> Vec<Self> {
        let mut all = Self::all_in(bundle);
        all.retain(|credential| credential.holder.as_deref() == Some(path));
        all
    }

    /// Stands for all that kubebale has issued for an output, with the dates from its manifest.
    pub fn issued(manifest: &Manifest) -> Self {
        Self {
            output: manifest.output.clone(),
            what: "its token or first credential".into(),
            holder: None,
            fix: RENEW,
            validity: Validity::in_manifest(manifest),
        }
    }

    /// Narrows the validity to what `seal` saw in the archive's certificates. No signature covers those dates, so they
    /// may never widen it.
    pub fn within(mut self, seen: Validity) -> Self {
        let validity = &mut self.validity;
        validity.starts = validity.starts.max(seen.starts);
        validity.expires = validity.expires.into_iter().chain(seen.expires).min();
        self
    }

    /// Returns the faults of a credential that is not valid all the time from `now` to `until`.
    pub fn faults(&self, now: Timestamp, until: Timestamp) -> impl Iterator<Item = Fault> {
        let Self {
            output, what, fix, ..
        } = self;
        let early = self.validity.starts.filter(|start| *start > now);
        let early = early.map(|start| {
            Code::NotYetValid.because(format!(
                "{output}: {what} is not valid until {start}: check the clock"
            ))
        });
        let late = self.validity.expires.filter(|end| *end <= until);
        let late = late.map(|end| {
            let (code, verb) = if end <= now {
                (Code::Expired, "expired")
            } else {
                (Code::Expiring, "expires")
            };
            code.because(format!(
                "{output}: {what} {verb} on {}: {fix}, and build again",
                date(end)
            ))
        });
        early.into_iter().chain(late)
    }
}
