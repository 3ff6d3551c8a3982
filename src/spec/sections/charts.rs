//! `[charts]`: the Helm charts that `fetch` renders.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use url::Url;

use super::image_sets;
use super::reader::At;
use crate::format::yaml;
use crate::model::is_dns_label;
use crate::report::{Invalid, Origin, Sourced, gives_a_secret};
use crate::spec::tree::shape::Shape::{Choice, File, Foreign, List, Named, Table, Text};
use crate::spec::tree::shape::{Key, Scope, default, names, optional, required};
use crate::spec::tree::{Data, Private};

pub const SECTION: Key = optional(
    "charts",
    Named(&Table(&[CHART])),
    "Helm charts, by release name. `fetch` renders and pins them, and they are applied as bootstrap manifests.",
)
.scope(Scope::Cluster);

const CHART: &[Key] = &[
    required(
        "source",
        File,
        "A folder, an archive or its URL, `oci://…`, or a repository's URL with `chart`.",
    ),
    optional("chart", Text, "The chart's name in its repository."),
    optional(
        "version",
        Text,
        "The chart's exact version. A repository needs it, and so does `oci://…` without a digest.",
    ),
    default(
        "namespace",
        Text,
        r#""default""#,
        "The namespace for the chart's objects that name none. kubebale creates it.",
    ),
    optional("values", Foreign, "Values for the chart. They override those in `values-files`.").sensitive(),
    optional(
        "values-files",
        List(&File),
        "YAML files of values for the chart. A later file overrides an earlier one.",
    ),
    optional(
        "api-versions",
        List(&Text),
        "More APIs for `.Capabilities.APIVersions`, as `group/version` or `group/version/Kind`. Helm always gets the APIs of the Kubernetes version, and those of the CRDs in the spec.",
    ),
    optional(
        "image-set",
        Text,
        "The chart's images go into this [image set](../guides/images.md#image-sets), and not into the bases. The set need not be declared.",
    )
    .in_base(),
    default(
        "hooks",
        Choice(&names(&HOOKS)),
        r#""refuse""#,
        "What to do with the chart's Helm hooks. `refuse` makes them an error, `apply` treats the install hooks as plain objects, and `skip` leaves all hooks out.",
    ),
    optional(
        "rendered",
        File,
        "A file with the chart's objects as a JSON list, so that neither Helm, a pin nor the cache is needed. `build` writes this key into an appliance's image.",
    ),
];

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Hooks {
    Refuse,
    Apply,
    Skip,
}

const HOOKS: [(&str, Hooks); 3] = [
    ("refuse", Hooks::Refuse),
    ("apply", Hooks::Apply),
    ("skip", Hooks::Skip),
];

pub enum ChartSource {
    /// A folder or an archive on the build machine.
    Local {
        typed: String,
        path: PathBuf,
    },
    Archive(Url),
    Registry(Url),
    Repository {
        url: Url,
        chart: String,
    },
}

pub struct Chart {
    /// The name of the Helm release.
    pub name: String,
    /// The origin of the key `source`.
    pub origin: Origin,
    pub source: ChartSource,
    /// The name that the chart must have in its `Chart.yaml`.
    pub chart: Option<String>,
    pub version: Option<String>,
    pub namespace: String,
    /// The layers of values as YAML, from the lowest to the highest. They are withheld if one of their files was not
    /// read.
    pub values: Private<Vec<String>>,
    /// The layers that were read, merged as Helm merges them.
    pub known_values: Json,
    pub api_versions: BTreeSet<String>,
    pub hooks: Hooks,
    pub image_set: Option<Sourced<String>>,
    /// The objects from the file in `rendered`, with which Helm is not run.
    pub rendered: Option<Private<Vec<Json>>>,
}

impl Chart {
    /// Returns the file name of a local chart's folder or archive, without its parent folders.
    pub fn local_name(&self) -> Option<String> {
        let ChartSource::Local { typed, .. } = &self.source else {
            return None;
        };
        let name = Path::new(typed).file_name().and_then(|name| name.to_str());
        Some(name.unwrap_or(&self.name).trim().to_owned())
    }

    /// Returns the chart's source and version, as the lock and a diff show them.
    pub fn place(&self) -> String {
        let source = match &self.source {
            ChartSource::Local { typed, .. } => typed.escape_debug().to_string(),
            ChartSource::Archive(url) | ChartSource::Registry(url) => url.to_string(),
            ChartSource::Repository { url, chart } => format!("{url} {chart}"),
        };
        match &self.version {
            Some(version) => format!("{source} {version}"),
            None => source,
        }
    }
}

pub(super) fn charts(at: At<'_>) -> Vec<Chart> {
    /// This is Helm's limit on the name of a release.
    const LONGEST_NAME: usize = 53;
    let mut charts = Vec::new();
    for (name, entry) in at.entries() {
        if !is_dns_label(&name) || name.len() > LONGEST_NAME {
            let why = Invalid::new(
                format!("{:?} cannot name a release", *name),
                format!("use at most {LONGEST_NAME} lower-case letters, digits and `-`"),
            );
            at.report.invalid(name.origin, why);
        }
        charts.extend(chart(&name, entry));
    }
    charts
}

/// Reads one chart. Returns `None` after reporting an error.
fn chart(name: &str, at: At<'_>) -> Option<Chart> {
    let checked = |key: &str, is_valid: fn(&str) -> bool, fix: &str| {
        let text = at.get(key).text()?.trim().to_owned();
        if !is_valid(&text) {
            at.get(key)
                .refuse(format!("{text:?} is not a valid {key}"), fix);
        }
        Some(text)
    };
    let chart = checked(
        "chart",
        is_plain_name,
        "write its name alone, without the repository's",
    );
    let version = checked(
        "version",
        is_exact,
        "write one exact version, such as `1.2.0`",
    );
    let namespace = checked(
        "namespace",
        is_dns_label,
        "use at most 63 lower-case letters, digits and `-`",
    );
    let layers = values(at);
    let known_values = merged(layers.iter().flatten());
    let values = Option::from_iter(layers).map_or(Private::Withheld, Private::Given);
    let api_versions = api_versions(at.get("api-versions"));
    let image_set = at.get("image-set").text();
    let image_set =
        image_set.and_then(|name| at.accept(name.origin, image_sets::check_name(name.trim())));
    let given = at.get("source").value()?;
    let Data::Path(typed, folder) = &given.data else {
        return None;
    };
    if at.get("chart").is_rejected() || at.get("version").is_rejected() {
        return None;
    }
    let source = if typed.contains("://") {
        remote(typed, chart.as_deref(), version.is_some())
    } else {
        Ok(ChartSource::Local {
            typed: typed.clone(),
            path: folder.join(typed),
        })
    };
    Some(Chart {
        name: name.to_owned(),
        origin: given.origin,
        source: at.accept(given.origin, source)?.value,
        chart,
        version,
        namespace: namespace?,
        values,
        known_values,
        api_versions,
        image_set,
        rendered: at.get("rendered").present().map(|_| rendered(at)),
        hooks: at.get("hooks").choice(&HOOKS)?.value,
    })
}

fn rendered(chart: At<'_>) -> Private<Vec<Json>> {
    const FIX: &str = "take out `rendered`, and `fetch` renders the chart";
    for key in ["values", "values-files"] {
        (chart.get(key)).refuse("a chart that is rendered already takes no values", FIX);
    }
    let read = |text: &str| {
        let objects: Option<Vec<Json>> = serde_json::from_str(text).ok();
        let is_object = |it: &Json| it["apiVersion"].is_string() && it["kind"].is_string();
        (objects.filter(|all| all.iter().all(is_object)))
            .ok_or_else(|| Invalid::new("is not a JSON list of objects", FIX))
    };
    let objects = chart.get("rendered").parse_file(read);
    objects.map_or(Private::Withheld, |objects| Private::Given(objects.value))
}

fn api_versions(at: At<'_>) -> BTreeSet<String> {
    let read = |item: At<'_>| {
        let api = item.text()?.trim().to_owned();
        let parts: Vec<&str> = api.split('/').collect();
        let is_version = |part: &&str| {
            let number = part.strip_prefix('v');
            number.is_some_and(|number| number.starts_with(|it: char| it.is_ascii_digit()))
        };
        if parts.len() > 3
            || !parts.iter().all(|it| is_plain_name(it))
            || !parts.iter().any(is_version)
        {
            item.refuse(
                format!("{api:?} names no API"),
                "write `group/version` or `group/version/Kind`, as in `monitoring.coreos.com/v1`",
            );
        }
        Some(api)
    };
    at.items().filter_map(read).collect()
}

fn is_plain_name(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    text.starts_with(|letter: char| letter.is_ascii_alphanumeric()) && text.chars().all(is_plain)
}

fn is_exact(version: &str) -> bool {
    semver::Version::parse(version.strip_prefix('v').unwrap_or(version)).is_ok()
}

fn remote(typed: &str, chart: Option<&str>, has_version: bool) -> Result<ChartSource, Invalid> {
    const FORMS: &str = "write `https://…` or `oci://…`";
    let mut url = Url::parse(typed)
        .map_err(|error| Invalid::new(format!("the source is not a URL: {error}"), FORMS))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(Invalid::new(
            "the source has a login or a query, which the lock would show",
            "use `helm registry login`, or name the file that `helm pull` gives",
        ));
    }
    let path = url.path().trim_end_matches('/').to_owned();
    let has_digest = path.contains("@sha256:");
    let source = match (url.scheme(), chart) {
        ("http" | "https", _) if path.ends_with(".tgz") || path.ends_with(".tar.gz") => {
            return Ok(ChartSource::Archive(url));
        }
        ("http" | "https", Some(chart)) => ChartSource::Repository {
            url,
            chart: chart.to_owned(),
        },
        ("http" | "https", None) => {
            return Err(Invalid::new(
                "a repository holds many charts",
                "add `chart`, with the name of one",
            ));
        }
        ("oci", _) if path.contains(':') && !has_digest => {
            return Err(Invalid::new("the source has a tag", "move it to `version`"));
        }
        ("oci", Some(chart)) if !has_digest && !path.ends_with(&format!("/{chart}")) => {
            url.set_path(&format!("{path}/{chart}"));
            ChartSource::Registry(url)
        }
        ("oci", _) => {
            url.set_path(&path);
            ChartSource::Registry(url)
        }
        (scheme, _) => {
            let problem = format!("a chart cannot come from `{scheme}://`");
            return Err(Invalid::new(problem, FORMS));
        }
    };
    if !has_version && !has_digest {
        return Err(Invalid::new(
            "the latest version of a chart changes",
            "add `version`, such as `1.2.0`",
        ));
    }
    Ok(source)
}

/// Returns each layer of values, with `None` for a file that was not read.
fn values(at: At<'_>) -> Vec<Option<String>> {
    let read = |file: At<'_>| {
        if at.files.passes_over_ignored(file.value()?) {
            return None;
        }
        let (text, is_secret) = file.parse_file(values_text)?.value;
        if is_secret {
            at.files.mark_secret(file.value()?);
        }
        Some(text)
    };
    // Every file is read, so that the error in each is reported.
    let mut texts: Vec<Option<String>> = at.get("values-files").items().map(read).collect();
    texts.push(Some(at.get("values").document().to_json().to_string()));
    texts
}

fn merged<'a>(layers: impl Iterator<Item = &'a String>) -> Json {
    fn cover(lower: &mut Json, upper: Json) {
        match (lower, upper) {
            (Json::Object(lower), Json::Object(upper)) => {
                for (key, value) in upper {
                    cover(lower.entry(key).or_insert(Json::Null), value);
                }
            }
            (lower, upper) => *lower = upper,
        }
    }
    let mut all = Json::Object(Default::default());
    let layers = layers.filter_map(|text| yaml::read_as_kubectl(text).ok());
    for layer in layers.flat_map(|read| read.objects) {
        cover(&mut all, layer);
    }
    all
}

/// Checks a values file. Returns its text, and whether it holds a password or a token.
fn values_text(text: &str) -> Result<(String, bool), Invalid> {
    let read = yaml::read_as_kubectl(text)
        .map_err(|why| Invalid::new(format!("cannot be read: {why}"), "correct it"))?;
    if !read.objects.iter().all(Json::is_object) {
        return Err(Invalid::new(
            "holds no map of values",
            "name the right file",
        ));
    }
    Ok((text.to_owned(), read.objects.iter().any(gives_a_secret)))
}
