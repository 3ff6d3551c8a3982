//! Renders the user's templates, within limits on steps, output and depth.

use std::io::{self, Write};
use std::ops::{Deref, Range};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};
use regex::{Captures, Regex};
use serde_json::Value as Json;

use super::depth;
use super::template::{environment, shell_word};
use super::unknowns::{self, Guarded};
use crate::model::limits;

const NAME: &str = "template";

/// This character stands in for a `{` that belongs to another language. Unicode reserves it for a program's internal
/// use.
const BRACE: &str = "\u{fdd0}";

const LARGE_STACK: usize = 256 << 20;

/// A template is compiled once, however many nodes render it.
#[derive(Clone)]
pub struct UserTemplate(Arc<Shared>);

struct Shared {
    source: String,
    compiled: OnceLock<Result<Compiled, String>>,
}

struct Compiled {
    environment: Environment<'static>,
    /// The source, with [`BRACE`] in place of each `{` that belongs to another language.
    text: String,
    guarded: Guarded,
    may_go_deep: bool,
}

impl Deref for UserTemplate {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0.source
    }
}

impl UserTemplate {
    pub fn new(source: String) -> Self {
        Self(Arc::new(Shared {
            source,
            compiled: OnceLock::new(),
        }))
    }

    pub fn render(&self, variables: &Json) -> Result<String, String> {
        let compiled = self.0.compiled.get_or_init(|| compile(self));
        let compiled = compiled.as_ref().map_err(String::clone)?;
        let output = on_fitting_stack(compiled.may_go_deep, || compiled.render(variables))?;
        if compiled.text.len() == self.len() {
            Ok(output)
        } else {
            Ok(output.replace(BRACE, "{"))
        }
    }
}

/// Matches the shell's `${#name}`, which would open a Jinja comment.
static SHELL_LENGTH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(#[\w@*]*(?:\[[^\]\n]*\])?\})").expect("a fixed pattern"));

/// Matches an action of a Go template: one that has a word starting with `.` or `$`, or that is just `end`, `else` or a
/// string.
static GO_ACTION: LazyLock<Regex> = LazyLock::new(|| {
    let with_field = r#"(?:(?:[^{}"']|"[^"{}]*")*[\s(])?[.$][^{}]*"#;
    let plain = r#"\s*(?:end|else|"[^"{}]*")\s*-?"#;
    Regex::new(&format!(r"\{{\{{(-?(?:{with_field}|{plain})\}}\}})")).expect("a fixed pattern")
});

fn compile(source: &str) -> Result<Compiled, String> {
    if source.contains(BRACE) {
        return Compiled::new(source.to_owned());
    }
    let text = SHELL_LENGTH.replace_all(source, |found: &Captures<'_>| {
        format!("${BRACE}{}", &found[1])
    });
    // Go's fields are a syntax error in Jinja, so only a template that does not compile can have any.
    Compiled::new(text.to_string()).or_else(|_| {
        let text = GO_ACTION.replace_all(&text, |found: &Captures<'_>| {
            format!("{BRACE}{BRACE}{}", &found[1])
        });
        Compiled::new(text.into_owned())
    })
}

impl Compiled {
    fn new(text: String) -> Result<Self, String> {
        let may_go_deep = depth::may_go_deep(&text, USERS.syntax())?;
        let mut environment = USERS.clone();
        let guarded = on_fitting_stack(may_go_deep, || {
            let guarded = Guarded::new(&text, USERS.syntax())
                .map_err(|error| describe(&error, &text, error.range()))?;
            environment
                .add_template_owned(NAME, guarded.text.clone())
                .map_err(|error| describe_guarded(&error, &text, &guarded))?;
            Ok(guarded)
        })?;
        Ok(Self {
            environment,
            text,
            guarded,
            may_go_deep,
        })
    }

    fn render(&self, variables: &Json) -> Result<String, String> {
        let mut output = Capped(Vec::new());
        let rendered = self.environment.get_template(NAME).and_then(|template| {
            template
                .render_captured_to(Serde(variables), &mut output)
                .map(drop)
        });
        rendered.map_err(|error| describe_guarded(&error, &self.text, &self.guarded))?;
        String::from_utf8(output.0).map_err(|error| error.to_string())
    }
}

fn on_fitting_stack<T: Send>(
    may_go_deep: bool,
    work: impl FnOnce() -> Result<T, String> + Send,
) -> Result<T, String> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if !may_go_deep {
        return work();
    }
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(LARGE_STACK)
            .spawn_scoped(scope, work)
            .map_err(|error| format!("there is no memory to render the template: {error}"))?;
        thread
            .join()
            .map_err(|_| "the template cannot be rendered".to_owned())?
    })
}

static USERS: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = environment(false);
    // Each 64 bytes of a value cost a step too, so this also bounds memory.
    environment.set_fuel(Some(limits::TEMPLATE_STEPS));
    environment.set_recursion_limit(64);
    environment.add_filter("tojson", to_json);
    environment.add_filter("shell_word", to_shell_word);
    unknowns::add_checks(&mut environment);
    environment
});

/// Replaces the built-in `tojson`, which would turn an `if` without `else` into `null`.
fn to_json(value: &Value) -> Result<String, Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let mut json = Capped(Vec::new());
    match serde_json::to_writer(&mut json, value) {
        Ok(()) => Ok(String::from_utf8_lossy(&json.0).into_owned()),
        Err(error) if error.is_io() => Err(ErrorKind::WriteFailure.into()),
        Err(_) => Err(ErrorKind::BadSerialization.into()),
    }
}

fn to_shell_word(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Bool => Ok(shell_word(&value.is_true().to_string())),
        ValueKind::String | ValueKind::Number => Ok(shell_word(&value.to_string())),
        _ => Err(ErrorKind::InvalidOperation.into()),
    }
}

fn describe_guarded(error: &Error, text: &str, guarded: &Guarded) -> String {
    let place = error.range().map(|range| guarded.in_source(range));
    describe(error, text, place)
}

fn describe(error: &Error, text: &str, place: Option<Range<usize>>) -> String {
    let problem = match error.kind() {
        ErrorKind::OutOfFuel => format!("passes the limit of {} steps", limits::TEMPLATE_STEPS),
        ErrorKind::WriteFailure => {
            format!("passes the limit of {} KiB", limits::TEMPLATE_BYTES >> 10)
        }
        kind => {
            let expression = place
                .and_then(|range| text.get(range))
                .filter(|text| text.len() < 80);
            let expression = expression.unwrap_or("…").replace(BRACE, "{");
            format!("fails: {kind} at `{expression}`")
        }
    };
    let line = error.line().unwrap_or(1);
    format!("line {line} of the template {problem}")
}

struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > limits::TEMPLATE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
