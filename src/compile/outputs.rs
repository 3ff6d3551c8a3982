//! The outputs of a plan, each taken through issue and render to an archive that is ready to pack.

use anyhow::{Result, ensure};

use super::issue::{Issuer, Keyring};
use super::payload::Contents;
use super::plan::{BasePlan, Context, MachinePlan, Plan};
use super::render;
use crate::model::{Component, Identity, Kind, Manifest};
use crate::pack::Archive;

pub fn base(plan: &BasePlan<'_>, contents: &Contents) -> Result<Archive> {
    let manifest = Manifest::new(
        Kind::Base,
        plan.platform.to_string(),
        plan.cluster,
        plan.version.to_string(),
    );
    let (role, arch) = (Some(plan.platform.role), Some(plan.platform.arch));
    Archive::new(
        Manifest {
            role,
            arch,
            images: contents.images.clone(),
            ..manifest
        },
        render::base(plan, contents.tree.clone())?,
    )
}

pub fn machine(plan: &MachinePlan<'_>, keyring: &Keyring<'_>) -> Result<Archive> {
    let (machine, mut issuer) = (plan.machine, keyring.issuer());
    let is_automatic = machine.node().is_some_and(|node| node.automatic);
    ensure!(
        !is_automatic,
        "{} has `address = \"auto\"`: bake `build --public`, and run `firstboot` on the node",
        machine.name
    );
    let tree = render::machine(plan, &mut issuer)?;
    let token = machine.pool().map(|pool| {
        pool.token_validity
            .after(plan.context.lock.issue_time(&machine.output()))
    });
    issuer.expires = issuer.expires.into_iter().chain(token).min();
    let kind = if machine.node().is_some() {
        Kind::Node
    } else {
        Kind::Pool
    };
    let mut manifest = secret_manifest(plan.context, kind, machine.output(), &issuer);
    (manifest.role, manifest.arch) = (Some(machine.platform.role), Some(machine.platform.arch));
    (manifest.node, manifest.base) = (
        Some(machine.name.to_string()),
        Some(machine.platform.to_string()),
    );
    if let (Some(identity), Some(_)) = (&mut manifest.identity, machine.control_plane()) {
        identity.encryption = Some(plan.encryption_keys());
        identity.etcd_data = plan
            .get(Component::Etcd)
            .and_then(|etcd| Some(etcd.host_path(&etcd.value("data-dir")?)?.1));
        identity.lock = Some(serde_json::to_value(plan.context.lock)?);
    }
    Archive::new(manifest, tree)
}

pub fn admin(plan: &Plan<'_>, keyring: &Keyring<'_>) -> Result<Archive> {
    let mut issuer = keyring.issuer();
    let tree = render::admin(&plan.admin, &mut issuer)?;
    Archive::new(
        secret_manifest(plan.context, Kind::Admin, "admin".into(), &issuer),
        tree,
    )
}

fn secret_manifest(
    context: Context<'_>,
    kind: Kind,
    output: String,
    issuer: &Issuer<'_>,
) -> Manifest {
    let trust = issuer.keyring.trust.clone();
    let identity = Identity {
        revision: context.lock.revision,
        expires: issuer.expires,
        trust,
        encryption: None,
        etcd_data: None,
        lock: None,
    };
    let manifest = Manifest::new(
        kind,
        output,
        &context.cluster.name,
        context.cluster.version.to_string(),
    );
    Manifest {
        identity: Some(identity),
        ..manifest
    }
}
