//! Every command, with its line of help and the function that runs it.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use super::console::Console;
use super::{
    adopt, appliance, apply, backup, boot, build, catalog, check, csr, day_two, deploy, diff,
    explain, export, fetch, help, images, init, inspect, maintenance, push, reference, render,
    reset, ship, sign, status, support, test, verify, wait,
};

/// Compiles a TOML cluster spec into reproducible Kubernetes node bundles, and rolls them out.
#[derive(Parser)]
#[command(name = "kubebale", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the output as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Log each request, program and decision to standard error, with times and without secrets
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a new cluster: write a spec, its lock, its secret and a .gitignore, where missing
    Init(init::Args),
    /// Write a spec for an existing kubeadm cluster, which keeps its CAs, keys and behaviour
    Adopt(adopt::Args),
    /// Find the mistakes in a spec. Needs no secret, and writes nothing
    Check(check::Args),
    /// Try a spec with the real Kubernetes programs, in a sandbox. Needs no root and no secret
    Test(test::Args),
    /// Build a result: a folder of archives for the nodes, with index.json and SHA256SUMS
    Build(build::Args),
    /// Download the programs, images and charts that a spec names, and record their digests
    Fetch(fetch::Args),
    /// Write all the files of one node into a folder, unpacked
    Render(render::Args),
    /// List a spec's container images, by their upstream names and the names that nodes use
    Images(images::Args),
    /// Print the flags and feature gates of a Kubernetes release, by running its programs
    Catalog(catalog::Args),
    /// Wait until the API server is ready, and this node runs the files that are installed
    Wait(wait::Args),
    /// Sign a result's SHA256SUMS with an SSH key
    Sign(sign::Args),
    /// Check the integrity, signature and expiry of a result or an archive
    Verify(verify::Args),
    /// Write the changes between two results to one small file
    Delta(ship::DeltaArgs),
    /// Make the new result from the old one and a delta, byte for byte
    Patch(ship::PatchArgs),
    /// Copy a result, and encrypt each archive that holds keys
    Seal(ship::SealArgs),
    /// Upload a result's container images to a registry
    Push(push::Args),
    /// List the files and certificates of a result or an archive
    Inspect(inspect::Args),
    /// Export a node as first-boot user data, a base for an OS image, or a user's kubeconfig
    Export(export::Args),
    /// Show the value of a key or a component's flag, and where it was set
    Explain(explain::Args),
    /// Make the hosts match a result: install, change, upgrade, add and remove nodes
    Deploy(deploy::Args),
    /// Save etcd's data to one verified file
    Backup(backup::BackupArgs),
    /// Rebuild the cluster from a backup, or from the data of a surviving etcd member
    Restore(backup::RestoreArgs),
    /// Drain and reboot the nodes in turn
    Reboot(maintenance::RebootArgs),
    /// Shrink etcd's database, one member at a time, and clear its out-of-space alarm
    Defrag(deploy::RunArgs),
    /// Verify archives, install them on this node, and restart what changed
    Apply(apply::Args),
    /// Report this node's health, changed files, stray static pods and certificate expiry
    Status(status::Args),
    /// Gather the hosts' logs and state into one archive, without secrets
    SupportBundle(support::Args),
    /// Return this node to its previous files, or an appliance to its previous release
    Rollback(apply::SwitchArgs),
    /// Stop this node's pods, remove its files and keys, and restore the files that they replaced
    Reset(reset::Args),
    /// Check that this host has what a node needs
    Preflight(status::PreflightArgs),
    /// Install the node archive that matches the OS image. A systemd unit runs this at each boot
    Boot(boot::Args),
    /// Create an appliance's secret, and keep its certificates and settings up to date
    Firstboot(appliance::FirstbootArgs),
    /// Verify and install a release on an appliance, and undo it if it does not work
    Update(appliance::UpdateArgs),
    /// Compare two specs or results: what changes, what restarts, and what is dangerous
    Diff(diff::Args),
    /// Have the next build issue new keys and certificates, under the same CAs
    Renew(day_two::RenewArgs),
    /// Replace the cluster's CAs and keys. It takes three steps, and each run takes one
    Rotate(day_two::RotateArgs),
    /// Print a certificate request, so that your company's CA can sign one of the cluster's CAs
    Csr(csr::Args),
    /// Print the JSON Schema of a spec
    Schema(reference::SchemaArgs),
    /// Print a script that completes commands in your shell
    Completions(reference::CompletionsArgs),
    /// Print the manual page
    Man(reference::ManArgs),
}

/// Returns the definition of every command and flag, with the help.
pub fn command_line() -> clap::Command {
    help::add_to(Cli::command())
}

pub fn run(command: Command, console: &Console) -> Result<()> {
    match command {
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
        Command::Completions(args) => reference::completions(&args, command_line(), console),
        Command::Man(args) => reference::man(&args, &command_line(), console),
    }
}
