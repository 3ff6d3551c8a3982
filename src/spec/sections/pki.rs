//! `[pki]`.

use std::collections::BTreeMap;

use super::reader::At;
use super::signers::{KeySource, SERVICE_ACCOUNT, Signer};
use super::stand_in;
use crate::model::{Host, Period};
use crate::pki::{Ca, Certificate, KeyPair, PrivateKey};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::load::key::{Key, Scope, default, optional, section};
use crate::spec::load::shape::Shape;
use crate::spec::load::shape::Shape::{File, Table, Text};

pub const SECTION: Key = section("pki", &[PKI], "Certificates and keys.").scope(Scope::Cluster);

const PKI: &[Key] = &[
    default(
        "ca-validity",
        Text,
        r#""10y""#,
        "How long new CAs last. The lock fixes it at the first build and at `rotate`.",
    ),
    default(
        "cert-validity",
        Text,
        r#""1y""#,
        "How long people's certificates last, from their issue time in the lock.",
    ),
    optional(
        "node-validity",
        Text,
        "How long nodes' certificates last, though none outlives its CA. The default is `cert-validity`.",
    ),
    optional(
        "service-account-key",
        File,
        "An existing RSA or ECDSA key that signs service-account tokens.",
    )
    .sensitive(),
    optional(
        "service-account-next",
        Table(&[&[optional(
            "key",
            File,
            "Another existing key. Without it, a derived one.",
        )
        .sensitive()]]),
        "What `rotate` moves the service-account key to: `{}` for a derived one.",
    ),
    optional(
        "ca",
        Table(&[AUTHORITIES]),
        "CAs that are imported, or that another authority certifies.",
    ),
];

const AUTHORITIES: &[Key] = &[
    optional(
        "kubernetes",
        IMPORTED_CA,
        "Signs the certificates of the API server, kubelets and users.",
    ),
    optional(
        "etcd",
        IMPORTED_CA,
        "Signs the certificates of etcd and its clients.",
    ),
    optional(
        "front-proxy",
        IMPORTED_CA,
        "Signs the aggregator's client certificate.",
    ),
];

const IMPORTED_CA: Shape = Table(&[
    CERT_AND_KEY,
    &[optional(
        "next",
        Table(&[CERT_AND_KEY]),
        "What `rotate` moves this CA to: `{}` for a derived one.",
    )],
]);

const CERT_AND_KEY: &[Key] = &[
    optional(
        "cert",
        File,
        "The CA's certificate, optionally with its parents. Without `key`, the answer to `kubebale csr`.",
    ),
    optional(
        "key",
        File,
        "Its RSA, P-256 or P-384 key in PEM, not encrypted.",
    )
    .sensitive(),
];

pub struct Pki {
    pub ca_validity: Sourced<Period>,
    pub cert_validity: Sourced<Period>,
    /// The value from the spec, if any. [`Self::node_life`] falls back to the default.
    pub node_validity: Option<Sourced<Period>>,
    /// The three CAs and the service-account key, by their names in the lock.
    pub signers: BTreeMap<&'static str, Signer>,
}

impl Pki {
    pub(super) fn read(at: At<'_>) -> Self {
        let mut signers = BTreeMap::new();
        for ca in Ca::ALL {
            signers.insert(
                ca.name(),
                Signer::authority(ca, at.get("ca").get(ca.name())),
            );
        }
        let tokens = Signer::service_account(
            at.get("service-account-key"),
            at.get("service-account-next"),
        );
        signers.insert(SERVICE_ACCOUNT, tokens);
        Self {
            ca_validity: validity(at.get("ca-validity")),
            cert_validity: validity(at.get("cert-validity")),
            node_validity: at.get("node-validity").present().map(validity),
            signers,
        }
    }

    /// Returns the validity of every certificate that is issued into a node's or a pool's archive.
    pub fn node_life(&self) -> Period {
        *self.node_validity.unwrap_or(self.cert_validity)
    }

    /// Whether the spec names an answer to `csr` that could not be read.
    pub fn awaits_certificate(&self) -> bool {
        let mut all = self.signers.values();
        all.any(|signer| matches!(signer.own.value, KeySource::Awaited))
    }
}

/// Reads a key pair like [`key_pair`]. In a review, a pair for `names` stands in for one whose key is absent.
pub(super) fn leaf_pair(at: At<'_>, names: &[Sourced<Host>]) -> Option<Sourced<KeyPair>> {
    if at.get("key").is_passed_over() {
        return stand_in::key_pair(at, names);
    }
    key_pair(at)
}

/// Reads the files that the keys `cert` and `key` name.
pub(super) fn key_pair(at: At<'_>) -> Option<Sourced<KeyPair>> {
    let certificates = at.get("cert").parse_file(Certificate::all_from_pem);
    let key = at.get("key").parse_file(PrivateKey::from_pem)?;
    let Sourced {
        value: mut parents,
        origin,
    } = certificates?;
    let Some(own) = parents
        .iter()
        .position(|certificate| certificate.belongs_to(&key))
    else {
        let message = format!(
            "the key {} does not match the certificate {}",
            at.get("key").text()?,
            at.get("cert").text()?
        );
        at.report.error(
            "key-mismatch",
            &[key.origin, origin],
            message,
            "name the key that it was issued for",
        );
        return None;
    };
    let certificate = parents.remove(own);
    let file = at.get("cert").text()?;
    let named = |why: Invalid| Invalid::new(format!("{file} {}", why.problem), why.fix);
    let verified = crate::pki::Chain::verify(&certificate, &parents);
    at.accept(origin, verified.map_err(named))?;
    Some(origin.of(KeyPair {
        certificate,
        key: key.value,
        parents,
    }))
}

pub(super) fn validity(at: At<'_>) -> Sourced<Period> {
    let period = at.need::<Period>();
    if *period >= Period::HOUR {
        return period;
    }
    let why = Invalid::new(
        "this is shorter than an hour",
        "write one like `12h`, `30d` or `1y`: `m` means minutes",
    );
    at.report.invalid(period.origin, why);
    Origin::Rejected.of(Period::days(365))
}
