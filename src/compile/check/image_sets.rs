//! The rules on image sets.

use super::{Checker, pulls};
use crate::compile::payload::Payloads;
use crate::compile::plan::{Candidates, Plan};
use crate::model::{ImageRef, PublicOutput};
use crate::report::Origin;
use crate::spec::{ImageSet, Machine};

pub fn unused(_: &Plan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    for set in &cluster.image_sets {
        let name = &set.name;
        let mut of_charts = cluster.charts.iter().flat_map(|chart| &chart.image_set);
        let is_for_this_version = set.when.as_ref().is_none_or(|when| when.version_holds);
        if set.images.is_empty() && !of_charts.any(|named| named.value == name.value) {
            checker.report(
                &[name.origin],
                format!("the image set {name} has no images"),
                "list its `images`, or name it in a chart's `image-set`",
            );
        } else if is_for_this_version && set.architectures(&cluster.machines).is_empty() {
            checker.report(
                &[name.origin],
                format!("the image set {name} goes to no node or pool"),
                "correct its `when`. Without one, it goes to the workers and the schedulable control-plane nodes",
            );
        }
    }
}

pub fn placement(payload: &Payloads, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    if !*cluster.payload.airgap || cluster.image_sets.is_empty() {
        return;
    }
    let candidates = Candidates::of(&cluster.machines);
    let held = payload.images();
    checker.plan.search(|found, origin, host| {
        for used in found.uses {
            let image = used.image.stored();
            let holds = |output: &PublicOutput| held.get(output).map(|it| it.contains(&image));
            let mut sets = cluster.image_sets.iter();
            let is_holder = |set: &&ImageSet| {
                (held.keys()).any(|it| holds(&set.output(it.arch())) == Some(true))
            };
            let Some(set) = sets.find(is_holder) else {
                continue;
            };
            // An output that was not read may hold the image.
            let lacks_it = |machine: &&Machine| {
                let mut outputs = cluster.image_sets_of(machine);
                outputs.push(PublicOutput::Base(machine.platform));
                outputs.iter().all(|output| holds(output) == Some(false))
            };
            let pod = used.placement.unwrap_or_default();
            let bare = match host {
                Some(machine) => Some(machine).filter(lacks_it),
                None => candidates.for_pod(&pod).find(lacks_it),
            };
            if let Some(machine) = bare {
                report(checker, origin, &image, set, machine);
            }
        }
    });
}

fn report(
    checker: &Checker<'_>,
    origin: Origin,
    image: &ImageRef,
    set: &ImageSet,
    machine: &Machine,
) {
    let name = &set.name;
    let origins = [origin, name.origin];
    let message = format!(
        "{image} is in the image set {name}, and could run on the {} {}, which does not get that set",
        machine.kind_name(),
        machine.name
    );
    let fix = format!(
        "widen `image-sets.{name}.when` (`nodes = [\"*\"]` is every node), or give the set's nodes one of `labels` \
         and the workload a `nodeSelector` for it"
    );
    if pulls::is_reachable(&image.host, checker.cluster) {
        let fix = format!(
            "{fix}. It works as it is once `kubebale push` has put the image into your registry"
        );
        checker.warn(&origins, message, fix);
    } else {
        checker.report(&origins, message, fix);
    }
}
