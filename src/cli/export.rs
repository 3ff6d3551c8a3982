use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::console::{Console, Outcome};
use super::flags::{Clock, IdentityArgs, parse_size};
use super::printable::printable;
use crate::bundle::{
    self, Delivery, ExportOptions, Exported, ExportedUser, OsImageFormat, UserDataFormat,
    UserDelivery, UserExport,
};
use crate::model::date;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("machine").required(true))]
pub struct Args {
    /// The folder that `build` wrote
    result: PathBuf,
    /// The node to export
    #[arg(long, value_name = "NAME", group = "machine")]
    node: Option<String>,
    /// The pool of workers to export
    #[arg(long, value_name = "NAME", group = "machine")]
    pool: Option<String>,
    /// The base to export for an OS image, as in base-worker-amd64. It needs `host.layout = "usr"`
    #[arg(
        long,
        value_name = "NAME",
        group = "machine",
        conflicts_with = "max_size"
    )]
    base: Option<String>,
    /// The user of `[users]` whose kubeconfig to export
    #[arg(long, value_name = "NAME", group = "machine", conflicts_with_all = ["format", "max_size"])]
    user: Option<String>,
    /// The form to write: oci or sysext for a base, and one of the others for a node or pool
    #[arg(long, required_unless_present = "user")]
    format: Option<Format>,
    /// The most user data that your platform takes, as in 32KiB [default: 49149 on OpenStack, 64KiB for a control-plane node, else 16KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<usize>,
    /// Write this file, with mode 0600, in place of standard output. For nocloud, oci and sysext, it is a folder
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityArgs,
    #[command(flatten)]
    clock: Clock,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    CloudInit,
    Ignition,
    Nocloud,
    Oci,
    Sysext,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    if let Some(name) = &args.user {
        return export_user(args, name, console);
    }
    let for_os_image = |format| {
        let (base, out) = (args.base.as_deref(), args.out.as_deref());
        super::export_base::run(&args.result, base, format, out, console)
    };
    let format = match args.format.context("give --format")? {
        Format::CloudInit => UserDataFormat::CloudInit,
        Format::Ignition => UserDataFormat::Ignition,
        Format::Nocloud => UserDataFormat::NoCloud,
        Format::Oci => return for_os_image(OsImageFormat::Oci),
        Format::Sysext => return for_os_image(OsImageFormat::Sysext),
    };
    let (kind, name) = match (&args.node, &args.pool) {
        (Some(node), _) => ("node", node),
        (None, Some(pool)) => ("pool", pool),
        (None, None) => {
            bail!(
                "a base cannot be exported as user data: give --node or --pool, or --format oci or sysext"
            )
        }
    };
    let exported = bundle::export(&ExportOptions {
        result: args.result.clone(),
        kind,
        name: name.clone(),
        format,
        max_size: args.max_size,
        out: args.out.clone(),
        identities: args.identity.read()?,
        now: args.clock.now(),
    })?;
    console.warn("this user data holds keys: whoever can read it, or reach the metadata service, can act as the node");
    for set in &exported.image_sets {
        console.warn(format!("user data holds no image set: bake {set} into the machine's image, or apply it afterwards"));
    }
    console.show(&exported)
}

fn export_user(args: &Args, name: &str, console: &Console) -> Result<()> {
    let exported = bundle::export_user(&UserExport {
        result: &args.result,
        name,
        out: args.out.as_deref(),
        identities: args.identity.read()?,
        now: args.clock.now(),
    })?;
    console.warn(format!(
        "this kubeconfig holds a key: whoever can read it can act as {}",
        printable(name)
    ));
    console.show(&exported)
}

impl Outcome for ExportedUser {
    fn text(&self) -> String {
        match (&self.delivery, self.expires) {
            (UserDelivery::Kubeconfig(text), _) => text.clone(),
            (UserDelivery::File(path), None) => format!("Wrote {path}\n"),
            (UserDelivery::File(path), Some(end)) => {
                format!("Wrote {path}, which works until {}\n", date(end))
            }
        }
    }
}

impl Outcome for Exported {
    fn text(&self) -> String {
        match &self.delivery {
            Delivery::UserData(data) => data.clone(),
            Delivery::File(path) => format!("Wrote {path} ({} bytes)\n", self.size),
            Delivery::Folder(path) => format!("Wrote the seed {path}\n"),
        }
    }
}
