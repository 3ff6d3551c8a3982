//! Finds the keys of Go's map literals of feature gates: a map that has some known gates holds the hidden ones too.

use std::collections::BTreeSet;

use super::elf::Elf;

/// At most this many bytes of code lie between the assignments of two keys of one map.
const GAP: u64 = 1024;

pub fn beside(elf: &Elf, known: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let maps = in_data(elf).into_iter().chain(in_code(elf));
    maps.filter(|keys| keys.iter().filter(|key| known(key)).count() >= 3)
        .flatten()
        .map(String::from)
        .collect()
}

fn name(elf: &Elf, address: u64, length: u64) -> Option<&str> {
    let name = elf.text(
        address,
        Some(length).filter(|length| (3..100).contains(length))?,
    )?;
    (name.starts_with(char::is_uppercase) && name.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .then_some(name)
}

/// Finds the maps in the program's data. A big map of plain values, as up to 1.31, has its keys in an array of
/// (pointer, length).
fn in_data(elf: &Elf) -> Vec<Vec<&str>> {
    let key = |header: u64| name(elf, elf.word(header)?, elf.word(header.checked_add(8)?)?);
    let mut maps = Vec::new();
    let mut end = 0;
    for header in elf
        .find(|_, length| length > 2 && length < 100)
        .into_iter()
        .map(|at| at.saturating_sub(8))
    {
        if header >= end {
            let keys: Vec<_> = (header..u64::MAX).step_by(16).map_while(key).collect();
            end = header.saturating_add(16 * keys.len() as u64);
            maps.push(keys);
        }
    }
    maps
}

/// Finds the other maps, which code fills key by key. On x86-64, each key is passed as `lea rcx, [rip + offset]; mov
/// edi, length`.
fn in_code(elf: &Elf) -> Vec<Vec<&str>> {
    let mut keys = Vec::new();
    for (mut address, mut code) in elf.code() {
        while let [_, rest @ ..] = code {
            if let [0x48, 0x8d, 0x0d, a, b, c, d, 0xbf, length, 0, 0, 0, ..] = *code {
                let text = address
                    .wrapping_add(7)
                    .wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
                keys.extend(name(elf, text, length.into()).map(|key| (address, key)));
            }
            (address, code) = (address.wrapping_add(1), rest);
        }
    }
    let maps = keys.chunk_by(|(one, _), (next, _)| one.abs_diff(*next) <= GAP);
    maps.map(|map| map.iter().map(|(_, key)| *key).collect())
        .collect()
}
