//! The ways in which a program may print a secret.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// A shorter text cannot be told from the words and numbers of a log.
const SHORTEST: usize = 4;
/// From this length on, a text is hidden within other words too.
pub const DISTINCT: usize = 8;
/// `base64` prints a line for each piece of this size.
const PIECE: usize = 57;
/// The base64 of a larger value is left to the scrubber's patterns, which saves memory.
const LARGEST_ENCODED: usize = 2048;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A log puts a prefix before each line and cuts long ones, so a value is also sought line by line, and in pieces.
pub fn spellings(value: &str) -> BTreeSet<Vec<u8>> {
    if value.len() < SHORTEST {
        return BTreeSet::new();
    }
    // PEM's first and last lines must stay, since unknown keys are found by them.
    let lines = value.lines().map(str::trim);
    let lines = lines.filter(|line| !line.starts_with("-----"));
    let parts = lines.flat_map(|line| {
        let token = ["Bearer ", "Basic "].map(|scheme| line.strip_prefix(scheme));
        token.into_iter().flatten().chain([line])
    });
    let parts = parts.filter(|part| part.len() >= DISTINCT);
    let whole = (!value.starts_with("-----")).then_some(value);
    let mut all = BTreeSet::new();
    for text in parts.chain(whole) {
        let bytes = text.as_bytes();
        let end = &bytes[bytes.len().saturating_sub(PIECE)..];
        let pieces = bytes.chunks_exact(PIECE);
        // What is left over may be an ordinary word, but in base64 it is a line of its own.
        all.insert(BASE64_STANDARD.encode(pieces.remainder()).into_bytes());
        for piece in pieces.chain([end]) {
            all.insert(piece.to_vec());
            all.extend(quoted(&String::from_utf8_lossy(piece)));
            if value.len() <= LARGEST_ENCODED {
                all.extend(encoded(piece));
            }
        }
    }
    all.retain(|spelling| spelling.len() >= SHORTEST);
    all
}

/// Spells a text as JSON, Go and a shell quote it, and as a log in JSON then quotes that.
fn quoted(text: &str) -> impl Iterator<Item = Vec<u8>> {
    let json = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let once = json(text);
    let by_go = (once.replace('<', r"\u003c").replace('>', r"\u003e")).replace('&', r"\u0026");
    let all = [json(&once), once, by_go, text.replace('\'', r"'\''")];
    all.into_iter().map(String::into_bytes)
}

fn encoded(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let in_url = percent_encode(bytes, RESERVED).to_string();
    let numbers = Vec::from_iter(bytes.iter().map(u8::to_string));
    let mut all = vec![
        in_url.replace("%20", "+"),
        in_url,
        hex::encode(bytes),
        // Go prints a slice of bytes like this.
        numbers.join(" "),
        BASE64_STANDARD.encode(bytes),
        BASE64_STANDARD.encode([bytes, b"\n"].concat()),
    ];
    // Within a longer text the value can start at any of the three bytes of a base64 group. The letters at each end
    // depend on its neighbours.
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], bytes].concat();
        let unaffected = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
            all.extend(
                engine
                    .encode(&shifted)
                    .get(unaffected.clone())
                    .map(str::to_owned),
            );
        }
    }
    all.into_iter().map(String::into_bytes)
}
