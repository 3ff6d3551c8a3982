//! `[local-proxy]`.

use super::reader::At;
use crate::model::Period;
use crate::report::{Invalid, Sourced};
use crate::spec::load::key::{Key, Scope, default, section};
use crate::spec::load::shape::Shape::{Integer, Text};

pub const SECTION: Key = section(
    "local-proxy",
    &[LOCAL_PROXY],
    "The proxy of `api-access = \"prefer-local\"`.",
)
.scope(Scope::Cluster);

const LOCAL_PROXY: &[Key] = &[
    default("port", Integer, "6445", "The proxy's port on 127.0.0.1."),
    default(
        "interval",
        Text,
        r#""1s""#,
        "The time between checks of `/readyz`.",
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
        "Passed checks in a row before a server gets traffic again.",
    ),
    default(
        "unhealthy-after",
        Integer,
        "2",
        "Failed checks in a row before a server loses its traffic.",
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
