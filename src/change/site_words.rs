//! Masks the words in which sites differ although they are built alike: their names and their addresses.

use std::collections::BTreeMap;

/// No host name is longer than this.
const LONGEST: usize = 253;

/// Maps each of one site's words to what it names, such as `node`.
pub type Words = BTreeMap<String, &'static str>;

#[derive(Default)]
pub struct SiteWords(BTreeMap<String, String>);

impl SiteWords {
    /// A word that only one version has gets `old` or `new` in its placeholder, since it is a part of the change.
    pub fn of(old: &Words, new: &Words) -> Self {
        let placeholder = |(word, kind): (&String, &&str)| {
            let age = match (old.contains_key(word), new.contains_key(word)) {
                (true, false) => "old ",
                (false, true) => "new ",
                _ => "",
            };
            (word.clone(), format!("<{age}{kind}>"))
        };
        Self(old.iter().chain(new).map(placeholder).collect())
    }

    /// Replaces each whole word of the site by its placeholder, and prefers the longest match.
    pub fn mask(&self, line: &str) -> String {
        let mut masked = String::new();
        let mut rest = line;
        while let Some(first) = rest.chars().next() {
            let ends = rest.char_indices().chain([(rest.len(), ' ')]);
            let known = ends
                .take_while(|(end, _)| *end <= LONGEST)
                .filter(|(_, next)| !next.is_alphanumeric())
                .filter_map(|(end, _)| Some((end, self.0.get(&rest[..end])?.as_str())))
                .last();
            let word = rest.find(|letter: char| !letter.is_alphanumeric());
            let plain = word.unwrap_or(rest.len()).max(first.len_utf8());
            let (length, shown) = known.unwrap_or((plain, &rest[..plain]));
            masked += shown;
            rest = &rest[length..];
        }
        without_history(masked)
    }

    /// Whether a masked line hides a word that the change brings.
    pub fn hides_a_new_word(masked: &str) -> bool {
        masked.contains("<new ")
    }
}

/// Masks the old expiry date and the lock's revision, which differ even between sites that get the same change.
fn without_history(line: String) -> String {
    if let Some((sign @ ("+" | "-"), _)) = line.split_once("REVISION=") {
        return format!("{sign}REVISION=<revision>");
    }
    let parts = line.split_once(" expires: ");
    match parts.and_then(|(name, dates)| Some((name, dates.split_once(" -> ")?.1))) {
        Some((name, new)) => format!("{name} expires: <old date> -> {new}"),
        None => line,
    }
}
