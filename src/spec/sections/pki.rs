//! `[pki]`.

use std::collections::{BTreeMap, BTreeSet};

use super::reader::At;
use super::stand_in;
use crate::model::{Host, Period};
use crate::pki::{Ca, Certificate, KeyPair, PrivateKey};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::load::key::{Key, Scope, default, optional, required, section};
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
        "How long other certificates last, from their issue time in the lock.",
    ),
    optional(
        "service-account-key",
        File,
        "An existing RSA or ECDSA key that signs service-account tokens.",
    )
    .sensitive(),
    optional(
        "ca",
        Table(&[AUTHORITIES]),
        "Existing root or intermediate CAs, used in place of derived ones.",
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

const IMPORTED_CA: Shape = Table(&[&[
    required(
        "cert",
        File,
        "The CA's certificate in PEM, optionally with its parents.",
    ),
    required(
        "key",
        File,
        "Its RSA, P-256 or P-384 key in PEM, not encrypted.",
    )
    .sensitive(),
]]);

pub struct Pki {
    pub ca_validity: Sourced<Period>,
    pub cert_validity: Sourced<Period>,
    pub imported: BTreeMap<Ca, Sourced<KeyPair>>,
    pub service_account_key: Option<Sourced<PrivateKey>>,
    /// The CAs and the key that the spec names but that were not read, by their names in the lock.
    pub withheld: BTreeSet<&'static str>,
    /// Those of them whose keys a review lacks, each with the ids of the certificates that it has.
    pub absent: BTreeMap<&'static str, Vec<String>>,
}

impl Pki {
    pub(super) fn read(at: At<'_>) -> Self {
        let mut absent = BTreeMap::new();
        let import = |ca: Ca| {
            let at = at.get("ca").get(ca.name());
            if at.get("key").is_passed_over() {
                let certificates = stand_in::certificates_beside(at.get("cert"));
                let ids = certificates.iter().flatten().map(Certificate::authority_id);
                absent.insert(ca.name(), ids.collect());
                return None;
            }
            let pair = key_pair(at)?;
            if !pair.certificate.signs_certificates {
                let problem = format!("{} is not a CA certificate", pair.certificate.subject);
                at.get("cert").refuse(
                    problem,
                    "use one with `CA:TRUE` and the key usage `keyCertSign`",
                );
            }
            Some((ca, pair))
        };
        let imported: BTreeMap<_, _> = Ca::ALL.into_iter().filter_map(import).collect();
        let key = at.get("service-account-key");
        let service_account_key = if key.is_passed_over() {
            absent.insert("service-account", Vec::new());
            None
        } else {
            key.parse_file(PrivateKey::from_pem)
        };

        let mut withheld = BTreeSet::new();
        for ca in Ca::ALL {
            if !at.get("ca").get(ca.name()).is_absent() && !imported.contains_key(&ca) {
                withheld.insert(ca.name());
            }
        }
        if !key.is_absent() && service_account_key.is_none() {
            withheld.insert("service-account");
        }
        Self {
            ca_validity: validity(at.get("ca-validity")),
            cert_validity: validity(at.get("cert-validity")),
            imported,
            service_account_key,
            withheld,
            absent,
        }
    }
}

/// As [`key_pair`], but in a review a pair for `names` stands in for one whose key is absent.
pub(super) fn leaf_pair(at: At<'_>, names: &[Sourced<Host>]) -> Option<Sourced<KeyPair>> {
    if at.get("key").is_passed_over() {
        return stand_in::key_pair(at, names);
    }
    key_pair(at)
}

/// Reads the files that the keys `cert` and `key` name.
fn key_pair(at: At<'_>) -> Option<Sourced<KeyPair>> {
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
    Some(origin.of(KeyPair {
        certificate: parents.remove(own),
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
