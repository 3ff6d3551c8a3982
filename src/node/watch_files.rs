//! The files that a watch keeps, so that it can go on after a reboot. They may hold Secrets.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::place;
use crate::model::layout::GENERATIONS;
use crate::sys::disk;

pub fn path(name: &str) -> PathBuf {
    Path::new(GENERATIONS).join("watch").join(name)
}

pub fn read<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let path = path(name);
    let read = || -> Result<Option<T>> {
        let bytes = disk::optional(fs::read(&path))?;
        Ok(bytes
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn save(name: &str, value: &impl Serialize) -> Result<()> {
    place::text(&path(name), &serde_json::to_string(value)?, 0o600)
}
