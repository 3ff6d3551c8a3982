//! `apply --hold`: keeps a node's archive for the base of its next OS image, and changes none of its files.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::contract;
use crate::change::{Hazard, Waiver, allow_flags};
use crate::model::{Arch, Kind};
use crate::node::admission::{Build, Facts, admit};
use crate::node::fitness::NodeSettings;
use crate::node::generation::{Generation, Shipped};
use crate::node::incoming::{self, ApplyOptions};
use crate::node::node_lock::NodeLock;
use crate::node::objects::ObjectsBy;
use crate::node::root::Root;
use crate::node::state::{Ahead, Held, State};

const NOT_A_NODE: &str = "nothing was changed: --hold is for a node with `host.layout = \"usr\"`, and \
                          this host is none. Apply the archive without it";

#[derive(Serialize)]
pub struct Holding {
    pub held: String,
    /// The base that the archive is for.
    pub waits_for: String,
    #[serde(skip)]
    pub missing_image_sets: Vec<String>,
}

pub fn hold(options: &ApplyOptions) -> Result<Holding> {
    let root = Root::at(&options.root)?;
    let is_node = |state: &State| {
        state
            .current()
            .node
            .is_some_and(|it| it.manifest.layout.is_usr())
    };
    ensure!(
        is_node(&State::read(&root, &Waiver::default())?),
        NOT_A_NODE
    );
    let _lock = NodeLock::wait_for(&root)?;
    let (bundles, staged) = incoming::verified_bundles(&root, options)?;
    let state = State::read(&root, &Waiver::default())?;
    let current = state.current();

    let node = bundles.iter().find(|it| !it.manifest.kind.is_public());
    let node = &node
        .context("name the node's or the pool's archive to hold")?
        .manifest;
    let mut generation = current.clone();
    (generation.image_sets).retain(|set, _| node.image_sets.contains(set));
    for bundle in &bundles {
        ensure!(
            bundle.manifest.kind != Kind::Base,
            "nothing was changed: the next OS image brings its base, so leave that archive out"
        );
        let text = String::from_utf8(bundle.manifest_bytes.clone())?;
        generation.put(Shipped::try_from(text)?);
    }
    ensure!(
        node.layout.is_usr(),
        "nothing was changed: {} was not built with `host.layout = \"usr\"`, so no OS image fits it",
        node.output
    );
    generation.base = None;
    refuse_hazards(&root, &current, &generation, options)?;

    for ((path, bundle), staged) in options.archives.iter().zip(&bundles).zip(staged) {
        staged.keep_all(path, bundle, &options.identities, &state)?;
    }
    let holding = Holding {
        held: node.title(),
        waits_for: node.base_title(),
        missing_image_sets: generation.missing_image_sets(),
    };
    let ahead = Ahead {
        beside: current.own_archives(),
        on_base: current.base.map(|it| it.entry().sha256).unwrap_or_default(),
        waiver: options.waiver.clone(),
        seeds: options.objects != ObjectsBy::Rollout,
    };
    state.hold(Held {
        generation,
        ahead: Some(ahead),
    })?;
    Ok(holding)
}

/// Nobody can be asked at boot, so the hazards are judged now.
fn refuse_hazards(
    root: &Root,
    current: &Generation,
    next: &Generation,
    options: &ApplyOptions,
) -> Result<()> {
    let [old, new] = [current, next].map(|it| Vec::from_iter(it.parts().map(contract)));
    let facts = Facts {
        arch: root.is_live().then_some(Arch::NATIVE),
        ..Facts::at(options.now)
    };
    let settings = NodeSettings::default();
    let mut found = admit(&facts, &Vec::from_iter(&old), &Build::of(&new, &settings));
    found.retain(|hazard| !options.waiver.covers(hazard.name));
    if !found.is_empty() {
        bail!(
            "nothing was changed, because of:\n  {}\nIf this is meant, add {}",
            Vec::from_iter(found.iter().map(Hazard::to_string)).join("\n  "),
            allow_flags(&found).join(" ")
        );
    }
    Ok(())
}
