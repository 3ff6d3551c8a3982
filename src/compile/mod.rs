//! From a spec to archives: plan, check, issue, render.

pub mod check;
pub mod issue;
pub mod outputs;
pub mod payload;
pub mod plan;
pub mod render;
