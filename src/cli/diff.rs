use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use crate::change::{Comparison, compare_results};

#[derive(clap::Args)]
pub struct Args {
    /// The result that the cluster runs
    old: PathBuf,
    /// The result to roll out
    new: PathBuf,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    console.show(&compare_results(&args.old, &args.new)?)
}

impl Outcome for Comparison {
    fn text(&self) -> String {
        let mut text = String::new();
        for (output, changes) in &self.changes {
            text += &format!("{output}\n  {}\n", changes.join("\n  "));
        }
        if self.changes.is_empty() {
            text += "No changes.\n";
        } else if !self.rollout.is_empty() {
            text += "\nRoll out in this order. After each control-plane node, wait until it is ready:\n";
        }
        for (number, turn) in (1..).zip(&self.rollout) {
            let action = match &turn.restarts[..] {
                _ if turn.new => "install".into(),
                [] => "restarts nothing".into(),
                restarts => format!("restarts {}", restarts.join(", ")),
            };
            text += &format!("  {number}. {}: {action}\n", turn.output);
        }
        for hazard in &self.hazards {
            text += &format!("DANGEROUS: {hazard}\n");
        }
        text
    }
}
