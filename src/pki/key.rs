//! Private keys of the kinds that kubebale can sign with.

use p256::ecdsa::signature::Signer;
use p256::pkcs8::{DecodePrivateKey, EncodePrivateKey, EncodePublicKey};
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::traits::PublicKeyParts;
use sha2::{Digest, Sha256};

use super::p256_key::P256Key;
use super::pem_text::{pem_blocks, to_pem};
use crate::report::Invalid;

/// Each kind signs deterministically: ECDSA by RFC 6979, RSA by PKCS#1 v1.5.
#[derive(Clone)]
pub enum PrivateKey {
    P256(P256Key),
    P384(p384::ecdsa::SigningKey),
    Rsa(Box<rsa::PrivateKey>),
}

impl PrivateKey {
    /// Reads PKCS#1, SEC1 or PKCS#8. An error's text is meant to follow the file's name.
    pub fn from_pem(text: &str) -> Result<Self, Invalid> {
        if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(Invalid::new(
                "is encrypted",
                "decrypt it with `openssl pkey -in FILE -out NEW`",
            ));
        }
        let blocks = pem_blocks(text)?;
        let block = blocks
            .iter()
            .find(|block| block.tag().ends_with("PRIVATE KEY"));
        let der = block
            .ok_or_else(|| Invalid::new("holds no private key in PEM", "name the key's file"))?
            .contents();
        let p256 = || {
            p256::SecretKey::from_der(der)
                .ok()
                .map(|key| Self::P256(key.into()))
        };
        let p384 = || {
            p384::SecretKey::from_der(der)
                .ok()
                .map(|key| Self::P384(key.into()))
        };
        let rsa = || {
            let key = rsa::PrivateKey::from_pkcs8_der(der)
                .ok()
                .or(rsa::PrivateKey::from_pkcs1_der(der).ok());
            key.filter(|key| key.size() >= 2048 / 8)
                .map(|key| Self::Rsa(key.into()))
        };
        p256().or_else(p384).or_else(rsa).ok_or_else(|| {
            Invalid::new(
                "holds a kind of key that is not supported",
                "use RSA of 2048 bits or more, P-256 or P-384",
            )
        })
    }

    pub fn to_pem(&self) -> anyhow::Result<String> {
        let der = match self {
            Self::P256(key) => return Ok(to_pem("PRIVATE KEY", &key.private_der()?)),
            Self::P384(key) => key.to_pkcs8_der(),
            Self::Rsa(key) => key.to_pkcs8_der(),
        };
        Ok(to_pem("PRIVATE KEY", der?.as_bytes()))
    }

    /// Returns the public key as a SubjectPublicKeyInfo.
    pub fn public_der(&self) -> anyhow::Result<Vec<u8>> {
        let der = match self {
            Self::P256(key) => return key.public_der(),
            Self::P384(key) => key.verifying_key().to_public_key_der(),
            Self::Rsa(key) => key.to_public_key().to_public_key_der(),
        };
        Ok(der?.into_vec())
    }

    /// Returns a short identifier that is derived from the public key.
    pub fn id(&self) -> anyhow::Result<String> {
        Ok(hex::encode(&Sha256::digest(self.public_der()?)[..8]))
    }

    pub fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        match self {
            Self::P256(_) => &rcgen::PKCS_ECDSA_P256_SHA256,
            Self::P384(_) => &rcgen::PKCS_ECDSA_P384_SHA384,
            Self::Rsa(_) => &rcgen::PKCS_RSA_SHA256,
        }
    }

    pub fn sign(&self, message: &[u8]) -> anyhow::Result<Vec<u8>> {
        Ok(match self {
            Self::P256(key) => key.sign(message)?,
            Self::P384(key) => Signer::<p384::ecdsa::DerSignature>::try_sign(key, message)?
                .as_bytes()
                .to_vec(),
            Self::Rsa(key) => key.pkcs1v15_sign::<Sha256>(message)?,
        })
    }
}
