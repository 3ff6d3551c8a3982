//! Asks a health endpoint as the kubelet's HTTP probes do.

use std::time::Duration;

use anyhow::{Result, bail};

use super::Answer;
use crate::sys::http;

/// What a probe makes of a redirect.
#[derive(Clone, Copy)]
pub enum Redirect {
    /// It counts as success, and is not followed.
    Passes,
    /// It is followed, and the last response must be a success.
    IsFollowed,
}

/// Like the kubelet, it sends no credentials and verifies no certificate: some programs sign their own.
pub fn get(url: &str, timeout: Duration, redirect: Redirect) -> Result<()> {
    let (most_redirects, passing) = match redirect {
        Redirect::Passes => (0, 200..400),
        Redirect::IsFollowed => (10, 200..300),
    };
    let agent: ureq::Agent = http::agent(|tls| tls.disable_verification(true))
        .proxy(None)
        .max_redirects(most_redirects)
        .timeout_global(Some(timeout))
        .build()
        .into();
    let mut response = http::logged("GET", url, || agent.get(url).call())?;
    let answer = Answer {
        status: response.status().as_u16(),
        body: response.body_mut().read_to_string()?,
    };
    match &answer.failed_checks()[..] {
        _ if passing.contains(&answer.status) => Ok(()),
        [] => bail!("{url} answers {}", answer.status),
        failed => bail!("these checks fail: {} ({url})", failed.join(", ")),
    }
}
