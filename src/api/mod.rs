//! A client of the Kubernetes API, over verified TLS.

pub mod application;
pub mod etcd;
pub mod nodes;
mod objects;
mod overview;
pub mod probe;
pub mod workloads;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;
use ureq::http::{Method, Request};
use ureq::tls::{ClientCert, PrivateKey, RootCerts};

use crate::format::yaml;
use crate::model::{layout, limits};
use crate::sys::{disk, http};
pub use objects::{Discovery, MANAGER, Reply, Store, Verb, describe, flatten};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A webhook may take 30 s, and only then does the server say which one has timed out.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
const JSON: &str = "application/json";
const PAGE: usize = 100;

#[derive(Clone)]
pub struct Client {
    pub url: String,
    agent: ureq::Agent,
}

pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The message in the server's answer, or else its whole body.
    pub fn message(&self) -> String {
        let status: Option<Json> = serde_json::from_str(&self.body).ok();
        let message = status
            .as_ref()
            .and_then(|status| status["message"].as_str());
        message.unwrap_or(&self.body).trim().to_owned()
    }

    pub fn json(&self) -> Result<Json> {
        ensure!(
            self.is_success(),
            "the server answers {}: {}",
            self.status,
            self.message()
        );
        serde_json::from_str(&self.body).context("the server's answer is not JSON")
    }

    /// The checks that a verbose answer of `/readyz` or `/livez` marks as failed.
    pub fn failed_checks(&self) -> Vec<&str> {
        self.body
            .lines()
            .filter_map(|line| line.strip_prefix("[-]")?.split(' ').next())
            .collect()
    }
}

impl Client {
    /// Makes a client of a control-plane node's own API server. kubeadm leaves the super-admin's kubeconfig only on its
    /// first node.
    pub fn of_this_node() -> Result<Self> {
        let [first, second] =
            ["super-admin", "admin"].map(|user| PathBuf::from(layout::kubeconfig(user)));
        Self::of(if first.exists() { &first } else { &second })
    }

    /// Makes a client of the server of a kubeconfig's current context.
    pub fn of(kubeconfig: &Path) -> Result<Self> {
        let config = yaml::read(&disk::read_text(kubeconfig, limits::FILE_BYTES)?)
            .map_err(anyhow::Error::msg)?;
        let config = config.first().context("it is empty")?;
        let named = |kind: &str, name: &Json| {
            let entry = yaml::items(&config[format!("{kind}s")])
                .iter()
                .find(|entry| entry["name"] == *name);
            entry.map_or(&Json::Null, |entry| &entry[kind])
        };
        let context = named("context", &config["current-context"]);
        let cluster = named("cluster", &context["cluster"]);
        let user = named("user", &context["user"]);
        let pem = |entry: &Json, field: &str| -> Result<Option<Vec<u8>>> {
            if let Some(data) = entry[format!("{field}-data")].as_str() {
                let decoded = BASE64_STANDARD.decode(data).ok();
                return decoded
                    .map(Some)
                    .with_context(|| format!("its {field}-data is damaged"));
            }
            let path = entry[field]
                .as_str()
                .map(|path| disk::folder_of(kubeconfig).join(path));
            Ok(path
                .map(|path| disk::read(&path, limits::FILE_BYTES))
                .transpose()?)
        };
        let url = cluster["server"]
            .as_str()
            .context("its current context has no server")?;
        let ca = pem(cluster, "certificate-authority")?.context("it names no CA")?;
        let identity = pem(user, "client-certificate")?.zip(pem(user, "client-key")?);
        Self::new(url, &ca, identity)
    }

    /// `identity` is a certificate and its key, in PEM.
    pub fn new(url: &str, ca: &[u8], identity: Option<(Vec<u8>, Vec<u8>)>) -> Result<Self> {
        ensure!(url.starts_with("https://"), "its server does not use TLS");
        let roots = RootCerts::new_with_certs(&http::certificates(ca));
        let identity = match identity {
            Some((chain, key)) => Some(ClientCert::new_with_certs(
                &http::certificates(&chain),
                PrivateKey::from_pem(&key)?,
            )),
            None => None,
        };
        let agent = http::agent(|tls| tls.root_certs(roots).client_cert(identity))
            .proxy(None)
            .max_redirects(0);
        Ok(Self {
            url: url.trim_end_matches('/').to_owned(),
            agent: agent.build().into(),
        })
    }

    pub fn get(&self, path: &str) -> Result<Answer> {
        self.send(Method::GET, path, "application/json", Vec::new())
    }

    pub fn post(&self, path: &str, body: &Json) -> Result<Answer> {
        self.send(
            Method::POST,
            path,
            "application/json",
            serde_json::to_vec(body)?,
        )
    }

    fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Answer> {
        self.exchange(method, path, ("content-type", content_type), body, TIMEOUT)
    }

    fn exchange(
        &self,
        method: Method,
        path: &str,
        header: (&str, &str),
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Answer> {
        let url = format!("{}{path}", self.url);
        let request = Request::builder().method(&method).uri(&url);
        let request = request.header(header.0, header.1).body(body)?;
        let request = self.agent.configure_request(request);
        let request = request.timeout_global(Some(timeout)).build();
        let mut response = http::logged(method.as_str(), &url, || self.agent.run(request))
            .context("no verified answer")?;
        let body = response
            .body_mut()
            .with_config()
            .limit(limits::ATTACHED_BYTES)
            .read_to_string()?;
        Ok(Answer {
            status: response.status().as_u16(),
            body,
        })
    }

    /// Lists page by page, and keeps only what `keep` makes of each item.
    fn list_as<T>(
        &self,
        accept: &str,
        path: &str,
        selector: &str,
        keep: impl Fn(&Json) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let mut next = String::new();
        loop {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .append_pair("limit", &PAGE.to_string())
                .append_pair("fieldSelector", selector)
                .append_pair("continue", &next)
                .finish();
            let (path, header) = (format!("{path}?{query}"), ("accept", accept));
            let page = self
                .exchange(Method::GET, &path, header, Vec::new(), TIMEOUT)?
                .json()?;
            all.extend(yaml::items(&page["items"]).iter().filter_map(&keep));
            match page["metadata"]["continue"].as_str() {
                Some(token) if !token.is_empty() => next = token.to_owned(),
                _ => return Ok(all),
            }
        }
    }

    /// Asks `/readyz`. The error names the checks that fail.
    pub fn check_readiness(&self) -> Result<()> {
        let answer = self.get("/readyz?verbose")?;
        match &answer.failed_checks()[..] {
            _ if answer.is_success() => Ok(()),
            [] => bail!("/readyz answers {}", answer.status),
            failed => bail!("these checks fail: {}", failed.join(", ")),
        }
    }
}
