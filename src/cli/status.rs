//! `status` and `preflight`: they look at a node, and change nothing.

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use super::apply::NodeArgs;
use super::console::{Console, table};
use crate::model::layout::MANIFESTS;
use crate::model::{Kind, Manifest, Period, Role, date};
use crate::node::generations::Generations;
use crate::node::preflight::{CHECKS, Host};
use crate::node::root::{Found, Root};

pub fn status(args: &NodeArgs, console: &Console) -> Result<()> {
    let (root, now) = (Root::at(&args.root)?, args.clock.now());
    let generations = Generations::read(&root)?;
    let current = generations
        .pending
        .as_ref()
        .map_or(generations.current(), |pending| pending.target.clone());
    let ([base, node], files) = (current.manifests()?, current.files()?);
    let manifest = node
        .or(base)
        .context("nothing is installed here: run `kubebale apply`")?;

    let mut drift = Vec::new();
    for (path, file) in &files {
        let how = match root.compare(file)? {
            Found::Same => continue,
            Found::OtherMode => "mode changed",
            Found::OtherContent => "changed",
            Found::Nothing => "missing",
        };
        drift.push((format!("/{path}"), how));
    }
    let manifests = root
        .list(MANIFESTS)
        .into_iter()
        .filter(|name| !name.starts_with('.'))
        .map(|name| format!("{MANIFESTS}/{name}"));
    let stray: Vec<String> = manifests
        .filter(|path| !files.contains_key(&path[1..]))
        .collect();
    let expires = manifest
        .identity
        .as_ref()
        .and_then(|identity| identity.expires);
    // A pool's node needs its token only to join.
    let has_expired = manifest.kind == Kind::Node && expires.is_some_and(|expires| expires <= now);

    let mut text = format!(
        "Generation {}: {} of {}, Kubernetes {}\n",
        current.number, manifest.output, manifest.cluster, manifest.kubernetes
    );
    if let Some(expires) = expires {
        let what = if manifest.kind == Kind::Pool {
            "The token's"
        } else {
            "The first certificate's"
        };
        let urgency = if has_expired {
            ": expired"
        } else if expires < Period::days(30).after(now) && manifest.kind == Kind::Node {
            ": renew soon"
        } else {
            ""
        };
        text += &format!("{what} expiry is {}{urgency}\n", date(expires));
    }
    text.extend(
        generations
            .pending
            .iter()
            .map(|_| "A switch is unfinished: run `apply` again, or `rollback`\n"),
    );
    text.extend(
        drift
            .iter()
            .map(|(path, how)| format!("drift: {path}: {how}\n")),
    );
    text.extend(
        stray
            .iter()
            .map(|path| format!("stray: {path}, which the kubelet runs as a pod\n")),
    );
    let facts = json!({
        "generation": current.number,
        "generations": generations.history.iter().map(|generation| generation.number).collect::<Json>(),
        "cluster": manifest.cluster,
        "output": manifest.output,
        "kubernetes": manifest.kubernetes,
        "unfinished": generations.pending.is_some(),
        "expires": expires,
        "drift": drift.iter().map(|(path, how)| json!({ "path": path, "how": how })).collect::<Json>(),
        "stray": stray,
    });
    console.verdict(
        generations.pending.is_none() && drift.is_empty() && stray.is_empty() && !has_expired,
        &text,
        facts,
    )
}

#[derive(clap::Args)]
pub struct PreflightArgs {
    #[command(flatten)]
    node: NodeArgs,
    /// Check for a worker's needs, on a host where no archive is unpacked yet
    #[arg(long)]
    worker: bool,
}

pub fn preflight(args: &PreflightArgs, console: &Console) -> Result<()> {
    let root = Root::at(&args.node.root)?;
    let manifest = [Kind::Node, Kind::Base]
        .iter()
        .find_map(|kind| Manifest::parse(&root.read(kind.path())?).ok());
    let role = manifest
        .as_ref()
        .and_then(|manifest| manifest.role)
        .unwrap_or(if args.worker {
            Role::Worker
        } else {
            Role::ControlPlane
        });
    let host = Host {
        root: &root,
        manifest,
        role,
        now: args.node.clock.now(),
    };
    let outcomes = CHECKS.map(|(name, check)| {
        check(&host).map_or_else(|fault| (name, false, fault), |found| (name, true, found))
    });
    let text = table(outcomes.iter().map(|(name, ok, said)| {
        [
            if *ok { "ok" } else { "FAIL" }.into(),
            (*name).into(),
            said.clone(),
        ]
    }));
    let checks: Json = outcomes
        .iter()
        .map(|(name, ok, said)| json!({ "name": name, "ok": ok, "message": said }))
        .collect();
    console.verdict(
        outcomes.iter().all(|outcome| outcome.1),
        &text,
        json!({ "checks": checks }),
    )
}
