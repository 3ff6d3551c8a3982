//! What `docker login` has stored for a host, in its file or with a credential helper.
//!
//! The crate `docker_credential` does not fit. It prefers an old password in the file to `credsStore`, which docker
//! does not, and it starts the helper where `-v` cannot log it.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use crate::model::limits;
use crate::spec::credentials;
use crate::sys::{disk, environment, process};

/// The name under which docker keeps Docker Hub's login.
const HUB: &str = "https://index.docker.io/v1/";

pub enum Login {
    /// `user:password` in base64.
    Password(String),
    /// A refresh token, which the token service exchanges.
    Identity(String),
    /// There is no login. This holds a helper's failure, which is not yet an error, since a public image needs no
    /// login.
    Anonymous(Option<String>),
}

impl Login {
    pub fn find(host: &str) -> Result<Self> {
        let config = docker_config()?;
        let host_helper = entry(&config["credHelpers"], host).and_then(Json::as_str);
        let helper = host_helper.or(config["credsStore"].as_str());
        let mut failure = None;
        if let Some(helper) = helper.filter(|name| !name.is_empty()) {
            match ask_helper(helper, host) {
                Ok(Some(login)) => return Ok(login),
                Ok(None) => {}
                Err(error) => failure = Some(format!("docker-credential-{helper} {error:#}")),
            }
        }
        let stored = entry(&config["auths"], host).and_then(|entry| stored(entry, host));
        Ok(stored.unwrap_or(Self::Anonymous(failure)))
    }

    pub fn basic(&self) -> Option<String> {
        match self {
            Self::Password(pair) => Some(format!("Basic {pair}")),
            _ => None,
        }
    }

    pub fn denied(&self, host: &str) -> String {
        let advice = format!("{host} refuses access: check the name, or run `docker login {host}`");
        match self {
            Self::Anonymous(Some(failure)) => format!("{advice} ({failure})"),
            _ => advice,
        }
    }
}

fn docker_config() -> Result<Json> {
    let variable = |name| environment::variable(name).map(PathBuf::from);
    let Some(folder) =
        variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")))
    else {
        return Ok(Json::Null);
    };
    let path = folder.join("config.json");
    let read = || match disk::optional(disk::read_text(&path, limits::FILE_BYTES))? {
        // An error of syntax gives a line and a column, and quotes nothing.
        Some(text) if !text.trim().is_empty() => {
            serde_json::from_str(&text).context("it is not JSON")
        }
        _ => Ok(Json::Null),
    };
    read().map_err(|cause| {
        let path = path.display();
        anyhow!("cannot use {path}: {cause:#}: correct it, or set DOCKER_CONFIG")
    })
}

/// Finds a host's entry in a table whose keys are hosts or URLs.
fn entry<'a>(table: &'a Json, host: &str) -> Option<&'a Json> {
    let names_host = |key: &str| {
        let address = key.split_once("://").map_or(key, |(_, rest)| rest);
        let name = address.split_once('/').map_or(address, |(name, _)| name);
        name.eq_ignore_ascii_case(host) || (host == "docker.io" && name == "index.docker.io")
    };
    let (_, entry) = table.as_object()?.iter().find(|(key, _)| names_host(key))?;
    Some(entry)
}

fn stored(entry: &Json, host: &str) -> Option<Login> {
    if let Some(token) = entry["identitytoken"]
        .as_str()
        .filter(|token| !token.is_empty())
    {
        return Some(Login::Identity(token.to_owned()));
    }
    let file = json!({ "auths": { host: entry } }).to_string();
    credentials(&file, host).ok().map(Login::Password)
}

/// What a helper prints is never quoted, as it may hold the secret.
fn ask_helper(helper: &str, host: &str) -> Result<Option<Login>> {
    ensure!(!helper.contains('/'), "is not a program's name");
    let mut command = Command::new(format!("docker-credential-{helper}"));
    command.arg("get").stderr(Stdio::null());
    let server = if host == "docker.io" { HUB } else { host };
    // The helper has no time limit, since it may ask the user for a passphrase.
    let output = process::output(None, &mut command, server.as_bytes()).context("cannot be run")?;
    if !output.status.success() {
        if String::from_utf8_lossy(&output.stdout).contains("credentials not found") {
            return Ok(None);
        }
        bail!("ended with {}", output.status);
    }
    let answer: Json = serde_json::from_slice(&output.stdout)
        .ok()
        .context("gave no JSON")?;
    let secret = answer["Secret"]
        .as_str()
        .filter(|secret| !secret.is_empty());
    Ok(match (answer["Username"].as_str(), secret) {
        (_, None) => None,
        (None | Some("" | "<token>"), Some(token)) => Some(Login::Identity(token.to_owned())),
        (Some(user), Some(password)) => Some(Login::Password(
            BASE64_STANDARD.encode(format!("{user}:{password}")),
        )),
    })
}
