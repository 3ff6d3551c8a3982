use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::console::{Console, Outcome};
use super::flags::{SecretArgs, SpecArgs};
use crate::pki::Ca;
use crate::workspace::{self, CsrOptions, SigningRequest};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// Which of the cluster's CAs the request is for
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = authority())]
    ca: Ca,
    /// During a rotation, after its first step: make the request for the old key, and not for the new one
    #[arg(long)]
    current: bool,
    #[command(flatten)]
    secret: SecretArgs,
}

fn authority() -> impl TypedValueParser<Value = Ca> {
    PossibleValuesParser::new(Ca::ALL.map(Ca::name)).try_map(|name| {
        let mut all = Ca::ALL.into_iter();
        all.find(|ca| ca.name().eq_ignore_ascii_case(&name))
            .ok_or("no CA has this name")
    })
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = CsrOptions {
        spec: args.spec.options(),
        ca: args.ca,
        current: args.current,
        secret_file: args.secret.secret_file.clone(),
        identities: args.secret.identity.read()?,
    };
    console.show(&workspace::csr(&options, console)?)
}

impl Outcome for SigningRequest {
    fn text(&self) -> String {
        self.request.clone()
    }
}
