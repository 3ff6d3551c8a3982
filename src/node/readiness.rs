//! Asks an API server whether it is ready, over verified TLS.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;
use ureq::tls::{ClientCert, PrivateKey, RootCerts};

use crate::format::yaml;
use crate::model::{layout, limits};
use crate::sys::{disk, http};

#[derive(serde::Serialize)]
pub struct Ready {
    pub server: String,
}

/// Waits for the server of a kubeconfig, or else of this node's own.
pub fn wait(kubeconfig: Option<&Path>, timeout: Duration) -> Result<Ready> {
    let own = ["super-admin", "kubelet", "bootstrap-kubelet"].map(layout::kubeconfig);
    let kubeconfig = kubeconfig.or(own.iter().map(Path::new).find(|path| path.exists()));
    let kubeconfig = kubeconfig.context(
        "this host has no kubeconfig: install a node archive, or name one with --kubeconfig",
    )?;
    let server =
        Server::of(kubeconfig).with_context(|| format!("cannot use {}", kubeconfig.display()))?;
    server.wait(timeout)?;
    Ok(Ready { server: server.url })
}

struct Server {
    url: String,
    agent: ureq::Agent,
}

impl Server {
    /// The server of a kubeconfig's current context.
    pub fn of(kubeconfig: &Path) -> Result<Self> {
        let config = yaml::read(&disk::read_text(kubeconfig, limits::FILE_BYTES)?)
            .map_err(anyhow::Error::msg)?;
        let config = config.first().context("it is empty")?;
        let named = |kind: &str, name: &Json| {
            let entry = yaml::items(&config[format!("{kind}s")])
                .iter()
                .find(|entry| entry["name"] == *name);
            entry.map(|entry| entry[kind].clone()).unwrap_or_default()
        };
        let context = named("context", &config["current-context"]);
        let (cluster, user) = (
            named("cluster", &context["cluster"]),
            named("user", &context["user"]),
        );
        let pem = |entry: &Json, field: &str| -> Result<Option<Vec<u8>>> {
            Ok(
                match (
                    entry[format!("{field}-data")].as_str(),
                    entry[field].as_str(),
                ) {
                    (Some(data), _) => Some(
                        BASE64_STANDARD
                            .decode(data)
                            .ok()
                            .with_context(|| format!("its {field}-data is damaged"))?,
                    ),
                    (_, Some(path)) => Some(disk::read(
                        &disk::folder_of(kubeconfig).join(path),
                        limits::FILE_BYTES,
                    )?),
                    _ => None,
                },
            )
        };
        let url = cluster["server"]
            .as_str()
            .context("its current context has no server")?
            .trim_end_matches('/')
            .to_owned();
        ensure!(url.starts_with("https://"), "its server does not use TLS");
        let roots = RootCerts::new_with_certs(&http::certificates(
            &pem(&cluster, "certificate-authority")?.context("it names no CA")?,
        ));
        let identity = match pem(&user, "client-certificate")?.zip(pem(&user, "client-key")?) {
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
            url,
            agent: agent
                .timeout_global(Some(Duration::from_secs(5)))
                .build()
                .into(),
        })
    }

    /// Asks at once, and then every second.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            match self.ask() {
                Err(_) if start.elapsed() < timeout => std::thread::sleep(Duration::from_secs(1)),
                answer => {
                    return answer.with_context(|| {
                        format!("{} is not ready after {}s", self.url, timeout.as_secs())
                    });
                }
            }
        }
    }

    fn ask(&self) -> Result<()> {
        let mut answer = self
            .agent
            .get(format!("{}/readyz?verbose", self.url))
            .call()
            .context("no verified answer")?;
        let (status, body) = (answer.status(), answer.body_mut().read_to_string()?);
        let failed: Vec<&str> = body
            .lines()
            .filter_map(|line| line.strip_prefix("[-]")?.split(' ').next())
            .collect();
        match (status.is_success(), failed.is_empty()) {
            (true, _) => Ok(()),
            (_, true) => bail!("/readyz answers {status}"),
            (_, false) => bail!("these checks fail: {}", failed.join(", ")),
        }
    }
}
