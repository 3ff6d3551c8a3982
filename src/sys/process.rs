//! Runs other programs, any of which may hang. Each run is logged, without its input, output or environment.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use super::http;

/// The limit for a query that a healthy host answers at once.
pub const QUICK: Duration = Duration::from_secs(4);
/// The limit for stopping or removing something.
pub const SLOW: Duration = Duration::from_secs(120);
/// The time between SIGTERM and SIGKILL for a program that is past its limit.
const GRACE: Duration = Duration::from_secs(1);

/// Returns the standard output of a program that succeeds within the limit.
pub fn run(limit: Duration, program: &str, arguments: &[&str]) -> Result<String> {
    run_with_input(limit, program, arguments, &[])
}

pub fn run_with_input(
    limit: Duration,
    program: &str,
    arguments: &[&str],
    input: &[u8],
) -> Result<String> {
    run_checked(Some(limit), program, arguments, input)
}

/// Runs a program that may rightly take any time, such as an import of images.
pub fn run_to_its_end(program: &str, arguments: &[&str]) -> Result<()> {
    run_checked(None, program, arguments, &[]).map(drop)
}

/// If this program's file has been replaced since it started, the new one takes over with the same arguments.
pub fn yield_to_replacement() -> Result<()> {
    let executable = std::fs::read_link("/proc/self/exe").unwrap_or_default();
    match executable
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
    {
        Some(path) => Err(Command::new(path).args(std::env::args_os().skip(1)).exec())
            .with_context(|| format!("{path} has been replaced meanwhile, and cannot be run")),
        None => Ok(()),
    }
}

fn run_checked(
    limit: Option<Duration>,
    program: &str,
    arguments: &[&str],
    input: &[u8],
) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments).stderr(Stdio::piped());
    let line = command_line(&command);
    let output = match output(limit, &mut command, input) {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => bail!("`{line}` {error}"),
        outcome => outcome.with_context(|| format!("cannot run {program}"))?,
    };
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a prepared command, whatever its exit status. Standard error is captured only if the command pipes it.
/// Past the limit, the program and its children are killed, and the error's kind is `TimedOut`.
pub fn output(limit: Option<Duration>, command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let start = Instant::now();
    let outcome = spawn_and_collect(limit, command, input);
    let result = match &outcome {
        Ok(output) => output.status.to_string(),
        Err(error) => error.to_string(),
    };
    let seconds = start.elapsed().as_secs_f64();
    log::debug!("ran `{}` in {seconds:.3}s: {result}", command_line(command));
    outcome
}

fn command_line(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words = words.map(|word| http::without_secrets(&word.to_string_lossy()));
    words.collect::<Vec<_>>().join(" ")
}

fn spawn_and_collect(
    limit: Option<Duration>,
    command: &mut Command,
    input: &[u8],
) -> io::Result<Output> {
    // A process group can be killed whole. A program without a limit stays in ours, so that it can prompt.
    if limit.is_some() {
        command.process_group(0);
    }
    let stdin = match input {
        [] => Stdio::null(),
        _ => Stdio::piped(),
    };
    let mut child = command.stdin(stdin).stdout(Stdio::piped()).spawn()?;
    let outcome = collect(limit, &mut child, input);
    if outcome.is_err() {
        terminate(child);
    }
    outcome
}

fn collect(limit: Option<Duration>, child: &mut Child, input: &[u8]) -> io::Result<Output> {
    let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    let timed_out = || {
        let seconds = limit.unwrap_or_default().as_secs_f64().ceil();
        let message = format!("has not ended after {seconds}s");
        io::Error::new(io::ErrorKind::TimedOut, message)
    };
    if let Some(mut stdin) = child.stdin.take() {
        let input = input.to_vec();
        // A program may answer without reading its input.
        thread::Builder::new().spawn(move || drop(stdin.write_all(&input)))?;
    }
    let stdout = read_in_background(child.stdout.take())?;
    let stderr = read_in_background(child.stderr.take())?;
    let receive = |stream: Receiver<io::Result<Vec<u8>>>| {
        let left = deadline.map_or(Duration::MAX, |deadline| {
            deadline.saturating_duration_since(Instant::now())
        });
        stream.recv_timeout(left).map_err(|_| timed_out())?
    };
    let (stdout, stderr) = (receive(stdout)?, receive(stderr)?);
    if deadline.is_some_and(|deadline| !has_exited_by(child, deadline)) {
        return Err(timed_out());
    }
    Ok(Output {
        status: child.wait()?,
        stdout,
        stderr,
    })
}

fn read_in_background(
    pipe: Option<impl Read + Send + 'static>,
) -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        let read = pipe.map_or(Ok(0), |mut pipe| pipe.read_to_end(&mut bytes));
        drop(sender.send(read.map(|_| bytes)));
    })?;
    Ok(receiver)
}

fn has_exited_by(child: &mut Child, deadline: Instant) -> bool {
    let mut pause = Duration::from_micros(100);
    while matches!(child.try_wait(), Ok(None)) {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    true
}

fn terminate(mut child: Child) {
    // The child is reaped only after the last signal, so its id cannot have passed to another process.
    let group = Pid::from_child(&child);
    if kill_process_group(group, Signal::TERM).is_ok() {
        thread::sleep(GRACE);
        kill_process_group(group, Signal::KILL).ok();
    }
    drop(child.kill());
    // A program that is stuck in the kernel outlasts SIGKILL, and must not hold up the caller.
    drop(thread::Builder::new().spawn(move || child.wait()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_standard_error_that_is_not_utf8() {
        let error = run(SLOW, "sh", &["-c", r"printf 'no \377 way' >&2; exit 124"]).unwrap_err();
        assert!(error.to_string().ends_with("failed: no \u{fffd} way"));
    }

    #[test]
    fn input_and_output_may_be_larger_than_a_pipe() {
        let text = "x".repeat(1 << 20);
        assert!(run_with_input(SLOW, "cat", &[], text.as_bytes()).unwrap() == text);
    }

    #[test]
    fn the_limit_holds_whatever_the_program_does_with_signals_and_pipes() {
        for script in [
            "trap '' TERM; sleep 60",
            "sleep 60 &",
            "exec sleep 60 >&- 2>&-",
        ] {
            let start = Instant::now();
            let error = run(Duration::from_millis(200), "sh", &["-c", script]).unwrap_err();
            assert!(error.to_string().ends_with("has not ended after 1s"));
            assert!(start.elapsed() < Duration::from_secs(30));
        }
    }
}
