//! Checks whether one certificate's key has made another's signature.

use p256::ecdsa::signature::hazmat::PrehashVerifier;
use rsa::pkcs1::DecodeRsaPublicKey;
use rsa::pkcs8::AssociatedOid;
use sha2::digest::FixedOutputReset;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use x509_parser::certificate::X509Certificate;
use x509_parser::error::X509Error;
use x509_parser::signature_algorithm::RsaSsaPssParams;
use x509_parser::x509::SubjectPublicKeyInfo;

const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const RSA_KEYS: [&str; 2] = ["1.2.840.113549.1.1.1", RSA_PSS];
const EC_KEY: &str = "1.2.840.10045.2.1";

#[derive(Clone, Copy)]
enum Scheme {
    Pkcs1,
    Pss { salt_length: usize },
    Ecdsa,
}

/// Both certificates are in DER. Returns `None` for an algorithm that kubebale cannot verify, such as Ed448.
pub(super) fn is_signed_by(certificate: &[u8], issuer: &[u8]) -> Option<bool> {
    use Scheme::{Ecdsa, Pkcs1};
    let (_, signed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let (_, issuer) = x509_parser::parse_x509_certificate(issuer).ok()?;
    let key = issuer.public_key();
    match &*signed.signature_algorithm.algorithm.to_id_string() {
        "1.2.840.113549.1.1.14" => verify::<Sha224>(&signed, key, Pkcs1),
        "1.2.840.113549.1.1.11" => verify::<Sha256>(&signed, key, Pkcs1),
        "1.2.840.113549.1.1.12" => verify::<Sha384>(&signed, key, Pkcs1),
        "1.2.840.113549.1.1.13" => verify::<Sha512>(&signed, key, Pkcs1),
        "1.2.840.10045.4.3.1" => verify::<Sha224>(&signed, key, Ecdsa),
        "1.2.840.10045.4.3.2" => verify::<Sha256>(&signed, key, Ecdsa),
        "1.2.840.10045.4.3.3" => verify::<Sha384>(&signed, key, Ecdsa),
        "1.2.840.10045.4.3.4" => verify::<Sha512>(&signed, key, Ecdsa),
        RSA_PSS => verify_pss(&signed, key),
        // The parser's own verifier knows Ed25519 and RSA with SHA-1, but not all that OpenSSL makes of the above.
        _ => match signed.verify_signature(Some(key)) {
            Err(X509Error::SignatureUnsupportedAlgorithm) => None,
            outcome => Some(outcome.is_ok()),
        },
    }
}

fn verify_pss(signed: &X509Certificate<'_>, key: &SubjectPublicKeyInfo<'_>) -> Option<bool> {
    let parameters = signed.signature_algorithm.parameters.as_ref()?;
    let parameters = RsaSsaPssParams::try_from(parameters).ok()?;
    let hash = parameters.hash_algorithm_oid();
    // The library supports only a mask that uses the same hash as the message.
    if parameters.mask_gen_algorithm().ok()?.hash != *hash {
        return None;
    }
    let salt_length = usize::try_from(parameters.salt_length()).ok()?;
    // No salt is longer than its signature. The library adds to this length without checking for overflow.
    if salt_length > signed.signature_value.data.len() {
        return Some(false);
    }
    let scheme = Scheme::Pss { salt_length };
    match &*hash.to_id_string() {
        "2.16.840.1.101.3.4.2.4" => verify::<Sha224>(signed, key, scheme),
        "2.16.840.1.101.3.4.2.1" => verify::<Sha256>(signed, key, scheme),
        "2.16.840.1.101.3.4.2.2" => verify::<Sha384>(signed, key, scheme),
        "2.16.840.1.101.3.4.2.3" => verify::<Sha512>(signed, key, scheme),
        _ => None,
    }
}

fn verify<D: Digest + AssociatedOid + FixedOutputReset>(
    signed: &X509Certificate<'_>,
    key: &SubjectPublicKeyInfo<'_>,
    scheme: Scheme,
) -> Option<bool> {
    let hash = D::digest(signed.tbs_certificate.as_ref());
    let signature = &*signed.signature_value.data;
    let kind = key.algorithm.algorithm.to_id_string();
    let is_rsa = RSA_KEYS.contains(&&*kind);
    let rsa = || rsa::PublicKey::from_pkcs1_der(&key.subject_public_key.data).ok();
    match scheme {
        Scheme::Pkcs1 if is_rsa => Some(
            rsa()?
                .pkcs1v15_verify_prehash::<D>(&hash, signature)
                .is_ok(),
        ),
        Scheme::Pss { salt_length } if is_rsa => {
            let padding = rsa::pss::Pss::<D>::new_with_salt(salt_length);
            Some(rsa()?.verify(padding, &hash, signature).is_ok())
        }
        Scheme::Ecdsa if kind == EC_KEY => verify_ecdsa(key, &hash, signature),
        _ => Some(false),
    }
}

fn verify_ecdsa(key: &SubjectPublicKeyInfo<'_>, hash: &[u8], signature: &[u8]) -> Option<bool> {
    // OpenSSL signs with SHA-256 on any curve, and the library refuses a hash of less than half the curve's size.
    let padded = |size: usize| [&vec![0; size.saturating_sub(hash.len())], hash].concat();
    macro_rules! on {
        ($curve:ident, $size:expr) => {{
            use $curve::ecdsa::{Signature, VerifyingKey};
            let key = VerifyingKey::from_sec1_bytes(&key.subject_public_key.data).ok()?;
            let signature = Signature::from_der(signature);
            Some(signature.is_ok_and(|it| key.verify_prehash(&padded($size), &it).is_ok()))
        }};
    }
    let curve = key.algorithm.parameters.as_ref()?.as_oid().ok()?;
    match &*curve.to_id_string() {
        "1.2.840.10045.3.1.7" => on!(p256, 32),
        "1.3.132.0.34" => on!(p384, 48),
        "1.3.132.0.35" => on!(p521, 64),
        _ => None,
    }
}
