//! Takes each output of a plan through the issue and render stages, to an archive that is ready to pack.

use anyhow::{Result, ensure};

use super::issue::{Issuer, Keyring};
use super::payload::{Contents, Payloads};
use super::plan::{Context, MachinePlan, Plan};
use super::render;
use crate::format::YamlCache;
use crate::model::{Component, Identity, Invariants, Kind, Manifest, PublicOutput};
use crate::pack::Archive;
use std::collections::BTreeMap;

pub fn public(plan: &Plan<'_>, output: &PublicOutput, contents: &Contents) -> Result<Archive> {
    let mut tree = contents.tree.clone();
    let mut manifest = Manifest {
        arch: Some(output.arch()),
        images: contents.images.clone(),
        ..Manifest::new(Kind::ImageSet, output.to_string(), None, String::new())
    };
    if let Some(base) = plan.base_of(output) {
        let cluster = plan.context.cluster;
        tree = render::base(base, tree)?;
        let host = &plan.context.cluster.host;
        let is_copied = host.plugin_dir() != &*host.cni_bin_dir;
        manifest = Manifest {
            kind: Kind::Base,
            layout: base.layout,
            plugins_to: is_copied.then(|| host.cni_bin_dir.to_string()),
            kubernetes: base.version.to_string(),
            release: cluster.appliance.as_ref().and(cluster.release.clone()),
            role: Some(base.platform.role),
            needs: base.needs.clone(),
            restarts: Some(base.triggers(&tree)),
            ..manifest
        };
    }
    Archive::new(&plan.context.cluster.name, manifest, tree)
}

pub fn machine(
    plan: &MachinePlan<'_>,
    payload: &Payloads,
    keyring: &Keyring<'_>,
    cache: &YamlCache,
) -> Result<Archive> {
    let cluster = plan.context.cluster;
    let machine = plan.machine;
    ensure!(
        keyring.is_for_review || !machine.node().is_some_and(|node| node.automatic),
        "{} has `address = \"auto\"`: only the node itself can make its keys. Run `kubebale build --public` and bake the result into an image, whose clones run `firstboot`",
        machine.name
    );
    let mut issuer = keyring.issuer();
    let tree = render::machine(plan, &mut issuer, cache)?;

    let mut identity = identity(plan.context, &machine.output(), &issuer);
    if let Some(pool) = machine.pool() {
        let token_ends = identity
            .issued
            .map(|issued| pool.token_validity.after(issued));
        identity.expires = identity.expires.into_iter().chain(token_ends).min();
    }
    if machine.control_plane().is_some() {
        let etcd = plan.get(Component::Etcd);
        identity.etcd_data =
            etcd.and_then(|etcd| Some(etcd.host_path(&etcd.value("data-dir")?)?.1));
        identity.users = keyring.user_trust();
        identity.encryption = Some(plan.encryption_keys());
        identity.invariants = Some(Invariants {
            pod_network: plan.pod_network(),
            ..plan.invariants()
        });
        identity.lock = Some(serde_json::to_value(plan.context.lock.as_built())?);
    }
    let kind = if machine.node().is_some() {
        Kind::Node
    } else {
        Kind::Pool
    };
    let mut ssh = BTreeMap::new();
    for (other, node) in machine
        .control_plane()
        .into_iter()
        .flat_map(|_| plan.context.cluster.nodes())
    {
        ssh.extend(
            node.ssh
                .iter()
                .map(|destination| (other.name.to_string(), destination.to_string())),
        );
    }
    let manifest = Manifest {
        ssh,
        layout: *cluster.host.layout,
        role: Some(machine.platform.role),
        arch: Some(machine.platform.arch),
        node: Some(machine.name.to_string()),
        base: Some(machine.platform.to_string()),
        requires: payload.requirements(plan),
        image_sets: (cluster
            .image_sets_of(machine)
            .iter()
            .map(ToString::to_string))
        .collect(),
        restarts: Some(plan.triggers(&tree)),
        ..secret_manifest(plan.context, kind, machine.output(), identity)
    };
    Archive::new(&cluster.name, manifest, tree)
}

pub fn admin(plan: &Plan<'_>, keyring: &Keyring<'_>) -> Result<Archive> {
    let mut issuer = keyring.issuer();
    let tree = render::admin(&plan.admin, &mut issuer)?;
    let mut identity = identity(plan.context, "admin", &issuer);
    identity.users = keyring.user_trust();
    Archive::new(
        &plan.context.cluster.name,
        secret_manifest(plan.context, Kind::Admin, "admin".into(), identity),
        tree,
    )
}

fn identity(context: Context<'_>, output: &str, issuer: &Issuer<'_>) -> Identity {
    Identity {
        revision: context.lock.revision,
        issued: Some(context.lock.issue_time(output)),
        starts: issuer.starts,
        expires: issuer.expires,
        trust: issuer.keyring.trust.clone(),
        users: BTreeMap::new(),
        encryption: None,
        etcd_data: None,
        invariants: None,
        lock: None,
    }
}

fn secret_manifest(
    context: Context<'_>,
    kind: Kind,
    output: String,
    identity: Identity,
) -> Manifest {
    let cluster = context.cluster;
    Manifest {
        release: cluster.release.clone(),
        identity: Some(identity),
        ..Manifest::new(
            kind,
            output,
            Some(&cluster.name),
            cluster.version.to_string(),
        )
    }
}
