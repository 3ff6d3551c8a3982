//! The plan of a base output. It holds no node and no key, so nothing made from it can leak one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::Context;
use super::service::Service;
use crate::format::Template;
use crate::model::layout::UNITS;
use crate::model::{FileTree, Layout, Needs, Platform, Version};

pub struct BasePlan<'a> {
    pub version: Version,
    pub platform: Platform,
    pub needs: Option<Needs>,
    pub layout: Layout,
    pub(super) bin_dir: &'a str,
    /// The services that machines of this platform run.
    pub(super) services: Vec<&'static Service>,
    /// The files that kubebale generates, keyed by path.
    pub generated: BTreeMap<String, PublicFile>,
    /// The user's files, keyed by path. They replace generated ones.
    pub user_files: BTreeMap<String, PublicFile>,
    /// An appliance's spec and the files that it names. `compile/bake` adds them once the payload is known.
    pub baked: FileTree,
}

pub struct PublicFile {
    pub content: Public,
    pub mode: u32,
}

/// Content that has no place for a key.
pub enum Public {
    Bytes(Arc<[u8]>),
    Template(Template, Json),
    Toml(Json),
}

impl Public {
    pub fn text(text: &str) -> Self {
        Self::Bytes(text.as_bytes().into())
    }
}

impl<'a> BasePlan<'a> {
    pub(super) fn new(
        context: &Context<'a>,
        platform: Platform,
        services: Vec<&'static Service>,
    ) -> Self {
        let cluster = context.cluster;
        let mut plan = Self {
            version: *cluster.version,
            platform,
            needs: super::needs::of(cluster),
            layout: *cluster.host.layout,
            bin_dir: &cluster.host.bin_dir,
            services: services.clone(),
            generated: BTreeMap::new(),
            user_files: BTreeMap::new(),
            baked: FileTree::default(),
        };
        // An appliance's node has addresses of its own, and a link may never come.
        let network = match cluster.appliance {
            Some(_) => "network.target",
            None => "network-online.target",
        };
        let units: Vec<String> = services
            .into_iter()
            .filter_map(|service| plan.install(service, network))
            .collect();
        plan.start_at_boot(&units);
        plan
    }

    /// Adds a generated file. `path` is its place in the default layout.
    pub(super) fn put(&mut self, path: &str, mode: u32, content: Public) {
        self.generated
            .insert(self.layout.place(path), PublicFile { content, mode });
    }

    /// Adds a service's unit and script. Returns the unit's name, or `None` if the host brings the unit.
    fn install(&mut self, service: &Service, network: &str) -> Option<String> {
        let template = Template(service.unit?);
        let name = format!("{}.service", service.name);
        let program = format!("{}/{}", self.bin_dir, service.name);
        // The CIS benchmark wants the kubelet's unit private.
        let mode = if service.script.is_some() {
            0o644
        } else {
            0o600
        };
        let unit = Public::Template(template, json!({ "program": program, "network": network }));
        self.put(&format!("{UNITS}/{name}"), mode, unit);
        if let Some(script) = service.script {
            self.put(&program, 0o755, Public::text(script));
        }
        Some(name)
    }

    fn start_at_boot(&mut self, units: &[String]) {
        let template = Template(include_str!("features/files/kubebale.target"));
        let target = Public::Template(template, json!({ "services": units }));
        self.put(&format!("{UNITS}/kubebale.target"), 0o644, target);
        // The target is enabled by a drop-in and not by a link, so that an archive holds only plain files.
        let wanted = Public::text("[Unit]\nWants=kubebale.target\n");
        self.put(
            &format!("{UNITS}/multi-user.target.d/kubebale.conf"),
            0o644,
            wanted,
        );
    }

    /// The paths of the base's programs and scripts, without those of the payload.
    pub fn programs(&self) -> impl Iterator<Item = &String> {
        let files = self.generated.iter().chain(&self.user_files);
        files.filter_map(|(path, file)| (file.mode & 0o100 != 0).then_some(path))
    }
}
