//! Checks the units behind kubebale's own pod network and virtual IP.

use anyhow::Result;

use super::{Part, Problem};
use crate::model::layout;
use crate::node::root::Root;
use crate::node::unit::Unit;

const POD_NETWORK: &str = "/etc/kubebale/network/env";
const FAULT: &str = "/run/kubebale/network-fault";
/// Each unit, and the file that calls for it.
const UNITS: [(&str, &str); 2] = [
    ("kubebale-network", POD_NETWORK),
    ("kubebale-vip", layout::VIP_VARIABLES),
];

pub fn judge(root: &Root, problems: &mut Vec<Problem>) -> Result<()> {
    for (name, _) in UNITS.iter().filter(|(_, settings)| root.has(settings)) {
        let unit = Unit::show(name)?;
        if !unit.is_running() {
            problems.push(Part::Node.because(unit.explain(&format!("{name} does not run"))));
        }
    }
    if !root.has(POD_NETWORK) {
        return Ok(());
    }
    if let Some(words) = root.text(FAULT) {
        let words: Vec<&str> = words.lines().take(3).collect();
        problems.push(Part::Node.because(format!("the pod network fails: {}", words.join(" "))));
    }
    // kubebale runs this pod network itself, so its absence is a fault of the node.
    for problem in problems
        .iter_mut()
        .filter(|problem| problem.part == Part::Network)
    {
        problem.part = Part::Node;
    }
    Ok(())
}
