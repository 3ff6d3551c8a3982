//! Reads a result as what each host should have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::goal::{Aim, Archive, Goal, Target};
use super::{Access, RunOptions};
use crate::bundle::outline::{SEALED, SealedIndex};
use crate::bundle::signature::Signers;
use crate::bundle::{Bundle, Sums, result};
use crate::fleet::protocol::Description;
use crate::model::{Destination, INDEX, Index, Kind, Listing, Role, SUMS, limits};
use crate::pki::seal::Locked;
use crate::report::suggestion;
use crate::sys::{disk, environment, sha256};

impl RunOptions {
    /// Makes a goal that takes the hosts' locks, unless this is a dry run.
    pub fn goal(&self, targets: Vec<Target>, aim: Aim) -> Goal {
        Goal {
            targets,
            aim,
            waiver: self.waiver.clone(),
            timeout: self.access.timeout,
            parallel: self.access.parallel,
            holder: (!self.is_dry_run).then(Access::holder),
            now: self.access.now,
        }
    }
}

impl Access {
    /// Describes this process, as the holder of the hosts' locks.
    pub fn holder() -> String {
        let user = environment::variable("USER").unwrap_or("someone".into());
        let machine = nix::unistd::gethostname().unwrap_or_default();
        let pid = std::process::id();
        format!("{} on {} (pid {pid})", user.display(), machine.display())
    }

    /// Lists every host, the control plane first.
    pub fn targets(&self) -> Result<Vec<Target>> {
        let shown = self.result.display();
        let index = self.index()?;
        let archives = self.archives(&index)?;
        let lacks = |what: &str| {
            format!("{shown} lacks {what}: build it whole, without --only or --public")
        };
        let mut manifests = archives.values().map(|archive| &archive.contract);
        let server = manifests
            .find(|manifest| {
                manifest.kind == Kind::Node && manifest.role == Some(Role::ControlPlane)
            })
            .with_context(|| lacks("the control plane's archives"))?;
        let target = |name: String, output: &str, destination: Option<Destination>| {
            let node = archives.get(output).with_context(|| lacks(output))?;
            let base = node
                .contract
                .base
                .as_deref()
                .and_then(|base| archives.get(base));
            let sets = node.contract.image_sets.iter();
            let sets = sets.map(|set| archives.get(&**set).cloned().with_context(|| lacks(set)));
            let destination = destination.or_else(|| node.address?.to_string().parse().ok());
            anyhow::Ok(Target {
                destination: destination
                    .with_context(|| format!("{name} has no address: set `nodes.{name}.ssh`"))?,
                name,
                base: base.with_context(|| lacks("a base"))?.clone(),
                node: node.clone(),
                image_sets: sets.collect::<Result<_>>()?,
            })
        };
        let mut targets = Vec::new();
        for (name, ssh) in server.roster()? {
            let destination = ssh.map(|ssh| ssh.parse()).transpose()?;
            targets.push(target(name.clone(), &format!("node-{name}"), destination)?);
        }
        let mut names: BTreeSet<String> =
            targets.iter().map(|target| target.name.clone()).collect();
        for (pool, destination) in &self.pool_hosts {
            let output = format!("pool-{pool}");
            if !archives.contains_key(&*output) {
                let known = index
                    .outputs
                    .keys()
                    .filter_map(|output| output.strip_prefix("pool-"));
                let hint = suggestion(pool, known).unwrap_or_default();
                bail!("{shown} has no pool {pool:?}. {hint}");
            }
            let name = destination.to_string();
            ensure!(
                names.insert(name.clone()),
                "two hosts are named {name}: give each once"
            );
            targets.push(target(name, &output, Some(destination.clone()))?);
        }
        targets.sort_by_key(|target| !target.is_control_plane());
        Ok(targets)
    }

    /// Reads the result's index. Under `--signers` the signature covers the index, and the index covers all else that a
    /// run believes.
    fn index(&self) -> Result<Index> {
        let shown = self.result.display();
        let path = self.result.join(INDEX);
        let cannot_read = || {
            format!(
                "{} is not an index that this kubebale reads",
                path.display()
            )
        };
        let bytes =
            disk::optional(disk::read(&path, limits::FILE_BYTES)).with_context(cannot_read)?;
        let bytes = bytes.with_context(|| {
            format!("{shown} has no {INDEX}: name the folder that `build` wrote")
        })?;
        if let Some(signers) = &self.signers {
            let signers = Signers::read(signers)?;
            let check = || {
                let sums = Sums::read(&self.result)?;
                signers.signer_of_sums(&self.result, &sums, self.now)?;
                ensure!(
                    sums.files.get(INDEX) == Some(&sha256(&bytes)),
                    "its {INDEX} is not the one that {SUMS} lists: copy it again"
                );
                Ok(())
            };
            check().with_context(|| format!("cannot trust {shown}"))?;
        }
        Index::parse(&bytes).with_context(cannot_read)
    }

    /// The archives of the nodes, of the pools that have hosts, and of their bases and image sets, by output.
    fn archives<'a>(&self, index: &'a Index) -> Result<BTreeMap<&'a str, Arc<Archive>>> {
        let pools = self
            .pool_hosts
            .iter()
            .map(|(pool, _)| format!("pool-{pool}"));
        let pools: BTreeSet<String> = pools.collect();
        let is_machine = |output: &String| output.starts_with("node-") || pools.contains(output);
        let machines = index
            .outputs
            .iter()
            .filter(|(output, _)| is_machine(output));
        let public: BTreeSet<&String> = machines
            .flat_map(|(_, listing)| listing.base.iter().chain(&listing.image_sets))
            .collect();
        let sealed = SealedIndex::read(&self.result)?;
        (index.outputs.par_iter())
            .filter(|(output, _)| is_machine(output) || public.contains(output))
            .map(|(output, listing)| {
                let archive = self.archive(output, listing, sealed.as_ref())?;
                Ok((output.as_str(), Arc::new(archive)))
            })
            .collect()
    }

    fn archive(
        &self,
        output: &str,
        listing: &Listing,
        sealed: Option<&SealedIndex>,
    ) -> Result<Archive> {
        let path = result::locate(&self.result, &listing.file);
        // A public archive is large, and its manifest says all that a plan needs.
        let opened = if listing.secret {
            Bundle::open_with(&path, &self.identities)
        } else {
            Bundle::skim(&path)
        };
        let (description, is_sealed) = match opened {
            Err(error) if error.is::<Locked>() => {
                (self.outline(output, listing, sealed, &error)?, true)
            }
            opened => {
                let bundle = opened?;
                ensure!(
                    bundle.sha256 == listing.sha256 && bundle.manifest.output == output,
                    "{} is not what {INDEX} lists: copy or build it again",
                    path.display()
                );
                (Description::of(&bundle), false)
            }
        };
        Ok(Archive {
            is_sealed,
            ..Archive::new(path, listing.sha256.clone(), listing.size, description)
        })
    }

    /// What `sealed.json` says of an archive that cannot be opened here.
    fn outline(
        &self,
        output: &str,
        listing: &Listing,
        sealed: Option<&SealedIndex>,
        locked: &anyhow::Error,
    ) -> Result<Description> {
        let known = sealed.and_then(|sealed| sealed.outputs.get(output));
        let known =
            known.with_context(|| format!("{SEALED} does not list {output}, and {locked:#}"))?;
        match known.is_listed_by(listing) {
            Some(false) => bail!(
                "cannot trust {SEALED}: what it says of {output} is not what {INDEX} lists. Copy or seal the result again"
            ),
            None if self.signers.is_some() => bail!(
                "cannot trust {SEALED}: the signature of a result that an earlier kubebale built does not cover it. \
                 Open the archives here with --identity, or build and seal again"
            ),
            _ => Ok(Description {
                identity: listing.identity.clone().unwrap_or_default(),
                outline: known.outline.clone(),
                settings: Default::default(),
            }),
        }
    }
}
