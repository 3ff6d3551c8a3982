//! Adds to a spec's `imports`, and leaves every other byte of its text as it is.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::sys::disk;

/// Returns the text with `path` as its last import, or `None` if `is_same` holds for an import that it has.
pub fn with_import(
    whole: &str,
    path: &str,
    is_same: impl Fn(&str) -> bool,
) -> Result<Option<String>> {
    let (mark, text) = whole.split_at(whole.len() - disk::without_bom(whole.as_bytes()).len());
    // The parser's own message would quote a line, which might hold a secret.
    let table = DeTable::parse(text).ok().context("it is not valid TOML")?;
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let quoted = toml::Value::from(path).to_string();
    let is_it = |item: &Spanned<DeValue<'_>>| item.get_ref().as_str().is_some_and(&is_same);
    let Some(imports) = table.get_ref().get("imports") else {
        return Ok(Some(format!("{mark}{}", with_key(text, &quoted, newline))));
    };
    let span = imports.span();
    let value = match imports.get_ref() {
        DeValue::String(_) if is_it(imports) => return Ok(None),
        DeValue::String(_) => format!("[{}, {quoted}]", &text[span.clone()]),
        DeValue::Array(items) if items.iter().any(is_it) => return Ok(None),
        DeValue::Array(items) if items.iter().all(|item| item.get_ref().is_str()) => {
            let last = items.last().map(|item| item.span());
            let last = last.map(|last| last.start - span.start..last.end - span.start);
            with_item(&text[span.clone()], last, &quoted, newline)
        }
        _ => bail!("its `imports` is not a list of paths"),
    };
    let (before, after) = (&text[..span.start], &text[span.end..]);
    Ok(Some(format!("{mark}{before}{value}{after}")))
}

/// The key goes below the comments that open the file, and above any that belong to what follows.
fn with_key(text: &str, quoted: &str, newline: &str) -> String {
    let is_comment = |line: &&str| line.trim_start().starts_with('#');
    let lines = text.split_inclusive('\n');
    let opening: usize = lines.take_while(is_comment).map(str::len).sum();
    let (before, after) = text.split_at(opening);
    let ends_line = before.is_empty() || before.ends_with('\n');
    let is_spaced = after
        .lines()
        .next()
        .is_none_or(|line| line.trim().is_empty());
    let [above, below] = [ends_line, is_spaced].map(|is_so| if is_so { "" } else { newline });
    format!("{before}{above}imports = [{quoted}]{newline}{below}{after}")
}

/// Appends an item to `list`, which includes its brackets. `last` is the place of its last item.
fn with_item(list: &str, last: Option<Range<usize>>, quoted: &str, newline: &str) -> String {
    let (head, tail) = list.split_at(last.as_ref().map_or(1, |last| last.end));
    let Some(closing_line) = tail.rfind('\n') else {
        let separator = if last.is_some() { ", " } else { "" };
        return format!("{head}{separator}{quoted}{tail}");
    };
    let is_comma = |line: &str| line.trim_start().starts_with(',');
    let (between, closing) = tail.split_at(closing_line + 1);
    let comma = if last.is_none() || between.lines().any(is_comma) {
        ""
    } else {
        ","
    };
    let indent = last.and_then(|last| list[..last.start].rsplit_once('\n'));
    let indent = indent
        .map(|(_, indent)| indent)
        .filter(|it| it.trim().is_empty());
    let indent = indent.unwrap_or("  ");
    let trailing = if is_comma(closing) { "" } else { "," };
    format!("{head}{comma}{between}{indent}{quoted}{trailing}{newline}{closing}")
}
