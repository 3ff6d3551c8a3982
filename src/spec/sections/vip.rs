//! `[vip]`.

use std::net::IpAddr;

use sha2::{Digest, Sha256};

use super::machines::parse_address;
use super::reader::At;
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::{Integer, Table, Text};
use crate::spec::tree::shape::{Key, Scope, optional, required};

pub const SECTION: Key = optional(
    "vip",
    Table(&[VIP]),
    "A virtual IP, which one ready control-plane node holds. It is the default endpoint.",
)
.scope(Scope::Cluster)
.in_base();

const VIP: &[Key] = &[
    required(
        "address",
        Text,
        "A free address on the link that the control-plane nodes share.",
    ),
    optional(
        "interface",
        Text,
        "The network interface that gets the address. The default is the one that has the node's address.",
    )
    .private(),
    optional(
        "router-id",
        Integer,
        "The VRRP router id, from 1 to 255, which no other cluster on the link may use. The default derives from the cluster's name and the address.",
    )
    .private(),
];

pub struct Vip {
    pub address: Sourced<IpAddr>,
    pub interface: Option<String>,
    pub router_id: u8,
}

impl Vip {
    pub(super) fn read(at: At<'_>, cluster: &str) -> Self {
        let text = at.get("address").text();
        let address = text.and_then(|text| at.accept(text.origin, parse_address(text.trim())));
        let address = address.unwrap_or(Origin::Rejected.of(IpAddr::from([192, 0, 2, 1])));
        let interface = at.get("interface").text();
        let interface = interface.and_then(|name| at.accept(name.origin, interface_name(&name)));
        let router_id = match at.get("router-id").present() {
            Some(given) => *given.number(1..=u8::MAX),
            None => Sha256::digest(format!("{cluster} {address}"))[0] % u8::MAX + 1,
        };
        Self {
            address,
            interface: interface.map(|name| name.value),
            router_id,
        }
    }
}

/// Linux allows more characters in a name, but keepalived's configuration has no way to quote them.
fn interface_name(text: &str) -> Result<String, Invalid> {
    const LONGEST: usize = 15;
    let name = text.trim();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let starts_well = name.starts_with(|letter: char| letter.is_ascii_alphanumeric());
    if starts_well && name.len() <= LONGEST && name.chars().all(is_plain) {
        return Ok(name.to_owned());
    }
    Err(Invalid::new(
        format!("{text:?} is not an interface's name"),
        "write it as `ip link` lists it, as in \"eno1\"",
    ))
}
