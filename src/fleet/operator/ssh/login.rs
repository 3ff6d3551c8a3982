//! Starts a host's agent as root, through the system's `ssh`, and brings the agent if the host lacks it. All this
//! takes one connection. A remote command holds only fixed words and hashes: what a user wrote travels in frames.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use zeroize::Zeroizing;

use crate::compile::payload::binary;
use crate::fleet::operator::{Access, Operator};
use crate::fleet::protocol::{AGENT_COMMAND, GREETING};
use crate::model::Destination;
use crate::model::layout::{AGENT_PREFIX, RUN_FOLDERS};
use crate::sys::memo::locked;
use crate::sys::{disk, environment, poll, sha256_of_file};

/// `ControlPath` is off, since a connection that the user's own `ssh` shares would outlive a setting that locks new
/// ones out.
const OPTIONS: [&str; 6] = [
    "BatchMode=yes",
    "ControlPath=none",
    "RequestTTY=no",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
];
const NO_SSH: &str = "cannot run `ssh`: install OpenSSH's client";
const OTHER_AGENT: &str = "build this version of kubebale for it, statically (`just dist`), and name it with `--agent FILE`";

/// Each line that the remote shell prints for kubebale starts with this. Other lines are a login script's.
const MARK: &str = "kubebale-";
/// The script has no single quote inside, so it is one word to any login shell.
const FIRST_COMMAND: &str = "sh -c 'echo; echo kubebale-host $(uname -m) $(if [ $(id -u) = 0 ]; then echo root; \
    elif sudo -kn true < /dev/null 2> /dev/null; then echo sudo; else echo password; fi); read -r next && eval \"$next\"'";

pub struct Login<'a> {
    access: &'a Access,
    operator: &'a dyn Operator,
    /// A build of kubebale for each architecture.
    agents: BTreeMap<String, AgentFile>,
    password: Mutex<Option<Zeroizing<String>>>,
}

struct AgentFile {
    path: PathBuf,
    sha256: String,
    size: u64,
}

/// A running `ssh`. One socket is both its input and its output, since a socket's reads and writes can time out.
pub struct Session {
    pub destination: Destination,
    pub socket: UnixStream,
    ssh: Mutex<Child>,
    errors: File,
}

impl<'a> Login<'a> {
    pub fn new(access: &'a Access, operator: &'a dyn Operator) -> Result<Self> {
        if let Some(config) = &access.ssh_config {
            disk::open(config).with_context(|| format!("cannot read {}", config.display()))?;
        }
        // Otherwise every host would count as unreachable, and the advice would be to go on without them.
        let has_ssh = |path| std::env::split_paths(&path).any(|it| it.join("ssh").is_file());
        ensure!(environment::variable("PATH").is_none_or(has_ssh), NO_SSH);
        let mut agents = BTreeMap::new();
        for path in [&std::env::current_exe()?]
            .into_iter()
            .chain(&access.agents)
        {
            let arch = binary::architecture_of(path)
                .with_context(|| format!("cannot read {}", path.display()))?
                .with_context(|| format!("{} is no Linux program", path.display()))?;
            let agent = AgentFile {
                sha256: sha256_of_file(path)?,
                size: path.metadata()?.len(),
                path: path.clone(),
            };
            agents.insert(arch, agent);
        }
        Ok(Self {
            access,
            operator,
            agents,
            password: Mutex::default(),
        })
    }

    /// How long a host may take over each step of logging in.
    fn patience(&self) -> Duration {
        let (least, most) = (Duration::from_secs(20), Duration::from_secs(60));
        self.access.timeout.clamp(least, most)
    }

    /// Runs `ssh`, and waits until the host's shell speaks.
    pub fn connect(&self, destination: &Destination) -> Result<Shell> {
        let (socket, other_end) = UnixStream::pair()?;
        socket.set_write_timeout(Some(self.patience()))?;
        let errors = tempfile::tempfile()?;
        let mut command = Command::new("ssh");
        let config = self.access.ssh_config.iter();
        command.args(config.flat_map(|config| [Path::new("-F"), config]));
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["--", &destination.to_string(), FIRST_COMMAND]);
        command.stdin(OwnedFd::from(other_end.try_clone()?));
        command.stdout(OwnedFd::from(other_end));
        log::debug!("running ssh to {destination}");
        let ssh = command.stderr(errors.try_clone()?).spawn();
        let ssh = ssh.context(NO_SSH)?;
        // The command still holds the other end, and would keep this one from seeing the end of the output.
        drop(command);
        let mut shell = Shell {
            output: BufReader::new(socket.try_clone()?),
            session: Session {
                destination: destination.clone(),
                socket,
                ssh: Mutex::new(ssh),
                errors,
            },
            patience: self.patience(),
            last_line: String::new(),
        };
        shell.read_marked_line()?;
        Ok(shell)
    }

    /// Starts the agent through the host's shell. Afterwards the connection carries frames.
    pub fn start_agent(&self, mut shell: Shell) -> Result<(Session, BufReader<UnixStream>)> {
        let last_line = shell.last_line.clone();
        let ["kubebale-host", machine, rights] = last_line.split(' ').collect::<Vec<_>>()[..]
        else {
            bail!("it has no POSIX shell with `uname` and `id`");
        };
        let arch = binary::architecture_named(machine);
        let agent = self.agents.get(arch);
        let agent = agent.with_context(|| format!("it is {arch}: {OTHER_AGENT}"))?;
        let start = format!("sh -c '{}'", agent.script());
        match rights {
            "root" => shell.write_line(&format!("exec {start}"))?,
            "sudo" => shell.write_line(&format!("exec sudo -n {start}"))?,
            _ => self.use_password(&mut shell, &start)?,
        }
        if shell.read_marked_line()? == "kubebale-send" {
            log::debug!("sending kubebale to {}", shell.session.destination);
            let sent = io::copy(&mut File::open(&agent.path)?, &mut &shell.session.socket);
            sent.map_err(|error| shell.session.explain(&error))
                .context("cannot put kubebale on the host")?;
            shell.read_marked_line()?;
        }
        match shell.last_line.as_str() {
            GREETING => Ok((shell.session, shell.output)),
            "kubebale-noexec" => bail!(
                "kubebale can run from none of {}: make one writable, and mount it without noexec",
                RUN_FOLDERS.join(", ")
            ),
            "kubebale-fapolicyd" => bail!(
                "fapolicyd runs there, and kubebale does not ({}): stop it with `systemctl stop fapolicyd`, or \
                 allow {} in /etc/fapolicyd/rules.d",
                shell.session.error_output(),
                RUN_FOLDERS.join(", ")
            ),
            _ => bail!(
                "this kubebale does not run there ({}): {OTHER_AGENT}",
                shell.session.error_output()
            ),
        }
    }

    /// The password is tried on its own first, since sudo would take all that follows a wrong one for more tries.
    fn use_password(&self, shell: &mut Shell, start: &str) -> Result<()> {
        let password = self.password(&shell.session.destination)?;
        shell.write_line(&format!(
            "IFS= read -r word; if printf '%s\\n' \"$word\" | sudo -kS -p '' true; \
             then echo kubebale-sudo; exec sudo -kS -p '' {start}; else echo kubebale-refused; fi"
        ))?;
        shell.write_line(&password)?;
        ensure!(
            shell.read_marked_line()? == "kubebale-sudo",
            "sudo refuses the password: {}",
            shell.session.error_output()
        );
        shell.write_line(&password)
    }

    /// The password is asked for once, and tried on every host that wants one.
    fn password(&self, destination: &Destination) -> Result<Zeroizing<String>> {
        let mut known = locked(&self.password);
        if let Some(password) = &*known {
            return Ok(password.clone());
        }
        let prompt = format!("sudo's password on {destination}: ");
        let password = self.operator.password(&prompt);
        let password = password.context("its user is not root, and `sudo -n true` fails there")?;
        // The shell would run a second line as a command.
        let line = password.lines().next().unwrap_or_default().to_owned();
        Ok(known.insert(line.into()).clone())
    }
}

impl AgentFile {
    /// Returns a script that starts the agent, and first reads it from the input if the host lacks it. The script has
    /// no single quote.
    fn script(&self) -> String {
        let Self { sha256, size, .. } = self;
        let (folders, os_base) = (RUN_FOLDERS.join(" "), crate::model::layout::usr::MANIFEST);
        format!(
            "set -e; umask 022; name={AGENT_PREFIX}{sha256:.16}; \
             for dir in {folders}; do [ ! -x $dir/$name ] || exec $dir/$name {AGENT_COMMAND}; done; \
             for dir in {folders}; do case $dir in /usr/*) [ ! -e {os_base} ] || continue;; esac; new=$dir/partial-$$; \
             if install -D -m 700 /dev/null $new 2> /dev/null && [ -x $new ]; then break; fi; \
             rm -f $new; rmdir $dir 2> /dev/null || true; done; \
             trap \"rm -f $new\" EXIT; [ -x $new ] || {{ echo kubebale-noexec; exit 1; }}; \
             echo kubebale-send; head -c {size} > $new; echo \"{sha256}  $new\" | sha256sum -c; $new --version || \
             {{ systemctl -q is-active fapolicyd && echo kubebale-fapolicyd || echo kubebale-fails; exit 1; }}; \
             mv $new $dir/$name; exec $dir/$name {AGENT_COMMAND}"
        )
    }
}

/// A session whose other end is still the host's shell.
pub struct Shell {
    session: Session,
    output: BufReader<UnixStream>,
    patience: Duration,
    /// The last line that was meant for kubebale.
    last_line: String,
}

impl Shell {
    fn write_line(&self, line: &str) -> Result<()> {
        let written = writeln!(&self.session.socket, "{line}");
        written.map_err(|error| self.session.explain(&error))
    }

    fn read_marked_line(&mut self) -> Result<&str> {
        const LONGEST_LINE: u64 = 4096;
        let deadline = Instant::now() + self.patience;
        let mut next_line = || {
            let left = deadline.checked_duration_since(Instant::now());
            let left = left
                .filter(|left| !left.is_zero())
                .ok_or(io::ErrorKind::WouldBlock)?;
            self.session.socket.set_read_timeout(Some(left))?;
            let mut line = Vec::new();
            match (&mut self.output)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)?
            {
                0 => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                _ => Ok(String::from_utf8_lossy(&line).trim().to_owned()),
            }
        };
        loop {
            match next_line() {
                Ok(line) if line.starts_with(MARK) => {
                    self.last_line = line;
                    return Ok(&self.last_line);
                }
                Ok(_) => {}
                Err(error) => return Err(self.session.explain(&error)),
            }
        }
    }
}

impl Session {
    /// Ends the session, and says why it failed: in `ssh`'s own words, if it has any.
    pub fn explain(&self, error: &io::Error) -> anyhow::Error {
        let has_timed_out = error.kind() == io::ErrorKind::WouldBlock;
        self.end(Duration::from_secs(if has_timed_out { 0 } else { 2 }));
        let reason = match self.error_output() {
            _ if has_timed_out => "the host has stopped answering".to_owned(),
            error_output if error_output.is_empty() => {
                format!("the connection has ended ({error})")
            }
            error_output => error_output,
        };
        anyhow::anyhow!("SSH to {} fails: {reason}", self.destination)
    }

    /// The end of what `ssh` and the host have written to standard error.
    fn error_output(&self) -> String {
        let size = self.errors.metadata().map_or(0, |found| found.len());
        let mut bytes = [0; 2048];
        let start = size.saturating_sub(bytes.len() as u64);
        let read = self.errors.read_at(&mut bytes, start).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..read]);
        Vec::from_iter(text.lines().map(str::trim)).join(" ")
    }

    /// Closes the agent's input, which makes it end.
    pub fn hang_up(&self) {
        drop(self.socket.shutdown(Shutdown::Write));
    }

    /// Gives `ssh` some time to end by itself.
    pub fn end(&self, grace: Duration) {
        self.hang_up();
        let mut ssh = locked(&self.ssh);
        let has_ended = || ssh.try_wait()?.context("ssh still runs");
        drop(poll::until(
            Instant::now() + grace,
            Duration::from_millis(10),
            has_ended,
        ));
        drop(ssh.kill());
        drop(ssh.wait());
        drop(self.socket.shutdown(Shutdown::Both));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end(Duration::from_secs(2));
    }
}
