//! A CA's certificate with its parents, as another authority hands them out.

use der::asn1::Any;
use der::{Decode, Tagged};

use super::Certificate;
use super::pem_text::pem_blocks;
use crate::report::Invalid;

#[derive(Clone)]
pub struct Chain {
    pub certificate: Certificate,
    /// The certificate's issuer comes first, then the issuer of that one, and so on.
    pub parents: Vec<Certificate>,
}

impl Chain {
    /// Reads certificates or PKCS#7 from PEM, in any order. An error's text is meant to follow the file's name.
    pub fn from_pem(text: &str) -> Result<Self, Invalid> {
        let blocks = pem_blocks(text)?;
        let mut all = Vec::new();
        for block in &blocks {
            // Active Directory labels PKCS#7 as a certificate.
            if block.tag().ends_with("CERTIFICATE") || block.tag() == "PKCS7" {
                all.extend(certificates_in(block.contents()).ok_or_else(damaged)?);
            }
        }
        if all.is_empty() && blocks.iter().any(|block| block.tag().ends_with("REQUEST")) {
            return Err(Invalid::new(
                "holds a request, and no certificate",
                "have the request signed, and name the answer",
            ));
        }
        Self::link(all)
    }

    /// Reads certificates or PKCS#7 from DER, in any order.
    pub fn from_der(der: &[u8]) -> Result<Self, Invalid> {
        Self::link(certificates_in(der).ok_or_else(damaged)?)
    }

    /// Follows a certificate's issuers through its file, and fails if an issuer that the file has did not make the
    /// signature. Like other verifiers, it trusts a root as it is. An error's text is meant to follow the file's name.
    pub fn verify(certificate: &Certificate, file: &[Certificate]) -> Result<(), Invalid> {
        let mut unused: Vec<&Certificate> = file.iter().collect();
        let mut last = certificate;
        while !last.is_root() {
            let is_named = |candidate: &&Certificate| candidate.subject == last.issuer;
            let verdict =
                |candidate: &&Certificate| is_named(candidate).then(|| candidate.has_signed(last));
            match unused
                .iter()
                .position(|candidate| verdict(candidate) == Some(Some(true)))
            {
                Some(position) => last = unused.remove(position),
                None if unused
                    .iter()
                    .any(|candidate| verdict(candidate) == Some(None)) =>
                {
                    return Err(Invalid::new(
                        format!(
                            "holds a chain that neither kubebale nor Kubernetes can verify: {} has signed {} with an unknown algorithm or curve",
                            last.issuer, last.subject
                        ),
                        "have it signed with RSA, Ed25519, or ECDSA on P-256, P-384 or P-521, or else take that issuer and those above it out of the file",
                    ));
                }
                None if unused.iter().any(is_named) => {
                    return Err(Invalid::new(
                        format!(
                            "holds a chain that does not verify: the signature of {} was not made by the key of its {}",
                            last.subject, last.issuer
                        ),
                        "add the issuer's certificate for the key that signed, or export the chain again",
                    ));
                }
                None => break,
            }
        }
        Ok(())
    }

    /// Orders certificates into a chain. No key is at hand to identify the CA's certificate, so it is taken to be the
    /// one that has issued no other.
    fn link(mut all: Vec<Certificate>) -> Result<Self, Invalid> {
        // Where a certificate and its renewal are both present, the later one is used.
        all.sort_by_cached_key(|candidate| {
            (std::cmp::Reverse(candidate.not_after), candidate.to_pem())
        });
        let is_parent =
            |candidate: &Certificate| all.iter().any(|other| candidate.has_issued(other));
        let mut ends: Vec<&Certificate> = all
            .iter()
            .filter(|candidate| !is_parent(candidate))
            .collect();
        if ends.iter().any(|candidate| !candidate.is_root()) {
            ends.retain(|candidate| !candidate.is_root());
        }
        let Some(&certificate) = ends.first() else {
            return Err(Invalid::new(
                "holds no certificate",
                "name the signed certificate, in PEM, DER or PKCS#7",
            ));
        };
        // A parent with the right name and another key has issued nothing here, and so looks like the end of a second
        // chain. Verifying first gives the clearer error.
        ends.iter().try_for_each(|end| Self::verify(end, &all))?;
        let id = certificate.authority_id();
        if let Some(other) = ends.iter().find(|other| other.authority_id() != id) {
            return Err(Invalid::new(
                format!(
                    "holds both {} and {}, and neither has issued the other",
                    certificate.subject, other.subject
                ),
                "keep only this CA's certificate and the whole line of its parents",
            ));
        }
        let certificate = certificate.clone();
        let mut parents: Vec<Certificate> = Vec::new();
        loop {
            let last = parents.last().unwrap_or(&certificate);
            let issuer = all.iter().position(|candidate| {
                candidate.has_issued(last) && candidate.has_signed(last) == Some(true)
            });
            match issuer.filter(|_| !last.is_root()) {
                Some(position) => parents.push(all.remove(position)),
                None => break,
            }
        }
        Ok(Self {
            certificate,
            parents,
        })
    }
}

fn damaged() -> Invalid {
    Invalid::new(
        "holds a damaged certificate",
        "export it again, as PEM, DER or PKCS#7",
    )
}

fn certificates_in(der: &[u8]) -> Option<Vec<Certificate>> {
    one_after_another(der).or_else(|| one_after_another(&in_pkcs7(der)?))
}

fn one_after_another(mut der: &[u8]) -> Option<Vec<Certificate>> {
    let mut all = Vec::new();
    while !der.is_empty() {
        let (rest, _) = x509_parser::parse_x509_certificate(der).ok()?;
        all.push(Certificate::from_der(&der[..der.len() - rest.len()])?);
        der = rest;
    }
    Some(all)
}

/// Extracts the certificates from PKCS#7. The content, and the certificates in it, are each the first tagged field (RFC
/// 2315, 7 and 9.1).
fn in_pkcs7(der: &[u8]) -> Option<Vec<u8>> {
    let tagged = |der: &[u8]| {
        let fields = Vec::<Any>::from_der(der).ok()?;
        let field = fields
            .iter()
            .find(|field| field.tag().is_context_specific())?;
        Some(field.value().to_vec())
    };
    tagged(&tagged(der)?)
}
