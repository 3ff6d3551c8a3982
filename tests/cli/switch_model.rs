//! Random histories of `apply`, `tar`, `rollback`, host files, hand edits and full disks.

use crate::common::switch_model::run_histories;

#[test]
fn after_any_history_the_node_holds_one_generation_and_has_lost_nothing() {
    // A limit on the size of files stands in for the full disk. The e2e tests also kill at each step.
    run_histories(0..8, 30, &|command, random| {
        format!(
            "trap '' XFSZ; ulimit -f {}; {command}",
            [0, 1, 4, 16, 32][random % 5]
        )
    });
}
