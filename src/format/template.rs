//! The built-in templates of line-based files. Each format has a filter that keeps a user's text from becoming syntax.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::Value as Json;

/// The source of a built-in template.
#[derive(Clone, Copy)]
pub struct Template(pub &'static str);

impl Template {
    /// Writes the table `all` as variables for a shell script to source.
    pub const SHELL_VARIABLES: Self = Self(
        "{% for name in all %}\n{{ name }}={{ all[name] | string | shell_word }}\n{% endfor %}\n",
    );

    pub fn render(self, variables: &Json) -> anyhow::Result<Vec<u8>> {
        let compiled = BUILT_IN.get_template(self.0)?;
        Ok(compiled.render(Serde(variables))?.into_bytes())
    }
}

pub(super) fn environment(trim_blocks: bool) -> Environment<'static> {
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
    // A template's source serves as its name, so that each is compiled once for all nodes.
    environment.set_loader(|source| Ok(Some(source.to_owned())));
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.add_filter("unit_value", |text: &str| unit_value(text));
    // systemd expands variables only in command lines, so only their words need `$` escaped.
    environment.add_filter("unit_word", |text: &str| {
        unit_value(&text.replace('$', "$$"))
    });
    environment.add_filter("shell_word", |text: &str| shell_word(text));
    environment
});

/// Quotes one word of a systemd setting, as systemd.syntax(7) describes under "Quoting".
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

pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
