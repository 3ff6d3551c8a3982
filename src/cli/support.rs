//! `support-bundle`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indicatif::HumanBytes;

use super::console::{Console, Outcome};
use super::deploy::AccessArgs;
use super::flags::parse_size;
use super::printable::printable;
use crate::fleet::{self, SupportBundle, SupportOptions};
use crate::model::Manifest;
use crate::spec::parse_glob;

#[derive(clap::Args)]
pub struct Args {
    /// The .tar.gz to write. An earlier bundle is replaced only if you agree
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The bundle's largest size, packed or unpacked. Logs lose their oldest lines to fit
    #[arg(long, value_name = "SIZE", default_value = "100MiB", value_parser = parse_size)]
    max_size: usize,
    /// Gather only from the nodes, pools and pool hosts whose names match
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    only: Vec<glob::Pattern>,
    /// Take pods' logs only from the namespaces that match
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    namespace: Vec<glob::Pattern>,
    /// Gather without SSH, from the node whose / is this folder [default: /, on a node that has no result folder]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["result", "only", "host"])]
    root: Option<PathBuf>,
    #[command(flatten)]
    access: AccessArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let access = args.access.access()?;
    let this_host = Path::new("/");
    let is_node_without_result = access.result == Path::new("result")
        && !access.result.exists()
        && this_host.join(Manifest::NODE_PATH).exists();
    ensure!(
        !is_node_without_result || (args.only.is_empty() && access.pool_hosts.is_empty()),
        "--only and --host choose among a result's hosts: name the folder that `build` wrote"
    );
    let options = SupportOptions {
        root: (args.root.clone()).or(is_node_without_result.then(|| this_host.to_owned())),
        access,
        only: args.only.clone(),
        namespaces: args.namespace.clone(),
        max_size: args.max_size as u64,
        out: args.out.clone(),
    };
    let operator = args.access.operator(console);
    console.show(&fleet::support_bundle(&options, &operator)?)
}

impl Outcome for SupportBundle {
    fn text(&self) -> String {
        let mut text = String::new();
        for host in &self.summary.hosts {
            let outcome = match &host.error {
                Some(error) => format!("missing: {error}"),
                None => format!("{} files", host.files),
            };
            for line in [&outcome].into_iter().chain(&host.notes) {
                text += &format!("{}: {}\n", printable(&host.name), printable(line));
            }
        }
        text + &format!(
            "Wrote {} ({})\n",
            self.file.display(),
            HumanBytes(self.size)
        )
    }
}
