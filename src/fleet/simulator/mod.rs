//! Runs the real planner and executor against fleets that exist only in memory, on a simulated clock.
//!
//! One seed draws a fleet, a change and faults. The invariants are checked as the run acts. Then the faults stop, a
//! rerun must converge, and one more must do nothing. `KUBEBALE_SEED=N cargo test --lib histories` replays a seed.

mod agent;
mod builds;
mod history;
mod host;
mod invariants;
mod maintenance;
mod mistakes;
mod network;
mod os_images;
mod random;
mod scenarios;
mod set_outcomes;
mod sets;
mod site;
mod store;
mod survivors;
mod time;
mod world;

use std::collections::BTreeSet;

use rayon::prelude::*;
use strum::VariantArray;

use super::operator::step::StepKind;
use crate::sys::environment;

fn number(variable: &str) -> Option<u64> {
    Some(environment::variable(variable)?.to_str()?.parse().unwrap())
}

#[test]
fn histories_keep_every_invariant_and_reach_every_hazard_and_step() {
    let seeds = match number("KUBEBALE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("KUBEBALE_HISTORIES").unwrap_or(2000),
    };
    let reach = |seed: u64| history::live(seed, false).map_err(|why| (seed, why));
    let merge = |(mut reached, mut failures): (BTreeSet<_>, Vec<_>), outcome| {
        match outcome {
            Ok(more) => reached.extend(more),
            Err(failure) => failures.push(failure),
        }
        (reached, failures)
    };
    let (mut reached, mut failures) = (seeds.clone().into_par_iter().map(reach))
        .fold(Default::default, merge)
        .reduce(Default::default, |mut all, part| {
            all.0.extend(part.0);
            all.1.extend(part.1);
            all
        });
    failures.sort();
    if let Some((seed, _)) = failures.first() {
        for (seed, why) in failures.iter().take(60) {
            eprintln!("seed {seed}: {}", why.replace('\n', " "));
        }
        let history = history::live(*seed, true).unwrap_err();
        panic!(
            "{} histories fail. The first has the seed {seed}:\n{history}",
            failures.len()
        );
    }
    eprintln!("{} histories, and no failure", seeds.end - seeds.start);
    reached.extend(scenarios::remove_a_host_that_is_off());
    reached.extend(os_images::upgrade_with_faults(0));
    reached.extend(maintenance::reboot_with_faults(0));
    reached.extend(maintenance::defrag_with_faults(0));
    reached.extend(survivors::move_with_faults(0, 1));
    reached.extend(survivors::lose_quorum_with_faults(0));
    let hazards = mistakes::hazards().into_iter().map(<&str>::from);
    let steps = StepKind::VARIANTS.iter().map(<&str>::from);
    let missed = Vec::from_iter(hazards.chain(steps).filter(|name| !reached.contains(name)));
    assert!(
        seeds.count() == 1 || missed.is_empty(),
        "never reached: {missed:?}"
    );
}
