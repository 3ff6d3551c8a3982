use anyhow::{Context, Result};

use super::console::{Console, Outcome, table};
use super::flags::Clock;
use crate::compile::{self, ExplainOptions, Explanation, SpecOptions};

#[derive(clap::Args)]
pub struct Args {
    /// A key, such as network.pods or api-server.args.profiling. Put a spec before it, unless that is in the current folder
    #[arg(value_name = "[SPEC] KEY", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// The node or pool to explain it for [default: the first control-plane node]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Override a key of the spec for this run, as in cluster.kubernetes=1.34.3
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::flags::assignment)]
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
