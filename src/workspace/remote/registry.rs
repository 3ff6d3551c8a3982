//! One repository of an OCI registry, and its authentication.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;
use ureq::http::Method;
use url::{Position, Url};

use super::client::{Answer, Authorizations, Client, Headers, Request, is_loopback, may_follow};
use super::login::Login;
use super::proxy;
use crate::model::ImageRef;

const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";

const MAX_CHALLENGES: usize = 5;

pub struct Repository<'a> {
    client: &'a Client,
    image: &'a ImageRef,
    /// The registry's base URL. It is found on the first request, so that a full cache needs no network.
    root: Option<Url>,
    authorizations: Authorizations,
    /// What each token is asked to allow, besides what the registry's challenge names.
    scopes: BTreeSet<String>,
}

impl<'a> Repository<'a> {
    pub fn new(client: &'a Client, image: &'a ImageRef) -> Self {
        Self {
            client,
            image,
            root: None,
            authorizations: Authorizations::default(),
            scopes: BTreeSet::new(),
        }
    }

    /// Opens a repository whose first token allows writing too, so that no upload is refused after it has been sent.
    pub fn to_push(client: &'a Client, image: &'a ImageRef) -> Self {
        Self {
            scopes: [format!("repository:{}:pull,push", image.path)].into(),
            ..Self::new(client, image)
        }
    }

    /// The context for an error of a push.
    pub fn failure(&self) -> String {
        format!("cannot push to {}", self.image.repository())
    }

    /// Makes requests with a token that may also read another repository, and keeps that only if they succeed.
    pub(super) fn also_reading<T>(
        &mut self,
        path: &str,
        requests: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let scope = format!("repository:{path}:pull");
        if self.scopes.insert(scope.clone()) {
            self.authorizations = Authorizations::default();
        }
        requests(self).inspect_err(|_| {
            self.scopes.remove(&scope);
            self.authorizations = Authorizations::default();
        })
    }

    /// `kind` is `manifests` or `blobs`.
    pub fn get(&mut self, kind: &str, reference: &str, more: &Headers<'_>) -> Result<Answer> {
        self.ask(Method::GET, kind, reference, more)
    }

    pub(super) fn ask(
        &mut self,
        method: Method,
        kind: &str,
        reference: &str,
        more: &Headers<'_>,
    ) -> Result<Answer> {
        let url = self.url(&format!("{kind}/{reference}"))?;
        let headers = [&[("accept", ACCEPT)], more].concat();
        self.send(&url, &Request::new(method, &headers))
    }

    /// Returns the URL that has `rest` after the repository's path.
    pub(super) fn url(&mut self, rest: &str) -> Result<Url> {
        let root = self.root.clone().map_or_else(|| self.find_root(), Ok)?;
        Ok(self
            .root
            .insert(root)
            .join(&format!("/v2/{}/{rest}", self.image.path))?)
    }

    pub(super) fn send(&mut self, url: &Url, request: &Request<'_>) -> Result<Answer> {
        let registry_origin = self.url("")?.origin();
        // The registry may ask for a token, and so may each host that it redirects to. Each gets only its own
        // login, and asks again when its token has expired.
        let mut logins: BTreeMap<String, Login> = BTreeMap::new();
        for _ in 0..MAX_CHALLENGES {
            let answer = self.client.follow(url, request, &self.authorizations)?;
            // Once a push has logged in, 403 is the registry's own verdict, such as on a quota.
            let is_verdict = answer.response.status() == 403
                && !self.scopes.is_empty()
                && self.authorizations.get(&answer.url).is_some();
            if is_verdict || !is_refusal(&answer) {
                return Ok(answer);
            }
            let host = if answer.url.origin() == registry_origin {
                self.image.host.clone()
            } else {
                answer.url[Position::BeforeHost..Position::AfterPort].to_owned()
            };
            if let Some(login) = logins.get(&host) {
                bail!(login.denied(&host));
            }
            let login = Login::find(&host)?;
            let authorization = self.authorize(&answer, &login)?;
            self.authorizations.insert(
                &answer.url,
                authorization.with_context(|| login.denied(&host))?,
            );
            logins.insert(host, login);
        }
        bail!("too many hosts ask for a token: name another source")
    }

    fn find_root(&self) -> Result<Url> {
        let host = if self.image.host == "docker.io" {
            "registry-1.docker.io"
        } else {
            &self.image.host
        };
        let secure = Url::parse(&format!("https://{host}/v2/"))?;
        let plain = Url::parse(&format!("http://{host}/v2/"))?;
        // Through a proxy, plain HTTP would take the login off this machine.
        let stays_here = is_loopback(&plain) && proxy::for_url(&plain)?.is_none();
        if stays_here && self.client.is_unreachable(&secure) {
            return Ok(plain);
        }
        Ok(secure)
    }

    /// Returns the `Authorization` header that meets a challenge, or `None` if the login does not suffice.
    fn authorize(&self, answer: &Answer, login: &Login) -> Result<Option<String>> {
        if answer.response.status() != 401 {
            return Ok(None);
        }
        let offered = answer.response.headers().get_all("www-authenticate");
        let mut challenges = offered
            .iter()
            .filter_map(|value| value.to_str().ok())
            .map(challenge);
        let Some((_, fields)) =
            challenges.find(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(login.basic());
        };
        let realm = fields.get("realm").and_then(|realm| Url::parse(realm).ok());
        let realm = realm.context("the registry names no token service")?;
        ensure!(
            may_follow(&answer.url, &realm),
            "the registry's token service does not use https"
        );
        // After a redirect the repository may have another name.
        let pull_scope = format!("repository:{}:pull", self.image.path);
        let named = fields.get("scope").copied().unwrap_or(&pull_scope);
        let mut scopes = BTreeSet::from_iter(named.split_whitespace());
        if self.root.as_ref().map(Url::origin) == Some(answer.url.origin()) {
            scopes.extend(self.scopes.iter().map(String::as_str));
        }
        // A form has all scopes in one field, and a query has one for each.
        let joined = Vec::from_iter(scopes.iter().copied()).join(" ");
        let mut parameters = match login {
            Login::Identity(_) => vec![("scope", joined.as_str())],
            _ => scopes.into_iter().map(|scope| ("scope", scope)).collect(),
        };
        parameters.extend(fields.get("service").map(|service| ("service", *service)));

        let reply = self.ask_for_token(realm, parameters, login)?;
        // OAuth refuses a stale token with 400.
        if is_refusal(&reply) || reply.response.status() == 400 {
            return Ok(None);
        }
        let no_token = "the registry's token service gave no token";
        let grant: Json = serde_json::from_slice(&reply.bytes()?)
            .ok()
            .context(no_token)?;
        let token = grant["token"].as_str().or(grant["access_token"].as_str());
        Ok(Some(format!("Bearer {}", token.context(no_token)?)))
    }

    fn ask_for_token<'b>(
        &self,
        mut realm: Url,
        mut parameters: Vec<(&'b str, &'b str)>,
        login: &'b Login,
    ) -> Result<Answer> {
        if let Login::Identity(token) = login {
            parameters.extend([
                ("grant_type", "refresh_token"),
                ("client_id", "kubebale"),
                ("refresh_token", token),
            ]);
            return self.client.post(&realm, &parameters);
        }
        realm.query_pairs_mut().extend_pairs(parameters);
        let mut authorizations = Authorizations::default();
        if let Some(basic) = login.basic() {
            authorizations.insert(&realm, basic);
        }
        let request = Request::new(Method::GET, &[("accept", "application/json")]);
        self.client.follow(&realm, &request, &authorizations)
    }
}

fn is_refusal(answer: &Answer) -> bool {
    [401, 403].contains(&answer.response.status().as_u16())
}

/// Splits `WWW-Authenticate` into its scheme and its parameters. Quoted values may hold commas.
pub(super) fn challenge(header: &str) -> (&str, BTreeMap<String, &str>) {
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
