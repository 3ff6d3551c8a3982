//! The command line, tried as users use it. These need no root and no other tool.

#[path = "../common/mod.rs"]
mod common;

mod build;
mod findings;
mod generated;
mod guards;
mod payload;
mod plan;
