//! Puts the programs of `[runtime]` into a base.

use std::path::PathBuf;
use std::sync::Arc;

use super::release::Programs;
use super::{Gatherer, Program};
use crate::compile::plan::needs;
use crate::report::Invalid;
use crate::spec::{Release, Upstream};

impl Gatherer<'_> {
    pub(super) fn runtime(&mut self) {
        let cluster = self.plan.context.cluster;
        let arch = self.output.arch();
        for release in &cluster.runtime.0 {
            let upstream = release.upstream;
            let place = release.source.expand(arch, *cluster.version);
            let folder = match upstream {
                Upstream::CniPlugins => cluster.host.plugin_dir(),
                Upstream::Containerd | Upstream::Runc => &cluster.host.bin_dir,
            };
            let Some(path) = self.release_file(release, &place) else {
                if self.is_outline() {
                    self.outline_binary(
                        upstream.key(),
                        &place,
                        format!("{folder}/{}", upstream.key()),
                    );
                }
                continue;
            };
            let programs = Programs::open(upstream, &path, &place, arch);
            match programs.and_then(|programs| self.with_every_plugin(upstream, programs, &place)) {
                Ok(programs) => {
                    for (name, entry) in &programs.by_name {
                        self.contents
                            .tree
                            .0
                            .insert(format!("{folder}/{name}"), entry.clone());
                        self.contents.binaries.insert(name.clone(), entry.clone());
                        let program = Program {
                            name: name.clone(),
                            source: place.clone(),
                            release_of: Some(upstream),
                        };
                        self.contents
                            .programs
                            .insert(format!("{folder}/{name}"), program);
                    }
                    self.contents.release_files.insert(place, path);
                    self.contents.releases.insert(upstream, programs);
                }
                Err(why) => self.refuse(release.source.origin, why),
            }
        }
    }

    fn release_file(&mut self, release: &Release, place: &str) -> Option<PathBuf> {
        let source = &release.source;
        if source.is_url() {
            return self.fetched_file(
                source.origin,
                release.upstream.key(),
                place,
                Some(release.upstream),
            );
        }
        (!self.passes_over(&source.folder, place)).then(|| source.folder.join(place))
    }

    fn with_every_plugin(
        &self,
        upstream: Upstream,
        programs: Arc<Programs>,
        place: &str,
    ) -> Result<Arc<Programs>, Invalid> {
        let cni = *self.plan.context.cluster.network.cni;
        let mut needed = needs::plugins(cni)
            .iter()
            .filter(|_| upstream == Upstream::CniPlugins);
        match needed.find(|name| !programs.by_name.contains_key(**name)) {
            Some(name) => Err(Invalid::new(
                format!("{place} lacks the plugin {name}, which the {cni} network runs"),
                "name the file as upstream releases it",
            )),
            None => Ok(programs),
        }
    }
}
