//! Signs certificates, so that the same request always gives the same bytes.

use anyhow::{Context, Result};
use der::asn1::{Any, BitStringRef, ObjectIdentifier, UintRef, Utf8StringRef};
use der::{Decode, Encode, Tag};
use jiff::Timestamp;
use p256::pkcs8::SubjectPublicKeyInfoRef;
use rcgen::{
    BasicConstraints, ExtendedKeyUsagePurpose as Purpose, IsCa, KeyIdMethod, KeyUsagePurpose,
    SanType,
};
use sha2::{Digest, Sha256};

use super::{Certificate, KeyPair, PrivateKey};
use crate::model::Host;

pub struct Request<'a> {
    pub common_name: &'a str,
    pub groups: &'a [String],
    pub hosts: &'a [Host],
    /// A CA's certificate has no usage.
    pub usage: Option<Usage>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub key: &'a PrivateKey,
}

/// Returns the DER of a certificate that `issuer` has signed, or else the certificate's own key. rcgen lays it out, but
/// keeps only one value for each attribute of a name. That loses a user's second group and alters an issuer like
/// `DC=corp,DC=example`, so the names and the serial are replaced before signing.
pub fn sign(request: &Request<'_>, issuer: Option<(&Certificate, &PrivateKey)>) -> Result<Vec<u8>> {
    let subject = name(request.common_name, request.groups)?;
    let signer = issuer.map_or(request.key, |(_, key)| key);
    let draft = draft(
        request,
        issuer.and_then(|(certificate, _)| certificate.key_id.clone()),
        signer,
    )?;

    // RFC 5280, 4.1: a certificate is [fields, algorithm, signature].
    let mut outer = Vec::<Any>::from_der(&draft)?;
    let mut fields = outer[0].decode_as::<Vec<Any>>()?;
    let [
        _version,
        _serial,
        _algorithm,
        issuer_name,
        _validity,
        subject_name,
        ..,
    ] = &mut fields[..]
    else {
        anyhow::bail!("rcgen wrote a certificate without its names");
    };
    *issuer_name =
        Any::from_der(issuer.map_or(&subject, |(certificate, _)| &certificate.subject_der))?;
    *subject_name = Any::from_der(&subject)?;
    // RFC 5280, 4.1.2.2: a serial is positive, unique for the issuer, and at most 20 bytes long.
    let mut serial = Sha256::digest(fields.to_der()?);
    serial[0] = serial[0] & 0x3f | 0x40;
    fields[1] = Any::encode_from(&UintRef::new(&serial[..16])?)?;

    let signed = fields.to_der()?;
    outer[2] = Any::encode_from(&BitStringRef::from_bytes(&signer.sign(&signed)?)?)?;
    outer[0] = Any::from_der(&signed)?;
    Ok(outer.to_der()?)
}

/// Returns the DER of a PKCS#10 request for a CA's certificate.
pub fn request_for_ca(common_name: &str, key: &PrivateKey) -> Result<Vec<u8>> {
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name = rcgen::DistinguishedName::new();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, common_name);
    // The CA signs only leaves, so its path length is 0.
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyCertSign,
        KeyUsagePurpose::CrlSign,
    ];
    let public = public_bits(key)?;
    let draft = params.serialize_request(&Unsigned {
        public: &public,
        key,
    })?;
    // RFC 2986, 4.2: a request is [fields, algorithm, signature].
    let mut outer = Vec::<Any>::from_der(draft.der())?;
    let signature = key.sign(&outer[0].to_der()?)?;
    outer[2] = Any::encode_from(&BitStringRef::from_bytes(&signature)?)?;
    Ok(outer.to_der()?)
}

fn public_bits(key: &PrivateKey) -> Result<Vec<u8>> {
    let der = key.public_der()?;
    let bits = SubjectPublicKeyInfoRef::from_der(&der)?.subject_public_key;
    let bytes = bits.as_bytes().context("a public key of partial bytes")?;
    Ok(bytes.to_vec())
}

/// Whether a certificate's subject is this name alone, byte for byte as kubebale writes it.
pub fn is_named(certificate: &Certificate, common_name: &str) -> bool {
    name(common_name, &[]).is_ok_and(|der| der == certificate.subject_der)
}

fn name(common_name: &str, groups: &[String]) -> Result<Vec<u8>> {
    const ORGANIZATION: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.10");
    const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
    // RFC 5280, 4.1.2.4: a name is a list of sets, each here of one [type, value].
    let mut name = Vec::new();
    for (oid, text) in groups
        .iter()
        .map(|group| (ORGANIZATION, group.as_str()))
        .chain([(COMMON_NAME, common_name)])
    {
        let value = Any::encode_from(&Utf8StringRef::new(text)?)?;
        let attribute = vec![Any::encode_from(&oid)?, value];
        name.push(Any::new(Tag::Set, attribute.to_der()?)?);
    }
    Ok(name.to_der()?)
}

fn draft(
    request: &Request<'_>,
    issuer_key_id: Option<Vec<u8>>,
    signer: &PrivateKey,
) -> Result<Vec<u8>> {
    let public = public_bits(request.key)?;
    let public = Unsigned {
        public: &public,
        key: request.key,
    };
    let time = |time: Timestamp| time::OffsetDateTime::from_unix_timestamp(time.as_second().max(0));
    let alternative = |host: &Host| match host {
        Host::Name(name) => name.as_str().try_into().map(SanType::DnsName),
        Host::Address(address) => Ok(SanType::IpAddress(*address)),
    };

    let mut params = rcgen::CertificateParams::default();
    params.serial_number = Some(1.into());
    (params.not_before, params.not_after) = (time(request.not_before)?, time(request.not_after)?);
    params.subject_alt_names = request
        .hosts
        .iter()
        .map(alternative)
        .collect::<Result<_, _>>()?;
    // RFC 7093, 2: the key id is the first 160 bits of the public key's SHA-256.
    params.key_identifier_method =
        KeyIdMethod::PreSpecified(Sha256::digest(public.public)[..20].to_vec());
    params.use_authority_key_identifier_extension = issuer_key_id.is_some();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.is_ca = IsCa::ExplicitNoCa;
    match request.usage {
        Some(Usage::Client) => params.extended_key_usages = vec![Purpose::ClientAuth],
        Some(Usage::Server) => params.extended_key_usages = vec![Purpose::ServerAuth],
        Some(Usage::Both) => {
            params.extended_key_usages = vec![Purpose::ServerAuth, Purpose::ClientAuth]
        }
        None => {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params
                .key_usages
                .extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        }
    }
    let mut issuer = rcgen::CertificateParams::default();
    issuer.key_identifier_method = KeyIdMethod::PreSpecified(issuer_key_id.unwrap_or_default());
    let issuer = rcgen::Issuer::new(
        issuer,
        Unsigned {
            public: &[],
            key: signer,
        },
    );
    Ok(params.signed_by(&public, &issuer)?.der().to_vec())
}

/// Tells rcgen a key's algorithm, and leaves the signature empty.
struct Unsigned<'a> {
    public: &'a [u8],
    key: &'a PrivateKey,
}

impl rcgen::PublicKeyData for Unsigned<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.public
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.key.algorithm()
    }
}

impl rcgen::SigningKey for Unsigned<'_> {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Client,
    Server,
    Both,
}

/// Makes a CA that signs its own certificate.
pub fn authority(
    common_name: &str,
    key: PrivateKey,
    not_before: Timestamp,
    not_after: Timestamp,
) -> Result<KeyPair> {
    let request = Request {
        common_name,
        groups: &[],
        hosts: &[],
        usage: None,
        not_before,
        not_after,
        key: &key,
    };
    let der = sign(&request, None)?;
    Ok(KeyPair {
        certificate: Certificate::from_der(&der).context("an unreadable CA")?,
        key,
        parents: Vec::new(),
    })
}
