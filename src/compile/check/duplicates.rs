//! The rule on objects that are defined twice. All files of the bootstrap set share one field manager, so a second
//! definition removes the fields of the first.

use super::Checker;
use crate::compile::plan::MachinePlan;
use crate::compile::plan::set::{Definition, definitions};
use crate::model::ObjectName;

pub fn objects(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let set = plan.set_files();
    for (name, copies) in definitions(&set) {
        let Some((first, later)) = copies.split_first() else {
            continue;
        };
        for second in later.iter().filter(|copy| !copy.equals(*first)) {
            match (first.file.is_built_in, second.file.is_built_in) {
                (true, _) => beside_built_in(&name, *first, *second, plan, checker),
                (_, true) => beside_built_in(&name, *second, *first, plan, checker),
                _ => checker.report(
                    &[second.file.origin, first.file.origin],
                    format!(
                        "{name} is defined twice, and the copies differ: in {} and in {}",
                        first.file.place, second.file.place
                    ),
                    "keep one, or give one another name or namespace; a chart's is turned off or renamed in its values",
                ),
            }
        }
    }
}

fn beside_built_in(
    name: &ObjectName,
    built_in: Definition<'_>,
    user_copy: Definition<'_>,
    plan: &MachinePlan<'_>,
    checker: &Checker<'_>,
) {
    let message = format!(
        "{name} is defined twice, and the copies differ: in kubebale's own {} and in {}",
        built_in.file.place, user_copy.file.place
    );
    let lacking = plan.lacking_fields(built_in, user_copy.object);
    let fix = if lacking.is_empty() {
        "keep one copy of your own".to_owned()
    } else {
        format!(
            "copies are not merged, so give yours another name, or add {} to replace the built-in one whole; \
             `kubebale render` writes that one out",
            lacking.join(", ")
        )
    };
    checker.report(&[user_copy.file.origin], message, fix);
}
