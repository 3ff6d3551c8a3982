//! A private machine that needs no root: new user, mount, network, process and cgroup namespaces, with all
//! files in memory. kubebale runs itself three times to get there, since each step needs a new process.
//!
//! The sandbox's first process ends when its standard input closes, and the kernel then ends all others.
//! So nothing outlives `test`, however that ends.

mod hidden_command;
mod machine;
mod mounts;
mod network;
mod process;
mod unpack;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use nix::sched::{CloneFlags, unshare};

use super::job::{Event, Job};
use hidden_command::step_command;
pub use hidden_command::{COMMAND, emit};
pub use machine::Machine;
pub use process::{Ending, Process};

const NO_NAMESPACES: &str = "this system does not let this user make a sandbox. Turn on user namespaces with \
    `sysctl user.max_user_namespaces=10000`, on Debian `sysctl kernel.unprivileged_userns_clone=1`, or on Ubuntu \
    `sysctl kernel.apparmor_restrict_unprivileged_userns=0`. A container needs `--privileged`";

/// Runs a job in a new sandbox, and hands over each event as it comes.
pub fn run(job: &Job, mut take: impl FnMut(Event) -> Result<()>) -> Result<()> {
    let child = step_command("enter")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut child = child.context("cannot start the sandbox")?;
    let mut input = child.stdin.take().context("a sandbox without input")?;
    let output = child.stdout.take().context("a sandbox without output")?;
    // A sandbox that cannot start reads nothing, and says why on its output.
    drop(writeln!(input, "{}", serde_json::to_string(job)?));

    let follow = || -> Result<()> {
        for line in BufReader::new(output).lines() {
            match serde_json::from_str(&line?)? {
                Event::Done => return Ok(()),
                Event::Broken(why) => bail!(why),
                event => take(event)?,
            }
        }
        bail!("the sandbox ended early: it may have run out of memory")
    };
    let followed = follow();
    drop(input);
    child.wait()?;
    followed
}

/// Takes one of the steps into the sandbox. `judge` runs inside it.
pub fn step(words: &[OsString], judge: fn(&Machine, &Job) -> Result<()>) -> Result<()> {
    let done = match words {
        [step] if step == "enter" => enter(),
        [step] if step == "init" && std::process::id() == 1 => init(judge),
        [step, root, program, arguments @ ..] if step == "exec" => {
            return exec(Path::new(root), program, arguments);
        }
        _ => bail!("only `kubebale test` runs this"),
    };
    if let Err(error) = done {
        emit(&Event::Broken(format!("{error:#}")));
    }
    Ok(())
}

fn enter() -> Result<()> {
    let user = nix::unistd::geteuid();
    let group = nix::unistd::getegid();
    let become_root = || -> Result<()> {
        unshare(
            CloneFlags::CLONE_NEWUSER
                | CloneFlags::CLONE_NEWNS
                | CloneFlags::CLONE_NEWNET
                | CloneFlags::CLONE_NEWPID
                | CloneFlags::CLONE_NEWUTS
                | CloneFlags::CLONE_NEWIPC
                | CloneFlags::CLONE_NEWCGROUP,
        )?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
        Ok(())
    };
    become_root().context(NO_NAMESPACES)?;
    // Only a child lands in the new process namespace.
    step_command("init").status()?;
    Ok(())
}

fn init(judge: fn(&Machine, &Job) -> Result<()>) -> Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line)?;
    std::thread::spawn(|| {
        drop(io::copy(&mut io::stdin(), &mut io::sink()));
        std::process::exit(1);
    });
    let scratch = mounts::scratch().context(NO_NAMESPACES)?;
    let machine = Machine::new(scratch, &job)?;
    let judged = judge(&machine, &job);
    if job.keeps_logs {
        machine.send_logs();
    }
    judged?;
    emit(&Event::Done);
    Ok(())
}

fn exec(root: &Path, program: &OsString, arguments: &[OsString]) -> Result<()> {
    std::os::unix::fs::chroot(root)?;
    std::env::set_current_dir("/")?;
    let error = Command::new(program).args(arguments).exec();
    Err(anyhow!("cannot run {}: {error}", program.display()))
}
