//! What every command that reads a spec shares: its arguments, and the stages up to `check`.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use super::console::{Console, Reported};
use crate::compile::plan::{self, Context, Plan};
use crate::model::parse_time;
use crate::pki::RootId;
use crate::report::{self, Finding, Report, Severity, Sources};
use crate::spec::{self, Attachments, Audience, Cluster, Layers};
use crate::store::{Lock, Project, SecretPlace, Secrets};

#[derive(clap::Args, Default)]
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
    #[expect(
        clippy::disallowed_methods,
        reason = "the one place that reads the clock"
    )]
    pub fn now(self) -> Timestamp {
        self.at.unwrap_or_else(crate::sys::environment::now)
    }
}

#[derive(clap::Args, Default)]
pub struct SecretArgs {
    /// Where the secret is, if not beside the spec; - is standard input
    #[arg(long, value_name = "PATH", env = "KUBEBALE_SECRET_FILE")]
    pub secret_file: Option<PathBuf>,
}

impl SecretArgs {
    pub fn place(&self, project: &Project) -> SecretPlace {
        project.secret_place(self.secret_file.as_deref())
    }

    pub fn read_for(&self, project: &Project, lock: &Lock, console: &Console) -> Result<Secrets> {
        let place = self.place(project);
        if place.others_can_read() {
            console.warn(format!("others can read {place}: run `chmod 600` on it"));
        }
        place.read_for(lock)
    }
}

/// A spec that has been loaded and resolved. It may hold stand-ins until [`Spec::judge`] has passed it.
pub struct Spec<'a> {
    pub project: Project,
    pub cluster: Cluster,
    pub layers: Layers,
    pub sources: Sources,
    pub report: Report,
    pub now: Timestamp,
    audience: Audience,
    console: &'a Console,
}

/// The lock as it was read, and as it is once it follows the spec.
pub struct Locks {
    pub recorded: Option<Lock>,
    pub current: Lock,
    pub changes: Vec<String>,
}

impl<'a> Spec<'a> {
    pub fn load(args: &SpecArgs, audience: Audience, console: &'a Console) -> Result<Self> {
        let project = Project::existing(&args.spec)?;
        let (mut sources, report) = (Sources::default(), Report::default());
        let layers = spec::load(&project.spec, &args.set, &mut sources, &report)?;
        let cluster = layers.as_ref().and_then(|layers| {
            spec::resolve(layers, &Attachments::new(audience, &report), &report)
        });
        match layers.zip(cluster) {
            Some((layers, cluster)) => Ok(Self {
                project,
                cluster,
                layers,
                sources,
                report,
                now: args.clock.now(),
                audience,
                console,
            }),
            None => Err(refuse(&report.take(), &sources, console)),
        }
    }

    /// Without a lock, a provisional one under `root` lets the spec be planned all the same.
    pub fn locks(&self, recorded: Option<Lock>, root: RootId) -> Locks {
        if let Some(lock) = recorded
            .as_ref()
            .filter(|lock| !lock.is_unused() && *lock.cluster != *self.cluster.name.value)
        {
            let message = format!("the lock belongs to the cluster {:?}", lock.cluster);
            let fix = "every key depends on the name, so put it back; for another cluster, use a new folder or spec file";
            self.report
                .error("lock", &[self.cluster.name.origin], message, fix);
        }
        let mut current = recorded
            .clone()
            .unwrap_or_else(|| Lock::new(&self.cluster, root, self.now));
        let changes = current.follow(&self.cluster, self.now);
        if recorded.as_ref() != Some(&current) {
            current.revision = current.revision.saturating_add(1);
        }
        Locks {
            recorded,
            current,
            changes,
        }
    }

    pub fn context<'b>(&'b self, locks: &'b Locks) -> Context<'b> {
        Context {
            cluster: &self.cluster,
            lock: &locks.current,
            recorded: locks.recorded.as_ref(),
            report: &self.report,
        }
    }

    /// Plans and runs every rule. The findings wait in the report.
    pub fn plan<'b>(&self, context: &'b Context<'b>) -> Plan<'b> {
        let plan = plan::plan(context);
        crate::compile::check::run(&plan, self.now, self.audience);
        plan
    }

    /// Shows the findings, and fails if one is an error, or with `strict` if there is any. Returns the warnings.
    pub fn judge(&self, strict: bool) -> Result<Vec<serde_json::Value>> {
        let findings = self.report.take();
        if findings
            .iter()
            .any(|finding| strict || finding.severity == Severity::Error)
        {
            return Err(refuse(&findings, &self.sources, self.console));
        }
        if !findings.is_empty() && !self.console.json {
            self.console.tell(
                report::to_text(&findings, &self.sources, self.console.has_colour()).trim_end(),
            );
        }
        Ok(report::to_json(&findings, &self.sources))
    }
}

fn refuse(findings: &[Finding], sources: &Sources, console: &Console) -> anyhow::Error {
    let errors = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error)
        .count();
    if !console.json {
        let text = report::to_text(findings, sources, console.has_colour());
        console.tell(format!(
            "{text}refused: {errors} error(s), {} warning(s)",
            findings.len() - errors
        ));
    }
    let printed = console.result(
        "",
        &json!({ "ok": false, "findings": report::to_json(findings, sources) }),
    );
    printed.err().unwrap_or_else(|| Reported.into())
}
