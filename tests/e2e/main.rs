//! Real programs judge the output. Run with `just e2e`: these need root and tests/lab/setup.sh.

#[path = "../common/mod.rs"]
mod common;
mod lab;

mod catalogs;
mod control_plane;
mod nodes;
mod tools;
