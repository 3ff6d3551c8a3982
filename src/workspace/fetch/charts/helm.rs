//! Runs helm on one chart, in a private folder and with no way to a cluster.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use crate::compile::{LocalChart, Recipe};
use crate::format::yaml;
use crate::model::limits;
use crate::spec::{Chart, ChartSource};
use crate::sys::scratch::Scratch;
use crate::sys::{disk, interrupt, process};
use crate::workspace::remote::client::{Client, is_loopback};

/// These variables lead to a cluster or to a shared cache, or make helm print what it renders.
const UNSET: [&str; 9] = [
    "HELM_CONTENT_CACHE",
    "HELM_DEBUG",
    "HELM_KUBEAPISERVER",
    "HELM_KUBECONTEXT",
    "HELM_KUBETOKEN",
    "HELM_NAMESPACE",
    "HELM_REPOSITORY_CACHE",
    "KUBERNETES_MASTER",
    "KUBERNETES_SERVICE_HOST",
];

#[derive(Debug)]
pub struct NoHelm;

impl std::fmt::Display for NoHelm {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("there is no `helm` on the PATH: install it. Only `fetch` needs it")
    }
}

impl std::error::Error for NoHelm {}

pub struct Helm {
    pub version: String,
    folder: Scratch,
}

impl Helm {
    pub fn new() -> Result<Self> {
        let folder = Scratch::temporary().context("cannot make a temporary folder")?;
        let mut helm = Self {
            version: String::new(),
            folder,
        };
        let version = run(helm.command("version").arg("--template={{.Version}}"))?;
        helm.version = version.trim().to_owned();
        Ok(helm)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The rest of the environment stays, for its proxies and its logins to registries.
    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new("helm");
        for name in UNSET {
            command.env_remove(name);
        }
        command
            .env("KUBECONFIG", self.path("no-kubeconfig"))
            .env("HELM_CACHE_HOME", self.path("cache"))
            .env("HELM_REPOSITORY_CONFIG", self.path("no-repositories"))
            .env("TZ", "UTC")
            .stderr(Stdio::piped())
            .arg(verb);
        command
    }

    /// Downloads the archive of a chart that is not local.
    pub fn pull(&self, chart: &Chart) -> Result<Vec<u8>> {
        let folder = self.path("pulled");
        fs::create_dir(&folder)?;
        let mut command = self.command("pull");
        // Helm prefers a file in its working folder to a repository's chart of that name.
        command
            .current_dir(&folder)
            .arg("--destination")
            .arg(&folder);
        command.args(
            chart
                .version
                .iter()
                .map(|version| format!("--version={version}")),
        );
        match &chart.source {
            ChartSource::Local { typed, .. } => bail!("{typed} is not a URL"),
            ChartSource::Archive(url) => command.arg(require_tls(url)?),
            ChartSource::Repository { url, chart } => {
                command.args(["--repo", require_tls(url)?, chart])
            }
            ChartSource::Registry(url) if speaks_plain_http(url)? => {
                command.args(["--plain-http", url.as_str()])
            }
            ChartSource::Registry(url) => command.arg(url.as_str()),
        };
        run(&mut command)?;
        let file = fs::read_dir(&folder)?
            .next()
            .context("helm pulled no file")??;
        Ok(disk::read(&file.path(), limits::FILE_BYTES)?)
    }

    /// Copies the chart into the private folder, where the other methods work on it.
    pub fn load(&self, chart: &LocalChart) -> Result<()> {
        match chart {
            LocalChart::Archive(bytes) => fs::write(self.path("chart"), bytes)?,
            LocalChart::Folder(files) => {
                for (inner, bytes) in files {
                    let path = self.path("chart").join(inner);
                    interrupt::deferred(|| fs::create_dir_all(disk::folder_of(&path)))?;
                    fs::write(path, bytes)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the chart's name and version, and fails if the spec gives others.
    pub fn identify(&self, chart: &Chart) -> Result<(String, String)> {
        let text = run(self.command("show").arg("chart").arg(self.path("chart")))?;
        let documents = yaml::read(&text).map_err(anyhow::Error::msg)?;
        let metadata = documents.first().context("helm shows no Chart.yaml")?;
        let field = |field: &str, wanted: Option<&str>| {
            let found = metadata[field]
                .as_str()
                .with_context(|| format!("it has no {field}"))?;
            // `v1.2.0` and `1.2.0` are one version to helm.
            let is_same = |wanted: &&str| {
                found == *wanted
                    || (field == "version"
                        && found.trim_start_matches('v') == wanted.trim_start_matches('v'))
            };
            match wanted.filter(|wanted| !is_same(wanted)) {
                Some(wanted) => anyhow::bail!(
                    "its {field} is {found}, and the spec says {wanted}: make them agree"
                ),
                None => Ok(found.to_owned()),
            }
        };
        Ok((
            field("name", chart.chart.as_deref())?,
            field("version", chart.version.as_deref())?,
        ))
    }

    pub fn template(&self, recipe: &Recipe<'_>, apis: &BTreeSet<String>) -> Result<String> {
        let mut command = self.command("template");
        command
            .arg(&recipe.chart.name)
            .arg(self.path("chart"))
            .arg(format!("--namespace={}", recipe.chart.namespace))
            .arg(format!("--kube-version={}", recipe.kubernetes))
            .args(["--include-crds", "--skip-tests"])
            .args(apis.iter().map(|api| format!("--api-versions={api}")));
        // Values are passed in files, since every user can read a command line.
        for (number, text) in recipe.values.iter().enumerate() {
            let path = self.path(&format!("values-{number}.yaml"));
            fs::write(&path, text)?;
            command.arg("--values").arg(path);
        }
        run(&mut command)
    }
}

fn require_tls(url: &Url) -> Result<&str> {
    ensure!(
        url.scheme() == "https" || is_loopback(url),
        "{url} does not use TLS: write `https://`, or name the file that `helm pull` gives"
    );
    Ok(url.as_str())
}

/// As for images, only a registry on this machine may use plain HTTP.
fn speaks_plain_http(registry: &Url) -> Result<bool> {
    let secure = Url::parse(&format!("https://{}/v2/", registry.authority()))?;
    Ok(is_loopback(&secure) && Client::new()?.is_unreachable(&secure))
}

fn run(command: &mut Command) -> Result<String> {
    let output = match process::output(None, command, &[]) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(NoHelm),
        outcome => outcome.context("cannot run helm")?,
    };
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "helm failed ({}): {}",
        output.status,
        stderr.trim()
    );
    String::from_utf8(output.stdout).context("what helm printed is not UTF-8 text")
}
