//! Line formats. Each has a filter that keeps a user's text from becoming syntax.

use std::io::{self, Write};
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value as Json;

use crate::model::limits;

/// The source of a built-in template.
#[derive(Clone, Copy)]
pub struct Template(pub &'static str);

impl Template {
    /// The table `all`, for a script to source.
    pub const SHELL_VARIABLES: Self = Self(
        "{% for name in all %}\n{{ name }}={{ all[name] | string | shell_word }}\n{% endfor %}\n",
    );

    pub fn render(self, variables: &Json) -> anyhow::Result<Vec<u8>> {
        Ok(BUILT_IN.render_str(self.0, Serde(variables))?.into_bytes())
    }
}

fn environment(trim_blocks: bool) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder()
        .keep_trailing_newline(true)
        .trim_blocks(trim_blocks)
        .build();
    environment.set_syntax(syntax.unwrap_or_default());
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment
}

static BUILT_IN: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = environment(true);
    environment.add_filter("unit_value", |text: &str| unit_value(text));
    // Only command lines expand variables.
    environment.add_filter("unit_word", |text: &str| {
        unit_value(&text.replace('$', "$$"))
    });
    environment.add_filter("shell_word", |text: &str| shell_word(text));
    environment
});

/// One word of a systemd setting: systemd.syntax(7), "Quoting".
fn unit_value(text: &str) -> String {
    if !text.is_empty()
        && text
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "-_=/.,:".contains(letter))
    {
        return text.to_owned();
    }
    let escape = |letter: char| match letter {
        '%' => "%%".to_owned(),
        '"' | '\\' => format!("\\{letter}"),
        _ if letter.is_ascii_control() => format!("\\x{:02x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

static USERS: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = environment(false);
    environment.set_fuel(Some(limits::TEMPLATE_STEPS));
    environment.set_recursion_limit(64);
    // The built-in filter would turn a misspelt variable into `null`.
    environment.add_filter("tojson", |value: minijinja::Value| {
        let json = serde_json::to_string(&value)
            .ok()
            .filter(|_| !value.is_undefined());
        json.ok_or(minijinja::Error::from(minijinja::ErrorKind::UndefinedError))
    });
    environment.add_filter("shell_word", |text: &str| shell_word(text));
    environment
});

pub fn render_user_template(source: &str, variables: &Json) -> Result<String, String> {
    let mut output = Capped(Vec::new());
    let rendered = USERS
        .template_from_named_str("template", source)
        .and_then(|template| {
            template
                .render_captured_to(Serde(variables), &mut output)
                .map(drop)
        });
    rendered.map_err(|error| {
        let problem = match error.kind() {
            minijinja::ErrorKind::OutOfFuel => {
                format!("passes the limit of {} steps", limits::TEMPLATE_STEPS)
            }
            minijinja::ErrorKind::WriteFailure => {
                format!("passes the limit of {} KiB", limits::TEMPLATE_BYTES >> 10)
            }
            kind => {
                let expression = error
                    .range()
                    .and_then(|range| source.get(range))
                    .filter(|text| text.len() < 80);
                format!("fails: {kind} at `{}`", expression.unwrap_or("…"))
            }
        };
        format!(
            "line {} of the template {problem}",
            error.line().unwrap_or(1)
        )
    })?;
    String::from_utf8(output.0).map_err(|error| error.to_string())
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
