use anyhow::{Context, Result, bail};
use serde_json::{Value as Json, json};

use super::console::{Console, table};
use super::spec::{Clock, Spec, SpecArgs};
use crate::compile::plan::{MachinePlan, Pairs, containerd_config};
use crate::model::Component;
use crate::pki::RootId;
use crate::report::{Origin, hide_passwords, suggestion};
use crate::spec::shape::Shape;
use crate::spec::{Audience, Image, Value, keys};

#[derive(clap::Args)]
pub struct Args {
    /// The spec, if it is not the current folder's; then a key, as in network.pods or api-server.args.profiling
    #[arg(value_name = "[SPEC] KEY", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// The node or pool to explain it for [default: the first control-plane node]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Set a key above every layer
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::spec::assignment)]
    set: Vec<String>,
}

/// Who set a value, and to what. They are listed from the lowest to the highest.
type Steps = Vec<(String, String)>;

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let (key, folder) = args.words.split_last().context("name a key")?;
    let spec = SpecArgs {
        spec: folder.first().map_or(".", String::as_str).into(),
        set: args.set.clone(),
        clock: Clock::default(),
    };
    let spec = Spec::load(&spec, Audience::Private, console)?;
    // A spec that a rule refuses can still be explained, but not one that holds stand-ins.
    spec.judge(false)?;
    let locks = spec.locks(spec.project.read_lock()?, RootId::default());
    let context = spec.context(&locks);
    let plan = crate::compile::plan::plan(&context);
    let chosen = |plan: &&MachinePlan<'_>| {
        args.node
            .as_ref()
            .map_or(plan.machine.control_plane().is_some(), |name| {
                *plan.machine.name.value == **name
            })
    };
    let machine = plan
        .machines
        .iter()
        .find(chosen)
        .context("the spec has no such node or pool")?;

    let path = parse_key(key)?;
    let path: Vec<&str> = path.iter().map(String::as_str).collect();
    let (value, steps) = match flag(&spec, machine, &path) {
        Some(explained) => explained,
        None => spec_key(&spec, machine, &path)?,
    };
    let shown = if value.is_null() {
        "is not set".into()
    } else {
        format!("= {value}")
    };
    let text = format!(
        "{key} {shown}\n{}",
        table(
            steps
                .iter()
                .map(|(source, action)| [format!("  {source}"), action.clone()])
        )
    );
    let steps: Json = steps
        .iter()
        .map(|(source, action)| json!({ "source": source, "action": action }))
        .collect();
    let facts = json!({ "key": key, "node": machine.machine.name.to_string(), "value": value, "steps": steps });
    console.verdict(
        true,
        &hide_passwords(&text),
        serde_json::from_str(&hide_passwords(&facts.to_string()))?,
    )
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

/// `COMPONENT.args.FLAG`, or `COMPONENT.FLAG` where that is no key of the spec.
fn flag(spec: &Spec<'_>, plan: &MachinePlan<'_>, path: &[&str]) -> Option<(Json, Steps)> {
    let ([component, "args", name] | [component, name]) = *path else {
        return None;
    };
    let component = Component::CONFIGURABLE
        .into_iter()
        .find(|own| [own.key(), own.program()].contains(&component))?;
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
    let describe = |step: &&crate::compile::plan::Step| {
        (spec.sources.describe(step.origin), step.action.clone())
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
        .map(|value| value.value.into())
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

fn spec_key(spec: &Spec<'_>, plan: &MachinePlan<'_>, path: &[&str]) -> Result<(Json, Steps)> {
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
            format!("set {}", value.to_json()),
        ));
    }
    steps.extend(layer_steps(spec, plan, path));
    Ok((
        written
            .or(computed.as_ref())
            .map(Value::to_json)
            .unwrap_or_default(),
        steps,
    ))
}

/// What is in effect for a key that has no fixed default.
fn computed(plan: &MachinePlan<'_>, path: &[&str]) -> Option<Value> {
    let cluster = plan.context.cluster;
    let process = |key: &str| {
        plan.get(
            Component::CONFIGURABLE
                .into_iter()
                .find(|own| own.key() == key)?,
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
                .find(|own| own.value == item)?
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
                Image::ALL.into_iter().find(|(_, own)| *own == key)?.0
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

fn layer_steps(spec: &Spec<'_>, plan: &MachinePlan<'_>, path: &[&str]) -> Steps {
    let step = |value: &Value, note: String| {
        (
            format!("{}{note}", spec.sources.describe(value.key)),
            format!("set {}", value.to_json()),
        )
    };
    let (files, overrides) = spec
        .layers
        .separate
        .split_at(spec.layers.separate.len() - spec.layers.assignments);
    let applying =
        spec.cluster.overlays.iter().filter(|overlay| {
            overlay.applies_to(plan.machine.platform.role, Some(&plan.machine.name))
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
