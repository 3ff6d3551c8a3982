//! Downloads one file into the cache, and resumes where an earlier attempt or run broke off.

use anyhow::{Result, bail};

use crate::compile::{Observer, Unit};
use crate::store::{Cache, Partial};
use crate::sys::http::Transient;
use crate::workspace::remote::client::{Answer, Headers};
use crate::workspace::remote::retry::retry;

pub struct Download<'a> {
    pub name: &'a str,
    /// The digest that the file must have, and the words that tell the user where that comes from.
    pub expected: Option<(&'a str, &'a str)>,
    pub observer: &'a dyn Observer,
}

impl Download<'_> {
    /// Returns the digest. `get` makes the request, with the headers that it is given.
    pub fn store(
        &self,
        cache: &Cache,
        mut get: impl FnMut(&Headers<'_>) -> Result<Answer>,
    ) -> Result<String> {
        let key = self.expected.map_or(self.name, |(digest, _)| digest);
        let mut partial = cache.partial(key)?;
        loop {
            let before = partial.size()?;
            let outcome = retry(|| self.attempt(&mut partial, &mut get));
            let broke_off = outcome.as_ref().is_err_and(|error| error.is::<Transient>());
            // A link that keeps breaking is tried for as long as the file grows.
            if !broke_off || !self.can_resume(&partial) || partial.size()? <= before {
                return outcome;
            }
        }
    }

    /// Without a digest, only the server's validator shows that two pieces are of one file.
    fn can_resume(&self, partial: &Partial<'_>) -> bool {
        self.expected.is_some() || partial.validator().is_some()
    }

    fn attempt(
        &self,
        partial: &mut Partial<'_>,
        get: &mut impl FnMut(&Headers<'_>) -> Result<Answer>,
    ) -> Result<String> {
        let received = partial.size()?;
        if received == 0 || !self.can_resume(partial) {
            return self.download_whole(partial, get(&[])?);
        }
        let range = format!("bytes={received}-");
        let validator = partial.validator().filter(|_| self.expected.is_none());
        let mut headers = vec![("range", range.as_str())];
        headers.extend(validator.as_deref().map(|value| ("if-range", value)));
        let answer = get(&headers)?;
        if ![206, 416].contains(&answer.response.status().as_u16()) {
            return self.download_whole(partial, answer);
        }
        let is_same_file = validator.is_none() || validator.as_deref() == validator_of(&answer);
        if let Some(total) = total_if_from(&answer, received).filter(|_| is_same_file) {
            self.receive(partial, answer.response.into_body())?;
            if partial.size()? < total {
                bail!(Transient::new("the server sent only a part"));
            }
            let digest = partial.digest()?;
            if self.expected.is_none_or(|(expected, _)| expected == digest) {
                partial.keep(&digest)?;
                return Ok(digest);
            }
        }
        // The pieces do not fit, and the old one may be at fault.
        partial.restart(None)?;
        self.download_whole(partial, get(&[])?)
    }

    fn download_whole(&self, partial: &mut Partial<'_>, answer: Answer) -> Result<String> {
        let validator = validator_of(&answer).map(str::to_owned);
        let body = answer.body()?;
        partial.restart(validator.as_deref())?;
        self.receive(partial, body)?;
        let digest = partial.digest()?;
        if let Some((expected, origin)) = self.expected
            && expected != digest
        {
            partial.restart(None)?;
            bail!("its bytes have the digest {digest}, which differs from {expected} in {origin}");
        }
        partial.keep(&digest)?;
        Ok(digest)
    }

    fn receive(&self, partial: &mut Partial<'_>, body: ureq::Body) -> Result<()> {
        // A body of unknown length gets no bar.
        let length = body.content_length().unwrap_or(0);
        let what = format!("Fetching {}", self.name);
        let progress = self.observer.progress(&what, length, Unit::Bytes);
        partial.append(progress.wrap_read(body.into_reader()))
    }
}

/// `If-Range` takes no weak tag (RFC 9110, 13.1.5).
fn validator_of(answer: &Answer) -> Option<&str> {
    match answer.header("etag") {
        Some(tag) if tag.starts_with("W/") => None,
        Some(tag) => Some(tag),
        None => answer.header("last-modified"),
    }
}

/// Returns the whole file's size, if the answer is a piece that begins at `start`.
fn total_if_from(answer: &Answer, start: u64) -> Option<u64> {
    let rest = answer
        .header("content-range")?
        .strip_prefix(&format!("bytes {start}-"))?;
    let (_, total) = rest.split_once('/')?;
    total.parse().ok()
}
