//! Where each of the three CAs and the service-account key comes from, now and after a rotation.

use super::key_pair::key_pair;
use super::reader::At;
use super::stand_in;
use crate::pki::{Ca, Certificate, Chain, KeyPair, PrivateKey};
use crate::report::{Invalid, Origin, Sourced};

/// Locks and manifests list the service-account key under this name, beside the CAs.
pub const SERVICE_ACCOUNT: &str = "service-account";

/// This stands in for the id of a signer that derives from a root secret alone.
pub const DERIVED: &str = "derived";

pub enum KeySource {
    Derived,
    /// The key is derived, and another authority has certified it.
    Certified {
        chain: Box<Chain>,
        file: String,
    },
    /// The spec names a certificate from another authority, but it was not read.
    Awaited,
    Imported(Box<KeyPair>),
    /// An imported service-account key, and its id.
    Key(PrivateKey, String),
    /// A review lacks the imported key. These are the ids of the certificates that it does have.
    Absent(Vec<String>),
    /// The imported key was not read, because the build is public or an error has been reported.
    Withheld,
}

pub struct Signer {
    /// The source that the spec names outside `next`.
    pub current: Sourced<KeySource>,
    /// The source that `rotate` moves the signer to.
    pub next: Option<Sourced<KeySource>>,
}

static FROM_THE_ROOT: Sourced<KeySource> = Sourced {
    value: KeySource::Derived,
    origin: Origin::Default,
};

impl KeySource {
    /// Returns a CA's certificate, and the others in its file.
    pub fn certificates(&self) -> Option<(&Certificate, &[Certificate])> {
        match self {
            Self::Certified { chain, .. } => Some((&chain.certificate, &chain.parents)),
            Self::Imported(pair) => Some((&pair.certificate, &pair.parents)),
            _ => None,
        }
    }

    pub fn is_derived(&self) -> bool {
        matches!(self, Self::Derived)
    }

    pub fn is_certified(&self) -> bool {
        matches!(self, Self::Certified { .. } | Self::Awaited)
    }

    /// Returns each id that the lock may have for this source. With no ids, it may be any imported key.
    fn ids(&self) -> Vec<String> {
        match self {
            Self::Derived => vec![DERIVED.into()],
            Self::Certified { chain, .. } => vec![chain.certificate.authority_id()],
            Self::Imported(pair) => vec![pair.certificate.authority_id()],
            Self::Key(_, id) => vec![id.clone()],
            Self::Absent(ids) => ids.clone(),
            Self::Awaited | Self::Withheld => Vec::new(),
        }
    }

    fn is_surely(&self, id: &str) -> bool {
        self.ids().iter().any(|known| known == id)
    }

    fn may_be(&self, id: &str) -> bool {
        self.is_surely(id) || (self.ids().is_empty() && id != DERIVED)
    }

    /// Returns the id for the lock. An import without its key is taken for the recorded one, unless its certificates
    /// say otherwise.
    pub fn id(&self, recorded: Option<&str>) -> String {
        let recorded = recorded.filter(|id| self.may_be(id)).map(str::to_owned);
        let id = recorded.or(self.ids().into_iter().next());
        id.unwrap_or("unknown".into())
    }
}

impl Signer {
    fn sources(&self) -> impl Iterator<Item = &Sourced<KeySource>> {
        std::iter::once(&self.current).chain(&self.next)
    }

    pub fn is_unread(&self) -> bool {
        self.sources()
            .any(|source| matches!(source.value, KeySource::Awaited | KeySource::Withheld))
    }

    /// Finds the source that an id in the lock stands for. A derived source need not be in the spec.
    pub fn find(&self, id: &str) -> Option<&Sourced<KeySource>> {
        let mut all = self.sources().chain([&FROM_THE_ROOT]);
        all.find(|source| source.is_surely(id))
            .or_else(|| self.sources().find(|source| source.may_be(id)))
    }

    /// Whether the lock's `id` stands for `next`.
    pub fn is_next(&self, id: &str) -> bool {
        let both = self.find(id).zip(self.next.as_ref());
        both.is_some_and(|(found, next)| std::ptr::eq(found, next))
    }

    pub(super) fn authority(ca: Ca, at: At<'_>) -> Self {
        let next = at.get("next");
        let has_next = !next.is_absent() && !at.is_rejected();
        Self::new(
            authority(ca, at),
            has_next.then(|| authority(ca, next)),
            next,
        )
    }

    pub(super) fn service_account(key: At<'_>, next: At<'_>) -> Self {
        let after = (!next.is_absent()).then(|| service_account(next.get("key"), next.origin()));
        Self::new(service_account(key, key.origin()), after, next)
    }

    fn new(current: Sourced<KeySource>, next: Option<Sourced<KeySource>>, at: At<'_>) -> Self {
        let is_known = !matches!(current.value, KeySource::Derived | KeySource::Absent(_));
        let is_same =
            |next: &Sourced<KeySource>| !current.ids().is_empty() && current.ids() == next.ids();
        if is_known && next.as_ref().is_some_and(is_same) {
            at.refuse(
                "this is the very key that it would replace",
                "take it out. A certificate that was renewed for the same key replaces the file of `cert`",
            );
        }
        Self { current, next }
    }
}

fn service_account(key: At<'_>, origin: Origin) -> Sourced<KeySource> {
    if key.is_absent() {
        return origin.of(KeySource::Derived);
    }
    if key.is_passed_over() {
        return key.origin().of(KeySource::Absent(Vec::new()));
    }
    let known = |key: Sourced<PrivateKey>| {
        let id = key.id().ok()?;
        Some(KeySource::Key(key.value, id))
    };
    let source = key.parse_file(PrivateKey::from_pem).and_then(known);
    key.origin().of(source.unwrap_or(KeySource::Withheld))
}

fn authority(ca: Ca, at: At<'_>) -> Sourced<KeySource> {
    let cert = at.get("cert");
    let key = at.get("key");
    let source = match (cert.is_absent(), key.is_absent()) {
        (true, true) => return at.origin().of(KeySource::Derived),
        (true, false) => {
            let fix = "name the CA's certificate as well";
            let message = "`key` needs `cert`";
            at.report
                .error("missing-key", &[key.origin()], message, fix);
            KeySource::Withheld
        }
        (false, true) => certified(ca, cert).unwrap_or(KeySource::Awaited),
        (false, false) if key.is_passed_over() => {
            let certificates = stand_in::certificates_beside(cert);
            let ids = certificates.iter().flatten().map(Certificate::authority_id);
            KeySource::Absent(ids.collect())
        }
        (false, false) => match key_pair(at) {
            Some(pair) => KeySource::Imported(pair.value.into()),
            None => KeySource::Withheld,
        },
    };
    if let Some((certificate, _)) = source.certificates()
        && !certificate.signs_certificates
    {
        cert.refuse(
            format!(
                "{} is not a CA certificate, so it may not sign",
                certificate.subject
            ),
            "use one with `CA:TRUE` and the key usage `keyCertSign`",
        );
    }
    cert.origin().of(source)
}

fn certified(ca: Ca, cert: At<'_>) -> Option<KeySource> {
    let file = cert.private_file()?;
    // DER starts with a SEQUENCE of more than 127 bytes, and no text starts that way.
    let chain = match *file.bytes {
        [0x30, 0x81..=0x84, ..] => Chain::from_der(&file.bytes),
        _ => Chain::from_pem(&cert.accept(file.origin, file.text())?),
    };
    let named = |why: Invalid| Invalid::new(format!("{} {}", file.name, why.problem), why.fix);
    let chain = cert.accept(file.origin, chain.map_err(named))?.value;

    // Only a build can compare the keys. But if the authority kept the requested name, a mix-up shows without the
    // secret.
    let name = chain.certificate.common_name.as_deref();
    if let Some(other) = name
        .and_then(Ca::of_common_name)
        .filter(|other| *other != ca)
    {
        let message = format!(
            "{} certifies the key of the {} CA, and not of the {} CA",
            file.name,
            other.name(),
            ca.name()
        );
        let fix = format!(
            "name the certificate that your CA issued for the request from `kubebale csr --ca {}`",
            ca.name()
        );
        cert.report
            .error("key-mismatch", &[file.origin], message, fix);
        return None;
    }
    Some(KeySource::Certified {
        chain: chain.into(),
        file: file.name,
    })
}
