//! etcd's static pod, as it is installed.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use crate::format::yaml;
use crate::model::{layout, limits};
use crate::sys::disk;

pub struct Pod {
    pub name: String,
    pub peer_url: String,
    pub data_dir: String,
    pub image: String,
    pub command: Vec<String>,
    /// Each as `NAME=value`.
    pub env: Vec<String>,
    pub mounts: Vec<Mount>,
}

pub struct Mount {
    pub on_host: String,
    pub inside: String,
    pub is_read_only: bool,
}

/// What the kubelet makes of a word in a pod.
fn expanded(word: &str) -> String {
    word.replace("$$", "$")
}

fn flag(command: &[String], name: &str) -> Option<String> {
    let prefix = format!("--{name}=");
    let mut values = command.iter().filter_map(|word| word.strip_prefix(&prefix));
    values.next_back().map(str::to_owned)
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
        ensure!(
            flag(&command, "wal-dir").is_none(),
            "with --wal-dir, a member has to be joined or restored by hand"
        );
        let variable = |entry: &Json| {
            let value = expanded(entry["value"].as_str()?);
            Some(format!("{}={value}", entry["name"].as_str()?))
        };
        let mount = |mount: &Json| {
            let volumes = yaml::items(&spec["volumes"]);
            let volume = volumes.iter().find(|own| own["name"] == mount["name"])?;
            Some(Mount {
                on_host: volume["hostPath"]["path"].as_str()?.to_owned(),
                inside: mount["mountPath"].as_str()?.to_owned(),
                is_read_only: mount["readOnly"] == true,
            })
        };
        let image = container["image"].as_str().context("it has no image")?;
        let env = yaml::items(&container["env"]).iter();
        let mounts = yaml::items(&container["volumeMounts"]).iter();
        Ok(Self {
            name: need("name")?,
            peer_url: need("initial-advertise-peer-urls")?,
            data_dir: need("data-dir")?,
            image: image.to_owned(),
            env: env.filter_map(variable).collect(),
            mounts: mounts.filter_map(mount).collect(),
            command,
        })
    }
}
