//! One repository of an OCI registry, and its authentication.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;
use url::Url;

use super::client::{Answer, Client, is_loopback, may_follow};
use crate::model::{ImageRef, limits};
use crate::spec::credentials;
use crate::sys::disk;
use crate::sys::http::Transient;

const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";

pub struct Repository<'a> {
    client: &'a Client,
    image: &'a ImageRef,
    /// Found on the first request, so that a full cache needs no network.
    root: Option<Url>,
    authorization: Option<String>,
}

impl<'a> Repository<'a> {
    pub fn new(client: &'a Client, image: &'a ImageRef) -> Self {
        Self {
            client,
            image,
            root: None,
            authorization: None,
        }
    }

    /// `kind` is `manifests` or `blobs`.
    pub fn get(&mut self, kind: &str, reference: &str) -> Result<Answer> {
        let root = self.root.clone().map_or_else(|| self.find_root(), Ok)?;
        let url = self
            .root
            .insert(root)
            .join(&format!("/v2/{}/{kind}/{reference}", self.image.path))?;
        let mut answer = self
            .client
            .get(&url, ACCEPT, self.authorization.as_deref())?;
        // Only the registry itself may ask for credentials. It asks again when a token has expired.
        if answer.response.status() == 401 && answer.url.origin() == url.origin() {
            self.authorization = Some(self.authorize(&answer)?);
            answer = self
                .client
                .get(&url, ACCEPT, self.authorization.as_deref())?;
        }
        self.admitted(answer)
    }

    fn find_root(&self) -> Result<Url> {
        let host = if self.image.host == "docker.io" {
            "registry-1.docker.io"
        } else {
            &self.image.host
        };
        let secure = Url::parse(&format!("https://{host}/v2/"))?;
        if is_loopback(&secure)
            && self
                .client
                .get(&secure, "*/*", None)
                .is_err_and(|error| error.is::<Transient>())
        {
            return Ok(Url::parse(&format!("http://{host}/v2/"))?);
        }
        Ok(secure)
    }

    fn admitted(&self, answer: Answer) -> Result<Answer> {
        if [401, 403].contains(&answer.response.status().as_u16()) {
            bail!(self.denied());
        }
        Ok(answer)
    }

    fn denied(&self) -> String {
        let host = &self.image.host;
        format!(
            "{host} refuses access: check the name, or run `docker login {host}` (credential helpers are not used)"
        )
    }

    fn authorize(&self, answer: &Answer) -> Result<String> {
        let basic = login(&self.image.host)?.map(|pair| format!("Basic {pair}"));
        let asked = answer.header("www-authenticate").map(challenge);
        let Some((_, fields)) = asked.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return basic.with_context(|| self.denied());
        };
        let realm = fields.get("realm").and_then(|realm| Url::parse(realm).ok());
        let mut realm = realm.context("the registry names no token service")?;
        ensure!(
            may_follow(&answer.url, &realm),
            "the registry's token service does not use https"
        );
        realm
            .query_pairs_mut()
            .append_pair("scope", &format!("repository:{}:pull", self.image.path));
        realm
            .query_pairs_mut()
            .extend_pairs(fields.get_key_value("service"));
        let grant = self
            .admitted(
                self.client
                    .get(&realm, "application/json", basic.as_deref())?,
            )?
            .bytes()?;
        let grant: Json = serde_json::from_slice(&grant)
            .ok()
            .context("the registry's token service gave no token")?;
        let token = grant["token"].as_str().or(grant["access_token"].as_str());
        Ok(format!(
            "Bearer {}",
            token.context("the registry's token service gave no token")?
        ))
    }
}

/// The scheme and parameters of `WWW-Authenticate`. Quoted values may hold commas.
fn challenge(header: &str) -> (&str, BTreeMap<String, &str>) {
    let (scheme, mut rest) = header.split_once(' ').unwrap_or((header, ""));
    let mut fields = BTreeMap::new();
    while let Some((key, after)) = rest.split_once('=') {
        let (after, end) = after
            .strip_prefix('"')
            .map_or((after, ','), |quoted| (quoted, '"'));
        let (value, more) = after.split_once(end).unwrap_or((after, ""));
        fields.insert(key.trim_matches([',', ' ']).to_lowercase(), value);
        rest = more;
    }
    (scheme, fields)
}

/// From docker's file, if it has an entry for `host`.
fn login(host: &str) -> Result<Option<String>> {
    let folder = |name| {
        crate::sys::environment::variable(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let Some(folder) = folder("DOCKER_CONFIG").or_else(|| Some(folder("HOME")?.join(".docker")))
    else {
        return Ok(None);
    };
    let path = folder.join("config.json");
    let unusable = || {
        format!(
            "cannot use {}: correct it, or set DOCKER_CONFIG",
            path.display()
        )
    };
    let Some(text) =
        disk::optional(disk::read_text(&path, limits::FILE_BYTES)).with_context(unusable)?
    else {
        return Ok(None);
    };
    let config: Json = serde_json::from_str(&text).ok().with_context(unusable)?;
    // Only `auths`: an entry that names no host must not go to every host.
    Ok(credentials(
        &serde_json::json!({ "auths": config["auths"] }).to_string(),
        host,
    )
    .ok())
}
