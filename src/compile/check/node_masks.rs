//! The rule on how the controller manager divides a pod range among the nodes.

use ipnet::IpNet;

use super::Checker;
use super::ranges::pods;
use crate::compile::plan::go_syntax::parse_bool;
use crate::compile::plan::{MachinePlan, Process};
use crate::model::Component::ControllerManager;
use crate::report::{Origin, Sourced};

const MASK: &str = "node-cidr-mask-size";

struct Family {
    name: &'static str,
    other: &'static str,
    default_mask: u8,
}

const IPV4: Family = Family {
    name: "ipv4",
    other: "ipv6",
    default_mask: 24,
};
const IPV6: Family = Family {
    name: "ipv6",
    other: "ipv4",
    default_mask: 64,
};

pub fn fit(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(manager) = plan.get(ControllerManager) else {
        return;
    };
    let allocates = manager
        .value("allocate-node-cidrs")
        .and_then(|on| parse_bool(&on));
    if allocates != Some(true) {
        return;
    }
    let ranges = pods(plan);
    for range in &ranges {
        let family = if range.addr().is_ipv4() { IPV4 } else { IPV6 };
        let unfit_flag = if ranges.len() == 2 {
            MASK.to_owned()
        } else {
            format!("{MASK}-{}", family.other)
        };
        if manager.has(&unfit_flag) {
            let message = format!("--{unfit_flag} does not fit the families of the pod ranges");
            checker.report(
                &[manager.blame(&unfit_flag)],
                message,
                "set the mask in [network]",
            );
        }
        let mask = given_mask(manager, &family).unwrap_or(Origin::Default.of(family.default_mask));
        if let Some(problem) = problem(range.value, *mask, checker.cluster.machines.len()) {
            let fix = format!("change the range, or `network.node-mask-{}`", family.name);
            checker.report(&[range.origin, mask.origin], problem, fix);
        }
    }
}

fn given_mask(manager: &Process, family: &Family) -> Option<Sourced<u8>> {
    let of_family = manager.value(&format!("{MASK}-{}", family.name));
    let flag = of_family.or(manager.value(MASK))?;
    Some(flag.origin.of(flag.parse().ok()?))
}

fn problem(range: IpNet, mask: u8, nodes: usize) -> Option<String> {
    let Some(bits) = mask.checked_sub(range.prefix_len()) else {
        return Some(format!(
            "the pod range {range} cannot be cut into parts of /{mask}"
        ));
    };
    if mask > range.max_prefix_len() - 2 {
        return Some(format!("a /{mask} of {range} has no room for pods"));
    }
    if range.addr().is_ipv6() && bits > 16 {
        return Some(format!(
            "/{mask} is more than 16 bits longer than the pod range {range}"
        ));
    }
    let room = 2_usize.saturating_pow(bits.into());
    (room < nodes).then(|| {
        format!(
            "the pod range {range} has room for {room} node(s) of /{mask}, and there are {nodes}"
        )
    })
}
