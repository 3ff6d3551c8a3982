//! Runs the host's programs, any of which may hang.

use std::process::{Command, Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// For a question that a well host answers at once.
pub const QUICK: Duration = Duration::from_secs(4);
/// For stopping or removing something.
pub const SLOW: Duration = Duration::from_secs(120);

/// Gives the standard output.
pub fn run(limit: Duration, program: &str, arguments: &[&str]) -> Result<String> {
    run_with_input(limit, program, arguments, Stdio::null())
}

pub fn run_with_input(
    limit: Duration,
    program: &str,
    arguments: &[&str],
    input: Stdio,
) -> Result<String> {
    const TIMED_OUT: i32 = 124;
    let seconds = limit.as_secs().max(1).to_string();
    let done = Command::new("timeout")
        .args(["-k", "1", &seconds, program])
        .args(arguments)
        .stdin(input)
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let line = format!("{program} {}", arguments.join(" "));
    ensure!(
        done.status.code() != Some(TIMED_OUT),
        "`{line}` has not ended after {seconds}s"
    );
    output_of(&line, &done)
}

/// For work that may rightly take any time, such as importing images.
pub fn run_to_its_end(program: &str, arguments: &[&str]) -> Result<()> {
    let done = Command::new(program).args(arguments).output();
    let done = done.with_context(|| format!("cannot run {program}"))?;
    output_of(&format!("{program} {}", arguments.join(" ")), &done).map(drop)
}

fn output_of(line: &str, done: &Output) -> Result<String> {
    ensure!(
        done.status.success(),
        "`{line}` failed: {}",
        String::from_utf8_lossy(&done.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}
