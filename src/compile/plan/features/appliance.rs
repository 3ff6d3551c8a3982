//! What keeps an appliance going by itself: a timer for `firstboot`, and one for `update`.

use serde_json::json;

use super::Feature;
use crate::compile::plan::{BasePlan, Content, Context, MachinePlan, Public};
use crate::format::Template;
use crate::model::layout::{APPLIANCE_SPEC, UNITS};

pub const FEATURE: Feature = Feature::new("appliance", edit).with_base(edit_base);

const TIMERS: &str = "[Unit]\nWants=kubebale-firstboot.timer kubebale-update.timer\n";

fn edit_base(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    if context.cluster.appliance.is_none() {
        return;
    }
    let program = format!("{}/kubebale", context.cluster.host.bin_dir);
    for (name, unit) in [
        (
            "firstboot",
            include_str!("files/kubebale-firstboot.service"),
        ),
        ("update", include_str!("files/kubebale-update.service")),
    ] {
        let values = json!({ "program": program, "spec": APPLIANCE_SPEC });
        let service = Public::Template(Template(unit), values);
        plan.put(&format!("{UNITS}/kubebale-{name}.service"), 0o644, service);
        let timer = Public::text(include_str!("files/kubebale-appliance.timer"));
        plan.put(&format!("{UNITS}/kubebale-{name}.timer"), 0o644, timer);
    }
    // They start with a boot, and not with the base: a first boot while baking would give all clones one secret.
    let at_boot = format!("{UNITS}/timers.target.d/kubebale-firstboot.conf");
    plan.put(&at_boot, 0o644, Public::text(TIMERS));
}

/// An update may be what brings a timer, and it needs no reboot.
fn edit(plan: &mut MachinePlan<'_>) {
    if plan.context.cluster.appliance.is_some() {
        let path = format!("{UNITS}/kubebale.target.d/appliance.conf");
        plan.put(&path, 0o644, Content::text(TIMERS));
    }
}
