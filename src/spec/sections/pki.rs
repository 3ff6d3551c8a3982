//! `[pki]`.

use std::collections::BTreeMap;

use super::reader::At;
use super::signers::{KeySource, SERVICE_ACCOUNT, Signer};

use crate::model::Period;
use crate::pki::Ca;
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::{File, Table, Text};
use crate::spec::tree::shape::{Key, Scope, Shape, default, optional, section};

pub const SECTION: Key = section("pki", &[PKI], "Certificates and keys.").scope(Scope::Cluster);

const PKI: &[Key] = &[
    default(
        "ca-validity",
        Text,
        r#""10y""#,
        "How long a new CA is valid. The lock records this at the first build and at `rotate`, so a change affects only later CAs.",
    ),
    default(
        "cert-validity",
        Text,
        r#""1y""#,
        "How long the certificates of administrators and users are valid, from their issue time in the lock.",
    ),
    optional(
        "node-validity",
        Text,
        "How long the certificates of nodes are valid. None outlives its CA. The default is `cert-validity`.",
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
            "An existing key to move to. Without it, the new key is derived from the secret.",
        )
        .sensitive()]]),
        "The service-account key that `rotate` moves to. Write `{}` for one that is derived from the secret.",
    ),
    optional(
        "ca",
        Table(&[AUTHORITIES]),
        "Existing CAs to import, or CAs that another authority certifies.",
    ),
];

const AUTHORITIES: &[Key] = &[
    optional(
        "kubernetes",
        IMPORTED_CA,
        "The CA that signs the certificates of the API server, kubelets and users.",
    ),
    optional(
        "etcd",
        IMPORTED_CA,
        "The CA that signs the certificates of etcd and its clients.",
    ),
    optional(
        "front-proxy",
        IMPORTED_CA,
        "The CA that signs the client certificate of the API aggregation layer.",
    ),
];

const IMPORTED_CA: Shape = Table(&[
    CERT_AND_KEY,
    &[optional(
        "next",
        Table(&[CERT_AND_KEY]),
        "The CA that `rotate` replaces this one with. Write `{}` for one that is derived from the secret.",
    )],
]);

const CERT_AND_KEY: &[Key] = &[
    optional(
        "cert",
        File,
        "The CA's certificate, optionally with its parents. Without `key`, this is the certificate that another authority issued for the request from `kubebale csr`.",
    ),
    optional(
        "key",
        File,
        "The CA's private key in PEM, not encrypted. It may be RSA, P-256 or P-384.",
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
        all.any(|signer| matches!(signer.current.value, KeySource::Awaited))
    }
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
