//! Which proxy a URL goes through, by the variables that Go and curl read.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use ureq::Proxy;
use url::{Host, Url};

use crate::sys::environment;

pub fn for_url(url: &Url) -> Result<Option<Proxy>> {
    let for_scheme = format!("{}_PROXY", url.scheme().to_uppercase());
    let Some((name, address)) = setting(&for_scheme).or_else(|| setting("ALL_PROXY")) else {
        return Ok(None);
    };
    if let Some((_, list)) = setting("NO_PROXY") {
        let mut entries = list.split(|letter: char| letter == ',' || letter.is_whitespace());
        if entries.any(|entry| exempts(&entry.to_lowercase(), url)) {
            return Ok(None);
        }
    }
    // As in Go, the proxy looks names up: a machine behind one often cannot.
    let address = match address.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("socks5") => {
            format!("socks5h://{rest}")
        }
        _ => address,
    };
    // The value is not quoted, as it may hold a password.
    let proxy = Proxy::new(&address).ok().with_context(|| {
        format!("{name} is not a proxy's URL: write http://, https:// or socks5://, then host:port")
    })?;
    Ok(Some(proxy))
}

/// Returns the name and value of a variable, in upper case or else in lower.
fn setting(name: &str) -> Option<(String, String)> {
    [name.to_owned(), name.to_lowercase()]
        .into_iter()
        .find_map(|name| {
            let value = environment::variable(&name)?
                .to_string_lossy()
                .trim()
                .to_owned();
            (!value.is_empty()).then_some((name, value))
        })
}

/// Whether one entry of `NO_PROXY` covers `url`.
pub(super) fn exempts(entry: &str, url: &Url) -> bool {
    let (pattern, port) = split_port(entry);
    if port.is_some() && port != url.port_or_known_default() {
        return false;
    }
    match url.host() {
        _ if pattern == "*" => true,
        Some(Host::Domain(name)) => covers_name(pattern, name),
        Some(Host::Ipv4(address)) => covers_address(pattern, address.into()),
        Some(Host::Ipv6(address)) => covers_address(pattern, address.into()),
        None => false,
    }
}

fn split_port(entry: &str) -> (&str, Option<u16>) {
    if let Some((host, port)) = entry.rsplit_once(':')
        && (host.ends_with(']') || !host.contains(':'))
        && let Ok(port) = port.parse()
    {
        return (host, Some(port));
    }
    (entry, None)
}

fn covers_name(pattern: &str, name: &str) -> bool {
    let name = name.trim_end_matches('.');
    let domain = pattern.trim_start_matches("*.").trim_matches('.');
    let is_below = name.ends_with(&format!(".{domain}"));
    is_below || (name == domain && !pattern.starts_with('*'))
}

fn covers_address(pattern: &str, address: IpAddr) -> bool {
    match pattern.parse::<IpNet>() {
        Ok(range) => range.contains(&address),
        Err(_) => pattern.trim_matches(['[', ']']).parse() == Ok(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_own_hosts_and_no_others() {
        for (entry, host, expected) in [
            ("example.com", "example.com", true),
            ("example.com", "a.b.Example.com.", true),
            ("example.com", "badexample.com", false),
            (".example.com", "a.example.com", true),
            (".example.com", "example.com", true),
            ("*.example.com", "a.example.com", true),
            ("*.example.com", "example.com", false),
            ("example.com:443", "a.example.com", true),
            ("example.com:80", "example.com", false),
            ("", "example.com.", false),
            ("*", "10.0.0.1", true),
            ("10.0.0.0/8", "10.2.3.4", true),
            ("10.0.0.0/8", "11.2.3.4", false),
            ("0.0.1", "10.0.0.1", false),
            ("fd00::/8", "[fd00::1]", true),
            ("fd00:0::1", "[fd00::1]", true),
            ("[fd00::1]:5000", "[fd00::1]:5000", true),
            ("[fd00::1]:5000", "[fd00::1]", false),
        ] {
            let url = Url::parse(&format!("https://{host}/")).unwrap();
            assert_eq!(exempts(entry, &url), expected, "{entry} for {host}");
        }
    }
}
