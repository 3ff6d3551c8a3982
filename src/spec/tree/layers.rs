//! The layers that a spec is made of.

use super::value::Value;

/// A spec's layers, each checked against the table of keys.
pub struct Layers {
    /// The spec's files, merged so that each file overrides its imports.
    pub files: Value,
    /// The `--set` values, which override both the files and the overlays.
    pub overrides: Value,
    /// Each file and each `--set` as a layer by itself, from the lowest to the highest.
    pub separate: Vec<Value>,
    /// How many of the layers in `separate` are `--set` values.
    pub assignments: usize,
}
