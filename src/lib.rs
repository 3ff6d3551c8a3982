//! kubebale compiles a TOML cluster spec into reproducible Kubernetes node bundles.
//!
//! The command line is the interface, so the library exposes only [`run`] and [`command_line`]. The modules lie in
//! layers, which docs/architecture.md describes: each imports only from those above it in this file.

// Layer 0
mod model;
mod report;
mod sys;

// Layer 1
mod catalog;
mod format;
mod pki;

// Layer 2
mod api;
mod bundle;
mod change;
mod objects;
mod pack;
mod ship;
mod spec;
mod store;
mod support;

// Layer 3
mod adopt;
mod compile;
mod node;

// Layer 4
mod fleet;
mod trial;
mod workspace;

// Layer 5
mod cli;

#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(all(test, not(fuzzing)))]
mod fuzz;

pub use cli::{command_line, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
