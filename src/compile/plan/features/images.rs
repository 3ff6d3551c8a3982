//! The import of the payload's images into containerd.

use super::Feature;
use crate::compile::plan::service::{Runs, Service};
use crate::model::{Stage, layout};

pub const FEATURE: Feature = Feature::new("images", |_| {}).with_service(&SERVICE);

const SERVICE: Service = Service {
    name: layout::IMAGE_IMPORTER,
    stage: Stage::Images,
    runs: Runs::Everywhere,
    unit: Some(include_str!("files/kubebale-images.service")),
    script: Some(include_str!("files/kubebale-images.sh")),
    reads: &[layout::IMAGES],
    reloads: &[],
};
