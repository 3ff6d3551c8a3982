//! The host's CA folders below /usr. Where that is read-only, a pod that mounts an absent one never starts.
//! So pods mount a link, which leads to the folder or else to an empty one.

use serde_json::{Value as Json, json};

use super::Feature;
use crate::compile::plan::{Content, MachinePlan};
use crate::format::Template;
use crate::model::{below, layout};
use crate::spec::HostLayout;

pub const FEATURE: Feature = Feature::new("host-cas", edit);

fn links(host: &HostLayout) -> impl Iterator<Item = (&str, String)> {
    let numbered = host.ca_dirs.iter().enumerate();
    numbered
        .filter(|(_, folder)| below(folder, "/usr").is_some())
        .map(|(index, folder)| (&*folder.value, format!("/run/kubebale/host-ca-{index}")))
}

/// What a pod mounts to see a folder of the host.
pub fn host_ca_source(host: &HostLayout, folder: &str) -> String {
    let link = links(host).find(|(own, _)| *own == folder);
    link.map_or_else(|| folder.to_owned(), |(_, link)| link)
}

/// In the node's archive with the pods, so that it also works with a base that was baked earlier.
fn edit(plan: &mut MachinePlan<'_>) {
    let links: Vec<Json> = links(&plan.context.cluster.host)
        .map(|(folder, link)| json!({ "folder": folder, "link": link }))
        .collect();
    if plan.machine.control_plane().is_some() && !links.is_empty() {
        let find = match plan.context.cluster.host.layout.is_usr() {
            true => "test -d",
            false => "mkdir -p",
        };
        let template = Template(include_str!("files/host-cas.conf"));
        plan.put(
            &format!("{}/kubebale-host.service.d/host-cas.conf", layout::UNITS),
            0o644,
            Content::Template(template, json!({ "links": links, "find": find })),
        );
    }
}
