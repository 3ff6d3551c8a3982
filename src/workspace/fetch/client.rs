//! GET with retries, and with redirects followed by hand so that credentials stay with their host.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ureq::http::Response;
use ureq::tls::RootCerts;
use ureq::{Agent, Body};
use url::{Host, Url};

use crate::model::limits;
use crate::sys::disk;
use crate::sys::http::{self, Transient};

const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for pause in [250, 1000, 4000] {
        match attempt() {
            Err(error) if error.is::<Transient>() => {
                std::thread::sleep(Duration::from_millis(pause))
            }
            other => return other,
        }
    }
    attempt()
}

pub struct Answer {
    /// Where the redirects ended.
    pub url: Url,
    pub response: Response<Body>,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.response
            .headers()
            .get(name)
            .and_then(|value| value.to_str().ok())
    }

    pub fn body(self) -> Result<Body> {
        let (status, host) = (
            self.response.status(),
            self.url.host_str().unwrap_or_default(),
        );
        ensure!(
            status == 200,
            "{host} answered {status}: check the name, and that you may read it"
        );
        Ok(self.response.into_body())
    }

    /// For small documents.
    pub fn bytes(self) -> Result<Vec<u8>> {
        Ok(disk::read_limited(self.body()?.into_reader(), 4 << 20)
            .map_err(|error| Transient(error.to_string()))?)
    }
}

/// ureq cannot add to its built-in roots, so they have an agent of their own.
pub struct Client {
    host_roots: Option<Agent>,
    built_in_roots: Agent,
}

impl Client {
    /// Each agent takes its proxy from the environment.
    pub fn new() -> Result<Self> {
        let read =
            |path: &Path| disk::read(path, limits::FILE_BYTES).map(|pem| http::certificates(&pem));
        let mut roots = SYSTEM_BUNDLES
            .iter()
            .find_map(|path| read(Path::new(path)).ok())
            .unwrap_or_default();
        if let Some(path) = crate::sys::environment::variable("SSL_CERT_FILE")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
        {
            let own = read(&path).ok().filter(|own| !own.is_empty());
            roots.extend(own.with_context(|| {
                format!(
                    "no certificate in {}: correct SSL_CERT_FILE",
                    path.display()
                )
            })?);
        }
        let agent = |roots: RootCerts| {
            let limit = Some(Duration::from_secs(60));
            let config = http::agent(|tls| tls.root_certs(roots)).max_redirects(0);
            config
                .timeout_connect(limit)
                .timeout_per_read(limit)
                .build()
                .new_agent()
        };
        Ok(Self {
            host_roots: (!roots.is_empty()).then(|| agent(RootCerts::new_with_certs(&roots))),
            built_in_roots: agent(RootCerts::WebPki),
        })
    }

    /// `authorization` goes only to the scheme, host and port of `first`.
    pub fn get(&self, first: &Url, accept: &str, authorization: Option<&str>) -> Result<Answer> {
        let mut url = first.clone();
        for _ in 0..10 {
            let response = self.once(
                &url,
                accept,
                authorization.filter(|_| url.origin() == first.origin()),
            )?;
            let (status, answer) = (response.status(), Answer { url, response });
            if status.is_server_error() || status == 408 || status == 429 {
                bail!(Transient(format!(
                    "the server answered {status}: try again later"
                )));
            }
            if !status.is_redirection() {
                return Ok(answer);
            }
            url = answer
                .url
                .join(
                    answer
                        .header("location")
                        .context("a redirect names no location")?,
                )
                .context("the server redirects to a bad URL")?;
            ensure!(
                may_follow(&answer.url, &url),
                "the server redirects to a URL without https: name another source"
            );
        }
        bail!("the server redirects too often: name another source")
    }

    fn once(&self, url: &Url, accept: &str, authorization: Option<&str>) -> Result<Response<Body>> {
        for agent in self.host_roots.iter().chain([&self.built_in_roots]) {
            let mut request = agent.get(url.as_str()).header("accept", accept);
            if let Some(authorization) = authorization {
                request = request.header("authorization", authorization);
            }
            match request.call() {
                Ok(response) => return Ok(response),
                Err(error) if error.to_string().contains("invalid peer certificate") => {}
                Err(error) => bail!(Transient(format!(
                    "{error}: check the network, HTTPS_PROXY and NO_PROXY"
                ))),
            }
        }
        let host = url.host_str().unwrap_or_default();
        bail!(
            "the certificate of {host} is not trusted: check its name and dates, or name its CA in SSL_CERT_FILE"
        )
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// What began with TLS, or on this machine, never goes on in the clear over a network.
pub fn may_follow(from: &Url, to: &Url) -> bool {
    to.scheme() == "https"
        || (to.scheme() == "http"
            && from.scheme() == "http"
            && (is_loopback(to) || !is_loopback(from)))
}
