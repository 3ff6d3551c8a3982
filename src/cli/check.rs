use anyhow::Result;
use serde_json::json;

use super::console::Console;
use super::spec::{Spec, SpecArgs};
use crate::compile::payload::{Demand, Payloads};
use crate::pki::RootId;
use crate::spec::Audience;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let spec = Spec::load(&args.spec, Audience::Private, console)?;
    let locks = spec.locks(spec.project.read_lock()?, RootId::default());
    let context = spec.context(&locks);
    Payloads::gather(&spec.plan(&context), Demand::Local, |_| true);
    let warnings = spec.judge(args.strict)?;
    let text = format!(
        "{}: no errors, {} warning(s)\n",
        spec.project.spec.display(),
        warnings.len()
    );
    console.verdict(true, &text, json!({ "findings": warnings }))
}
