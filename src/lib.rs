//! kubebale compiles a TOML cluster spec into reproducible Kubernetes node bundles.
//!
//! The command line is the interface, and [`run`] is all that the library exposes. The modules follow
//! the pipeline, which docs/architecture.md draws: `load`, `resolve`, `plan`, `check`, `issue`,
//! `render` and `pack`.

mod adopt;
mod bundle;
mod catalog;
mod check;
mod cli;
mod component;
mod disk;
mod fetch;
#[cfg(test)]
mod fuzz;
mod http;
mod issue;
mod layout;
mod limits;
mod load;
mod node;
mod outputs;
mod pack;
mod payload;
mod period;
mod plan;
mod render;
mod report;
mod resolve;
mod state;
mod x509;
mod yaml;

pub use cli::run;

const VERSION: &str = env!("CARGO_PKG_VERSION");
