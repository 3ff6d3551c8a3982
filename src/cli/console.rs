//! Results go to standard output, and everything else to standard error.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value as Json, json};

use super::advice::Advice;
use super::printable::printable;
use super::repeats::fold_hosts;
use crate::compile::{Findings, Observer, Refusal, Unit};
use crate::report::Redactor;

/// A failure that the user has been told about already.
#[derive(Debug)]
pub struct Reported;

impl std::fmt::Display for Reported {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("refused")
    }
}

impl std::error::Error for Reported {}

/// What a command found or did. Its fields are its `--json`, and its text is made from them.
pub trait Outcome: serde::Serialize {
    fn text(&self) -> String;

    /// An outcome that advises a command completes it here. Others leave their text alone, since it may quote a user's file.
    fn text_with_advice(&self, _advice: &Advice) -> String {
        self.text()
    }

    /// The exit code is 0 only if this holds.
    fn is_ok(&self) -> bool {
        true
    }

    fn facts(&self) -> Result<Json> {
        let mut facts = serde_json::to_value(self)?;
        facts["ok"] = self.is_ok().into();
        Ok(facts)
    }
}

pub struct Console {
    pub json: bool,
    /// Stars out the secrets in every message.
    pub redactor: Redactor,
    pub advice: Advice,
    bars: MultiProgress,
}

impl Console {
    pub fn new(redactor: Redactor) -> Self {
        Self {
            json: false,
            redactor,
            advice: Advice::default(),
            bars: MultiProgress::new(),
        }
    }

    /// Prints the log's records from now on.
    pub fn show_log(&self) {
        super::logger::install(self.redactor.clone(), self.bars.clone());
    }

    /// Hides the progress bars while `talk` runs.
    pub fn without_bars<T>(&self, talk: impl FnOnce() -> T) -> T {
        self.bars.suspend(talk)
    }

    /// A reader that has gone away, as `head` does, is no failure.
    pub fn print(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        let mut out = io::stdout().lock();
        match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other.context("cannot write to standard output"),
        }
    }

    /// Prints `facts` with `--json`, and otherwise `text`.
    pub fn result(&self, text: &str, facts: &Json) -> Result<()> {
        if self.json {
            self.print(format!("{facts:#}\n"))
        } else {
            self.print(text)
        }
    }

    pub fn show(&self, outcome: &impl Outcome) -> Result<()> {
        self.result(&outcome.text_with_advice(&self.advice), &outcome.facts()?)?;
        if outcome.is_ok() {
            Ok(())
        } else {
            Err(Reported.into())
        }
    }

    pub fn tell(&self, text: impl std::fmt::Display) {
        let text = self.redactor.redact(&text.to_string());
        drop(self.without_bars(|| writeln!(io::stderr(), "{text}")));
    }

    /// Fails unless the user answers yes.
    pub fn confirm(&self, question: &str) -> Result<()> {
        ensure!(
            io::stdin().is_terminal(),
            "nothing was changed: without a terminal to ask on, add --yes"
        );
        self.tell(format!("{question} [y/N]"));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(
            ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
            "nothing was changed"
        );
        Ok(())
    }

    pub fn warn(&self, text: impl std::fmt::Display) {
        self.tell(self.advice.complete(&format!("warning: {text}")));
    }

    pub fn error(&self, text: &str) {
        self.tell(
            self.advice
                .complete(&format!("error: {}", fold_hosts(text))),
        );
    }

    pub fn findings_text(&self, findings: &Findings, advice: &Advice) -> String {
        let findings = findings.with_fixes(|fix| advice.complete(fix));
        findings.to_text(self.has_colour())
    }

    /// Shows an outcome while standard output is taken by a secret.
    pub fn show_aside(&self, outcome: &impl Outcome) -> Result<()> {
        self.tell(outcome.text_with_advice(&self.advice).trim_end());
        ensure!(outcome.is_ok(), Reported);
        Ok(())
    }

    pub fn fail(&self, error: &anyhow::Error) {
        match error.downcast_ref::<Refusal>() {
            Some(_) if self.json => {}
            Some(refusal) => {
                let findings = self.findings_text(&refusal.findings, &self.advice);
                self.tell(format!("{findings}{refusal}"));
            }
            None => self.error(&format!("{error:#}")),
        }
        drop(self.result("", &self.failure_facts(error)));
    }

    pub fn failure_facts(&self, error: &anyhow::Error) -> Json {
        match error.downcast_ref::<Refusal>() {
            Some(refusal) => json!({ "ok": false, "findings": refusal.findings }),
            None => json!({ "ok": false, "error": self.redactor.redact(&format!("{error:#}")) }),
        }
    }

    fn has_colour(&self) -> bool {
        io::stderr().is_terminal() && crate::sys::environment::variable("NO_COLOR").is_none()
    }
}

impl Observer for Console {
    fn note(&self, text: &str) {
        self.tell(self.advice.complete(text));
    }

    fn warning(&self, text: &str) {
        self.warn(text);
    }

    fn findings(&self, findings: &Findings) {
        if !findings.is_empty() && !self.json {
            self.tell(self.findings_text(findings, &self.advice).trim_end());
        }
    }

    /// Long work gets a bar on a terminal, and one line in a log. Short work gets neither.
    fn progress(&self, what: &str, total: u64, unit: Unit) -> ProgressBar {
        let (least, counts, amount) = match unit {
            Unit::Bytes => (
                8 << 20,
                "{bytes}/{total_bytes} {eta}",
                Some(HumanBytes(total).to_string()),
            ),
            Unit::Items => (200, "{pos}/{len} {eta}", Some(total.to_string())),
            Unit::Steps => (1, "{pos}/{len} {elapsed}", None),
        };
        if total < least {
            return ProgressBar::hidden();
        }
        let what = printable(&self.redactor.redact(what));
        if self.bars.is_hidden() {
            if let Some(amount) = amount {
                self.tell(format!("{what} ({amount})"));
            }
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts}"));
        let bar = ProgressBar::new(total)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(what)
            .with_finish(ProgressFinish::AndClear);
        let bar = self.bars.add(bar);
        bar.enable_steady_tick(Duration::from_millis(250));
        bar
    }
}

/// Lays the rows out in aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
            .min(200)
    });
    let line = |row: &[String; N]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
