use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::flags::Clock;
use crate::report::{Severity, shell_argument};
use crate::workspace::{self, AdoptOptions, Adopted};

#[derive(clap::Args)]
pub struct Args {
    /// kubeadm's configuration, or the kubeadm-config ConfigMap
    kubeadm_config: PathBuf,
    /// The PKI folder of a control-plane node, such as /etc/kubernetes/pki
    #[arg(long, value_name = "DIR")]
    pki: PathBuf,
    /// A new or empty folder for the spec and its keys
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A control-plane node, as in cp-2=10.0.0.12. Repeat it for each
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = node)]
    node: Vec<(String, IpAddr)>,
}

fn node(text: &str) -> Result<(String, IpAddr), &'static str> {
    let parsed = text
        .split_once('=')
        .and_then(|(name, address)| Some((name.to_owned(), address.parse().ok()?)));
    parsed.ok_or("write NAME=ADDRESS, as in cp-2=10.0.0.12")
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = AdoptOptions {
        kubeadm_config: args.kubeadm_config.clone(),
        pki: args.pki.clone(),
        out: args.out.clone(),
        nodes: args.node.clone(),
        now: Clock::default().now(),
    };
    console.show(&workspace::adopt(&options, console)?)
}

impl Outcome for Adopted {
    fn text(&self) -> String {
        let next = if self.is_ok() {
            "Read it"
        } else {
            "It does not pass `check` yet. Correct it"
        };
        let notes = &self.notes;
        format!(
            "{notes}wrote {}\n{next}, then run: kubebale init {}\n",
            self.spec.display(),
            shell_argument(&self.folder)
        )
    }

    fn is_ok(&self) -> bool {
        self.findings.count(Severity::Error) == 0
    }
}
