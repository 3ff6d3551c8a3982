//! Finds the images that one object names, and tells those that will run from those that only may.

use serde_json::Value as Json;

use super::mentions;
use super::placement::Placement;
use crate::api::flatten;
use crate::catalog::kinds::{group_and_kind, is_built_in};
use crate::format::yaml;
use crate::model::ImageRef;
use crate::report::Invalid;

/// Words that stand where a webhook or an operator puts the image, as Istio does with `auto`.
const PLACEHOLDERS: [&str; 9] = [
    "auto",
    "changeme",
    "image",
    "injected",
    "none",
    "placeholder",
    "replace-me",
    "replaceme",
    "tbd",
];

/// Below these fields, a custom resource describes other objects and runs nothing.
const MATCHERS: [&str; 14] = [
    "anyPattern",
    "conditions",
    "exclude",
    "match",
    "matchConditions",
    "matchLabels",
    "openAPIV3Schema",
    "pattern",
    "preconditions",
    "selector",
    "status",
    "validate",
    "validations",
    "verifyImages",
];

/// The resources of these groups only judge or watch images.
const WATCHING_GROUPS: [&str; 4] = [
    "constraints.gatekeeper.sh",
    "image.toolkit.fluxcd.io",
    "policy.sigstore.dev",
    "templates.gatekeeper.sh",
];

/// The search follows a document that is embedded in another's text at most this deep.
const MOST_EMBEDDINGS: usize = 3;

#[derive(Default)]
pub struct Found {
    pub uses: Vec<ImageUse>,
    pub guesses: Vec<ImageRef>,
    /// The faults in invalid image names that a pod of a built-in kind gives.
    pub mistakes: Vec<Invalid>,
}

pub struct ImageUse {
    pub image: ImageRef,
    pub always_pulled: bool,
    /// Whether a pod of a built-in kind names the image, with no operator in between.
    pub is_direct: bool,
    /// Where the image's pods may run, according to the nearest enclosing object that says so.
    pub placement: Option<Placement>,
}

/// Describes the part of an object that the search is in.
#[derive(Clone, Copy)]
struct Position {
    /// Whether the object is of a kind that Kubernetes defines, where only containers and volumes name images.
    is_built_in: bool,
    /// Whether these are settings of unknown meaning, where a field called `image` is only a guess.
    is_opaque: bool,
    embeddings: usize,
}

impl Position {
    fn is_direct(self) -> bool {
        self.is_built_in && self.embeddings == 0
    }
}

impl Found {
    pub fn in_object(object: &Json) -> Self {
        let mut found = Self::default();
        found.document(object, 0);
        found
    }

    fn document(&mut self, document: &Json, embeddings: usize) {
        for object in flatten(std::slice::from_ref(document)) {
            let kind = group_and_kind(object);
            let position = Position {
                is_built_in: kind.is_some_and(|(group, _)| is_built_in(group)),
                is_opaque: kind.is_none(),
                embeddings,
            };
            match kind {
                Some(("", "ConfigMap")) => self.settings(&object["data"], position),
                // A schema and a policy for admission describe pods, and start none.
                Some(("apiextensions.k8s.io" | "admissionregistration.k8s.io", _)) => {}
                Some((group, _)) if WATCHING_GROUPS.contains(&group) => {}
                _ => self.value("", object, position),
            }
        }
    }

    /// A ConfigMap's values become an environment, or files.
    fn settings(&mut self, data: &Json, position: Position) {
        for (name, value) in data.as_object().into_iter().flatten() {
            self.text(name, value.as_str().unwrap_or_default(), position);
        }
    }

    fn text(&mut self, name: &str, text: &str, position: Position) {
        let is_document = text.contains(": ") || text.trim_start().starts_with(['{', '[']);
        if !is_document {
            return self.guesses.extend(mentions::in_setting(name, text));
        }
        if position.embeddings < MOST_EMBEDDINGS
            && (text.contains("mage") || text.contains("MAGE"))
            && let Ok(read) = yaml::read_as_kubectl(text)
        {
            for document in &read.objects {
                self.document(document, position.embeddings + 1);
            }
        } else {
            self.guesses.extend(mentions::in_lines(text));
            self.guesses.extend(mentions::in_setting(name, text));
        }
    }

    /// `name` is the field that holds the value, or the list that it is in.
    fn value(&mut self, name: &str, value: &Json, mut position: Position) {
        let fields = match value {
            Json::Object(fields) => fields,
            Json::Array(items) => {
                return items
                    .iter()
                    .for_each(|item| self.value(name, item, position));
            }
            Json::String(text) if !position.is_built_in => return self.text(name, text, position),
            _ => return,
        };
        // A parameter is an input, which may as well name what a pipeline builds.
        let is_parameter = ["parameters", "params"].contains(&name);
        position.is_opaque |= is_parameter;
        self.guesses.extend(mentions::in_container(value));
        if let Some(repository) = value["imageRepository"]
            .as_str()
            .filter(|_| value["imageTag"].is_string())
        {
            let whole = joined(&[], repository, value).unwrap_or_default();
            self.guesses.extend(mentions::in_setting("image", &whole));
        }
        let found_before = self.uses.len();
        let is_container = holds_containers(name, position) && self.container(value, position);
        let is_volume = name == "volumes" && self.volume(&value["image"], position);
        for (field, inner) in fields {
            let is_read = match field.as_str() {
                "image" => is_container || is_volume,
                "args" | "command" | "env" => inner.is_array(),
                "value" => is_parameter,
                _ => false,
            };
            if is_read || MATCHERS.contains(&field.as_str()) {
                continue;
            }
            if field == "annotations" {
                self.annotations(inner);
            } else if field == "value" && inner.is_string() {
                // The name beside it tells an image from a password.
                self.value(value["name"].as_str().unwrap_or(name), inner, position);
            } else if position.is_built_in || !mentions::names_an_image(field) {
                self.value(field, inner, position);
            } else {
                self.image_field(field, inner, value, position);
            }
        }
        for used in self.uses.iter_mut().skip(found_before) {
            used.placement = used.placement.take().or_else(|| Placement::of(value));
        }
    }

    /// Searches the annotations, since injectors take their sidecar's image from one.
    fn annotations(&mut self, annotations: &Json) {
        let all = annotations.as_object().into_iter().flatten();
        for (name, value) in all.filter(|(name, _)| mentions::names_an_image(name)) {
            let text = value.as_str().unwrap_or_default();
            self.guesses.extend(mentions::in_setting(name, text));
        }
    }

    /// Records a container's image, and returns whether it was given whole, as in a pod.
    fn container(&mut self, container: &Json, position: Position) -> bool {
        let name = container["image"].as_str();
        let is_whole = position.is_built_in || tag_beside(container).is_none();
        name.filter(|_| is_whole)
            .map(|name| self.in_pod(name, &container["imagePullPolicy"], position))
            .is_some()
    }

    /// Records the image of an image volume, and returns whether `source` is one.
    fn volume(&mut self, source: &Json, position: Position) -> bool {
        let name = source["reference"].as_str();
        name.map(|name| self.in_pod(name, &source["pullPolicy"], position))
            .is_some()
    }

    fn in_pod(&mut self, name: &str, policy: &Json, position: Position) {
        if PLACEHOLDERS.contains(&name) || (!position.is_direct() && is_to_be_filled_in(name)) {
            return;
        }
        match name.parse::<ImageRef>() {
            Ok(image) => self.uses.push(ImageUse {
                always_pulled: *policy == "Always"
                    || (policy.is_null() && image.tag.as_deref() == Some("latest")),
                is_direct: position.is_direct(),
                placement: None,
                image,
            }),
            Err(why) if position.is_direct() => self.mistakes.push(why),
            // The name is a pattern, or a parameter that an operator fills in.
            Err(_) => {}
        }
    }

    /// Searches a custom resource's field whose name says that it holds images. `parent` is the table that has the
    /// field.
    fn image_field(&mut self, name: &str, value: &Json, parent: &Json, position: Position) {
        match value {
            Json::Array(items) => {
                for item in items {
                    self.image_field(name, item, &Json::Null, position);
                }
            }
            Json::String(text) if mentions::has_version(text) => {
                self.for_operator(name, text, &parent["imagePullPolicy"], position);
            }
            Json::String(text) => {
                match joined(&[&parent["registry"], &parent["repository"]], text, parent) {
                    // Operators differ in how they make a tag of a version.
                    Some(whole) => self.guesses.extend(mentions::in_setting(name, &whole)),
                    None => self.text(name, text, position),
                }
            }
            Json::Object(fields) => match from_parts(value) {
                Some(whole) => {
                    // A bare `name` is as often a machine's image or a part of one, and YAML reads 1.20 as 1.2.
                    let is_bare = value["name"].is_string() && !whole.contains('/');
                    let is_opaque = position.is_opaque || is_bare || value["tag"].is_f64();
                    self.for_operator(
                        name,
                        &whole,
                        &value["pullPolicy"],
                        Position {
                            is_opaque,
                            ..position
                        },
                    );
                }
                None if name.to_lowercase().ends_with("images") && !fields.contains_key("name") => {
                    for (key, inner) in fields {
                        match inner.as_str() {
                            // A registry with a port has the shape of an image with a tag.
                            Some(text) if !text.contains('/') => self.text(key, text, position),
                            _ => self.image_field("image", inner, &Json::Null, position),
                        }
                    }
                }
                None => self.value(name, value, position),
            },
            _ => {}
        }
    }

    fn for_operator(&mut self, field: &str, name: &str, policy: &Json, position: Position) {
        match name.parse::<ImageRef>() {
            _ if is_to_be_filled_in(name) => {}
            Ok(image) if !position.is_opaque => self.uses.push(ImageUse {
                image,
                always_pulled: *policy == "Always",
                is_direct: false,
                placement: None,
            }),
            _ => self.guesses.extend(mentions::in_setting(field, name)),
        }
    }
}

/// Whether a name or a tag is a placeholder, which the program that reads a pod's template will fill in.
fn is_to_be_filled_in(name: &str) -> bool {
    let last = name.rsplit('/').next().unwrap_or(name);
    let (repository, tag) = last.split_once(':').unwrap_or((last, ""));
    let is_mark = |word: &str| word.contains("placeholder") || word.starts_with("your-");
    let is_variable =
        tag.starts_with("__") || ["TAG", "VERSION"].iter().any(|end| tag.ends_with(end));
    (PLACEHOLDERS.contains(&repository) && last == name)
        || is_mark(repository)
        || is_mark(tag)
        || is_variable
}

fn holds_containers(field: &str, position: Position) -> bool {
    ["containers", "initContainers", "ephemeralContainers"].contains(&field)
        || (!position.is_built_in
            && !position.is_opaque
            && (["container", "script", "sidecars", "steps"].contains(&field)
                || field.ends_with("Containers")))
}

/// Reads an image that is written as charts' values do: as a table with a repository, and a tag or a digest.
fn from_parts(table: &Json) -> Option<String> {
    // Kustomize matches by `name`, and replaces the parts that are new.
    if table["newName"].is_string() || !table["newTag"].is_null() {
        let name = table["newName"].as_str().or(table["name"].as_str())?;
        let name = name
            .rsplit_once(':')
            .filter(|_| mentions::has_version(name))
            .map_or(name, |(name, _)| name);
        return joined(&[], name, table);
    }
    let mut texts = ["name", "image", "repository", "repo"]
        .into_iter()
        .filter_map(|field| table[field].as_str())
        .filter(|text| !text.is_empty());
    let (last, repository) = (texts.next()?, texts.next_back().map(Json::from));
    if mentions::has_version(last) && repository.is_none() {
        return Some(with_prefixes(&[&table["registry"]], last));
    }
    joined(
        &[&table["registry"], &repository.unwrap_or_default()],
        last,
        table,
    )
}

/// Joins the parts of a reference. Returns `None` unless `table` has a tag or a digest for the name.
fn joined(prefixes: &[&Json], name: &str, table: &Json) -> Option<String> {
    let whole = with_prefixes(prefixes, name) + &tag_beside(table)?;
    Some(whole).filter(|_| !mentions::has_version(name))
}

fn with_prefixes(prefixes: &[&Json], name: &str) -> String {
    let parts = prefixes.iter().filter_map(|prefix| prefix.as_str());
    let parts = parts.filter(|part| !part.is_empty()).chain([name]);
    let parts: Vec<&str> = parts.map(|part| part.trim_end_matches('/')).collect();
    parts.join("/")
}

/// Returns the table's tag and digest as the end of a reference: `:tag`, `@digest` or both.
fn tag_beside(table: &Json) -> Option<String> {
    let first_of = |fields: &[&str]| {
        fields.iter().find_map(|field| match &table[field] {
            Json::String(text) if !text.is_empty() => Some(text.clone()),
            Json::Number(number) => Some(number.to_string()),
            _ => None,
        })
    };
    let tag =
        first_of(&["tag", "imageTag", "newTag", "version"]).map(|tag| match tag.contains(':') {
            true if !tag.contains('@') => format!("@{tag}"),
            _ => format!(":{tag}"),
        });
    let digest = first_of(&["digest"]).map(|digest| format!("@{digest}"));
    let end: String = tag.into_iter().chain(digest).collect();
    Some(end).filter(|end| !end.is_empty())
}
