//! etcd's static pod, as it is installed.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use crate::format::yaml;
use crate::model::{below, layout, limits};
use crate::sys::disk;

pub struct Pod {
    pub name: String,
    pub peer_url: String,
    /// The data folder's path on the host.
    pub data_dir: String,
    pub data_dir_inside: String,
    pub image: String,
    pub command: Vec<String>,
    /// The environment variables, each as `NAME=value`.
    pub env: Vec<String>,
    pub mounts: Vec<Mount>,
}

pub struct Mount {
    pub on_host: String,
    pub inside: String,
    pub is_read_only: bool,
}

/// Undoes the escaping of `$`, as the kubelet does in a pod's command and environment.
fn expanded(word: &str) -> String {
    word.replace("$$", "$")
}

fn flag(command: &[String], name: &str) -> Option<String> {
    let prefix = format!("--{name}=");
    let mut values = command.iter().filter_map(|word| word.strip_prefix(&prefix));
    values.next_back().map(str::to_owned)
}

fn on_host(mounts: &[Mount], path: &str) -> Option<String> {
    let around = mounts
        .iter()
        .filter_map(|mount| Some((mount, below(path, &mount.inside)?)));
    let (mount, rest) = around.min_by_key(|(_, rest)| rest.len())?;
    Some(format!("{}{rest}", mount.on_host))
}

impl Pod {
    pub fn installed() -> Result<Self> {
        let path = layout::static_pod("etcd");
        let read = || Self::parse(&disk::read_text(Path::new(&path), limits::FILE_BYTES)?);
        read().with_context(|| format!("cannot use {path}"))
    }

    fn parse(text: &str) -> Result<Self> {
        let documents = yaml::read(text).map_err(anyhow::Error::msg)?;
        let spec = &documents.first().context("it is empty")?["spec"];
        let container = &spec["containers"][0];
        let command: Vec<String> = yaml::texts(&container["command"]).map(expanded).collect();
        let need = |name: &str| flag(&command, name).with_context(|| format!("it has no --{name}"));
        let moves_log = |entry: &Json| entry["name"] == "ETCD_WAL_DIR" && entry["value"] != "";
        ensure!(
            flag(&command, "wal-dir").is_none()
                && !yaml::items(&container["env"]).iter().any(moves_log),
            "with --wal-dir, a member has to be joined or restored by hand"
        );
        let variable = |entry: &Json| {
            let value = expanded(entry["value"].as_str()?);
            Some(format!("{}={value}", entry["name"].as_str()?))
        };
        let mount = |mount: &Json| {
            let volumes = yaml::items(&spec["volumes"]);
            let volume = volumes
                .iter()
                .find(|volume| volume["name"] == mount["name"])?;
            Some(Mount {
                on_host: volume["hostPath"]["path"].as_str()?.to_owned(),
                inside: mount["mountPath"].as_str()?.to_owned(),
                is_read_only: mount["readOnly"] == true,
            })
        };
        let image = container["image"].as_str().context("it has no image")?;
        let env = yaml::items(&container["env"]).iter();
        let mounts = yaml::items(&container["volumeMounts"]).iter();
        let mounts: Vec<Mount> = mounts.filter_map(mount).collect();
        let data_dir_inside = need("data-dir")?;
        Ok(Self {
            name: need("name")?,
            peer_url: need("initial-advertise-peer-urls")?,
            data_dir: on_host(&mounts, &data_dir_inside).context("its data is in no volume")?,
            data_dir_inside,
            image: image.to_owned(),
            env: env.filter_map(variable).collect(),
            mounts,
            command,
        })
    }
}
