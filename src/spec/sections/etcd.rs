//! `[etcd]`.

use std::net::{IpAddr, Ipv4Addr};

use super::key_pair::leaf_pair;
use super::reader::At;
use super::tweaks::{POD, PROCESS};
use crate::model::{Endpoint, NodePath, Period, below, layout};
use crate::pki::{Certificate, KeyPair};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::{File, Integer, Table, Text};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, optional, required, section};
use crate::spec::tree::{Private, Value};

pub const SECTION: Key = section("etcd", &[ETCD, PROCESS, POD], "Settings of etcd.");

const ETCD: &[Key] = &[
    default(
        "data-dir",
        Text,
        r#""/var/lib/etcd""#,
        "The folder in which each member keeps its data.",
    ),
    optional(
        "founders",
        TEXTS,
        "The nodes that start the etcd cluster. The default is the control-plane nodes of the first build.",
    ).scope(Scope::Role),
    section(
        "backup",
        &[BACKUP],
        "A timer on each control-plane node, which writes backups that `restore` takes. `false` turns it off.",
    ).switchable(),
    optional(
        "external",
        Table(&[EXTERNAL_ETCD]),
        "An existing etcd cluster, instead of a member on each control-plane node.",
    ).scope(Scope::Role),
];

const BACKUP: &[Key] = &[
    default("every", Text, r#""12h""#, "The time between two backups."),
    default("keep", Integer, "5", "How many backups each node keeps."),
    default(
        "dir",
        Text,
        r#""/var/lib/kubebale/backups""#,
        "The folder on each node that holds its backups.",
    ),
];

const EXTERNAL_ETCD: &[Key] = &[
    required("endpoints", TEXTS, "The members' client URLs."),
    required("ca", File, "The CA that signed their certificates."),
    required("cert", File, "The API server's client certificate."),
    required("key", File, "Its key.").sensitive(),
];

pub enum Etcd {
    Stacked {
        founders: Option<Vec<Sourced<String>>>,
    },
    External {
        endpoints: Vec<Sourced<Endpoint>>,
        ca: Private<String>,
        client: Private<Box<Sourced<KeyPair>>>,
    },
}

#[derive(Clone)]
pub struct Backup {
    pub every: Period,
    pub keep: u16,
    pub dir: Sourced<NodePath>,
    /// Whether the spec does not mention backups at all.
    pub is_default: bool,
}

pub(super) fn backup(etcd: At<'_>) -> Option<Backup> {
    const MINUTE: i64 = 60;
    let at = etcd.get("backup");
    if at.value()?.is_false() {
        return None;
    }
    let every = at.get("every").need::<Period>();
    if every.seconds() < MINUTE {
        let why = Invalid::new("this time is too short", "write at least 1m");
        at.report.invalid(every.origin, why);
    }
    Some(Backup {
        every: *every,
        keep: *at.get("keep").number(1..=u16::MAX),
        dir: backup_dir(at.get("dir"), &data_dir(etcd).to_string()),
        is_default: !at.is_set_by_user(),
    })
}

/// Reads the folder for backups. If the default lies within etcd's data, another folder is used, so that a default is
/// never an error.
fn backup_dir(at: At<'_>, data: &str) -> Sourced<NodePath> {
    const ELSEWHERE: &str = "/srv/kubebale/backups";
    let dir = at.need::<NodePath>();
    let holds = |taken: &&str| !taken.is_empty() && below(&dir.to_string(), taken).is_some();
    let mut reserved = [
        layout::KUBERNETES,
        layout::GENERATIONS,
        layout::KUBELET_ROOT,
        data,
    ]
    .into_iter();
    match reserved.find(holds) {
        Some(taken) if at.is_set_by_user() => {
            let problem = format!("backups do not belong in {taken}");
            at.refuse(problem, "give them a folder of their own");
            dir
        }
        Some(_) => at.accept(dir.origin, ELSEWHERE.parse()).unwrap_or(dir),
        None => dir,
    }
}

pub(super) fn data_dir(at: At<'_>) -> Sourced<NodePath> {
    at.get("data-dir").need()
}

pub(super) fn read(at: At<'_>, control_plane: &[&str]) -> Etcd {
    let Some(external) = at.get("external").present() else {
        return stacked(at.get("founders"), control_plane);
    };
    for (name, unused) in at.entries() {
        let is_off = *name == "backup" && unused.value().is_some_and(Value::is_false);
        if *name != "external" && unused.is_set_by_user() && !is_off {
            let message = format!("`etcd.{name}` has no effect on an external etcd");
            at.report.error(
                "conflict",
                &[unused.key(), external.key()],
                message,
                "remove it",
            );
        }
    }
    read_external(external)
}

fn stacked(founders: At<'_>, control_plane: &[&str]) -> Etcd {
    let fix = "list control-plane nodes of this spec, at least one";
    let names = founders.present().map(At::texts);
    for name in names.iter().flatten() {
        if !control_plane.contains(&name.as_str()) {
            let why = Invalid::new(format!("{name} is not a control-plane node"), fix);
            founders.report.invalid(name.origin, why);
        }
    }
    if founders.items().next().is_none() {
        founders.refuse("etcd needs a founder", fix);
    }
    let is_whole = !founders.items().any(At::is_rejected);
    Etcd::Stacked {
        founders: names.filter(|_| is_whole),
    }
}

fn read_external(at: At<'_>) -> Etcd {
    let endpoints = at.get("endpoints");
    if endpoints.items().next().is_none() {
        endpoints.refuse(
            "an external etcd needs an endpoint",
            "list its members, as in \"https://10.0.0.5:2379\"",
        );
    }
    let parse = |text: &Sourced<String>| at.accept(text.origin, Endpoint::parse(text, 2379));
    let mut members: Vec<_> = endpoints.texts().iter().filter_map(parse).collect();
    if members.is_empty() {
        let stand_in = Endpoint::at(IpAddr::V4(Ipv4Addr::LOCALHOST), 2379);
        members.push(Origin::Rejected.of(stand_in));
    }
    let client = leaf_pair(at, &[]);
    let pem = if at.get("key").is_passed_over() && at.get("ca").is_passed_over() {
        client.as_ref().map(|stand_in| stand_in.chain_pem())
    } else {
        let trusted = at.get("ca").parse_file(Certificate::all_from_pem);
        trusted.map(|all| all.iter().map(Certificate::to_pem).collect())
    };
    Etcd::External {
        endpoints: members,
        ca: pem.map_or(Private::Withheld, Private::Given),
        client: client
            .map(Box::new)
            .map_or(Private::Withheld, Private::Given),
    }
}
