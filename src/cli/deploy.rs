//! `deploy`, and the flags of every command that reaches hosts.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use super::advice::Advice;
use super::console::{Console, Outcome};
use super::flags::{Clock, IdentityArgs, WaiverArgs};
use super::printable::printable;
use crate::compile::{Findings, Observer, Unit};
use crate::fleet::{self, Access, Batch, Deployed, Operator, Rollout, RunOptions};
use crate::model::{Destination, Period};
use crate::report::Invalid;
use crate::spec::parse_glob;
use crate::sys::environment;

const SUDO_PASSWORD: &str = "KUBEBALE_SUDO_PASSWORD";

#[derive(clap::Args)]
pub struct AccessArgs {
    /// The folder that `build` wrote
    #[arg(default_value = "result")]
    result: PathBuf,
    /// A host that belongs to a pool of workers, as in general=core@10.0.0.31. Repeat it for each host
    #[arg(long, value_name = "POOL=HOST", value_parser = pool_host)]
    host: Vec<(String, Destination)>,
    /// Use this SSH configuration file in place of ~/.ssh/config
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// Require that a key in this OpenSSH allowed_signers file has signed the result
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityArgs,
    /// A kubebale program of this version for hosts that cannot run this one, such as those of another architecture
    #[arg(long, value_name = "FILE")]
    agent: Vec<PathBuf>,
    /// How long to wait for each node, drain or etcd member
    #[arg(long, value_name = "TIME", default_value = "5m")]
    timeout: Period,
    /// How many hosts to work on at once
    #[arg(long, value_name = "N", default_value = "32")]
    parallel: NonZeroUsize,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    clock: Clock,
}

fn pool_host(text: &str) -> Result<(String, Destination), Invalid> {
    let (pool, host) = text
        .split_once('=')
        .ok_or(Invalid::new("it names no pool", "write POOL=HOST"))?;
    Ok((pool.trim().to_owned(), host.parse()?))
}

impl AccessArgs {
    pub fn access(&self) -> Result<Access> {
        Ok(Access {
            identities: self.identity.read()?,
            result: self.result.clone(),
            pool_hosts: self.host.clone(),
            ssh_config: self.ssh_config.clone(),
            signers: self.signers.clone(),
            agents: self.agent.clone(),
            timeout: self.timeout.duration(),
            parallel: self.parallel.get(),
            now: self.clock.now(),
        })
    }

    pub fn operator<'a>(&self, console: &'a Console) -> Terminal<'a> {
        Terminal {
            console,
            has_agreed: self.yes,
        }
    }
}

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub access: AccessArgs,
    #[command(flatten)]
    waiver: WaiverArgs,
    /// Show the plan's steps, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl RunArgs {
    pub fn options(&self) -> Result<RunOptions> {
        Ok(RunOptions {
            access: self.access.access()?,
            waiver: self.waiver.waiver(),
            is_dry_run: self.dry_run,
        })
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    access: AccessArgs,
    /// Change only the nodes, pools and pool hosts whose names match
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    only: Vec<glob::Pattern>,
    /// How many workers change at once, after a first one has changed alone
    #[arg(long, value_name = "N|N%", default_value = "20%")]
    batch: Batch,
    /// How long each changed node must stay healthy before the rollout goes on
    #[arg(long, value_name = "TIME", default_value = "0s")]
    soak: Period,
    #[command(flatten)]
    waiver: WaiverArgs,
    /// Show each host's state and the plan's steps, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = RunOptions {
        access: args.access.access()?,
        waiver: args.waiver.waiver(),
        is_dry_run: args.dry_run,
    };
    let rollout = Rollout {
        only: args.only.clone(),
        batch: args.batch,
        soak: args.soak.duration(),
    };
    let deployed = fleet::deploy(&options, rollout, &args.access.operator(console))?;
    show_with_error(&deployed, deployed.error.as_deref(), console)
}

/// A run that has failed still reports each node's state, and its error comes last.
pub fn show_with_error(
    report: &impl Outcome,
    error: Option<&str>,
    console: &Console,
) -> Result<()> {
    let shown = console.show(report);
    if let Some(error) = error {
        console.error(&lines_for_terminal(error));
    }
    shown
}

/// Replaces control characters but keeps the lines, so that a host's output cannot send commands to the terminal.
pub fn lines_for_terminal(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

impl Outcome for Deployed {
    fn text(&self) -> String {
        lines_for_terminal(&self.to_string()) + "\n"
    }

    fn text_with_advice(&self, advice: &Advice) -> String {
        advice.complete(&self.text())
    }

    fn is_ok(&self) -> bool {
        self.error.is_none()
    }
}

pub struct Terminal<'a> {
    console: &'a Console,
    has_agreed: bool,
}

impl Operator for Terminal<'_> {
    fn confirm(&self, plan: &str) -> Result<()> {
        self.note(plan);
        if self.has_agreed {
            return Ok(());
        }
        self.console.confirm("Go on?")
    }

    fn password(&self, prompt: &str) -> Result<String> {
        if let Some(password) = environment::variable(SUDO_PASSWORD) {
            return Ok(password.to_string_lossy().into_owned());
        }
        let terminal = console::Term::stderr();
        ensure!(
            terminal.is_term(),
            "install sudo, and if it asks for a password, set {SUDO_PASSWORD}"
        );
        self.console.without_bars(|| {
            terminal.write_str(prompt)?;
            Ok(terminal.read_secure_line()?)
        })
    }
}

impl Observer for Terminal<'_> {
    fn note(&self, text: &str) {
        self.console.note(&lines_for_terminal(text));
    }

    fn warning(&self, text: &str) {
        self.console.warning(&lines_for_terminal(text));
    }

    fn findings(&self, findings: &Findings) {
        self.console.findings(findings);
    }

    fn progress(&self, what: &str, total: u64, unit: Unit) -> ProgressBar {
        self.console.progress(what, total, unit)
    }
}
