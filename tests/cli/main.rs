//! The command line, tried as users use it. These need no root and no other tool.

#[path = "../common/mod.rs"]
mod common;

mod adopt;
mod apply;
mod benchmark_cis;
mod build;
mod features;
mod findings;
mod generated;
mod guards;
mod layers;
mod payload;
mod plan;
mod release;
mod rules;
