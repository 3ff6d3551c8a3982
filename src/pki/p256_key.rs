//! A P-256 key that gives the same bytes as the `p256` crate, but faster. Nearly all the work of a key or a signature
//! is one multiplication of the curve's generator, which `graviola` does where the processor allows.

use anyhow::Result;
use der::Encode;
use der::asn1::{BitStringRef, OctetStringRef};
use p256::ecdsa::Signature;
use p256::elliptic_curve::ops::{Invert, Reduce};
use p256::elliptic_curve::sec1::ToSec1Point;
use p256::elliptic_curve::{ALGORITHM_OID, Curve, PrimeField};
use p256::pkcs8::{
    AlgorithmIdentifierRef, AssociatedOid, PrivateKeyInfoRef, SubjectPublicKeyInfoRef,
};
use p256::{FieldBytes, NistP256, NonZeroScalar, Scalar, SecretKey, U256};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

#[derive(Clone)]
pub struct P256Key {
    secret: SecretKey,
    /// The public key, as an uncompressed point.
    public: Vec<u8>,
}

impl From<SecretKey> for P256Key {
    fn from(secret: SecretKey) -> Self {
        Self {
            public: times_generator(&secret.to_nonzero_scalar()),
            secret,
        }
    }
}

impl P256Key {
    pub fn scalar(&self) -> Zeroizing<FieldBytes> {
        Zeroizing::new(self.secret.to_bytes())
    }

    /// Returns the private key as PKCS#8.
    pub fn private_der(&self) -> Result<Zeroizing<Vec<u8>>> {
        let scalar = self.scalar();
        let key = sec1::EcPrivateKey {
            private_key: &scalar,
            parameters: None,
            public_key: Some(&self.public),
        };
        let key = Zeroizing::new(key.to_der()?);
        let info = PrivateKeyInfoRef::new(algorithm(), OctetStringRef::new(&key)?);
        Ok(Zeroizing::new(info.to_der()?))
    }

    /// Returns the public key as a SubjectPublicKeyInfo.
    pub fn public_der(&self) -> Result<Vec<u8>> {
        let info = SubjectPublicKeyInfoRef {
            algorithm: algorithm(),
            subject_public_key: BitStringRef::from_bytes(&self.public)?,
        };
        Ok(info.to_der()?)
    }

    /// Signs by ECDSA with SHA-256 (SEC 1, 4.1.3) and the nonce of RFC 6979, and returns the signature in DER.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let digest = Sha256::digest(message);
        let order = NistP256::ORDER;
        let mut nonces =
            rfc6979::KGenerator::<Sha256, U256>::new(&self.scalar(), &digest, &[], &order);
        let mut nonce = Zeroizing::new(FieldBytes::default());
        nonces.fill_next_k(&mut nonce);
        let nonce = Zeroizing::new(NonZeroScalar::try_from(&nonce[..])?);

        let point = times_generator(&nonce);
        let x_coordinate = FieldBytes::try_from(&point[1..33])?;
        let r = Scalar::reduce(&x_coordinate);
        let secret = Zeroizing::new(self.secret.to_nonzero_scalar());
        let s = *nonce.invert() * (Scalar::reduce(&digest) + r * **secret);
        let signature = Signature::from_scalars(r.to_repr(), s.to_repr())?;
        Ok(signature.to_der().as_bytes().to_vec())
    }
}

fn algorithm() -> AlgorithmIdentifierRef<'static> {
    AlgorithmIdentifierRef {
        oid: ALGORITHM_OID,
        parameters: Some((&NistP256::OID).into()),
    }
}

/// Multiplies the curve's generator, and returns an uncompressed point. Both implementations run in constant time.
fn times_generator(scalar: &NonZeroScalar) -> Vec<u8> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if graviola::util::is_cpu_supported() {
        let bytes = Zeroizing::new(scalar.to_repr());
        if let Ok(key) = graviola::key_agreement::p256::StaticPrivateKey::from_bytes(&bytes) {
            return key.public_key_uncompressed().to_vec();
        }
    }
    let point = p256::PublicKey::from_secret_scalar(scalar);
    point.to_sec1_point(false).as_bytes().to_vec()
}

#[cfg(test)]
mod tests {
    use p256::ecdsa::signature::Signer;
    use p256::ecdsa::{DerSignature, SigningKey};
    use p256::pkcs8::{EncodePrivateKey, EncodePublicKey};

    use super::*;

    #[test]
    fn keys_and_signatures_are_the_p256_crates() {
        let edges = [Scalar::ONE, Scalar::from(256_u64), -Scalar::ONE].map(|edge| edge.to_repr());
        let spread = (0..600_u32).map(|seed| Sha256::digest(seed.to_be_bytes()));
        for scalar in edges.into_iter().chain(spread) {
            let key = P256Key::from(SecretKey::from_bytes(&scalar).unwrap());
            let peer = SigningKey::from_bytes(&scalar).unwrap();
            let public = peer.verifying_key().to_public_key_der().unwrap();
            assert_eq!(key.public_der().unwrap(), public.as_bytes());
            assert_eq!(
                *key.private_der().unwrap(),
                peer.to_pkcs8_der().unwrap().as_bytes()
            );
            let message = &scalar[..usize::from(scalar[31] % 33)];
            let signature: DerSignature = peer.sign(message);
            assert_eq!(key.sign(message).unwrap(), signature.as_bytes());
        }
    }
}
