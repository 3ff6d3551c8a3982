//! The third stage: describes each output as data. Nothing here holds a key, and nothing edits rendered text.

mod admin;
mod base;
mod content;
mod features;
pub mod go_syntax;
mod image_search;
mod images;
mod machine;
mod mentions;
pub mod needs;
pub mod network_policy;
pub mod objects;
mod operators;
mod placement;
mod probes;
mod process;
mod replacements;
mod service;
pub mod set;
mod user_template;
pub mod workloads;

use std::collections::BTreeMap;

use rayon::prelude::*;

pub use base::{BasePlan, Public};
pub use content::{Content, File, KeyRef, Leaf, Owner};
pub use features::{
    allowed_prefixes, backup_obstacle, backup_program_in_base, containerd_config, etcd_setting,
    host_ca_source, is_containerd_2_only, kubelet_table, runs_on, service_hosts,
};
pub use images::NamedImage;
pub use machine::MachinePlan;
pub use operators::Operator;
pub use placement::Candidates;
pub use probes::Probes;
pub use process::{Pairs, Process, Step};

use crate::model::PublicOutput;
use crate::pki::{Ca, Usage};
use crate::report::{Origin, Report};
use crate::spec::Cluster;
use crate::store::Lock;

/// By path.
pub type Files = BTreeMap<String, File>;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub cluster: &'a Cluster,
    /// The lock as it will be once it follows the spec.
    pub lock: &'a Lock,
    /// The lock as it was read.
    pub recorded: Option<&'a Lock>,
    pub report: &'a Report,
}

pub struct Plan<'a> {
    pub context: Context<'a>,
    pub bases: Vec<BasePlan<'a>>,
    pub machines: Vec<MachinePlan<'a>>,
    pub admin: Files,
}

pub fn plan(context: Context<'_>) -> Plan<'_> {
    let plan_machine = |machine| {
        let mut plan = MachinePlan::new(context, machine);
        for feature in features::ALL {
            plan.feature = Origin::Feature(feature.name);
            (feature.edit)(&mut plan);
        }
        replacements::settle(&mut plan);
        plan
    };
    Plan {
        context,
        bases: context
            .cluster
            .platforms()
            .into_iter()
            .map(|platform| BasePlan::new(&context, platform))
            .collect(),
        machines: context
            .cluster
            .machines
            .par_iter()
            .map(plan_machine)
            .collect(),
        admin: admin::files(&context),
    }
}

impl<'a> Plan<'a> {
    /// Gives `None` for an image set, which has only images.
    pub fn base_of(&self, output: &PublicOutput) -> Option<&BasePlan<'a>> {
        let mut bases = self.bases.iter();
        bases.find(|base| PublicOutput::Base(base.platform) == *output)
    }
}

impl Context<'_> {
    /// A client certificate under the Kubernetes CA, which lasts as long as a node's.
    fn leaf(&self, owner: Owner, purpose: &str, common_name: &str) -> Leaf {
        Leaf {
            purpose: purpose.to_owned(),
            owner,
            validity: self.cluster.pki.node_life(),
            ca: Ca::Kubernetes,
            usage: Usage::Client,
            common_name: common_name.to_owned(),
            groups: Vec::new(),
            hosts: Vec::new(),
        }
    }

    /// The owner that the lock lists as `<kind>-<name>`.
    fn owner(&self, kind: &'static str, name: &str) -> Owner {
        Owner {
            kind,
            name: name.to_owned(),
            issued: self.lock.issue_time(&format!("{kind}-{name}")),
        }
    }
}
