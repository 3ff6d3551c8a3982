//! Collects the contents of one base or image set. The files beside this one add its images and its runtime.

use super::{Contents, Demand, Program, binary};
use crate::compile::plan::Plan;
use crate::model::PublicOutput;
use crate::report::{Invalid, Origin};
use crate::spec::THIS_PROGRAM;

pub(super) struct Gatherer<'a> {
    pub(super) plan: &'a Plan<'a>,
    pub(super) output: &'a PublicOutput,
    pub(super) demand: Demand<'a>,
    pub(super) contents: Contents,
}

impl Gatherer<'_> {
    pub(super) fn refuse(&self, origin: Origin, why: Invalid) {
        self.plan
            .context
            .report
            .error("payload", &[origin], why.problem, why.fix);
    }

    pub(super) fn binaries(&mut self) {
        let (cluster, arch) = (self.plan.context.cluster, self.output.arch());
        for (name, source) in &cluster.payload.binaries {
            let place = source.expand(arch, *cluster.version);
            let opened = match source.is_url() {
                true => self
                    .fetched_file(source.origin, name, &place, None)
                    .map(|path| binary::open(&path, &place, arch)),
                false if self.passes_over(&source.folder, &place) => None,
                false => Some(binary::open(&source.folder.join(&place), &place, arch)),
            };
            match opened {
                Some(Ok(entry)) => {
                    let path = binary::destination(name, &cluster.host);
                    let program = Program {
                        name: name.clone(),
                        source: place,
                        release_of: None,
                    };
                    self.contents.programs.insert(path.clone(), program);
                    self.contents.tree.0.insert(path, entry.clone());
                    self.contents.binaries.insert(name.clone(), entry);
                }
                Some(Err(_)) if place == THIS_PROGRAM => {
                    let problem = format!(
                        "the base lacks a kubebale for {arch}, and this machine's own program cannot be used there"
                    );
                    let fix = format!(
                        "add `kubebale = \"PATH\"` to [payload.binaries], with a path or a URL of one for Linux on {arch}"
                    );
                    self.refuse(source.origin, Invalid::new(problem, fix));
                }
                Some(Err(why)) => self.refuse(source.origin, why),
                None if self.is_outline() => {
                    self.outline_binary(name, &place, binary::destination(name, &cluster.host));
                }
                None => {}
            }
        }
    }
}
