//! `kubebale-first-start`, by which a cluster's only control-plane node starts before all its images are imported.
//! With several such nodes, another's scheduler could send a pod at any time, so each imports everything first.

use serde_json::json;

use super::Feature;
use super::etcd::data_folder;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{Content, MachinePlan};
use crate::model::Component::{ControllerManager, Scheduler};
use crate::model::{ImageRef, Stage, below, layout};
use crate::spec::Image;

pub const FEATURE: Feature = Feature::new("first-start", edit).with_service(&SERVICE);

const SERVICE: Service = Service {
    name: layout::FIRST_START,
    stage: Stage::Images,
    runs: Runs::OnControlPlane,
    unit: Some(include_str!("files/kubebale-first-start.service")),
    script: Some(include_str!("files/kubebale-first-start.sh")),
    reads: &[],
    reloads: &[],
};

fn edit(plan: &mut MachinePlan<'_>) {
    let may_join = plan.files.contains_key(layout::ETCD_JOIN_VARIABLES);
    let Some((data, _)) = data_folder(plan).filter(|_| !may_join) else {
        return;
    };
    let variables = json!({ "DATA": data, "IMAGES": first_images(plan).join(" ") });
    let content = Content::shell_variables(variables);
    plan.put(layout::FIRST_START_VARIABLES, 0o644, content);
}

/// The images that must be there before the kubelet starts. An empty list stands for all of them, since the API server
/// may depend on a static pod of the user's, such as a KMS plugin.
fn first_images(plan: &MachinePlan<'_>) -> Vec<String> {
    let mut paths = plan.files.keys();
    if paths.any(|path| below(path, layout::MANIFESTS).is_some()) {
        return Vec::new();
    }
    let processes = plan.processes.iter();
    let first =
        processes.filter(|(component, _)| ![ControllerManager, Scheduler].contains(component));
    let sandbox = plan.context.cluster.images.on_node(Image::Pause);
    let images = first.map(|(_, process)| &process.image).chain([&sandbox]);
    let images = images.filter_map(|image| image.parse::<ImageRef>().ok());
    images.map(|image| image.stored().to_string()).collect()
}
