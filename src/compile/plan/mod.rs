//! The third stage describes each output as data. Nothing here holds a key, and nothing edits rendered text.

mod admin;
mod base;
mod cluster;
mod content;
mod context;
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
mod restarts;
mod service;
pub mod set;
mod user_template;
pub mod workloads;

use rayon::prelude::*;

pub use base::{BasePlan, Public};
pub use cluster::Plan;
pub use content::{Content, File, Files, KeyRef, Leaf, Owner, in_archive};
pub use context::Context;
pub use features::{
    allowed_prefixes, backup_obstacle, backup_program_in_base, containerd_config, etcd_setting,
    host_ca_source, images_in_use, is_containerd_2_only, kubelet_table, runs_on, service_hosts,
};
pub use images::NamedImage;
pub use machine::MachinePlan;
pub use operators::Operator;
pub use placement::Candidates;
pub use probes::Probes;
pub use process::{Pairs, Process, Step};

use crate::model::Platform;
use crate::report::Origin;
use crate::spec::Machine;

pub fn plan(context: Context<'_>) -> Plan<'_> {
    let platforms = context.cluster.platforms().into_iter();
    let machines = context.cluster.machines.par_iter();
    Plan {
        context,
        bases: platforms
            .map(|platform| plan_base(&context, platform))
            .collect(),
        machines: machines
            .map(|machine| plan_machine(context, machine))
            .collect(),
        admin: admin::files(&context),
    }
}

fn plan_base<'a>(context: &Context<'a>, platform: Platform) -> BasePlan<'a> {
    let services =
        features::services_in_use(context.cluster).filter(|service| service.runs.on(platform.role));
    let mut plan = BasePlan::new(context, platform, services.collect());
    for feature in features::ALL {
        (feature.edit_base)(&mut plan, context);
    }
    if let Some(needs) = &mut plan.needs {
        needs
            .programs
            .retain(|path| !plan.user_files.contains_key(path));
    }
    plan
}

fn plan_machine<'a>(context: Context<'a>, machine: &'a Machine) -> MachinePlan<'a> {
    let mut plan = MachinePlan::new(context, machine, images_in_use(context.cluster));
    for feature in features::ALL {
        plan.feature = Origin::Feature(feature.name);
        (feature.edit)(&mut plan);
    }
    replacements::apply(&mut plan);
    plan
}
