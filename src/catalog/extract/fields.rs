//! The fields of a configuration file, from the type metadata that Go keeps for reflection (`internal/abi`).

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::elf::{Elf, number};
use crate::catalog::FieldType;

// These are offsets in the record that Go keeps for a type.
const KIND: usize = 23;
const POINTEE: usize = 48;
const FIELD_SLICE: usize = 56;
const FIELD_ARRAY: u64 = 96;

const POINTER: u8 = 22;
const STRUCT: u8 = 25;

struct Field<'a> {
    name: &'a str,
    /// The field's name in JSON, which is empty for an inlined struct.
    json: Option<&'a str>,
    record: u64,
}

/// Finds the versioned type that has the top-level field `landmark`, and returns its leaf fields by dotted path.
pub fn read(binary: &Path, landmark: &str) -> Result<BTreeMap<String, FieldType>> {
    let elf = Elf::read(binary)?;
    // A named struct's record points to its fields, which follow it at a fixed distance.
    let slices =
        elf.find(|address, word| word.wrapping_sub(address) == FIELD_ARRAY - FIELD_SLICE as u64);
    let found = slices.into_iter().find_map(|slice| {
        let record = slice.checked_sub(FIELD_SLICE as u64)?;
        fields(&elf, record)?
            .iter()
            .find(|field| field.json == Some(landmark))?;
        let mut leaves = BTreeMap::new();
        walk(&elf, record, "", &mut Vec::new(), &mut leaves)?;
        leaves.contains_key("apiVersion").then_some(leaves)
    });
    found.with_context(|| {
        format!(
            "cannot find the configuration's type in {}",
            binary.display()
        )
    })
}

fn walk(
    elf: &Elf,
    record: u64,
    path: &str,
    parents: &mut Vec<u64>,
    leaves: &mut BTreeMap<String, FieldType>,
) -> Option<()> {
    if parents.contains(&record) || parents.len() > 16 {
        leaves.insert(path.into(), FieldType::Any);
        return Some(());
    }
    parents.push(record);
    let leaf = match kind(elf, record)? {
        1 => Some(FieldType::Bool),
        2..=12 => Some(FieldType::Int),
        13 | 14 => Some(FieldType::Float),
        17 | 23 => Some(FieldType::List),
        21 => Some(FieldType::Map),
        24 => Some(FieldType::String),
        POINTER => {
            walk(
                elf,
                number(elf.at(record)?, POINTEE)?,
                path,
                parents,
                leaves,
            )?;
            None
        }
        STRUCT => {
            let fields = fields(elf, record)?;
            let tagged: Vec<_> = fields
                .iter()
                .filter_map(|field| Some((field.json.filter(|json| *json != "-")?, field.record)))
                .collect();
            for (json, record) in &tagged {
                walk(
                    elf,
                    *record,
                    format!("{path}.{json}").trim_matches('.'),
                    parents,
                    leaves,
                )?;
            }
            // A struct without JSON names has a decoder of its own.
            tagged.is_empty().then_some(match fields[..] {
                [
                    Field {
                        name: "Duration", ..
                    },
                ] => FieldType::Duration,
                _ => FieldType::Any,
            })
        }
        _ => Some(FieldType::Any),
    };
    parents.pop();
    leaves.extend(leaf.map(|leaf| (path.into(), leaf)));
    Some(())
}

fn kind(elf: &Elf, record: u64) -> Option<u8> {
    Some(elf.at(record)?.get(KIND)? & 31)
}

fn fields(elf: &Elf, record: u64) -> Option<Vec<Field<'_>>> {
    kind(elf, record).filter(|kind| *kind == STRUCT)?;
    let header = elf.at(record)?;
    let count = usize::try_from(number(header, FIELD_SLICE + 8)?).ok()?;
    let array = elf
        .at(number(header, FIELD_SLICE)?)?
        .get(..count.checked_mul(24)?)?;
    array.chunks(24).map(|entry| field(elf, entry)).collect()
}

fn field<'a>(elf: &'a Elf, entry: &[u8]) -> Option<Field<'a>> {
    const HAS_TAG: u8 = 2;
    let (flags, rest) = elf.at(number(entry, 0)?)?.split_first()?;
    let (name, rest) = counted(rest)?;
    let tag = if flags & HAS_TAG == 0 {
        ""
    } else {
        counted(rest)?.0
    };
    let json = tag
        .split_once("json:\"")
        .and_then(|(_, rest)| rest.split([',', '"']).next());
    Some(Field {
        name,
        json,
        record: number(entry, 8)?,
    })
}

/// Splits off a string whose length precedes it as a varint, and returns it with the remaining bytes.
fn counted(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match bytes {
        [low @ ..128, rest @ ..] => (usize::from(*low), rest),
        [low, high @ ..128, rest @ ..] => (usize::from(low & 127) | usize::from(*high) << 7, rest),
        _ => return None,
    };
    let (text, rest) = rest.split_at_checked(length)?;
    Some((str::from_utf8(text).ok()?, rest))
}
