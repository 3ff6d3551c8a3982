use anyhow::{Context, Result};

use super::console::{Console, Outcome, table};
use super::spec::Clock;
use crate::compile::{self, ExplainOptions, Explanation, SpecOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The spec, if it is not the current folder's; then a key, as in network.pods or api-server.args.profiling
    #[arg(value_name = "[SPEC] KEY", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// The node or pool to explain it for [default: the first control-plane node]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Set a key above every layer
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::spec::assignment)]
    set: Vec<String>,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let (key, before) = args.words.split_last().context("name a key")?;
    let options = ExplainOptions {
        spec: SpecOptions {
            path: before.first().map_or(".", String::as_str).into(),
            set: args.set.clone(),
            now: Clock::default().now(),
        },
        key: key.clone(),
        node: args.node.clone(),
    };
    console.show(&compile::explain(&options, console)?)
}

impl Outcome for Explanation {
    fn text(&self) -> String {
        let value = match &self.value {
            Some(value) => format!("= {value}"),
            None => "is not set".into(),
        };
        let rows = self
            .steps
            .iter()
            .map(|step| [format!("  {}", step.source), step.action.clone()]);
        format!("{} {value}\n{}", self.key, table(rows))
    }
}
