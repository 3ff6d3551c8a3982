//! The facts that kubebale reads from an X.509 certificate.

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use x509_parser::extensions::{GeneralName, ParsedExtension};

use super::constraints::{Constraints, address};
use super::pem_text::{pem_blocks, to_pem};
use super::{PrivateKey, verification};
use crate::report::Invalid;

#[derive(Clone, Debug)]
pub struct Certificate {
    der: Vec<u8>,
    public_der: Vec<u8>,
    pub subject_der: Vec<u8>,
    pub subject: String,
    pub issuer: String,
    pub common_name: Option<String>,
    /// The DNS names and addresses among the subject alternative names.
    pub names: Vec<String>,
    pub key_id: Option<Vec<u8>>,
    issuer_key_id: Option<Vec<u8>>,
    /// How many CAs may follow below this one in a chain.
    pub path_length: Option<u32>,
    /// The OID of a critical extension that Go cannot read. Go trusts nothing that such a CA has signed.
    pub unreadable_extension: Option<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub signs_certificates: bool,
    pub serves_tls: bool,
    pub identifies_clients: bool,
    pub constraints: Constraints,
}

impl Certificate {
    /// Returns a file's certificates in their order, and fails if it has none. An error's text is meant to follow the
    /// file's name.
    pub fn all_from_pem(text: &str) -> Result<Vec<Self>, Invalid> {
        let blocks = pem_blocks(text)?;
        let parsed = blocks
            .iter()
            .filter(|block| block.tag() == "CERTIFICATE")
            .map(|block| Self::from_der(block.contents()));
        match parsed.collect::<Option<Vec<Self>>>() {
            Some(all) if all.is_empty() => Err(Invalid::new(
                "holds no certificate in PEM",
                "convert DER with `openssl x509 -inform der -in FILE`",
            )),
            Some(all) => Ok(all),
            None => Err(Invalid::new(
                "holds a damaged certificate",
                "export it again",
            )),
        }
    }

    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let common_name = parsed
            .subject()
            .iter_common_name()
            .next()
            .and_then(|name| name.as_str().ok());
        let mut certificate = Self {
            der: der.to_vec(),
            public_der: parsed.public_key().raw.to_vec(),
            subject_der: parsed.subject().as_raw().to_vec(),
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
            common_name: common_name.map(str::to_owned),
            names: Vec::new(),
            key_id: None,
            issuer_key_id: None,
            path_length: None,
            unreadable_extension: None,
            not_before: Timestamp::from_second(parsed.validity().not_before.timestamp()).ok()?,
            // RFC 5280's "no expiry", the last second of 9999, is a little past what a Timestamp holds.
            not_after: Timestamp::from_second(parsed.validity().not_after.timestamp())
                .unwrap_or(Timestamp::MAX),
            signs_certificates: parsed.is_ca(),
            serves_tls: true,
            identifies_clients: true,
            constraints: Constraints::default(),
        };
        for extension in parsed.extensions() {
            if extension.critical && !is_read_by_go(extension.parsed_extension()) {
                certificate.unreadable_extension = Some(extension.oid.to_id_string());
            }
            match extension.parsed_extension() {
                ParsedExtension::AuthorityKeyIdentifier(issuer) => {
                    let id = issuer.key_identifier.as_ref();
                    certificate.issuer_key_id = id.map(|id| id.0.to_vec())
                }
                ParsedExtension::BasicConstraints(basic) => {
                    certificate.path_length = basic.path_len_constraint
                }
                ParsedExtension::SubjectKeyIdentifier(id) => {
                    certificate.key_id = Some(id.0.to_vec())
                }
                ParsedExtension::KeyUsage(usage) => {
                    certificate.signs_certificates &= usage.key_cert_sign()
                }
                ParsedExtension::ExtendedKeyUsage(usage) => {
                    certificate.serves_tls = usage.server_auth || usage.any;
                    certificate.identifies_clients = usage.client_auth || usage.any;
                }
                ParsedExtension::NameConstraints(parsed) => {
                    certificate.constraints = Constraints::of(parsed)
                }
                ParsedExtension::SubjectAlternativeName(names) => {
                    certificate.names = names.general_names.iter().filter_map(name_text).collect();
                }
                _ => {}
            }
        }
        Some(certificate)
    }

    pub fn to_pem(&self) -> String {
        to_pem("CERTIFICATE", &self.der)
    }

    pub fn belongs_to(&self, key: &PrivateKey) -> bool {
        key.public_der().is_ok_and(|der| der == self.public_der)
    }

    pub fn has_key_of(&self, other: &Self) -> bool {
        self.public_der == other.public_der
    }

    /// Whether this certificate is the issuer of `other`, judged by names and key ids. The signature is not checked.
    pub fn has_issued(&self, other: &Self) -> bool {
        let ids = self.key_id.as_ref().zip(other.issuer_key_id.as_ref());
        self.subject == other.issuer
            && !self.has_key_of(other)
            && ids.is_none_or(|(id, wanted)| id == wanted)
    }

    /// Whether this certificate's key made the signature of `other`. Returns `None` for an algorithm that kubebale
    /// cannot verify.
    pub(super) fn has_signed(&self, other: &Self) -> Option<bool> {
        verification::is_signed_by(&other.der, &self.der)
    }

    pub fn is_root(&self) -> bool {
        self.subject == self.issuer
    }

    /// Identifies a CA by its subject and key, which are all that its leaves depend on. The id therefore survives a
    /// renewal of the CA's certificate.
    pub fn authority_id(&self) -> String {
        hex::encode(
            &Sha256::new()
                .chain_update(&self.subject_der)
                .chain_update(&self.public_der)
                .finalize()[..8],
        )
    }
}

fn is_read_by_go(extension: &ParsedExtension<'_>) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    match extension {
        ParsedExtension::UnsupportedExtension { .. } => false,
        ParsedExtension::NameConstraints(limits) => {
            let lists = [&limits.permitted_subtrees, &limits.excluded_subtrees];
            let mut all = lists.into_iter().flatten().flatten();
            all.all(|subtree| {
                matches!(
                    subtree.base,
                    DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_)
                )
            })
        }
        _ => true,
    }
}

fn name_text(name: &GeneralName<'_>) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => address(bytes).map(|address| address.to_string()),
        _ => None,
    }
}
