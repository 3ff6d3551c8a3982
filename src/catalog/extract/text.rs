//! Writes a catalog with one flag, gate or field on each line, so that diffs read well.

use anyhow::Result;
use serde_json::Value as Json;

use crate::catalog::Catalog;

pub fn to_text(catalog: &Catalog) -> Result<String> {
    let mut json = serde_json::to_value(catalog)?;
    json.sort_all_objects();
    Ok(spread(&json, 2, "") + "\n")
}

/// Formats JSON with line breaks in the outer `levels` only.
fn spread(json: &Json, levels: usize, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let (open, lines, close): (_, Vec<_>, _) = match json {
        Json::Object(entries) if levels > 0 => {
            let line = |(key, value): (&String, &Json)| {
                // Flags are grouped by program, so they lie one level deeper.
                let levels = if indent.is_empty() && key == "flags" {
                    levels
                } else {
                    levels - 1
                };
                format!(
                    "{inner}{}: {}",
                    Json::from(key.as_str()),
                    spread(value, levels, &inner)
                )
            };
            ('{', entries.iter().map(line).collect(), '}')
        }
        Json::Array(items) if levels > 0 => (
            '[',
            items.iter().map(|item| format!("{inner}{item}")).collect(),
            ']',
        ),
        _ => return json.to_string(),
    };
    format!("{open}\n{}\n{indent}{close}", lines.join(",\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{BUILT_IN, MINORS};

    #[test]
    fn every_built_in_catalog_parses_and_is_written_back_unchanged() {
        for (minor, text) in MINORS.zip(BUILT_IN) {
            let catalog = Catalog::built_in(minor);
            assert_eq!((catalog.format, catalog.minor), (Catalog::FORMAT, minor));
            assert!(to_text(catalog).unwrap() == text, "1.{minor}");
        }
    }
}
