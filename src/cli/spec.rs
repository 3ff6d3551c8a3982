//! The flags that several commands share.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;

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
    /// Set a key above every layer, as in cluster.kubernetes=1.34.3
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
    /// Set a key above every layer, as in cluster.kubernetes=1.34.3
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<String>,
    #[command(flatten)]
    clock: Clock,
}

pub struct Specs {
    /// Each once, however often it was named, and all with one time.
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
    /// Where the secret is, if not beside the spec; - is standard input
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
    /// An age identity or an SSH private key, to open what is sealed. Give it once for each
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
    /// Seal to this age recipient or SSH public key. Give it once for each
    #[arg(long, value_name = "RECIPIENT")]
    to: Vec<String>,
}

impl RecipientArgs {
    /// Not by clap, whose refusal would repeat a private key that was given by mistake.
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
    /// Where fetched inputs are kept [default: $XDG_CACHE_HOME/kubebale or ~/.cache/kubebale]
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
