//! `[proxy]`.

use super::reader::At;
use crate::report::Sourced;
use crate::spec::tree::shape::Shape::{Table, Text};
use crate::spec::tree::shape::{Key, Scope, TEXTS, optional};

pub const SECTION: Key = optional(
    "proxy",
    Table(&[PROXY]),
    "An HTTP proxy for containerd, the kubelet and the control plane.",
)
.scope(Scope::Cluster);

const PROXY: &[Key] = &[
    optional("http", Text, "The URL for `HTTP_PROXY`."),
    optional("https", Text, "The URL for `HTTPS_PROXY`."),
    optional(
        "no-proxy",
        TEXTS,
        "More entries for `NO_PROXY`, which always holds the cluster's ranges and names.",
    ),
];

pub struct Proxy {
    pub http: Option<Sourced<String>>,
    pub https: Option<Sourced<String>>,
    pub no_proxy: Vec<String>,
}

impl Proxy {
    pub(super) fn read(at: At<'_>) -> Self {
        let url = |key| {
            let text = at.get(key).text()?.map(|text| text.trim().to_owned());
            let known = |url: url::Url| {
                ["http", "https", "socks5", "socks5h"].contains(&url.scheme()) && url.has_host()
            };
            if text.contains(|letter: char| letter.is_whitespace() || letter.is_control())
                || !text.parse().is_ok_and(known)
            {
                at.get(key).refuse(
                    "this is not a proxy's URL",
                    "write it as in \"http://proxy.example.com:3128\"",
                );
            }
            Some(text)
        };
        let no_proxy = at.get("no-proxy").texts();
        let no_proxy = no_proxy
            .iter()
            .flat_map(|text| text.split(','))
            .map(str::trim)
            .filter(|name| !name.is_empty());
        Self {
            http: url("http"),
            https: url("https"),
            no_proxy: no_proxy.map(str::to_owned).collect(),
        }
    }
}
