//! `boot`, and the report of `apply --hold`.

use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::printable::printable;
use crate::node::{self, Booted, Holding};

#[derive(clap::Args)]
pub struct Args {
    /// Treat this folder as the node's /, as for a mounted disk. Nothing is restarted
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let booted = node::boot(&args.root)?;
    for warning in &booted.warnings {
        console.warn(printable(warning));
    }
    match (
        booted.misfit.as_deref().map(printable),
        booted.kubelet_may_start,
    ) {
        (Some(why), true) => console.warn(format!(
            "{why}. Until then, the node runs the files that it has"
        )),
        (Some(why), false) => console.tell(format!(
            "error: {why}. Until then, the kubelet does not start"
        )),
        (None, _) => {}
    }
    console.show(&booted)
}

impl Outcome for Booted {
    fn text(&self) -> String {
        let switched = self.switched.as_ref().map(Outcome::text);
        format!(
            "The OS image has {}\n{}",
            printable(&self.base),
            switched.unwrap_or_default()
        )
    }

    fn is_ok(&self) -> bool {
        self.kubelet_may_start
    }
}

impl Outcome for Holding {
    fn text(&self) -> String {
        format!(
            "Holding {}\nThe node takes it when it boots an OS image with {}\n",
            printable(&self.held),
            printable(&self.waits_for)
        )
    }
}
