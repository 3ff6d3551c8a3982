//! `[files]` and `[static-pods]`.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value as Json;

use super::Feature;
use crate::compile::plan::base::{BasePlan, Public, PublicFile};
use crate::compile::plan::{Content, Context, File, KeyRef, MachinePlan, user_template};
use crate::format::yaml;
use crate::model::{Endpoint, layout};
use crate::report::{Invalid, Origin};
use crate::spec::{Body, StaticPod};

pub const STATIC_PODS: Feature = Feature::new("static-pods", static_pods);
pub const FILES: Feature = Feature::new("files", files).with_base(base_files);

fn base_files(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    let cluster = context.cluster;
    let platform = plan.platform;
    for file in cluster
        .settings_of(platform.role)
        .files
        .iter()
        .filter(|file| file.base)
    {
        let variables = || user_template::base_variables(cluster, platform);
        // A base's files are always read, so only one with a reported fault is left out.
        let Some(bytes) = user_template::body(file, context.report, variables) else {
            continue;
        };
        let content = Public::Bytes(bytes);
        plan.user_files.insert(
            file.path.to_string(),
            PublicFile {
                content,
                mode: file.mode,
            },
        );
    }
}

fn files(plan: &mut MachinePlan<'_>) {
    let variables = LazyCell::new(|| Arc::new(user_template::machine_variables(plan)));
    let mut planned = Vec::new();
    for file in plan.settings().files.iter().filter(|file| !file.base) {
        let bytes = user_template::body(file, plan.context.report, || Json::clone(&variables));
        let content = match (file.body.given(), bytes) {
            (_, None) => Content::Withheld,
            (Some(Body::Template(template)), Some(_)) => {
                Content::UserTemplate(template.value.clone(), Arc::clone(&variables))
            }
            (_, Some(bytes)) => Content::Bytes(bytes),
        };
        planned.push((file, content));
    }
    drop(variables);
    for (file, content) in planned {
        put(plan, &file.path, file.mode, content, file.path.origin);
    }
    refuse_nested_paths(plan);
}

/// No archive can hold a path both as a file and as a folder.
fn refuse_nested_paths(plan: &MachinePlan<'_>) {
    const MANIFESTS: [&str; 2] = ["/etc/kubebale/node.json", "/etc/kubebale/base.json"];
    let own = &plan.settings().files;
    if own.is_empty() {
        return;
    }
    let mut paths = BTreeSet::from([
        layout::KUBELET_CONFIG,
        layout::KUBELET_DROP_IN,
        "/etc/kubernetes/manifests/.",
    ]);
    paths.extend(MANIFESTS);
    paths.extend(own.iter().map(|file| &*file.path.value));
    paths.extend(plan.files.keys().map(String::as_str));
    for file in own {
        let path: &str = &file.path;
        let as_folder = format!("{path}/");
        let next = paths.range::<&str, _>(as_folder.as_str()..).next();
        let inner = next.copied().filter(|next| next.starts_with(&as_folder));
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        let outer = folders.find(|folder| paths.contains(folder));
        let manifest = MANIFESTS.contains(&path).then_some("its own manifest");
        if let Some(other) = outer.or(inner).or(manifest) {
            let problem = format!("{path} is in the way of {other}");
            let why = Invalid::new(problem, "choose another path");
            plan.context.report.invalid(file.path.origin, why);
        }
    }
}

fn put(plan: &mut MachinePlan<'_>, path: &str, mode: u32, content: Content, origin: Origin) {
    if plan
        .files
        .insert(
            path.to_owned(),
            File {
                content,
                mode,
                origin,
            },
        )
        .is_some()
    {
        plan.displaced.push((path.to_owned(), origin));
    }
}

fn static_pods(plan: &mut MachinePlan<'_>) {
    let Some(node) = plan.machine.control_plane() else {
        return;
    };
    for own in &plan.settings().static_pods {
        let Some(mut pod) = render(plan, own) else {
            continue;
        };
        let mut fills = Vec::new();
        if let Some(groups) = &own.groups {
            let leaf = plan
                .leaf(&format!("static-pod-{}", own.name), &own.name)
                .in_groups(groups);
            // Its own server, because such a pod is often what provides the endpoint.
            let (cluster, issued) = (plan.context.cluster, leaf.owner.issued);
            let server = Endpoint::at(node.address(), *cluster.api_port);
            let roots: String = plan
                .context
                .lock
                .trusted_roots()
                .map(|root| root.id.to_string())
                .collect();
            let inputs = format!(
                "{issued} {server} {roots} {} {}",
                leaf.groups.join("\n"),
                leaf.validity.seconds()
            );
            put(
                plan,
                &layout::kubeconfig(&own.name),
                0o600,
                leaf.kubeconfig(&cluster.name, &server),
                own.name.origin,
            );
            if !pod["metadata"]["annotations"].is_object() {
                pod["metadata"]["annotations"] = serde_json::json!({});
            }
            fills.push(
                KeyRef::Checksum(inputs).text_at("/0/metadata/annotations/checksum~1kubeconfig"),
            );
        }
        put(
            plan,
            &layout::static_pod(&own.name),
            0o600,
            Content::Objects(vec![pod], fills),
            own.name.origin,
        );
    }
}

fn render(plan: &MachinePlan<'_>, own: &StaticPod) -> Option<Json> {
    let report = plan.context.report;
    let text = user_template::render(
        &own.template,
        &user_template::machine_variables(plan),
        report,
    )?;
    let is_pod = |pod: &Json| {
        pod["kind"] == "Pod"
            && pod["metadata"]["name"].is_string()
            && !yaml::items(&pod["spec"]["containers"]).is_empty()
    };
    // The kubelet refuses a static pod that refers to API objects.
    let refers = |pod: &Json| {
        let spec = pod["spec"].to_string();
        [
            "serviceAccountName",
            "secretName",
            "configMap",
            "secretKeyRef",
            "configMapKeyRef",
        ]
        .iter()
        .any(|field| spec.contains(&format!("\"{field}\":")))
    };
    let problem = match yaml::read(&text).as_deref() {
        Ok([pod]) if is_pod(pod) && !refers(pod) => return Some(pod.clone()),
        Ok([pod]) if is_pod(pod) => {
            "it uses a service account, Secret or ConfigMap, which a static pod cannot".to_owned()
        }
        Ok(_) => "it is not one Pod with a name and containers".to_owned(),
        Err(why) => why.clone(),
    };
    let message = format!(
        "the static pod {} is wrong once rendered: {problem}",
        own.name
    );
    report.error(
        "template",
        &[own.template.origin],
        message,
        "correct the template; `| tojson` keeps a value as text",
    );
    None
}
