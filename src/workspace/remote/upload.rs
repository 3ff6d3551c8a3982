//! The requests that put blobs and manifests into a repository. Each is tried again if the server is busy.

use std::fmt;

use anyhow::{Context, Error, Result, ensure};
use indicatif::ProgressBar;
use serde_json::Value as Json;
use ureq::http::Method;
use url::Url;

use super::client::{Answer, Request, may_follow};
use super::registry::Repository;
use super::retry::retry;
use crate::model::Part;
use crate::sys::disk;

/// A registry's own reason for not taking something.
#[derive(Debug)]
pub struct Refused(String);

impl fmt::Display for Refused {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl Repository<'_> {
    /// `kind` is `manifests` or `blobs`.
    pub fn has(&mut self, kind: &str, digest: &str) -> Result<bool> {
        retry(|| Ok(self.look_up(Method::HEAD, kind, digest)?.is_some()))
    }

    /// Reads a manifest or a configuration, if the repository has it.
    pub fn read(&mut self, kind: &str, reference: &str) -> Result<Option<Vec<u8>>> {
        retry(|| {
            let found = self.look_up(Method::GET, kind, reference)?;
            found.map(Answer::bytes).transpose()
        })
    }

    fn look_up(&mut self, method: Method, kind: &str, reference: &str) -> Result<Option<Answer>> {
        let answer = self.ask(method, kind, reference, &[])?;
        match answer.response.status().as_u16() {
            200 => Ok(Some(answer)),
            404 => Ok(None),
            _ => Err(refusal(answer)),
        }
    }

    /// Asks the registry to link a blob of another repository into this one. Returns whether it did, since it may
    /// decline.
    pub fn mount(&mut self, digest: &str, from: &str) -> bool {
        let outcome = self.also_reading(from, |repository| {
            retry(|| {
                let mut url = repository.url("blobs/uploads/")?;
                url.query_pairs_mut()
                    .extend_pairs([("mount", digest), ("from", from)]);
                repository.send(&url, &Request::new(Method::POST, &[]))
            })
        });
        outcome.is_ok_and(|answer| answer.response.status() == 201)
    }

    pub fn put_blob(&mut self, digest: &str, content: &Part, progress: &ProgressBar) -> Result<()> {
        let mut may_have_arrived = false;
        retry(|| {
            // A registry may take longer to store a large blob than the wait for its answer lasts.
            if std::mem::replace(&mut may_have_arrived, true)
                && self.look_up(Method::HEAD, "blobs", digest)?.is_some()
            {
                return Ok(());
            }
            let mut url = self.start_upload()?;
            url.query_pairs_mut().append_pair("digest", digest);
            let headers = [("content-type", "application/octet-stream")];
            let request = Request {
                body: Some(content),
                progress: Some(progress),
                ..Request::new(Method::PUT, &headers)
            };
            accepted(self.send(&url, &request)?).map(drop)
        })
    }

    /// Returns where the blob is to go, which may be on another host.
    fn start_upload(&mut self) -> Result<Url> {
        let url = self.url("blobs/uploads/")?;
        let answer = accepted(self.send(&url, &Request::new(Method::POST, &[]))?)?;
        let location = answer.header("location");
        let location = location.and_then(|location| answer.url.join(location).ok());
        let location = location.context("the registry names no place for an upload")?;
        ensure!(
            may_follow(&answer.url, &location),
            "the registry asks for an upload without https: have the proxy before it set X-Forwarded-Proto"
        );
        Ok(location)
    }

    pub fn put_manifest(&mut self, reference: &str, media_type: &str, bytes: &[u8]) -> Result<()> {
        let (headers, content) = ([("content-type", media_type)], Part::Bytes(bytes.into()));
        let request = Request {
            body: Some(&content),
            ..Request::new(Method::PUT, &headers)
        };
        retry(|| {
            let url = self.url(&format!("manifests/{reference}"))?;
            accepted(self.send(&url, &request)?).map(drop)
        })
    }
}

fn accepted(answer: Answer) -> Result<Answer> {
    if answer.response.status().is_success() {
        Ok(answer)
    } else {
        Err(refusal(answer))
    }
}

fn refusal(answer: Answer) -> Error {
    let status = answer.response.status();
    let body = disk::read_limited(answer.response.into_body().into_reader(), 1 << 20);
    let body: Json = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
    let first = &body["errors"][0];
    let words = Vec::from_iter(
        ["code", "message"]
            .iter()
            .filter_map(|it| first[it].as_str()),
    );
    let words = words.join(": ");
    let reason = String::from_iter(words.chars().filter(|it| !it.is_control()).take(200));
    let advice = match status.as_u16() {
        403 => ": check what your `docker login` may write there, and the registry's quota",
        404 => {
            ": check the host and the path, and create the repository if the registry wants that"
        }
        405 => ": name a registry that is neither read-only nor a pull-through cache",
        413 => ": raise the limit on a request's size in the proxy before it",
        _ => "",
    };
    Error::new(Refused(match reason.as_str() {
        "" => format!("the registry answered {status}{advice}"),
        _ => format!("the registry answered {status} ({reason}){advice}"),
    }))
}
