//! A component's flags, on their way from kubeadm's `extraArgs` to the spec's `args`.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::fields::Fields;

/// The values of each flag, by the flag's name.
pub type Arguments = BTreeMap<String, Vec<String>>;

pub fn arguments(config: &mut Fields, path: &str) -> Arguments {
    let mut all = Arguments::new();
    config
        .pairs(path)
        .into_iter()
        .for_each(|(flag, value)| all.entry(flag).or_default().push(value));
    all
}

pub fn set_arguments(draft: &mut Draft, table: &[&str], args: Arguments) {
    for (flag, values) in args {
        let path = [table, &["args", &flag]].concat();
        match &values[..] {
            [value] => draft.set(&path, &**value),
            _ => draft.set(&path, values),
        }
    }
}
