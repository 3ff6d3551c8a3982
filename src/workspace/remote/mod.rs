//! Servers and registries, as `fetch` and `push` reach them: CAs, proxies, logins and retries.

pub mod client;
mod login;
mod proxy;
pub mod registry;
pub mod retry;
pub mod upload;

/// Feeds one text to each reader of a server's header or of `NO_PROXY`, for the fuzzer. Returns whether it is a
/// challenge.
#[cfg(any(test, fuzzing))]
pub fn read_headers(text: &str) -> bool {
    retry::seconds_asked(text);
    for url in [
        "https://a.example",
        "http://10.0.0.1:5000",
        "http://[fd00::1]",
    ] {
        proxy::exempts(text, &url.parse().unwrap());
    }
    let (_scheme, parameters) = registry::challenge(text);
    parameters.contains_key("realm")
}
