//! Gathers the status, the journals and the facts of a host. If one cannot be read, its file holds the error.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::api::Client;
use crate::model::{Role, layout};
use crate::node::root::Root;
use crate::node::{etcd, preflight, status};
use crate::sys::process;

/// A file's path in the bundle, and its text.
type Text = (String, String);

/// `df` hangs on a dead mount, and a large journal takes a while to search.
const LIMIT: Duration = Duration::from_secs(20);

/// None of these prints an environment or a command line.
const COMMANDS: [(&str, &str); 8] = [
    ("kernel", "uname -a"),
    ("clock", "timedatectl"),
    (
        "units",
        "systemctl list-units --all --no-pager --type=service,timer",
    ),
    ("disks", "df -hlT"),
    ("inodes", "df -hli"),
    ("addresses", "ip address"),
    ("routes", "ip -4 route"),
    ("routes-ipv6", "ip -6 route"),
];
const FILES: [(&str, &str); 6] = [
    ("os-release", "/etc/os-release"),
    ("resolver", "/etc/resolv.conf"),
    ("uptime", "/proc/uptime"),
    ("load", "/proc/loadavg"),
    ("memory", "/proc/meminfo"),
    ("swaps", "/proc/swaps"),
];
const JOURNALS: [(&str, &str); 4] = [
    ("kubelet", "--unit=kubelet.service"),
    ("containerd", "--unit=containerd.service"),
    ("kubebale", "--unit=kubebale*"),
    ("kernel", "_TRANSPORT=kernel"),
];
const TABLES: [(&str, &str); 3] = [
    ("nodes", "/api/v1/nodes"),
    ("pods", "/api/v1/pods"),
    ("events", "/api/v1/events"),
];

fn text(path: String, outcome: Result<String>) -> Text {
    let text = outcome.unwrap_or_else(|error| format!("{error:#}\n"));
    (path, text)
}

fn json(path: &str, outcome: Result<impl serde::Serialize>) -> Text {
    let value = outcome.and_then(|value| Ok(serde_json::to_value(value)?));
    let value = value.unwrap_or_else(|error| serde_json::json!({ "error": format!("{error:#}") }));
    (path.to_owned(), format!("{value:#}\n"))
}

/// The PATH of `sudo` may lack a program's folder.
fn run(root: &Root, words: &[&str]) -> Result<String> {
    let [name, arguments @ ..] = words else {
        return Ok(String::new());
    };
    match process::run(LIMIT, name, arguments) {
        Err(error) if error.is::<std::io::Error>() => {
            process::run(LIMIT, &root.program(name).ok_or(error)?, arguments)
        }
        outcome => outcome,
    }
}

pub fn of_node(path: &Path, now: Timestamp) -> Vec<Text> {
    vec![
        json("status.json", status(path, now)),
        json("preflight.json", preflight(path, Role::Worker, now)),
    ]
}

pub fn of_host(root: &Root) -> Vec<Text> {
    let commands = COMMANDS.map(|(name, line)| (name, run(root, &Vec::from_iter(line.split(' ')))));
    let files = FILES.map(|(name, path)| (name, std::fs::read_to_string(path).map_err(Into::into)));
    let all = commands.into_iter().chain(files);
    let mut texts = Vec::from_iter(all.map(|(name, it)| text(format!("host/{name}.txt"), it)));
    if root.has(&layout::static_pod("etcd")) {
        texts.push(json("cluster/etcd-members.json", etcd::members()));
    }
    texts
}

/// The journals reach back past the last boot, since a fault may have caused it.
pub fn journals(root: &Root, budget: u64) -> Vec<Text> {
    const USUAL_LINE: u64 = 400;
    let lines = format!("--lines={}", (budget / USUAL_LINE).max(100));
    let read = |(name, filter): (&str, &str)| {
        let words = [
            "journalctl",
            "-q",
            "--all",
            "--utc",
            "--output=short-iso-precise",
            &lines,
            filter,
        ];
        text(format!("journal/{name}.log"), run(root, &words))
    };
    JOURNALS.map(read).into()
}

pub fn of_cluster(api: &Client) -> Vec<Text> {
    let read = |(name, path): (&str, &str)| text(format!("cluster/{name}.tsv"), api.table(path));
    TABLES.map(read).into()
}
