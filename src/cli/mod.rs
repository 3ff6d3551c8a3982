//! The command line: one module for each command, or for a few that belong together.

mod adopt;
mod advice;
mod appliance;
mod apply;
mod backup;
mod boot;
mod build;
mod catalog;
mod check;
mod commands;
mod console;
mod csr;
mod day_two;
mod deploy;
mod diff;
mod diff_policy;
mod explain;
mod export;
mod export_base;
mod fetch;
mod flags;
mod help;
mod images;
mod init;
mod inspect;
mod logger;
mod maintenance;
mod markdown;
mod messages;
mod metrics;
mod printable;
mod private_inputs;
mod push;
mod reference;
mod render;
mod repeats;
mod reset;
mod review;
mod secret_arguments;
mod ship;
mod sign;
mod sites;
mod status;
mod support;
mod test;
mod verify;
mod wait;

use crate::sys::stat_cache;
use crate::{fleet, node, trial, workspace};
use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use advice::Advice;
use commands::Cli;
pub use commands::command_line;
use console::{Console, Reported};

/// Runs one command. The first argument is the program's name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments: Vec<OsString> = arguments.into_iter().collect();
    let mut console = Console::new(secret_arguments::secrets_in(&arguments));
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
    let parsed = command_line().try_get_matches_from(arguments);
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
    console.advice = Advice::new(Cli::command(), &matches, &console.redactor);
    if cli.verbose {
        console.show_log();
    }
    let console = &console;
    let _session = stat_cache::Session::begin();
    private_inputs::ignore_in_git(&matches, console);
    exit_code(commands::run(cli.command, console), console)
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
