//! How every key comes from a root secret. This is a stored format: docs/reference/formats.md specifies it, and
//! the test vectors below may never change.

use hkdf::Hkdf;
use jiff::Timestamp;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::{PrivateKey, RootId, RootSecret};

const SALT: &[u8] = b"kubebale/v1";

#[derive(Clone, Copy, Default)]
pub struct Label<'a> {
    pub purpose: &'a str,
    pub cluster: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub issued: Option<Timestamp>,
}

pub fn bytes(root: &RootSecret, label: Label<'_>, counter: u32) -> Zeroizing<[u8; 32]> {
    let issued = label
        .issued
        .map(|time| time.as_second().to_string())
        .unwrap_or_default();
    let mut info = Vec::new();
    for field in [
        label.purpose,
        label.cluster,
        label.kind,
        label.name,
        &issued,
        &counter.to_string(),
    ] {
        info.extend((field.len() as u32).to_be_bytes());
        info.extend(field.bytes());
    }
    let mut output = Zeroizing::new([0; 32]);
    let expanded = Hkdf::<Sha256>::new(Some(SALT), root.bytes()).expand(&info, output.as_mut());
    assert!(
        expanded.is_ok(),
        "HKDF refuses only outputs of more than 8,160 bytes"
    );
    output
}

/// Derives a key from the first output that is a valid P-256 scalar. All but one in 2^32 outputs are.
pub fn key(root: &RootSecret, label: Label<'_>) -> PrivateKey {
    let mut counter = 0;
    loop {
        match p256::SecretKey::from_slice(bytes(root, label, counter).as_ref()) {
            Ok(key) => return PrivateKey::P256(key.into()),
            Err(_) => counter += 1,
        }
    }
}

/// Reads the first 16 bytes as a number, and returns `length` of its base-36 digits, the lowest first.
pub fn token(bytes: &[u8; 32], length: usize) -> String {
    let number = bytes[..16]
        .iter()
        .fold(0_u128, |number, byte| number << 8 | u128::from(*byte));
    let digits = std::iter::successors(Some(number), |rest| Some(rest / 36)).take(length);
    digits
        .filter_map(|rest| char::from_digit((rest % 36) as u32, 36))
        .collect()
}

pub fn root_id(root: &RootSecret) -> RootId {
    RootId(hex::encode(
        &bytes(
            root,
            Label {
                purpose: "root-id",
                ..Label::default()
            },
            0,
        )[..8],
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These were computed independently of this code, with Python's `hmac`, for the secret 00 01 … 1f.
    const VECTORS: [([&str; 5], &str); 7] = [
        (
            ["root-id", "", "", "", ""],
            "8857a23dc112393cc83266be1c09350f11b08ba84897d8f7d3a709b019b9c54c",
        ),
        (
            ["ca", "demo", "ca", "kubernetes", ""],
            "06546a731263da6064eef3897909f4d0ede510ac3a184bdc2d0b46ee4a70a838",
        ),
        (
            ["service-account", "demo", "", "", ""],
            "3a636efe4f27aeecc34fd90b70cf8fa86826f35e70668d130c569b2e694fb37d",
        ),
        (
            ["encryption", "demo", "", "", ""],
            "35a75a048033c49fdd94219818106a028ba3d1dc9282fe047d2196347b4766c1",
        ),
        (
            ["checksum", "demo", "", "", ""],
            "a17dfe2ccbb22447608ea3fbc4b722c6c6a947942707f855889674c1297ba15f",
        ),
        (
            ["apiserver", "demo", "node", "cp-1", "1767225600"],
            "3bfa811bf02d1ae7c484dd9b54aa294a04de22a64f14ac3ad150bd7896f906e7",
        ),
        (
            ["bootstrap-token", "demo", "pool", "general", "1767225600"],
            "b875403cde1c1d4ae9619c991bb1f13cbcd06bbd9c2341b0dbe0edd47df69493",
        ),
    ];

    #[test]
    fn the_derivation_is_frozen() {
        let root = &RootSecret::from_hex(&hex::encode((0..32).collect::<Vec<u8>>())).unwrap();
        assert_eq!(root_id(root).0, VECTORS[0].1[..16]);
        for ([purpose, cluster, kind, name, issued], expected) in VECTORS {
            let issued = issued
                .parse()
                .ok()
                .map(|seconds| Timestamp::from_second(seconds).unwrap());
            let label = Label {
                purpose,
                cluster,
                kind,
                name,
                issued,
            };
            assert_eq!(hex::encode(*bytes(root, label, 0)), expected);
            assert!(
                matches!(key(root, label), PrivateKey::P256(key) if hex::encode(*key.scalar()) == expected)
            );
        }
    }
}
