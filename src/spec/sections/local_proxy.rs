//! `[local-proxy]`.

use super::reader::At;
use crate::model::Period;
use crate::report::{Invalid, Sourced};
use crate::spec::tree::shape::Shape::{Integer, Text};
use crate::spec::tree::shape::{Key, Scope, default, section};

pub const SECTION: Key = section(
    "local-proxy",
    &[LOCAL_PROXY],
    "The proxy that each node runs with `api-access = \"prefer-local\"`.",
)
.scope(Scope::Cluster);

const LOCAL_PROXY: &[Key] = &[
    default("port", Integer, "6445", "The proxy's port on 127.0.0.1."),
    default(
        "interval",
        Text,
        r#""1s""#,
        "The time between two checks of each API server's `/readyz`.",
    ),
    default(
        "timeout",
        Text,
        r#""2s""#,
        "The time allowed to connect, and to answer a check.",
    ),
    default(
        "healthy-after",
        Integer,
        "3",
        "How many checks in a row an API server must pass before it gets traffic again.",
    ),
    default(
        "unhealthy-after",
        Integer,
        "2",
        "How many checks in a row an API server must fail before it loses its traffic.",
    ),
];

#[derive(Clone, Copy)]
pub struct LocalProxy {
    pub port: Sourced<u16>,
    pub interval: Period,
    pub timeout: Period,
    pub healthy_after: u16,
    pub unhealthy_after: u16,
}

impl LocalProxy {
    pub(super) fn read(at: At<'_>) -> Self {
        let period = |key| {
            let period = at.get(key).need::<Period>();
            if !(1..=Period::HOUR.millis()).contains(&period.millis()) {
                at.report.invalid(
                    period.origin,
                    Invalid::new("this time is out of range", "write one from 1ms to 1h"),
                );
            }
            *period
        };
        Self {
            port: at.get("port").number(1..=u16::MAX),
            interval: period("interval"),
            timeout: period("timeout"),
            healthy_after: *at.get("healthy-after").number(1..=1000),
            unhealthy_after: *at.get("unhealthy-after").number(1..=1000),
        }
    }
}
