//! Configures and logs every HTTP client: those of downloads, of registries and of the cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::config::ConfigBuilder;
use ureq::http::Response;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, TlsConfigBuilder};
use ureq::typestate::AgentScope;

use crate::report::{HIDDEN, password_of_url};

pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum algorithms, but builds far faster than the other provider"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Configures an agent that takes any status as a response, and trusts only the roots that `tls` gives it.
pub fn agent(tls: impl FnOnce(TlsConfigBuilder) -> TlsConfigBuilder) -> ConfigBuilder<AgentScope> {
    let defaults = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(crypto())
        .root_certs(RootCerts::new_with_certs(&[]));
    let tls = tls(defaults).build();
    ureq::Agent::config_builder()
        .tls_config(tls)
        .http_status_as_error(false)
        .user_agent(format!("kubebale/{}", crate::VERSION))
}

pub fn certificates(pem: &[u8]) -> Vec<Certificate<'static>> {
    let certificate = |item| {
        if let Ok(PemItem::Certificate(certificate)) = item {
            Some(certificate)
        } else {
            None
        }
    };
    ureq::tls::parse_pem(pem).filter_map(certificate).collect()
}

/// Whether a request failed because the server's certificate did not verify.
pub fn is_untrusted(error: &ureq::Error) -> bool {
    let cause = match error {
        ureq::Error::Rustls(cause) => Some(cause),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

/// Makes a request, and logs its status and how long the response's head took.
pub fn logged<T>(
    method: &str,
    url: &str,
    request: impl FnOnce() -> Result<Response<T>, ureq::Error>,
) -> Result<Response<T>, ureq::Error> {
    let start = Instant::now();
    let outcome = request();
    let result = match &outcome {
        Ok(response) => response.status().to_string(),
        Err(ureq::Error::Io(error)) => error.kind().to_string(),
        Err(ureq::Error::Timeout(_)) => "timed out".to_owned(),
        // The other errors may quote the URL or a header.
        Err(_) => "no response".to_owned(),
    };
    let seconds = start.elapsed().as_secs_f64();
    log::debug!(
        "{method} {} in {seconds:.3}s: {result}",
        without_secrets(url)
    );
    outcome
}

/// Drops a URL's user, password, query and fragment, any of which may be a credential. Other text stays as it is.
pub fn without_secrets(url: &str) -> String {
    let Some((scheme, _)) = url.split_once("://") else {
        return url.to_owned();
    };
    let after_login = password_of_url(url).map_or(0, |password| password.end + "@".len());
    let start = after_login.max(scheme.len() + "://".len());
    let end = url.find(['?', '#']).unwrap_or(url.len());
    // What follows an `@` after a `?` is the host or a part of the query, and nothing tells which.
    let rest = url.get(start..end).unwrap_or(HIDDEN);
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{host}{path}")
}

/// A failure that may not happen again, so the request is worth another try.
#[derive(Debug)]
pub struct Transient {
    pub problem: String,
    /// The server asks for a pause of at least this length.
    pub wait: Duration,
}

impl Transient {
    pub fn new(problem: impl ToString) -> Self {
        Self {
            problem: problem.to_string(),
            wait: Duration::ZERO,
        }
    }
}

impl std::fmt::Display for Transient {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.problem)
    }
}

impl std::error::Error for Transient {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reading_of_a_url_shows_a_secret() {
        for (url, shown) in [
            ("https://u:S3CR@h:1/a?S3CR#S3CR", "h:1/a"),
            ("https://S3CR@h/a", "h/a"),
            ("https://u.v:12/S3CR@h/a", "h/a"),
            ("https://h:5000/a@sha256:0", "h:5000/a@sha256:0"),
            ("https://u:a#S3CR@h/a", HIDDEN),
            ("https://h:1/a?me@x&S3CR", HIDDEN),
        ] {
            assert_eq!(without_secrets(url), format!("https://{shown}"));
        }
    }
}
