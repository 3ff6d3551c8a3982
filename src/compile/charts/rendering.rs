//! A chart's objects as the cache holds them. The lock pins the digest of these bytes.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::Recipe;
use crate::model::limits;
use crate::store::{Cache, ChartPin};
use crate::sys::disk;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Rendering {
    Plain(Vec<Json>),
    /// Nobody who lacks the salt can test a guess at a password against the digest.
    Salted {
        salt: String,
        /// The digest of the whole recipe, which the lock may not show.
        recipe: String,
        objects: Vec<Json>,
    },
}

impl Rendering {
    pub fn new(objects: Vec<Json>, recipe: &Recipe<'_>, salt: Option<String>) -> Self {
        match salt {
            Some(salt) => Self::Salted {
                salt,
                recipe: recipe.digest(),
                objects,
            },
            None => Self::Plain(objects),
        }
    }

    pub fn read(cache: &Cache, pin: &ChartPin) -> Result<Self> {
        let bytes = disk::read(&cache.get(&pin.digest)?, limits::ATTACHED_BYTES)?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// Whether a value has changed that the masked digest in the pin does not cover.
    pub fn is_stale(&self, now: &Recipe<'_>) -> bool {
        matches!(self, Self::Salted { recipe, .. } if *recipe != now.digest())
    }

    pub fn into_objects(self) -> Vec<Json> {
        match self {
            Self::Plain(objects) | Self::Salted { objects, .. } => objects,
        }
    }
}
