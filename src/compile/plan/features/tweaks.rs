//! The user's own edits of each component. They come last, so they win.

use super::Feature;
use crate::compile::plan::process::Pairs;
use crate::compile::plan::{MachinePlan, Process};
use crate::model::Component::{self, Etcd, Kubelet};
use crate::report::Sourced;
use crate::spec::{Data, Value};

pub const FEATURE: Feature = Feature::new("tweaks", edit);

fn edit(plan: &mut MachinePlan<'_>) {
    let settings = plan.settings();
    for (&component, tweaks) in &settings.tweaks {
        let shared = settings.gates.iter().filter(|_| component != Etcd);
        if component == Kubelet {
            // Its flag is deprecated in favour of the file.
            plan.kubelet_config.cover(&gate_fields(&settings.gates));
            plan.kubelet_config.cover(&gate_fields(&tweaks.gates));
        } else {
            for (name, on) in shared.chain(&tweaks.gates) {
                plan.edit_for(component, on.origin).gate(name, on.value);
            }
        }
        if *tweaks.verbosity > 0 {
            plan.edit(component)
                .set_from("v", tweaks.verbosity.origin, tweaks.verbosity);
        }
        arguments(plan, component);
        type Table = fn(&mut Process) -> &mut Pairs;
        let tables: [(_, Table); 5] = [
            (&tweaks.env, |process| &mut process.env),
            (&tweaks.labels, |process| &mut process.labels),
            (&tweaks.annotations, |process| &mut process.annotations),
            (&tweaks.requests, |process| &mut process.requests),
            (&tweaks.limits, |process| &mut process.limits),
        ];
        for (pairs, table) in tables {
            for (name, value) in pairs {
                plan.edit_for(component, value.origin)
                    .pair(table, name, value);
            }
        }
        for (name, volume) in &tweaks.volumes {
            plan.edit_for(component, volume.origin)
                .volume(name, volume.value.clone());
        }
    }
    plan.kubelet_config.cover(&settings.kubelet_config);
    plan.kubelet_unit
        .extend(settings.kubelet_unit.iter().cloned());
    super::kubelet::note_named_files(plan);
}

fn arguments(plan: &mut MachinePlan<'_>, component: Component) {
    let tweaks = &plan.settings().tweaks[&component];
    let items = |values: &'_ [Sourced<String>]| -> Vec<Sourced<String>> {
        let split = values.iter().flat_map(|value| {
            value
                .split(',')
                .map(|item| value.origin.of(item.trim().to_owned()))
        });
        split.filter(|item| !item.is_empty()).collect()
    };
    for (flag, values) in &tweaks.args {
        if flag.value == "feature-gates" {
            // Replacing the flag would silently drop the gates that features need.
            for gate in items(values) {
                plan.edit_for(component, gate.origin).add_item(flag, gate);
            }
        } else {
            plan.edit(component)
                .repeat(flag.origin.of(flag), values.clone());
        }
    }
    for (flag, values) in &tweaks.add_items {
        for item in items(values) {
            plan.edit_for(component, item.origin).add_item(flag, item);
        }
    }
    for (flag, values) in &tweaks.remove_items {
        for item in items(values) {
            plan.edit_for(component, item.origin)
                .remove_item(flag, &item);
        }
    }
    for flag in &tweaks.remove_args {
        plan.edit_for(component, flag.origin).remove(flag);
    }
}

/// Gates as the `featureGates` field of a configuration file.
pub(super) fn gate_fields(gates: &[(String, Sourced<bool>)]) -> Value {
    let mut fields = Value::empty();
    if let Some((_, first)) = gates.first() {
        let table = gates
            .iter()
            .map(|(name, on)| (name.clone(), Value::new(Data::Bool(on.value), on.origin)));
        fields.set(
            "featureGates",
            Value::new(Data::Table(table.collect()), first.origin),
        );
    }
    fields
}
