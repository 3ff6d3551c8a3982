//! `[payload]`, as far as it can be known without opening its files.

use std::path::PathBuf;

use super::reader::At;
use crate::model::{Arch, ImageRef, Version};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::Data;
use crate::spec::tree::shape::Shape::{Bool, File, List, Named};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, optional, section};

pub const SECTION: Key = section(
    "payload",
    &[PAYLOAD],
    "Programs and container images that go into the bases.",
)
.scope(Scope::Cluster)
.in_base();

const PAYLOAD: &[Key] = &[
    default(
        "airgap",
        Bool,
        "false",
        "Makes the build fail unless the result holds the kubelet, kubectl and every image in use. `fetch` gets those not given here.",
    ),
    optional(
        "binaries",
        Named(&File),
        "Programs by name, each a path or a URL. `{arch}` and `{version}` in it are replaced by the architecture and the Kubernetes version.",
    ),
    optional(
        "images",
        Named(&List(&File)),
        "OCI or docker archives (paths or glob patterns), or image references to `fetch`.",
    ),
    optional(
        "exclude-images",
        TEXTS,
        "Images to leave out, because objects name them but no node runs them. Spell them as `kubebale images` does. `*` matches any text.",
    ),
    optional(
        "pins",
        File,
        "A file in which `fetch` keeps the pins of several specs. Without it, they are in this spec's lock.",
    ),
];

/// The path of the running kubebale. An appliance's base gets this program, unless the spec names another.
pub const THIS_PROGRAM: &str = "/proc/self/exe";

/// A path or URL in which `{arch}` and `{version}` are still to be replaced.
#[derive(Clone)]
pub struct Pattern {
    text: String,
    pub folder: PathBuf,
}

impl Pattern {
    pub fn url(text: String) -> Self {
        Self {
            text,
            folder: PathBuf::new(),
        }
    }

    pub fn is_url(&self) -> bool {
        self.text.contains("://")
    }

    pub fn expand(&self, arch: Arch, version: Version) -> String {
        self.text
            .replace("{arch}", &arch.to_string())
            .replace("{version}", &version.to_string())
    }
}

pub struct Payload {
    pub airgap: Sourced<bool>,
    pub binaries: Vec<(String, Sourced<Pattern>)>,
    pub images: ImageSources,
    pub pins: Option<Sourced<PathBuf>>,
    excluded: Vec<glob::Pattern>,
}

/// A list of images, as `[payload.images]` and an image set give it.
#[derive(Default)]
pub struct ImageSources {
    pub archives: Vec<Sourced<Pattern>>,
    references: Vec<Sourced<Pattern>>,
}

impl ImageSources {
    pub(super) fn read<'a>(at: At<'a>, items: impl Iterator<Item = At<'a>>) -> Self {
        let mut sources = Self::default();
        for source in items.filter_map(pattern) {
            if source.is_url() {
                let why = Invalid::new(
                    "images are not fetched by URL",
                    "give a reference such as example.com/app:1.2",
                );
                at.report.invalid(source.origin, why);
            } else if Self::is_archive(&source.text) {
                sources.archives.push(source);
            } else {
                let sample = source.expand(Arch::Amd64, Version::default());
                if at
                    .accept(source.origin, sample.parse::<ImageRef>())
                    .is_some()
                {
                    sources.references.push(source);
                }
            }
        }
        sources
    }

    /// Only the spelling tells an archive from a reference, so that the meaning does not depend on which files exist.
    pub fn is_archive(text: &str) -> bool {
        !text.contains([':', '@']) || text.ends_with(".tar")
    }

    pub fn is_empty(&self) -> bool {
        self.archives.is_empty() && self.references.is_empty()
    }

    /// Returns the images that the list names by reference.
    pub fn references(&self, arch: Arch, version: Version) -> Vec<Sourced<ImageRef>> {
        let expand = |reference: &Sourced<Pattern>| {
            let image = reference.expand(arch, version).parse().ok()?;
            Some(reference.origin.of(image))
        };
        self.references.iter().filter_map(expand).collect()
    }
}

impl Payload {
    pub(super) fn read(at: At<'_>, appliance: Option<At<'_>>) -> Self {
        let airgap = at.get("airgap").origin().of(at.get("airgap").truth());
        let mut payload = Self {
            airgap,
            binaries: Vec::new(),
            images: ImageSources::read(
                at,
                at.get("images")
                    .entries()
                    .flat_map(|(_, list)| list.items()),
            ),
            pins: pins_file(at.get("pins")),
            excluded: at
                .get("exclude-images")
                .items()
                .filter_map(exclusion)
                .collect(),
        };
        for (name, source) in at.get("binaries").entries() {
            let plain = name
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "-_.+".contains(letter));
            if !plain || name.starts_with('.') || !(1..=128).contains(&name.len()) {
                let why = Invalid::new(
                    format!("{:?} cannot name a program", *name),
                    "use letters, digits, `-`, `_` and `.`",
                );
                at.report.invalid(name.origin, why);
            }
            payload
                .binaries
                .extend(pattern(source).map(|source| (name.to_string(), source)));
        }
        for name in ["kubelet", "kubectl"].into_iter().filter(|_| *airgap) {
            if !payload.binaries.iter().any(|(given, _)| given == name) {
                let url =
                    format!("https://dl.k8s.io/release/v{{version}}/bin/linux/{{arch}}/{name}");
                payload
                    .binaries
                    .push((name.to_owned(), airgap.origin.of(Pattern::url(url))));
            }
        }
        let is_named = payload.binaries.iter().any(|(name, _)| name == "kubebale");
        if let Some(appliance) = appliance.filter(|_| !is_named) {
            let running = Pattern {
                text: THIS_PROGRAM.into(),
                folder: PathBuf::new(),
            };
            (payload.binaries).push(("kubebale".into(), appliance.key().of(running)));
        }
        payload
    }

    pub fn excludes(&self, image: &ImageRef) -> bool {
        let is_match = |name: String| self.excluded.iter().any(|it| it.matches(&name));
        is_match(image.to_string()) || is_match(image.repository())
    }
}

fn pins_file(at: At<'_>) -> Option<Sourced<PathBuf>> {
    let Data::Path(typed, folder) = &at.value()?.data else {
        return None;
    };
    if typed.trim().is_empty() || typed.ends_with('/') || typed.contains("://") {
        let fix = "write a file's path, such as `../pins.lock`";
        at.refuse("this names no file on this machine", fix);
        return None;
    }
    Some(at.origin().of(folder.join(typed)))
}

fn exclusion(at: At<'_>) -> Option<glob::Pattern> {
    let text = at.text()?;
    let typed = text.trim();
    let spelt = match typed.parse::<ImageRef>() {
        Ok(image) if image.tag.as_deref() == Some("latest") && !typed.contains(":latest") => {
            Ok(image.repository())
        }
        Ok(image) => Ok(image.to_string()),
        Err(_) if typed.contains('*') => Ok(typed.to_owned()),
        Err(why) => Err(why),
    };
    let pattern = spelt.and_then(|spelt| {
        glob::Pattern::new(&spelt).map_err(|_| {
            let fix = "write an image's name, with a single `*` for any text";
            Invalid::new(format!("{typed:?} is not a pattern"), fix)
        })
    });
    Some(at.accept(text.origin, pattern)?.value)
}

pub(super) fn pattern(at: At<'_>) -> Option<Sourced<Pattern>> {
    let Data::Path(text, folder) = &at.value()?.data else {
        return None;
    };
    let pattern = Pattern {
        text: text.clone(),
        folder: folder.clone(),
    };
    let sample = pattern.expand(Arch::Amd64, Version::default());
    let origin: Origin = at.origin();
    let fetchable =
        |url: url::Url| ["http", "https"].contains(&url.scheme()) && url.username().is_empty();
    if sample.contains(['{', '}']) {
        at.refuse(
            format!("{text} has an unknown placeholder"),
            "only {arch} and {version} are replaced",
        );
    } else if pattern.is_url() && !sample.parse().is_ok_and(fetchable) {
        at.refuse(
            "this URL cannot be fetched",
            "use http or https, and no credentials: the lock records the URL",
        );
    } else {
        return Some(origin.of(pattern));
    }
    None
}
