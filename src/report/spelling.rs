//! Finds the name that a misspelt one was meant to be.

/// Returns "did you mean `x`?", if one of `known` is close to `typed`.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(typed, known).map(|name| format!("did you mean `{name}`?"))
}

/// Returns the name in `known` of which `typed` may be a misspelling.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > 100 {
        return None;
    }
    let typed = fold(typed);
    let distances = known
        .into_iter()
        .map(|name| (strsim::osa_distance(&typed, &fold(name)), name));
    let (distance, name) = distances.min()?;
    (distance <= (typed.len() / 4).clamp(1, 4)).then_some(name)
}

/// Returns a name in lower case and without its separators.
pub fn fold(name: &str) -> String {
    name.to_lowercase().replace(['-', '_', ' '], "")
}
