//! YAML as Kubernetes reads it, which is version 1.1.

use anyhow::Result;
use serde_json::Value as Json;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error};

use super::lookalike_fix;
use crate::model::limits;

/// Writes each object as one document.
pub fn write(objects: &[Json]) -> Result<String> {
    let options =
        || serde_saphyr::ser_options! { compact_list_indent: true, prefer_block_scalars: false };
    let documents = objects
        .iter()
        .map(|object| serde_saphyr::to_string_with_options(object, options()));
    Ok(documents.collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

/// Returns the documents that are not empty. An error names a line and never quotes it, since it may hold a key.
pub fn read(text: &str) -> Result<Vec<Json>, String> {
    parse(text, DuplicateKeyPolicy::Error).map_err(|error| describe(&error, text, 0))
}

/// What kubectl finds in a file.
pub struct Applied {
    pub objects: Vec<Json>,
    /// A description of the first key that is given twice. kubectl uses the key's last value.
    pub repeated_key: Option<String>,
}

/// Reads a file as kubectl does, which also accepts a repeated key, and JSON objects one after another.
pub fn read_as_kubectl(text: &str) -> Result<Applied, String> {
    let mut applied = read_leniently(text)?;
    applied.objects.iter_mut().for_each(type_items);
    Ok(applied)
}

/// In a list such as a `NetworkPolicyList`, an item that names neither its kind nor its version has the list's.
fn type_items(list: &mut Json) {
    let kind = list["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"));
    let kind = kind.filter(|kind| !kind.is_empty()).map(Json::from);
    let version = list["apiVersion"].clone();
    let Some(Json::Array(items)) = list.get_mut("items") else {
        return;
    };
    for item in items.iter_mut().filter(|item| item.is_object()) {
        let lacks = |field: &str| item[field].as_str().is_none_or(str::is_empty);
        if let Some(kind) = kind
            .as_ref()
            .filter(|_| lacks("kind") && lacks("apiVersion"))
        {
            item["kind"] = kind.clone();
            item["apiVersion"] = version.clone();
        }
        type_items(item);
    }
}

fn read_leniently(text: &str) -> Result<Applied, String> {
    if let Some(applied) = json_stream(text) {
        return Ok(applied);
    }
    match parse(text, DuplicateKeyPolicy::Error) {
        Ok(objects) => Ok(Applied {
            objects,
            repeated_key: None,
        }),
        Err(error) if is_repeated_key(&error) => Ok(Applied {
            objects: parse(text, DuplicateKeyPolicy::LastWins)
                .map_err(|error| describe(&error, text, 0))?,
            repeated_key: Some(describe(&error, text, 0)),
        }),
        Err(error) => Err(describe(&error, text, 0)),
    }
}

fn json_stream(text: &str) -> Option<Applied> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Json>();
    let mut objects = Vec::new();
    let mut repeated_key = None;
    let mut start = 0;
    while let Some(object) = stream.next() {
        objects.push(object.ok()?);
        let end = stream.byte_offset();
        if repeated_key.is_none()
            && let Err(error) = parse(&text[start..end], DuplicateKeyPolicy::Error)
            && is_repeated_key(&error)
        {
            repeated_key = Some(describe(&error, text, text[..start].matches('\n').count()));
        }
        start = end;
    }
    Some(Applied {
        objects,
        repeated_key,
    })
}

fn parse(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Json>, Box<Error>> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        emit_comments: false,
        with_snippet: false,
        duplicate_keys: duplicate_keys,
        // The size of what aliases expand to is limited, so their number needs no tighter limit.
        budget: serde_saphyr::budget! {
            max_nodes: limits::YAML_VALUES,
            max_events: 2 * limits::YAML_VALUES,
            max_documents: limits::YAML_VALUES,
            max_aliases: limits::YAML_VALUES,
            max_anchors: limits::YAML_VALUES,
            max_merge_keys: limits::YAML_VALUES,
            max_depth: limits::YAML_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
    };
    let mut documents = serde_saphyr::from_multiple_with_options::<Json>(text, options)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn is_repeated_key(error: &Error) -> bool {
    matches!(error.original_error(), Error::DuplicateMappingKey { .. })
}

fn describe(error: &Error, text: &str, lines_before: usize) -> String {
    let place = error
        .location()
        .map(|place| (place.line() + lines_before as u64, place.column()));
    let problem = match error.original_error() {
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("repeats the key {key:?}"),
        Error::DuplicateMappingKey { .. } => "repeats a key".into(),
        Error::UnknownAnchor { .. } => "has an alias without an anchor".into(),
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => format!("nests deeper than the limit of {}", limits::YAML_DEPTH),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "passes the limit on a file's size with its aliases expanded".into()
        }
        _ => match place.and_then(|(line, _)| likely_cause(text, line)) {
            Some(cause) => format!("is not valid YAML, and {cause}"),
            None => "is not valid YAML".into(),
        },
    };
    match place {
        Some((line, column)) => format!("line {line}, column {column} {problem}"),
        None => format!("it {problem}"),
    }
}

/// Looks for a typing or pasting mistake near a syntax error. The parser may stop one line after the mistake.
fn likely_cause(text: &str, stopped_at: u64) -> Option<String> {
    let numbered = (1..=stopped_at).zip(text.lines());
    let mut near = numbered.skip_while(|(number, _)| number + 1 < stopped_at);
    near.find_map(|(number, line)| {
        let words = line.trim_start_matches(' ');
        let cause = if words.starts_with('\t') {
            "is indented with a tab: use spaces".to_owned()
        } else if words.starts_with("```") {
            "is a Markdown fence: remove it".to_owned()
        } else {
            lookalike_fix(line)?
        };
        Some(format!("line {number} {cause}"))
    })
}

/// Returns the items of a JSON array. Any other value has none.
pub fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

pub fn texts(json: &Json) -> impl Iterator<Item = &str> {
    items(json).iter().filter_map(Json::as_str)
}
