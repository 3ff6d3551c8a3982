//! Parses values as Go's flag parsers do.

use std::net::IpAddr;

use crate::spec::{labels, parse_ports};

pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn integer(text: &str) -> Option<i128> {
    let digits = text
        .strip_prefix(['-', '+'])
        .unwrap_or(text)
        .to_lowercase()
        .replace('_', "");
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)];
    let prefixed = prefixes.iter().find_map(|(prefix, radix)| {
        Some((
            digits
                .strip_prefix(prefix)
                .filter(|rest| !rest.is_empty())?,
            *radix,
        ))
    });
    let (digits, radix) = prefixed.unwrap_or((&digits, 10));
    let number = i128::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with(['-', '+']))?;
    Some(if text.starts_with('-') {
        -number
    } else {
        number
    })
}

/// Parses a Go duration, and returns it in seconds.
pub fn duration(text: &str) -> Option<f64> {
    const UNITS: [(&str, f64); 7] = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("µs", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
    ];
    let is_digit = |letter: char| letter.is_ascii_digit() || letter == '.';
    let (mut rest, mut seconds) = (text.strip_prefix(['-', '+']).unwrap_or(text), 0.0);
    if rest == "0" || rest.is_empty() {
        return rest.parse().ok();
    }
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|letter| !is_digit(letter))?);
        let (unit, tail) = tail.split_at(tail.find(is_digit).unwrap_or(tail.len()));
        seconds += number.parse::<f64>().ok()? * UNITS.iter().find(|(name, _)| *name == unit)?.1;
        rest = tail;
    }
    (seconds < 9.2e9).then_some(if text.starts_with('-') {
        -seconds
    } else {
        seconds
    })
}

/// Describes what a value of the type `kind` looks like, if `text` is not one.
pub fn mismatch(kind: &str, text: &str) -> Option<&'static str> {
    let within =
        |low: i128, high: i128| integer(text).is_some_and(|number| (low..=high).contains(&number));
    let items = || {
        text.split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
    };
    let (fits, wanted) = match kind {
        "bool" | "boolean" => (parse_bool(text).is_some(), "true or false"),
        "int" | "int64" => (within(i64::MIN.into(), i64::MAX.into()), "a whole number"),
        "int32" => (
            within(i32::MIN.into(), i32::MAX.into()),
            "a whole number that fits in 32 bits",
        ),
        "uint" | "uint64" => (within(0, u64::MAX.into()), "a whole number, 0 or more"),
        "uint32" | "Level" => (within(0, u32::MAX.into()), "a whole number, 0 or more"),
        "float" | "float32" | "float64" => (text.parse::<f64>().is_ok(), "a number"),
        "duration" => (
            duration(text).is_some(),
            "a duration such as 90s or 1h30m, in units up to h",
        ),
        "ip" => (
            text.is_empty() || text.trim().parse::<IpAddr>().is_ok(),
            "an IP address",
        ),
        "portRange" | "port-range" => (
            text.is_empty() || parse_ports(text).is_ok(),
            "a range such as 30000-32767",
        ),
        "quantity" => (
            labels::quantity(text.trim_start_matches('-')).is_ok(),
            "a quantity such as 64Ki",
        ),
        "urls" => (
            items().all(|url| url.parse::<url::Url>().is_ok() && url.contains("://")),
            "URLs with a scheme and a port",
        ),
        "mapStringBool" | "colonSeparatedMultimapStringString" => (
            items().all(|item| {
                item.split_once('=')
                    .is_some_and(|(_, on)| parse_bool(on.trim()).is_some())
            }),
            "Name=true or Name=false",
        ),
        _ => return None,
    };
    (!fits).then_some(wanted)
}
