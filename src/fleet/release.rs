//! A result, read as what each host should hold.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::Access;
use crate::bundle::{Bundle, signature};
use crate::change::Contract;
use crate::format::yaml;
use crate::model::{
    Destination, EtcdPlace, INDEX, Identity, Index, Kind, Listing, Role, Version, layout,
};
use crate::report::suggestion;
use crate::sys::{disk, sha256};

pub struct Release {
    /// The control plane first.
    pub targets: Vec<Target>,
}

pub struct Target {
    /// Of the node, or for a pool's host its destination.
    pub name: String,
    pub destination: Destination,
    pub own: Arc<Archive>,
    pub base: Arc<Archive>,
}

/// An archive that has been verified.
pub struct Archive {
    pub path: PathBuf,
    pub sha256: String,
    /// The SHA-256 of its manifest.
    pub identity: String,
    pub contract: Contract,
    /// A named node's first.
    pub address: Option<IpAddr>,
    pub allows_swap: bool,
}

impl Target {
    pub fn is_control_plane(&self) -> bool {
        self.own.contract.role == Some(Role::ControlPlane)
    }

    pub fn is_of_pool(&self) -> bool {
        self.own.contract.kind == Kind::Pool
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.own.contract.identity.as_ref()
    }

    /// Where it keeps etcd's data, if it runs a member.
    pub fn etcd_data(&self) -> Option<&str> {
        self.identity()?.etcd_data.as_deref()
    }

    pub fn peer_url(&self) -> Option<&String> {
        match &self.identity()?.invariants.as_ref()?.etcd {
            EtcdPlace::Stacked(etcd) => etcd.members.get(&self.name),
            EtcdPlace::External { .. } => None,
        }
    }

    pub fn minor(&self) -> Option<u16> {
        minor_of(&self.own.contract.kubernetes)
    }
}

/// A kubelet reports `v1.34.3`, and some builds add to that.
pub fn minor_of(version: &str) -> Option<u16> {
    let plain = version.trim_start_matches('v').split(['-', '+']).next()?;
    Some(plain.parse::<Version>().ok()?.minor)
}

impl Release {
    pub fn open(access: &Access) -> Result<Self> {
        let shown = access.result.display();
        let index = Index::read(&access.result)?;
        let index = index.with_context(|| {
            format!("{shown} has no {INDEX}: name the folder that `build` wrote")
        })?;
        let pools: BTreeSet<String> = access
            .pool_hosts
            .iter()
            .map(|(pool, _)| format!("pool-{pool}"))
            .collect();
        let is_machine = |output: &String| output.starts_with("node-") || pools.contains(output);
        let machines = index
            .outputs
            .iter()
            .filter(|(output, _)| is_machine(output));
        let bases: BTreeSet<&String> = machines
            .filter_map(|(_, listing)| listing.base.as_ref())
            .collect();
        let wanted = index
            .outputs
            .par_iter()
            .filter(|(output, _)| is_machine(output) || bases.contains(output));
        let archives: BTreeMap<&str, Arc<Archive>> = wanted
            .map(|(output, listing)| {
                Ok((
                    output.as_str(),
                    Arc::new(Archive::open(access, output, listing)?),
                ))
            })
            .collect::<Result<_>>()?;

        let lacks = |what: &str| {
            format!("{shown} lacks {what}: build it whole, without --only or --public")
        };
        let server = archives.values().find(|own| {
            own.contract.kind == Kind::Node && own.contract.role == Some(Role::ControlPlane)
        });
        let roster = server
            .with_context(|| lacks("the control plane's archives"))?
            .contract
            .roster();
        let target = |name: String, output: &str, destination: Option<Destination>| {
            let own = archives.get(output).with_context(|| lacks(output))?;
            let base = own
                .contract
                .base
                .as_deref()
                .and_then(|base| archives.get(base));
            let destination = destination.or_else(|| own.address?.to_string().parse().ok());
            anyhow::Ok(Target {
                destination: destination
                    .with_context(|| format!("{name} has no address: set `nodes.{name}.ssh`"))?,
                name,
                base: base.with_context(|| lacks("a base"))?.clone(),
                own: own.clone(),
            })
        };
        let mut targets = Vec::new();
        for (name, ssh) in roster {
            targets.push(target(
                name.clone(),
                &format!("node-{name}"),
                ssh.map(|ssh| ssh.parse()).transpose()?,
            )?);
        }
        for (pool, destination) in &access.pool_hosts {
            let known = index
                .outputs
                .keys()
                .filter_map(|output| output.strip_prefix("pool-"));
            let hint = suggestion(pool, known).unwrap_or_default();
            let output = format!("pool-{pool}");
            ensure!(
                archives.contains_key(&*output),
                "{shown} has no pool {pool:?}. {hint}"
            );
            targets.push(target(
                destination.to_string(),
                &output,
                Some(destination.clone()),
            )?);
        }
        targets.sort_by_key(|target| !target.is_control_plane());
        Ok(Self { targets })
    }
}

impl Archive {
    fn open(access: &Access, output: &str, listing: &Listing) -> Result<Self> {
        let path = access.result.join(&listing.file);
        // A base is large, and its manifest says all that a plan needs.
        let bundle = if listing.secret {
            Bundle::open(&path)?
        } else {
            Bundle::skim(&path)?
        };
        let is_listed = bundle.sha256 == listing.sha256 && bundle.manifest.output == output;
        ensure!(
            is_listed,
            "{} is not what {INDEX} lists: copy or build it again",
            path.display()
        );
        if let Some(signers) = &access.signers {
            let signer = signature::signer_of(&access.result, signers, &bundle.sha256, access.now);
            signer.with_context(|| format!("cannot trust {}", path.display()))?;
        }
        let text = |path: &str| disk::text(bundle.files.get(path.trim_start_matches('/'))?).ok();
        let config = text(layout::KUBELET_CONFIG).and_then(|text| yaml::read(&text).ok()?.pop());
        Ok(Self {
            address: text(layout::KUBELET_DROP_IN).and_then(|unit| first_node_ip(&unit)),
            allows_swap: config.is_some_and(|config| config["failSwapOn"] == false),
            identity: sha256(&bundle.manifest_bytes),
            contract: Contract::of(&bundle),
            sha256: bundle.sha256,
            path,
        })
    }
}

/// Every release has written the address here.
fn first_node_ip(unit: &str) -> Option<IpAddr> {
    let (_, rest) = unit.split_once("--node-ip=")?;
    let first = rest.split([',', ' ', '"', '\n']).next()?;
    first
        .parse()
        .ok()
        .filter(|address: &IpAddr| !address.is_unspecified())
}
