//! Restarts what would not notice by itself that the clock has gone back, or that the host has other name servers.

use std::fs;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change::Appliance;
use crate::api::Client;
use crate::model::layout;
use crate::sys::disk;
use crate::sys::process::{self, SLOW};

/// The file is in /run, since a boot restarts everything anyway.
const FILE: &str = "/run/kubebale/surroundings.json";
/// The API server takes a token that is this many seconds early.
const LEEWAY: i64 = 60;

#[derive(Serialize, Deserialize)]
struct Surroundings {
    time: Timestamp,
    name_servers: Vec<String>,
}

/// Restarts what the surroundings have left behind. A failure is only logged, and the next run tries again.
pub fn follow(appliance: &Appliance<'_>) {
    if appliance.home.is_running()
        && let Err(error) = try_to_follow(appliance)
    {
        log::debug!("the appliance has not followed its surroundings: {error:#}");
    }
}

fn try_to_follow(appliance: &Appliance<'_>) -> Result<()> {
    let root = &appliance.home.root;
    let resolver = root.text(layout::POD_RESOLVER).unwrap_or_default();
    let servers = resolver
        .lines()
        .filter(|line| line.starts_with("nameserver"));
    let now = Surroundings {
        time: appliance.now,
        name_servers: servers.map(str::to_owned).collect(),
    };
    let before = root
        .text(FILE)
        .and_then(|text| serde_json::from_str(&text).ok());
    if let Some(Surroundings { time, name_servers }) = before {
        // The pods' tokens are not valid yet, and a kubelet renews one only as its end nears.
        if time.as_second() - now.time.as_second() > LEEWAY {
            process::run(
                SLOW,
                "systemctl",
                &["try-restart", "--no-block", "kubelet.service"],
            )?;
        }
        // A pod keeps the copy of the resolver's file that it started with.
        if name_servers != now.name_servers && !now.name_servers.is_empty() {
            match Client::of_this_node().and_then(|client| client.restart_coredns()) {
                Ok(()) => appliance
                    .observer
                    .note("CoreDNS starts anew, with the host's new name servers."),
                Err(error) => {
                    save(
                        appliance,
                        &Surroundings {
                            name_servers,
                            ..now
                        },
                    )?;
                    return Err(error);
                }
            }
        }
    }
    save(appliance, &now)
}

fn save(appliance: &Appliance<'_>, surroundings: &Surroundings) -> Result<()> {
    let path = appliance.home.root.path(FILE)?;
    fs::create_dir_all(disk::folder_of(&path))?;
    disk::write_atomic(&path, &serde_json::to_vec(surroundings)?, 0o600)
}
