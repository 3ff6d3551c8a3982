//! The one HTTP client, for `fetch` and `wait`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::config::ConfigBuilder;
use ureq::http::Response;
use ureq::tls::{Certificate, PemItem, TlsConfig, TlsConfigBuilder};
use ureq::typestate::AgentScope;

pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum algorithms, but builds far faster than the other provider"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Any status is an answer, and not an error.
pub fn agent(tls: impl FnOnce(TlsConfigBuilder) -> TlsConfigBuilder) -> ConfigBuilder<AgentScope> {
    let tls = tls(TlsConfig::builder().unversioned_rustls_crypto_provider(crypto())).build();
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
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    // A password that is not escaped may hold the signs that end a host. Then no port follows the colon, or else
    // no domain comes before it.
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let is_cut = !authority.contains(['@', '['])
        && authority.split_once(':').is_some_and(|(host, port)| {
            port.parse::<u16>().is_err() || !(host.contains('.') || rest.contains("@sha256:"))
        });
    let rest = rest
        .rsplit_once('@')
        .filter(|_| is_cut)
        .map_or(rest, |(_, rest)| rest);
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{host}{path}")
}

/// A failure that another attempt may not meet.
#[derive(Debug)]
pub struct Transient {
    pub problem: String,
    /// The least pause that the server asks for.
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
