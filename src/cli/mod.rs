//! The command line: one module for each command, or for a few that belong together.

mod adopt;
mod appliance;
mod apply;
mod arguments;
mod backup;
mod boot;
mod build;
mod catalog;
mod check;
mod console;
mod csr;
mod day_two;
mod deploy;
mod diff;
mod explain;
mod export;
mod export_base;
mod fetch;
mod images;
mod init;
mod inspect;
mod logger;
mod maintenance;
mod markdown;
mod messages;
mod metrics;
mod private_inputs;
mod push;
mod reference;
mod render;
mod reset;
mod review;
mod ship;
mod sign;
mod sites;
mod spec;
mod status;
mod support;
mod test;
mod verify;
mod wait;

use crate::sys::stat_cache;
use crate::{fleet, node, trial, workspace};
use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use console::{Console, Reported};

/// Compiles a TOML cluster spec into reproducible Kubernetes node bundles.
#[derive(Parser)]
#[command(
    name = "kubebale",
    version,
    after_help = "Exit codes: 0 done, 1 refused or failed, 2 wrong usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Log each request, program and decision to standard error, with times and without secrets
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Write whichever are missing of a spec, its lock, its secret and a .gitignore
    Init(init::Args),
    /// Write a spec that keeps a kubeadm cluster's CAs, keys and behaviour
    Adopt(adopt::Args),
    /// Report every fault in one or more specs. Needs no secret, and writes nothing
    Check(check::Args),
    /// Let the release's own programs judge a spec, in a private sandbox. Needs no root and no secret
    Test(test::Args),
    /// Build the archives, index.json and SHA256SUMS
    Build(build::Args),
    /// Download the binaries and images that the payload lacks into a cache, and pin them in the lock
    Fetch(fetch::Args),
    /// Write one node's base and node files, unpacked
    Render(render::Args),
    /// List every image in use, by its upstream name and by the name that nodes use
    Images(images::Args),
    /// Print the catalog of a Kubernetes release, by running its binaries
    Catalog(catalog::Args),
    /// On a node: wait until the API server is ready, and the node runs the files that it has
    Wait(wait::Args),
    /// Sign a result's SHA256SUMS with an SSH key
    Sign(sign::Args),
    /// Check the integrity, signature and expiry of a result or an archive
    Verify(verify::Args),
    /// Write what a side that has one result lacks of another
    Delta(ship::DeltaArgs),
    /// Make the new result from the old one and a delta, byte for byte
    Patch(ship::PatchArgs),
    /// Copy a result, with each secret archive encrypted to its node and to --to
    Seal(ship::SealArgs),
    /// Put a result's images into a registry, under the names that its nodes ask for
    Push(push::Args),
    /// List the files and certificates of a result or an archive
    Inspect(inspect::Args),
    /// Print a node's or a pool's files as first-boot user data, or a user's kubeconfig, keys included; or write a base for an OS image
    Export(export::Args),
    /// Show a value or a component's flag, and each layer or feature that set it
    Explain(explain::Args),
    /// Make the hosts match a result over SSH: install, change, upgrade, add and remove nodes
    Deploy(deploy::Args),
    /// Write etcd's data to one verified file, over SSH
    Backup(backup::BackupArgs),
    /// Rebuild the cluster from a backup, or from a surviving member's own data, over SSH
    Restore(backup::RestoreArgs),
    /// Drain and reboot the nodes in turn, over SSH
    Reboot(maintenance::RebootArgs),
    /// Shrink etcd's database on one member at a time, and clear the alarm of a full one, over SSH
    Defrag(deploy::RunArgs),
    /// On a node: verify archives, install them as a new generation, and restart what changed
    Apply(apply::Args),
    /// On a node: report health, drift, stray static pods and expiry
    Status(status::Args),
    /// Gather logs and state from every host into one archive that holds no secret. On a node with no result: from that node
    SupportBundle(support::Args),
    /// On a node: go back to the previous generation. On an appliance: to the previous release
    Rollback(apply::SwitchArgs),
    /// On a node: end its pods, remove its files and keys, and put the host's own back
    Reset(reset::Args),
    /// On a node: check that the host is fit
    Preflight(status::PreflightArgs),
    /// On an image-based host: take the node's archive that fits the OS image. A unit runs this at each boot
    Boot(boot::Args),
    /// On an appliance: make this clone's own secret, and keep its certificates and settings up to date
    Firstboot(appliance::FirstbootArgs),
    /// On an appliance: verify a release or a delta, install all of it, and undo all of it unless it works
    Update(appliance::UpdateArgs),
    /// Say what changes between two specs or results, what restarts and in which order, and what is dangerous
    Diff(diff::Args),
    /// Give outputs new leaf keys and certificates, under the same CAs
    Renew(day_two::RenewArgs),
    /// Take the next of the three steps that move the CAs and keys to a fresh root secret
    Rotate(day_two::RotateArgs),
    /// Print a request for another authority to certify one of the cluster's own CA keys
    Csr(csr::Args),
    /// Print the spec's JSON Schema
    Schema(reference::SchemaArgs),
    /// Print shell completions
    Completions(reference::CompletionsArgs),
    /// Print the manual page
    Man(reference::ManArgs),
}

/// Runs one command. The first argument is the program's name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments: Vec<OsString> = arguments.into_iter().collect();
    let mut console = Console::new(arguments::secrets_in(&arguments));
    if let [_, command, words @ ..] = &arguments[..]
        && command == trial::SANDBOX_COMMAND
    {
        return exit_code(trial::sandbox_step(words), &console);
    }
    if let [_, command] = &arguments[..]
        && command == fleet::AGENT_COMMAND
    {
        return exit_code(fleet::serve(), &console);
    }
    if let [_, command] = &arguments[..]
        && command == node::WATCH_COMMAND
    {
        return exit_code(node::watch(&|text| console.tell(text)), &console);
    }
    if let [_, command, spec, now] = &arguments[..]
        && command == workspace::appliance::STAGE_COMMAND
    {
        return exit_code(appliance::stage(spec, now, &console), &console);
    }
    let parsed = Cli::command().try_get_matches_from(arguments);
    let parsed = parsed.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (cli, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(error) if error.use_stderr() => {
            console.tell(error.render().to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(help) => {
            drop(help.print());
            return ExitCode::SUCCESS;
        }
    };
    console.json = cli.json;
    if cli.verbose {
        console.show_log();
    }
    let console = &console;
    let _session = stat_cache::Session::begin();
    private_inputs::ignore_in_git(&matches, console);
    let done = match cli.command {
        Command::Init(args) => init::run(&args, console),
        Command::Adopt(args) => adopt::run(&args, console),
        Command::Check(args) => check::run(&args, console),
        Command::Test(args) => test::run(&args, console),
        Command::Build(args) => build::run(&args, console),
        Command::Fetch(args) => fetch::run(&args, console),
        Command::Render(args) => render::run(&args, console),
        Command::Images(args) => images::run(&args, console),
        Command::Catalog(args) => catalog::run(&args),
        Command::Wait(args) => wait::run(&args, console),
        Command::Sign(args) => sign::run(&args, console),
        Command::Verify(args) => verify::run(&args, console),
        Command::Delta(args) => ship::delta(&args, console),
        Command::Patch(args) => ship::patch(&args, console),
        Command::Seal(args) => ship::seal(&args, console),
        Command::Push(args) => push::run(&args, console),
        Command::Inspect(args) => inspect::run(&args, console),
        Command::Export(args) => export::run(&args, console),
        Command::Explain(args) => explain::run(&args, console),
        Command::Backup(args) => backup::backup(&args, console),
        Command::Restore(args) => backup::restore(&args, console),
        Command::Reboot(args) => maintenance::reboot(&args, console),
        Command::Defrag(args) => maintenance::defrag(&args, console),
        Command::Deploy(args) => deploy::run(&args, console),
        Command::Apply(args) => apply::apply(&args, console),
        Command::Status(args) => status::status(&args, console),
        Command::SupportBundle(args) => support::run(&args, console),
        Command::Rollback(args) => apply::rollback(&args, console),
        Command::Reset(args) => reset::run(&args, console),
        Command::Preflight(args) => status::preflight(&args, console),
        Command::Boot(args) => boot::run(&args, console),
        Command::Firstboot(args) => appliance::firstboot(&args, console),
        Command::Update(args) => appliance::update(&args, console),
        Command::Diff(args) => diff::run(&args, console),
        Command::Renew(args) => day_two::renew(&args, console),
        Command::Rotate(args) => day_two::rotate(&args, console),
        Command::Csr(args) => csr::run(&args, console),
        Command::Schema(args) => reference::schema(&args, console),
        Command::Completions(args) => reference::completions(&args, console),
        Command::Man(args) => reference::man(&args, console),
    };
    exit_code(done, console)
}

fn exit_code(done: anyhow::Result<()>, console: &Console) -> ExitCode {
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if !error.is::<Reported>() {
                console.fail(&error);
            }
            ExitCode::FAILURE
        }
    }
}
