//! What `[payload]` puts into each base output: binaries and images, found and checked but not yet read.

mod binary;
mod image_archive;
mod images;

use std::collections::BTreeMap;

use crate::plan::Plan;
use crate::render::FileTree;
use crate::report::{Invalid, Origin};
use crate::resolve::Platform;

#[derive(Default)]
pub struct Contents {
    pub tree: FileTree,
    /// By the names that nodes use.
    pub images: Vec<String>,
}

/// Whether what `fetch` brings must be there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    Local,
    Whole,
}

pub struct Payloads(BTreeMap<Platform, Contents>);

impl Payloads {
    /// Faults go to the plan's report.
    pub fn gather(plan: &Plan<'_>, demand: Demand) -> Self {
        let named = plan.images();
        let contents = |platform: Platform| {
            let mut gatherer = Gatherer { plan, platform, demand, contents: Contents::default() };
            gatherer.binaries();
            gatherer.images(&named);
            (platform, gatherer.contents)
        };
        Self(plan.bases.iter().map(|base| contents(base.platform)).collect())
    }

    pub fn of(&self, platform: Platform) -> &Contents {
        &self.0[&platform]
    }
}

struct Gatherer<'a> {
    plan: &'a Plan<'a>,
    platform: Platform,
    demand: Demand,
    contents: Contents,
}

impl Gatherer<'_> {
    fn refuse(&self, origin: Origin, why: Invalid) {
        self.plan.context.report.error("payload", &[origin], why.problem, why.fix);
    }

    /// For something that is not on this machine.
    fn absent(&self, origin: Origin, what: &str) {
        if self.demand == Demand::Whole {
            let fix =
                "run `kubebale fetch` on a connected machine and bring its cache, or name a local file in [payload]";
            self.refuse(origin, Invalid::new(format!("the bundle lacks {what} for {}", self.platform.arch), fix));
        }
    }

    fn binaries(&mut self) {
        let (cluster, arch) = (self.plan.context.cluster, self.platform.arch);
        for (name, source) in &cluster.payload.binaries {
            let place = source.expand(arch, *cluster.version);
            if source.is_url() {
                self.absent(source.origin, &format!("{name} ({place})"));
                continue;
            }
            match binary::open(&source.folder.join(&place), &place, arch) {
                Ok(entry) => drop(self.contents.tree.0.insert(binary::destination(name, &cluster.host), entry)),
                Err(why) => self.refuse(source.origin, why),
            }
        }
    }
}
