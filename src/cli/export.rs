use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::console::Console;
use crate::bundle::{Bundle, user_data};
use crate::model::{INDEX, Index, Role, limits};
use crate::store::{Lock, Secrets};
use crate::sys::disk;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("machine").required(true))]
pub struct Args {
    /// An output folder
    result: PathBuf,
    /// The node to export
    #[arg(long, value_name = "NAME", group = "machine")]
    node: Option<String>,
    /// The pool to export
    #[arg(long, value_name = "NAME", group = "machine")]
    pool: Option<String>,
    /// What reads the user data
    #[arg(long)]
    format: Format,
    /// The platform's limit, as in 32KiB [default: 64KiB for a control-plane node, else 16KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<usize>,
    /// Write this file, with mode 0600, in place of standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    CloudInit,
    Ignition,
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text.trim_start_matches(number).to_ascii_lowercase() {
        "" | "b" => Some(1),
        "k" | "ki" | "kib" => Some(1 << 10),
        "m" | "mi" | "mib" => Some(1 << 20),
        "kb" => Some(1000),
        "mb" => Some(1_000_000),
        _ => None,
    };
    let size = number
        .trim()
        .parse::<usize>()
        .ok()
        .zip(unit)
        .and_then(|(number, unit)| number.checked_mul(unit));
    size.ok_or("write a size like 16384, 64KiB or 1MiB")
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let bundle = open(args)?;
    let output = &bundle.manifest.output;
    let data = match args.format {
        Format::CloudInit => user_data::cloud_init(&bundle)?,
        Format::Ignition => user_data::ignition(&bundle)?,
    };
    let usual = if bundle.manifest.role == Some(Role::ControlPlane) {
        64 << 10
    } else {
        16 << 10
    };
    let (size, limit) = (data.len(), args.max_size.unwrap_or(usual));
    ensure!(
        size <= limit,
        "the user data of {output} is {size} bytes, over the limit of {limit}: pass `--max-size {}KiB` if your \
         platform takes that much, or install the archive with `kubebale apply`",
        size.div_ceil(1024)
    );
    console.warn("this user data holds keys: whoever can read it, or reach the metadata service, can act as the node");
    let mut facts =
        json!({ "output": output, "base": bundle.manifest.base, "size": size, "max-size": limit });
    let Some(out) = &args.out else {
        facts["user-data"] = data.clone().into();
        return console.verdict(true, &data, facts);
    };
    // The file is replaced by a rename, which must not befall a device or a pipe.
    ensure!(
        out.is_file() || !out.exists(),
        "{} is not a plain file: name one, or leave out --out",
        out.display()
    );
    let held = disk::read_text(out, limits::FILE_BYTES).unwrap_or_default();
    ensure!(
        Lock::parse(&held).is_err()
            && !Secrets::parse(held).is_ok_and(|secrets| !secrets.is_empty()),
        "{} is a cluster's lock or secret, which would be lost: name another file",
        out.display()
    );
    disk::write_atomic(out, data.as_bytes(), 0o600)?;
    facts["file"] = out.to_string_lossy().into();
    console.verdict(
        true,
        &format!("Wrote {} ({size} bytes)\n", out.display()),
        facts,
    )
}

fn open(args: &Args) -> Result<Bundle> {
    let folder = args.result.display();
    let index = Index::read(&args.result)?.with_context(|| {
        format!("{folder} has no {INDEX}: name a folder that `kubebale build` wrote")
    })?;
    let (kind, name) = args
        .node
        .as_deref()
        .map_or(("pool", args.pool.as_deref().unwrap_or_default()), |n| {
            ("node", n)
        });
    let prefix = format!("{kind}-");
    let listing = index
        .outputs
        .get(&format!("{prefix}{name}"))
        .with_context(|| {
            let known: Vec<&str> = index
                .outputs
                .keys()
                .filter_map(|name| name.strip_prefix(&prefix))
                .take(20)
                .collect();
            let fix = if known.is_empty() {
                "build one".into()
            } else {
                format!("name one such as {}", known.join(", "))
            };
            format!("{folder} holds no {kind} {name:?}: {fix}")
        })?;
    let bundle = Bundle::open(&args.result.join(&listing.file))?;
    ensure!(
        bundle.sha256 == listing.sha256,
        "{} has another hash than {INDEX} lists: build again",
        listing.file
    );
    Ok(bundle)
}
