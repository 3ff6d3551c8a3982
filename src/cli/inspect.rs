use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome, table};
use super::flags::IdentityArgs;
use super::printable::printable;
use crate::bundle::{self, InspectedOutput, Inspection};
use crate::model::date;

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `build` wrote, or one archive
    #[arg(value_name = "RESULT|ARCHIVE")]
    path: PathBuf,
    /// Print a Mermaid flowchart of the CAs, what they sign and what trusts them
    #[arg(long)]
    graph: bool,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let inspection = bundle::inspect(&args.path, &args.identity.read()?, args.graph);
    if !inspection.sealed.is_empty() {
        console.warn(format!(
            "{} sealed archive(s) are not shown: give an --identity that opens them",
            inspection.sealed.len()
        ));
    }
    for fault in &inspection.faults {
        console.tell(format!("error: {}", printable(fault)));
    }
    console.show(&inspection)
}

impl Outcome for Inspection {
    fn text(&self) -> String {
        if let Some(graph) = &self.graph {
            return graph.clone();
        }
        let described: Vec<String> = self.outputs.iter().map(describe).collect();
        described.join("\n")
    }

    fn is_ok(&self) -> bool {
        self.faults.is_empty()
    }
}

fn describe(output: &InspectedOutput) -> String {
    let mut title = output.title.clone();
    if let Some(expires) = output.expires {
        title += &format!(", valid until {}", date(expires));
    }
    let mut files = vec![["  MODE", "BYTES", "FILE"].map(String::from)];
    for file in &output.files {
        let mode = format!("  {}", file.mode);
        files.push([mode, file.size.to_string(), printable(&file.path)]);
    }
    let text = format!("{}\n{}", printable(&title), table(files));
    if output.certificates.is_empty() {
        return text;
    }
    let mut certificates = vec![["  EXPIRES", "FILE", "SUBJECT", "ISSUER"].map(String::from)];
    for held in &output.certificates {
        let expires = format!("  {}", date(held.expires));
        let row = [&expires, &held.path, &held.subject, &held.issuer];
        certificates.push(row.map(|cell| printable(cell)));
    }
    format!("{text}\n{}", table(certificates))
}
