//! Guesses at the images that a container may start by itself, as operators do, from its arguments, environment and
//! settings. These guesses are only reported: none is fetched, packed or checked by a rule.

use serde_json::Value as Json;

use crate::format::yaml;
use crate::model::ImageRef;

/// A value under such a name is not shown, even if it has an image's shape.
const SECRET_WORDS: [&str; 7] = [
    "pass",
    "secret",
    "token",
    "key",
    "auth",
    "credential",
    "dsn",
];

pub fn in_container(container: &Json) -> Vec<ImageRef> {
    let line = yaml::texts(&container["command"]).chain(yaml::texts(&container["args"]));
    let mut found = scan("", &line.collect::<Vec<_>>().join(" "));
    for variable in yaml::items(&container["env"]) {
        if let (Some(name), Some(value)) = (variable["name"].as_str(), variable["value"].as_str()) {
            found.extend(scan(name, value));
        }
    }
    found
}

/// Guesses at the images in a named value, which may list several.
pub fn in_setting(name: &str, value: &str) -> Vec<ImageRef> {
    let lines = value.lines();
    lines
        .flat_map(|line| scan_word(name, line.trim()))
        .collect()
}

/// Searches the lines like `image: value` in a text that is not valid YAML, such as the template of a pod.
pub fn in_lines(text: &str) -> Vec<ImageRef> {
    let pairs = text.lines().filter_map(|line| line.split_once(": "));
    pairs
        .map(|(name, value)| (name.trim_matches([' ', '\t', '-', '"']), value))
        .filter(|(name, _)| names_an_image(name) && !name.contains([' ', '#']))
        .flat_map(|(name, value)| in_setting(name, value))
        .collect()
}

/// Reads `--name=value`, `--name value` and lists of values. `outer` names those that have no name of their own.
fn scan(outer: &str, text: &str) -> Vec<ImageRef> {
    let mut found = Vec::new();
    let mut flag = None;
    for word in text.split_whitespace() {
        let before = flag.take().unwrap_or(outer);
        match word.rsplit_once('=') {
            None if word.starts_with('-') => flag = Some(word),
            _ if is_secret(before) && !word.starts_with('-') => {}
            _ => found.extend(scan_word(before, word)),
        }
    }
    found
}

fn scan_word<'a>(mut name: &'a str, word: &'a str) -> Vec<ImageRef> {
    let mut found = Vec::new();
    for piece in word.split_inclusive(|letter| "=,;\"'[]{}".contains(letter)) {
        if let Some(key) = piece.strip_suffix('=') {
            name = key;
        } else if !is_secret(name) {
            found.extend(guess(
                name,
                piece.trim_end_matches(|letter| ",;\"'[]{}".contains(letter)),
            ));
        }
        if is_secret(name) {
            break;
        }
    }
    found
}

fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    !names_an_image(&name) && SECRET_WORDS.iter().any(|word| name.contains(word))
}

pub fn names_an_image(name: &str) -> bool {
    let name = name.to_lowercase();
    [
        "image",
        "images",
        "img",
        "imagename",
        "image_name",
        "imageref",
        "imagereference",
    ]
    .iter()
    .any(|end| name.ends_with(end))
        || ["related_image", "operand_image"]
            .iter()
            .any(|start| name.starts_with(start))
}

/// Whether a reference has a tag or a digest.
pub fn has_version(name: &str) -> bool {
    name.rsplit('/').next().is_some_and(|end| end.contains(':'))
}

fn guess(name: &str, value: &str) -> Option<ImageRef> {
    let value = value.strip_prefix("docker://").unwrap_or(value);
    let image: ImageRef = value.parse().ok()?;
    let name = name.to_lowercase();
    let has_version = has_version(value);
    let has_path = value.contains('/');
    let has_registry = value
        .split_once('/')
        .is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
    let is_likely = if names_an_image(&name) {
        has_version || has_registry
    } else if name.contains("image") {
        has_version && has_path
    } else {
        has_version && has_registry
    };
    is_likely.then_some(image)
}
