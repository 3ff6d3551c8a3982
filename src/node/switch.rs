//! Going from one generation to another. The intent is recorded first and every step can be repeated,
//! so that the next `apply` or `rollback` completes whatever a kill or a full disk has left.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::generations::{Generation, Generations, Pending};
use super::root::{Found, Root, duplicate, place};
use super::services;
use crate::change::hazard::{Restart, dangers};
use crate::model::{Kind, ManifestEntry, below, date, layout};
use crate::sys::disk;

pub struct Switch<'a> {
    root: &'a Root,
    pub generations: Generations,
    pub target: Generation,
    is_rollback: bool,
    writes: BTreeMap<String, ManifestEntry>,
    removals: BTreeSet<String>,
    /// Files in the way that kubebale does not own.
    pub foreign: Vec<String>,
}

pub struct Switched {
    pub written: Vec<String>,
    pub removed: Vec<String>,
    pub saved: Vec<PathBuf>,
    pub restarts: BTreeSet<Restart>,
}

impl<'a> Switch<'a> {
    /// Works out the changes, and writes nothing. `at_hand` are the paths whose content an archive brings.
    pub fn plan(
        root: &'a Root,
        generations: Generations,
        target: Generation,
        at_hand: Option<&BTreeSet<String>>,
    ) -> Result<Self> {
        let (current, wanted) = (generations.current().files()?, target.files()?);
        let mut owned: BTreeSet<String> = current.keys().cloned().collect();
        owned.extend(
            generations
                .pending
                .iter()
                .flat_map(|pending| pending.paths.clone()),
        );
        for (path, file) in generations.overlaid.files()? {
            owned.extend((root.compare(&file)? == Found::Same).then_some(path));
        }
        let (mut writes, mut foreign) = (BTreeMap::new(), Vec::new());
        for (path, file) in &wanted {
            ensure!(
                !layout::is_state(&format!("/{path}")),
                "no archive may write /{path}"
            );
            let found = root.compare(file)?;
            if found == Found::Same {
                continue;
            }
            if !at_hand.is_some_and(|paths| paths.contains(path)) && !generations.holds(file) {
                // It has drifted, and neither generation differs in it: that is for `status` to report.
                ensure!(
                    current.get(path) == Some(file),
                    "/{path} of generation {} is no longer kept: apply its archives",
                    target.number
                );
                continue;
            }
            ensure!(
                !root
                    .path(path)
                    .symlink_metadata()
                    .is_ok_and(|found| found.is_dir()),
                "/{path} is a folder: move it away"
            );
            foreign.extend(
                (found == Found::OtherContent && !owned.contains(path)).then(|| path.clone()),
            );
            writes.insert(path.clone(), file.clone());
        }
        owned.retain(|path| !wanted.contains_key(path));
        Ok(Self {
            root,
            generations,
            target,
            is_rollback: at_hand.is_none(),
            writes,
            removals: owned,
            foreign,
        })
    }

    /// What only `--force` gets past.
    pub fn objections(&self, now: Timestamp) -> Result<Vec<String>> {
        let [base, node] = self.target.manifests()?;
        let mut found = Vec::new();
        // An unfinished switch may have started services already, so the next must suit it too.
        let unfinished = self
            .generations
            .pending
            .iter()
            .map(|pending| pending.target.clone())
            .filter(|_| !self.is_rollback);
        for before in unfinished.chain([self.generations.current()]) {
            for (old, new) in before
                .manifests()?
                .iter()
                .zip([&base, &node])
                .filter_map(|(old, new)| old.as_ref().zip(new.as_ref()))
            {
                found.extend(dangers(old, new));
                let revisions = old
                    .identity
                    .as_ref()
                    .zip(new.identity.as_ref())
                    .map(|(old, new)| (old.revision, new.revision));
                if let Some((old, new)) =
                    revisions.filter(|(old, new)| new < old && !self.is_rollback)
                {
                    found.push(format!("an older lock revision: {new} in place of {old}"));
                }
            }
        }
        if let (Some(base), Some(node)) = (&base, &node)
            && (Some(&base.output), &base.kubernetes, &base.cluster)
                != (node.base.as_ref(), &node.kubernetes, &node.cluster)
        {
            let needed = format!(
                "{} of {} {}",
                node.base.as_deref().unwrap_or_default(),
                node.cluster,
                node.kubernetes
            );
            found.push(format!(
                "another base: {} needs {needed}, and not {} of {} {}",
                node.output, base.output, base.cluster, base.kubernetes
            ));
        }
        let own = if cfg!(target_arch = "aarch64") {
            "arm64"
        } else {
            "amd64"
        };
        let arches = base
            .iter()
            .chain(&node)
            .filter_map(|manifest| manifest.arch);
        found.extend(
            arches
                .filter(|arch| self.root.is_live() && arch.to_string() != own)
                .map(|arch| format!("another architecture: {arch} on {own}")),
        );
        let expires = node
            .and_then(|node| node.identity?.expires)
            .filter(|expires| *expires <= now);
        found.extend(
            expires
                .map(|expires| format!("expired certificates or token, since {}", date(expires))),
        );
        found.sort();
        found.dedup();
        Ok(found)
    }

    /// The content of every write must be among the generations' objects by now.
    pub fn run(mut self) -> Result<Switched> {
        let (root, current) = (self.root, self.generations.current());
        let saved = self.save_what_is_replaced(&current)?;
        let mut paths: BTreeSet<String> =
            self.writes.keys().chain(&self.removals).cloned().collect();
        paths.extend(
            self.generations
                .pending
                .iter()
                .flat_map(|pending| pending.paths.clone()),
        );
        self.generations.pending = Some(Pending {
            target: self.target.clone(),
            is_rollback: self.is_rollback,
            paths: paths.clone(),
        });
        self.generations.save()?;

        let restarts = Restart::after(&paths);
        let is_pod = |path: &str| below(&format!("/{path}"), layout::MANIFESTS).is_some();
        let write = |pods: bool| {
            let chosen = self
                .writes
                .values()
                .filter(|file| is_pod(&file.path) == pods);
            for file in chosen {
                place(
                    &root.path(&file.path),
                    &mut self.generations.open(file)?,
                    file.mode(),
                    &file.sha256,
                )?;
            }
            services::restore_labels(root, &paths)
        };
        write(false)?;
        for path in self
            .removals
            .iter()
            .map(String::as_str)
            .chain(self.stale_pool_credentials(&current)?.iter().copied())
        {
            if let Some(own) = self
                .generations
                .taken_over(path)
                .filter(|_| self.is_rollback)
            {
                duplicate(&own, &root.path(path))?;
            } else {
                disk::optional(fs::remove_file(root.path(path)))
                    .with_context(|| format!("cannot remove /{path}"))?;
            }
        }
        // Images come before the pods that need them, and the control plane before a newer kubelet.
        let (early, late): (Vec<_>, Vec<_>) = restarts
            .iter()
            .partition(|restart| **restart <= Restart::Images);
        services::reload(root, &paths)?;
        services::restart(root, &early)?;
        write(true)?;
        services::restart(root, &late)?;
        services::start_target(root)?;
        self.generations.commit()?;
        Ok(Switched {
            written: self.writes.into_keys().collect(),
            removed: self.removals.into_iter().collect(),
            saved,
            restarts,
        })
    }

    /// What plain `tar` installed is not among the objects yet, and a foreign file never is. Returns where those went.
    fn save_what_is_replaced(&mut self, current: &Generation) -> Result<Vec<PathBuf>> {
        for (path, file) in current
            .files()?
            .iter()
            .filter(|(path, _)| self.writes.contains_key(*path) || self.removals.contains(*path))
        {
            if matches!(self.root.compare(file)?, Found::Same | Found::OtherMode) {
                self.generations
                    .keep(file, &mut File::open(self.root.path(path))?)?;
            }
        }
        self.foreign
            .iter()
            .map(|path| self.generations.take_over(self.root, path))
            .collect()
    }

    /// A pool's kubelet keeps the certificates that it got by itself. Under a new CA it must ask again.
    fn stale_pool_credentials(&self, current: &Generation) -> Result<&'static [&'static str]> {
        let issuer = |generation: &Generation| {
            let [_, node] = generation.manifests()?;
            anyhow::Ok(
                node.filter(|node| node.kind == Kind::Pool)
                    .and_then(|pool| pool.identity?.trust.remove("kubernetes")?.active),
            )
        };
        let has_changed = issuer(current)?
            .zip(issuer(&self.target)?)
            .is_some_and(|(old, new)| old != new);
        const OWN: [&str; 3] = [
            "etc/kubernetes/kubelet.conf",
            "var/lib/kubelet/pki/kubelet-client-current.pem",
            "var/lib/kubelet/pki/kubelet-server-current.pem",
        ];
        Ok(if has_changed { &OWN } else { &[] })
    }
}
