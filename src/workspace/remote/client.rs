//! Requests, with redirects followed by hand so that credentials stay with their host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use ureq::http::{Method, Response};
use ureq::tls::Certificate;
use ureq::{Agent, Body, Proxy, SendBody};
use url::{Host, Url};

use super::{proxy, retry};
use crate::model::{Part, limits};
use crate::sys::disk;
use crate::sys::http::{self, Transient};

const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub type Headers<'a> = [(&'a str, &'a str)];

/// A larger body is announced with `Expect`, so that a server can refuse it before it has been sent.
const LARGEST_UNANNOUNCED: u64 = 1 << 20;

pub struct Request<'a> {
    pub method: Method,
    pub headers: &'a Headers<'a>,
    /// The body is read anew for each redirect and each login.
    pub body: Option<&'a Part>,
    pub progress: Option<&'a ProgressBar>,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, headers: &'a Headers<'a>) -> Self {
        Self {
            method,
            headers,
            body: None,
            progress: None,
        }
    }

    fn run(
        &self,
        agent: &Agent,
        proxy: Option<Proxy>,
        url: &Url,
        authorizations: &Authorizations,
    ) -> Result<Response<Body>, ureq::Error> {
        let mut head = ureq::http::Request::builder()
            .method(&self.method)
            .uri(url.as_str());
        for (name, value) in self.headers {
            head = head.header(*name, *value);
        }
        if let Some(authorization) = authorizations.get(url) {
            head = head.header("authorization", authorization);
        }
        if self.method.is_safe() {
            return agent.run(agent.configure_request(head.body(())?).proxy(proxy).build());
        }
        let empty = Part::Bytes([].into());
        let body = self.body.unwrap_or(&empty);
        head = head.header("content-length", body.size());
        if body.size() > LARGEST_UNANNOUNCED {
            head = head.header("expect", "100-continue");
        }
        let progress = self.progress.cloned().unwrap_or_else(ProgressBar::hidden);
        progress.set_position(0);
        let mut content = progress.wrap_read(body.open()?);
        let request = head.body(SendBody::from_reader(&mut content))?;
        agent.run(agent.configure_request(request).proxy(proxy).build())
    }
}

/// `Authorization` headers, each for one scheme, host and port.
#[derive(Default)]
pub struct Authorizations(BTreeMap<String, String>);

impl Authorizations {
    pub fn insert(&mut self, url: &Url, authorization: String) {
        self.0
            .insert(url.origin().ascii_serialization(), authorization);
    }

    pub(super) fn get(&self, url: &Url) -> Option<&String> {
        self.0.get(&url.origin().ascii_serialization())
    }
}

pub struct Answer {
    /// The URL at which the redirects ended.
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

    /// Reads the whole body, which must be a small document.
    pub fn bytes(self) -> Result<Vec<u8>> {
        Ok(disk::read_limited(self.body()?.into_reader(), 4 << 20).map_err(Transient::new)?)
    }
}

/// A client that trusts the system's roots, those in `SSL_CERT_FILE`, and Mozilla's.
pub struct Client {
    agent: Agent,
}

impl Client {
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
            let extra = read(&path).ok().filter(|extra| !extra.is_empty());
            roots.extend(extra.with_context(|| {
                format!(
                    "no certificate in {}: correct SSL_CERT_FILE",
                    path.display()
                )
            })?);
        }
        let mozilla = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
        roots.extend(mozilla.map(|root| Certificate::from_der(root)));
        let limit = Some(Duration::from_secs(60));
        let config = http::agent(|tls| tls.root_certs(roots.into()))
            .max_redirects(0)
            .timeout_connect(limit)
            .timeout_per_read(limit)
            .timeout_per_write(limit);
        Ok(Self {
            agent: config.build().new_agent(),
        })
    }

    pub fn get(&self, url: &Url, headers: &Headers<'_>) -> Result<Answer> {
        self.follow(
            url,
            &Request::new(Method::GET, headers),
            &Authorizations::default(),
        )
    }

    pub fn follow(
        &self,
        first: &Url,
        request: &Request<'_>,
        authorizations: &Authorizations,
    ) -> Result<Answer> {
        let mut url = first.clone();
        for _ in 0..10 {
            let answer = self.send(request.method.as_str(), &url, |agent, proxy| {
                request.run(agent, proxy, &url, authorizations)
            })?;
            if !answer.response.status().is_redirection() {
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

    /// Posts a form. It follows no redirect, as the form holds a secret.
    pub fn post(&self, url: &Url, form: &[(&str, &str)]) -> Result<Answer> {
        self.send("POST", url, |agent, proxy| {
            let request = agent.post(url.as_str()).config().proxy(proxy).build();
            request.send_form(form.iter().copied())
        })
    }

    /// Whether a server gives no response at all. One that says that it is busy is reachable.
    pub fn is_unreachable(&self, url: &Url) -> bool {
        let outcome = self.exchange("GET", url, |agent, proxy| {
            agent.get(url.as_str()).config().proxy(proxy).build().call()
        });
        outcome.is_err_and(|error| error.is::<Transient>())
    }

    fn send(
        &self,
        method: &str,
        url: &Url,
        call: impl FnOnce(&Agent, Option<Proxy>) -> Result<Response<Body>, ureq::Error>,
    ) -> Result<Answer> {
        let response = self.exchange(method, url, call)?;
        let status = response.status();
        let answer = Answer {
            url: url.clone(),
            response,
        };
        if status.is_server_error() || status == 408 || status == 429 {
            return Err(retry::busy(status, answer.header("retry-after")));
        }
        Ok(answer)
    }

    fn exchange(
        &self,
        method: &str,
        url: &Url,
        call: impl FnOnce(&Agent, Option<Proxy>) -> Result<Response<Body>, ureq::Error>,
    ) -> Result<Response<Body>> {
        let proxy = proxy::for_url(url)?;
        match http::logged(method, url.as_str(), || call(&self.agent, proxy)) {
            Ok(response) => Ok(response),
            Err(error) if http::is_untrusted(&error) => bail!(
                "the certificate of {} is not trusted: check its name and dates, or name its CA in SSL_CERT_FILE",
                url.host_str().unwrap_or_default()
            ),
            Err(error) => bail!(Transient::new(format!(
                "{error}: check the network, HTTPS_PROXY and NO_PROXY"
            ))),
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Whether a redirect is safe. A request that began with TLS, or on this machine, never goes on in the clear over a
/// network.
pub fn may_follow(from: &Url, to: &Url) -> bool {
    to.scheme() == "https"
        || (to.scheme() == "http"
            && from.scheme() == "http"
            && (is_loopback(to) || !is_loopback(from)))
}
