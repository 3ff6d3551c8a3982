//! The flags that several commands share.

use std::path::PathBuf;

use jiff::Timestamp;

use crate::compile::SpecOptions;
use crate::model::parse_time;
use crate::store::Cache;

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
