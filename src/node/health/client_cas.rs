//! Whether the API server has read its client CAs again. Until it has, a revoked user is still let in.

use std::collections::BTreeSet;
use std::net::{IpAddr, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ClientConnection, RootCertStore, SignatureScheme};

use crate::pki::{Certificate, USER_CA_PREFIX};
use crate::sys::http;

const LIMIT: Duration = Duration::from_secs(3);

/// Checks that the server names the users' CAs in `file`, the text of its `--client-ca-file`. Every handshake names the
/// CAs that the server trusts.
pub fn check(host: IpAddr, port: u16, file: &str) -> Result<()> {
    let certificates = Certificate::all_from_pem(file).ok();
    let certificates = certificates.context("its client CAs' file is damaged")?;
    let wanted = of_users(
        certificates
            .iter()
            .map(|certificate| &certificate.subject_der),
    );
    let named = named_in_handshake(host, port, file)?;
    ensure!(
        of_users(named.iter()) == wanted,
        "it has yet to load the changed CAs of revocable users"
    );
    Ok(())
}

/// Keeps only the CAs of revocable users, since the server names the front proxy's CA as well.
fn of_users<'a>(names: impl Iterator<Item = &'a Vec<u8>>) -> BTreeSet<&'a Vec<u8>> {
    names
        .filter(|der| String::from_utf8_lossy(der).contains(USER_CA_PREFIX))
        .collect()
}

fn named_in_handshake(host: IpAddr, port: u16, file: &str) -> Result<Vec<Vec<u8>>> {
    let mut roots = RootCertStore::empty();
    let trusted = http::certificates(file.as_bytes());
    roots.add_parsable_certificates(trusted.iter().map(|certificate| certificate.der().into()));
    let recorder = Arc::new(CaNameRecorder::default());
    let config = ClientConfig::builder_with_provider(http::crypto())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_cert_resolver(recorder.clone());
    let mut connection = ClientConnection::new(config.into(), host.into())?;
    let mut stream = TcpStream::connect_timeout(&(host, port).into(), LIMIT)?;
    stream.set_read_timeout(Some(LIMIT))?;
    // The names arrive before the server's certificate is verified, which may fail if the user supplied it.
    let handshake = connection.complete_io(&mut stream);
    if let Some(names) = recorder.0.get() {
        return Ok(names.clone());
    }
    handshake?;
    anyhow::bail!("it asks for no client certificate")
}

#[derive(Debug, Default)]
struct CaNameRecorder(OnceLock<Vec<Vec<u8>>>);

impl ResolvesClientCert for CaNameRecorder {
    fn resolve(&self, names: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0
            .get_or_init(|| names.iter().map(|name| name.to_vec()).collect());
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use jiff::Timestamp;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use rustls::server::WebPkiClientVerifier;

    use super::*;
    use crate::pki::{signing, stand_in};

    fn authority(name: &str) -> String {
        let start = Timestamp::UNIX_EPOCH;
        let pair = signing::authority(name, stand_in::key(name), start, start);
        pair.unwrap().chain_pem()
    }

    /// Checks a server that has loaded `loaded`, and whose certificate nothing trusts.
    fn verdict(loaded: &str, file: &str) -> Result<()> {
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(loaded.as_bytes()).flatten());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), http::crypto());
        let server = stand_in::pair(None, &[])?;
        let config = rustls::ServerConfig::builder_with_provider(http::crypto())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.allow_unauthenticated().build()?)
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(
                    server.chain_pem().as_bytes(),
                )?],
                PrivateKeyDer::from_pem_slice(server.key.to_pem()?.as_bytes())?,
            )?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        std::thread::spawn(move || {
            let mut connection = rustls::ServerConnection::new(config.into()).unwrap();
            drop(connection.complete_io(&mut listener.accept().unwrap().0));
        });
        check(address.ip(), address.port(), file)
    }

    #[test]
    fn a_server_is_current_only_with_the_very_users_of_the_file() {
        let without = authority("kubernetes");
        let with = without.clone() + &authority(&format!("{USER_CA_PREFIX}1"));
        verdict(&(with.clone() + &authority("front-proxy")), &with).unwrap();
        verdict(&without, &without).unwrap();
        for (loaded, file) in [(&with, &without), (&without, &with)] {
            let error = verdict(loaded, file).unwrap_err();
            assert!(error.to_string().contains("yet to load"), "{error}");
        }
    }
}
