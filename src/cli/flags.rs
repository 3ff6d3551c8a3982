//! The flags that several commands share.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::change::{HazardName, Waiver};
use crate::compile::SpecOptions;
use crate::model::parse_time;
use crate::pki::seal::{Identities, Recipient};
use crate::store::{Cache, Project};
use crate::workspace::SecretSource;

#[derive(clap::Args)]
pub struct SpecArgs {
    /// A spec file, or a folder with a cluster.toml
    #[arg(default_value = ".")]
    pub spec: PathBuf,
    /// Override a key of the spec for this run, as in cluster.kubernetes=1.34.3
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub set: Vec<String>,
    #[command(flatten)]
    pub clock: Clock,
}

impl SpecArgs {
    pub fn options(&self) -> SpecOptions {
        SpecOptions {
            path: self.spec.clone(),
            set: self.set.clone(),
            now: self.clock.now(),
        }
    }
}

#[derive(clap::Args)]
pub struct SpecsArgs {
    /// Spec files, or folders with a cluster.toml
    #[arg(value_name = "SPEC", default_value = ".")]
    specs: Vec<PathBuf>,
    /// Override a key of the spec for this run, as in cluster.kubernetes=1.34.3
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<String>,
    #[command(flatten)]
    clock: Clock,
}

pub struct Specs {
    /// Each spec is here once, however often it was named. All have the same time.
    pub all: Vec<SpecOptions>,
    /// More than one was named, which decides the form of the report.
    pub are_several: bool,
}

impl SpecsArgs {
    pub fn read(&self) -> Specs {
        let now = self.clock.now();
        let mut seen = BTreeSet::new();
        let distinct = self.specs.iter();
        let distinct = distinct.filter(|path| seen.insert(Project::at(path).real_spec()));
        let options = |path: &PathBuf| SpecOptions {
            path: path.clone(),
            set: self.set.clone(),
            now,
        };
        Specs {
            all: distinct.map(options).collect(),
            are_several: self.specs.len() > 1,
        }
    }
}

impl Specs {
    pub fn only(&self) -> Option<&SpecOptions> {
        self.all.first().filter(|_| !self.are_several)
    }
}

pub fn assignment(text: &str) -> Result<String, &'static str> {
    text.contains('=')
        .then(|| text.to_owned())
        .ok_or("write KEY=VALUE")
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Clock {
    /// Use this time in place of the clock, as in 2026-03-01 or 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub at: Option<Timestamp>,
}

impl Clock {
    pub fn now(self) -> Timestamp {
        self.at.unwrap_or_else(crate::sys::environment::now)
    }
}

#[derive(clap::Args)]
pub struct SecretArgs {
    /// Read the cluster's secret from this file, and not from beside the spec; - is standard input
    #[arg(
        long,
        value_name = "PATH",
        env = "KUBEBALE_SECRET_FILE",
        hide_env_values = true
    )]
    pub secret_file: Option<PathBuf>,
    #[command(flatten)]
    pub identity: IdentityArgs,
}

impl SecretArgs {
    pub fn source(&self) -> anyhow::Result<SecretSource> {
        Ok(SecretSource::new(
            self.secret_file.clone(),
            self.identity.read()?,
        ))
    }
}

#[derive(clap::Args)]
pub struct IdentityArgs {
    /// An age identity or an SSH private key that decrypts sealed files. Repeat it for several
    #[arg(long, value_name = "FILE")]
    identity: Vec<PathBuf>,
}

impl IdentityArgs {
    pub fn read(&self) -> anyhow::Result<Identities> {
        Identities::read(&self.identity)
    }
}

#[derive(clap::Args)]
pub struct RecipientArgs {
    /// Encrypt to this age recipient or SSH public key. Repeat it for several
    #[arg(long, value_name = "RECIPIENT")]
    to: Vec<String>,
}

impl RecipientArgs {
    /// clap does not parse these, since its error would repeat a private key that was given by mistake.
    pub fn read(&self) -> anyhow::Result<Vec<Recipient>> {
        let parsed: Result<_, _> = self
            .to
            .iter()
            .map(|text| text.parse::<Recipient>())
            .collect();
        anyhow::Context::context(parsed, "cannot use --to")
    }
}

#[derive(clap::Args)]
pub struct CacheArgs {
    /// The folder of `fetch`'s downloads [default: $XDG_CACHE_HOME/kubebale or ~/.cache/kubebale]
    #[arg(
        long,
        value_name = "DIR",
        env = "KUBEBALE_CACHE",
        hide_env_values = true
    )]
    pub cache: Option<PathBuf>,
}

impl CacheArgs {
    pub fn open(&self) -> Cache {
        let folder = |name| {
            crate::sys::environment::variable(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let shared = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        Cache::new(
            self.cache
                .clone()
                .or_else(|| Some(shared()?.join("kubebale"))),
        )
    }
}

#[derive(clap::Args, Clone)]
pub struct NodeArgs {
    /// Treat this folder as the node's /, as for a mounted disk. Nothing is restarted
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub root: PathBuf,
    #[command(flatten)]
    pub clock: Clock,
}

#[derive(clap::Args)]
pub struct WaiverArgs {
    /// Make a dangerous change that was refused. The refusal gives the hazard's name in brackets
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub allow: Vec<HazardName>,
    /// Allow every hazard, except those that lose data
    #[arg(long)]
    pub force: bool,
}

impl WaiverArgs {
    pub fn waiver(&self) -> Waiver {
        Waiver {
            names: self.allow.iter().copied().collect(),
            is_forced: self.force,
        }
    }
}

pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text.trim_start_matches(number).to_ascii_lowercase() {
        "" | "b" => Some(1),
        "k" | "ki" | "kib" => Some(1 << 10),
        "m" | "mi" | "mib" => Some(1 << 20),
        "g" | "gi" | "gib" => Some(1 << 30),
        "gb" => Some(1_000_000_000),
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
