//! `[tls]`.

use super::reader::At;
use crate::report::{Origin, Sourced, fold};
use crate::spec::tree::shape::Shape::{Choice, Text};
use crate::spec::tree::shape::{Key, TEXTS, default, names, optional, section};

pub const SECTION: Key = section(
    "tls",
    &[TLS],
    "The TLS versions and ciphers of every server.",
);

const TLS: &[Key] = &[
    default(
        "profile",
        Choice(&names(&PROFILES)),
        r#""intermediate""#,
        "`old` allows TLS 1.0 and later. `intermediate` allows TLS 1.2 with AEAD ciphers, and 1.3. `modern` allows only TLS 1.3.",
    ),
    optional(
        "min-version",
        Text,
        "The oldest TLS version to allow, in place of the profile's. Write `1.0` to `1.3`, or a name such as `VersionTLS12`.",
    ),
    optional(
        "ciphers",
        TEXTS,
        "IANA names of TLS 1.2 cipher suites, in place of the profile's.",
    ),
];

/// Each profile comes with the `x` of the oldest TLS 1.x that it allows.
const PROFILES: [(&str, u8); 3] = [("old", 0), ("intermediate", 2), ("modern", 3)];

/// The suites of the `old` profile. `intermediate` has the first six.
pub const CIPHERS: [&str; 18] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
];

pub struct Tls {
    /// The `x` of the oldest TLS 1.x that is allowed.
    pub minimum: Sourced<u8>,
    /// This list is empty with TLS 1.3, whose suites Go does not let anyone choose.
    pub ciphers: Vec<Sourced<String>>,
}

impl Tls {
    pub(super) fn read(at: At<'_>) -> Self {
        let profile = at.get("profile").choice_or(&PROFILES, 2);
        let version = |text: Sourced<String>| {
            let digits = fold(&text)
                .replace("version", "")
                .replace("tls", "")
                .replace(['v', '.'], "");
            let minor = (0..=3).find(|minor| digits == format!("1{minor}"));
            if minor.is_none() {
                at.get("min-version").refuse(
                    format!("{:?} is not a TLS version", *text),
                    "write 1.0, 1.1, 1.2 or 1.3",
                );
            }
            Some(text.origin.of(minor?))
        };
        let minimum = at
            .get("min-version")
            .text()
            .and_then(version)
            .unwrap_or(profile);
        let given = at
            .get("ciphers")
            .texts()
            .into_iter()
            .map(|name| name.map(|name| name.trim().to_uppercase()));
        let mut ciphers: Vec<Sourced<String>> = given.collect();
        if *minimum == 3 && !ciphers.is_empty() {
            at.get("ciphers").refuse(
                "TLS 1.3's ciphers cannot be chosen",
                "remove `ciphers`, or allow TLS 1.2",
            );
        } else if *minimum < 3 && ciphers.is_empty() {
            let suites = &CIPHERS[..if *minimum < 2 || *profile == 0 {
                CIPHERS.len()
            } else {
                6
            }];
            let origin = if profile.origin == Origin::Default {
                Origin::Feature("tls")
            } else {
                profile.origin
            };
            ciphers = suites
                .iter()
                .map(|name| origin.of((*name).to_owned()))
                .collect();
        }
        Self { minimum, ciphers }
    }
}
