//! The `explain` command shows the value of a key or a flag, and each layer or feature that set it.

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::plan::{MachinePlan, Pairs, containerd_config};
use super::{Loaded, Observer, SpecOptions};
use crate::model::Component;
use crate::report::{HIDDEN, Origin, redact, suggestion};
use crate::spec::shape::Shape;
use crate::spec::{Audience, Image, Sensitivity, Value, keys};

pub struct ExplainOptions {
    pub spec: SpecOptions,
    pub key: String,
    /// The node or pool to explain. The default is the first control-plane node.
    pub node: Option<String>,
}

/// The report of `explain`, in which every secret is hidden.
#[derive(Serialize)]
pub struct Explanation {
    pub key: String,
    pub node: String,
    pub value: Option<Json>,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub struct Step {
    pub source: String,
    pub action: String,
}

/// Who set a value, and to what, from the lowest layer to the highest.
type Steps = Vec<(String, String)>;

pub fn explain(options: &ExplainOptions, observer: &dyn Observer) -> Result<Explanation> {
    let spec = Loaded::read(&options.spec, Audience::Private)?;
    // A spec that breaks a rule can still be explained, but not one with a value that was rejected.
    observer.findings(&spec.warnings()?);
    let locks = spec.read_locks()?;
    let plan = spec.plan(&locks);
    let is_chosen = |plan: &&MachinePlan<'_>| match &options.node {
        Some(name) => *plan.machine.name.value == **name,
        None => plan.machine.control_plane().is_some(),
    };
    let machine = plan.machines.iter().find(is_chosen);
    let machine = machine.context("the spec has no such node or pool")?;

    let path = parse_key(&options.key)?;
    let path: Vec<&str> = path.iter().map(String::as_str).collect();
    let (value, steps) = match flag(&spec, machine, &path) {
        Some(explained) => explained,
        None => spec_key(&spec, machine, &path)?,
    };
    let steps = steps.iter().map(|(source, action)| Step {
        source: redact(source),
        action: redact(action),
    });
    Ok(Explanation {
        key: redact(&options.key),
        node: machine.machine.name.to_string(),
        value: Some(value).filter(|value| !value.is_null()),
        steps: steps.collect(),
    })
}

fn parse_key(key: &str) -> Result<Vec<String>> {
    let mut value = toml::Value::Table(
        format!("{key} = 0")
            .parse()
            .ok()
            .with_context(|| format!("{key} is not a dotted TOML key"))?,
    );
    let mut path = Vec::new();
    while let Some((name, inner)) = value
        .as_table()
        .and_then(|table| table.clone().into_iter().next())
    {
        path.push(name);
        value = inner;
    }
    Ok(path)
}

fn at<'a>(tree: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(tree, |value, name| value.get(name))
}

fn shown(path: &[&str], value: &Value) -> Json {
    Sensitivity::at(path).shown(&value.to_json())
}

/// Explains a flag, which is written `COMPONENT.args.FLAG`, or `COMPONENT.FLAG` if that is no key of the spec.
fn flag(spec: &Loaded, plan: &MachinePlan<'_>, path: &[&str]) -> Option<(Json, Steps)> {
    let ([component, "args", name] | [component, name]) = *path else {
        return None;
    };
    let component = Component::CONFIGURABLE
        .into_iter()
        .find(|known| [known.key(), known.program()].contains(&component))?;
    let (process, flag) = (plan.get(component)?, name.trim_start_matches('-'));
    let known = spec
        .cluster
        .catalog
        .flags
        .get(component.program())
        .is_some_and(|flags| flags.contains_key(flag));
    let history: Vec<_> = process
        .history
        .iter()
        .filter(|step| step.flag == flag)
        .collect();
    let is_key = path.len() == 2 && name != "feature-gates" && shape_at(path).is_ok();
    if is_key || (history.is_empty() && !known) {
        return None;
    }
    let sensitivity = Sensitivity::at(&[component.key(), "args", flag]);
    let describe = |step: &&super::plan::Step| {
        let action = match step.action.split_once(' ') {
            Some((verb, value)) if sensitivity.shown(&value.into()) == HIDDEN => {
                format!("{verb} {HIDDEN}")
            }
            _ => step.action.clone(),
        };
        (spec.sources.describe(step.origin), action)
    };
    let mut steps: Steps = history
        .iter()
        .filter(|step| step.origin.span().is_none())
        .map(describe)
        .collect();
    let mut layers = layer_steps(spec, plan, &[component.key(), "args", flag]);
    // The highest layer is in the history already.
    layers.pop();
    steps.extend(
        layers.into_iter().chain(
            history
                .iter()
                .filter(|step| step.origin.span().is_some())
                .map(describe),
        ),
    );
    let values: Vec<Json> = process
        .flags
        .get(flag)
        .iter()
        .flat_map(|flag| flag.occurrences())
        .map(|value| sensitivity.shown(&value.value.into()))
        .collect();
    Some((
        if values.len() > 1 {
            values.into()
        } else {
            values.into_iter().next().into()
        },
        steps,
    ))
}

fn spec_key(spec: &Loaded, plan: &MachinePlan<'_>, path: &[&str]) -> Result<(Json, Steps)> {
    let default = shape_at(path)?;
    let planned = match path {
        ["kubelet", "config", field @ ..] => at(&plan.kubelet_config, field),
        ["kube-proxy", "config", field @ ..] => plan
            .kube_proxy_config
            .as_ref()
            .and_then(|config| at(config, field)),
        _ => None,
    };
    let written = planned
        .or(at(&plan.settings().tree, path))
        .or(at(&spec.cluster.tree, path));
    let computed = computed(plan, path).filter(|_| written.is_none());
    let mut steps: Steps = default
        .map(|json| ("default".to_owned(), format!("set {json}")))
        .into_iter()
        .collect();
    if let Some(value) = planned
        .filter(|value| matches!(value.origin, Origin::Feature(_)))
        .or(computed.as_ref())
    {
        steps.push((
            spec.sources.describe(value.origin),
            format!("set {}", shown(path, value)),
        ));
    }
    steps.extend(layer_steps(spec, plan, path));
    Ok((
        written
            .or(computed.as_ref())
            .map_or(Json::Null, |value| shown(path, value)),
        steps,
    ))
}

/// Works out the value in effect for a key that has no fixed default.
fn computed(plan: &MachinePlan<'_>, path: &[&str]) -> Option<Value> {
    let cluster = plan.context.cluster;
    let process = |key: &str| {
        plan.get(
            Component::CONFIGURABLE
                .into_iter()
                .find(|known| known.key() == key)?,
        )
    };
    let pair = |pairs: &Pairs, name: &str| {
        pairs
            .get(name)
            .map(|value| value.origin.of(json!(value.value)))
    };
    let listed = |key: &str, flag: &str, item: &str, on: bool| {
        Some(
            process(key)?
                .items(flag)
                .find(|listed| listed.value == item)?
                .origin
                .of(json!(on)),
        )
    };
    let fixed = |json: Json| Some(Origin::Default.of(json));
    let found = match *path {
        ["cluster", "endpoint"] => {
            fixed(json!(cluster.endpoint.url().trim_start_matches("https://")))
        }
        ["etcd", "founders"] => fixed(json!(plan.context.lock.etcd.as_ref()?.founders)),
        ["images", key] => {
            fixed(json!(cluster.images.on_node(
                Image::ALL.into_iter().find(|(_, name)| *name == key)?.0
            )))
        }
        ["api-server", "anonymous"] => {
            let config = plan.document(Component::ApiServer, "authentication-config");
            fixed(json!(
                if config.is_some_and(|config| config.get("anonymous").is_some()) {
                    "health"
                } else {
                    "all"
                }
            ))
        }
        ["tls", "ciphers"] => fixed(
            process("api-server")?
                .items("tls-cipher-suites")
                .map(|name| name.value)
                .collect(),
        ),
        ["tls", "min-version"] => Some(
            process("api-server")?
                .value("tls-min-version")?
                .map(Json::from),
        ),
        ["api-server", "admission", "plugins", name] => {
            listed("api-server", "enable-admission-plugins", name, true)
        }
        [key, "feature-gates", name] => [true, false]
            .into_iter()
            .find_map(|on| listed(key, "feature-gates", &format!("{name}={on}"), on)),
        [key, "resources", "requests", name] => pair(&process(key)?.requests, name),
        [key, "env", name] => pair(&process(key)?.env, name),
        ["containerd", "config", ref field @ ..] => {
            return at(
                &containerd_config(cluster, plan.settings().containerd.as_ref()?),
                field,
            )
            .cloned();
        }
        _ => None,
    }?;
    Some(Value::from_json(&found, found.origin))
}

/// Checks a key against the table of keys, and gives its default.
fn shape_at(path: &[&str]) -> Result<Option<&'static str>> {
    let (mut shape, mut default) = (keys::SPEC, None);
    for name in path {
        (shape, default) = match (shape, shape.keys().find(|key| key.name == *name)) {
            (_, Some(key)) => (
                key.shape,
                if let crate::spec::shape::Presence::Default(json) = key.presence {
                    Some(json)
                } else {
                    None
                },
            ),
            (Shape::Named(entry) | Shape::Switches(entry), _) => (*entry, None),
            (Shape::Foreign, _) => (shape, None),
            _ => bail!(
                "there is no key or flag `{name}` here. {}",
                suggestion(name, shape.keys().map(|key| key.name)).unwrap_or_default()
            ),
        };
    }
    Ok(default)
}

fn layer_steps(spec: &Loaded, plan: &MachinePlan<'_>, path: &[&str]) -> Steps {
    let step = |value: &Value, note: String| {
        (
            format!("{}{note}", spec.sources.describe(value.key)),
            format!("set {}", shown(path, value)),
        )
    };
    let (files, overrides) = spec
        .layers
        .separate
        .split_at(spec.layers.separate.len() - spec.layers.assignments);
    let applying = spec.cluster.overlays.iter().filter(|overlay| {
        overlay
            .when
            .holds_for(plan.machine.platform.role, Some(&plan.machine.name))
    });
    let overlays = applying.flat_map(|overlay| {
        let path = [&["overlays", &overlay.name], path].concat();
        spec.layers.separate.iter().filter_map(move |layer| {
            Some(step(
                at(layer, &path)?,
                format!(" (overlay {})", overlay.name),
            ))
        })
    });
    let plain = |layer: &Value| Some(step(at(layer, path)?, String::new()));
    files
        .iter()
        .filter_map(plain)
        .chain(overlays)
        .chain(overrides.iter().filter_map(plain))
        .collect()
}
