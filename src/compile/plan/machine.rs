//! The plan of one node or pool, which features edit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value as Json;

use super::content::{Content, File, Fill, KeyRef, Leaf, Owner};
use super::process::{Editor, Mount, Process};
use super::{Context, Files};
use crate::format::yaml;
use crate::model::{Component, Endpoint, Restart, layout};
use crate::pki::{Ca, KeyPair};
use crate::report::Origin;
use crate::spec::{ApiAccess, Image, Machine, Settings, UnitSetting, Value};

pub struct MachinePlan<'a> {
    pub context: Context<'a>,
    pub machine: &'a Machine,
    pub processes: BTreeMap<Component, Process>,
    pub kubelet_config: Value,
    pub kubelet_unit: Vec<UnitSetting>,
    pub kube_proxy_config: Option<Value>,
    pub files: Files,
    /// The paths of generated files that a user's file has replaced, each with the origin of that file.
    pub displaced: Vec<(String, Origin)>,
    /// Files that a service's settings name, so that a change of one restarts it.
    pub(super) named_by: BTreeMap<String, Restart>,
    /// The built-in images that the cluster runs, on this machine or on another.
    pub(super) built_in_images: BTreeSet<Image>,
    /// The feature that is editing the plan.
    pub(super) feature: Origin,
}

impl<'a> MachinePlan<'a> {
    pub(super) fn new(
        context: Context<'a>,
        machine: &'a Machine,
        built_in_images: BTreeSet<Image>,
    ) -> Self {
        Self {
            context,
            machine,
            built_in_images,
            processes: BTreeMap::new(),
            kubelet_config: Value::empty(),
            kubelet_unit: Vec::new(),
            kube_proxy_config: None,
            files: Files::new(),
            displaced: Vec::new(),
            named_by: BTreeMap::new(),
            feature: Origin::Default,
        }
    }

    pub fn settings(&self) -> &'a Settings {
        &self.machine.settings
    }

    pub fn get(&self, component: Component) -> Option<&Process> {
        self.processes.get(&component)
    }

    pub(super) fn run(&mut self, component: Component, image: String) -> Editor<'_> {
        self.processes.entry(component).or_default().image = image;
        self.edit(component)
    }

    pub(super) fn edit(&mut self, component: Component) -> Editor<'_> {
        self.edit_for(component, self.feature)
    }

    pub(super) fn edit_for(&mut self, component: Component, origin: Origin) -> Editor<'_> {
        let origin = if origin == Origin::Default {
            self.feature
        } else {
            origin
        };
        Editor::new(self.processes.get_mut(&component), origin)
    }

    pub(super) fn configure_kubelet(&mut self, fields: &Json) {
        self.kubelet_config
            .cover(&Value::from_json(fields, self.feature));
    }

    pub(super) fn put(&mut self, path: &str, mode: u32, content: Content) -> String {
        self.files.insert(
            path.to_owned(),
            File {
                content,
                mode,
                origin: self.feature,
            },
        );
        path.to_owned()
    }

    /// Puts a key into the PKI folder, readable by others only if it is public.
    pub(super) fn put_key(&mut self, name: &str, key: KeyRef) -> String {
        self.put(
            &layout::pki(name),
            if name.ends_with(".key") { 0o600 } else { 0o644 },
            Content::Key(key),
        )
    }

    /// Puts `<stem>.crt` and `<stem>.key`, and returns their paths.
    pub(super) fn put_leaf(&mut self, stem: &str, leaf: Leaf) -> (String, String) {
        let leaf = Arc::new(leaf);
        let certificate = self.put(
            &format!("{stem}.crt"),
            0o644,
            Content::Key(KeyRef::Certificate(leaf.clone())),
        );
        (
            certificate,
            self.put(
                &format!("{stem}.key"),
                0o600,
                Content::Key(KeyRef::PrivateKey(leaf)),
            ),
        )
    }

    /// Puts a user's certificate and key as `<stem>.crt` and `<stem>.key`, and returns their paths.
    pub(super) fn put_pair(&mut self, stem: &str, pair: Option<&KeyPair>) -> (String, String) {
        let chain = pair.map_or(Content::Withheld, |pair| Content::text(pair.chain_pem()));
        let key = pair.map(|pair| KeyRef::Given(pair.key.clone().into()));
        let certificate = self.put(&format!("{stem}.crt"), 0o644, chain);
        (
            certificate,
            self.put(
                &format!("{stem}.key"),
                0o600,
                key.map_or(Content::Withheld, Content::Key),
            ),
        )
    }

    pub(super) fn put_kubeconfig(&mut self, name: &str, leaf: Leaf, server: &Endpoint) -> String {
        self.put(
            &layout::kubeconfig(name),
            0o600,
            leaf.kubeconfig(&self.context.cluster.name, server),
        )
    }

    /// Gives the API server a configuration file through `flag`.
    pub(super) fn configure_api_server(
        &mut self,
        flag: &str,
        origin: Origin,
        name: &str,
        content: Content,
    ) {
        let path = self.put(&format!("{}/{name}", layout::API_SERVER), 0o600, content);
        self.edit(Component::ApiServer)
            .set_from(flag, origin, path)
            .mount("config", layout::API_SERVER, Mount::Folder);
    }

    /// Adds a file of objects to the bootstrap set. Built-in names start with a number below 50.
    pub(super) fn bootstrap(&mut self, name: &str, mut objects: Vec<Json>, fills: Vec<Fill>) {
        // Pods read the CA once, so each step of a rotation must replace them.
        let lock = self.context.lock;
        let mut roots: Vec<&str> = lock.trusted_roots().map(|root| &*root.id.0).collect();
        // A `next` CA that is named only after the first step must replace them too.
        let moving = lock.rotation.iter();
        let other = moving.filter_map(|rotation| rotation.imported.get(Ca::Kubernetes.name()));
        roots.extend(other.map(String::as_str));
        for template in objects
            .iter_mut()
            .filter_map(|object| object.pointer_mut("/spec/template/metadata"))
        {
            template["annotations"]["kubebale.io/roots"] = roots.join(",").into();
        }
        self.put(
            &format!("{}/{name}.yaml", layout::BOOTSTRAP),
            0o600,
            Content::Objects(objects, fills),
        );
    }

    /// A client certificate of this machine, under the Kubernetes CA.
    pub(super) fn leaf(&self, purpose: &str, common_name: &str) -> Leaf {
        let issued = self.context.lock.issue_time(&self.machine.output());
        let owner = Owner {
            kind: self.machine.kind_name(),
            name: self.machine.name.to_string(),
            issued,
        };
        self.context.leaf(owner, purpose, common_name)
    }

    /// Returns the endpoint at which this machine's components reach the API.
    pub(super) fn server(&self) -> Endpoint {
        let cluster = self.context.cluster;
        match (*cluster.api_access, self.machine.control_plane()) {
            (ApiAccess::PreferLocal(proxy), _) => Endpoint::at([127, 0, 0, 1], *proxy.port),
            (ApiAccess::Direct, Some(node)) => Endpoint::at(node.address(), *cluster.api_port),
            _ => cluster.endpoint.value.clone(),
        }
    }

    /// The planned file that a component sees at `path`.
    pub fn file_seen_by(&self, component: Component, path: &str) -> Option<(&String, &File)> {
        match component.pod() {
            Some(_) => self
                .files
                .get_key_value(&self.get(component)?.host_path(path)?.1),
            None => self.files.get_key_value(path),
        }
    }

    /// The YAML document that a flag names, whether a feature made it or the user did.
    pub fn document(&self, component: Component, flag: &str) -> Option<Value> {
        let (_, file) = self.file_seen_by(component, &self.get(component)?.value(flag)?)?;
        match &file.content {
            Content::Document(document) => Some(document.clone()),
            Content::Objects(objects, _) => Some(Value::from_json(objects.first()?, file.origin)),
            Content::Bytes(_) | Content::UserTemplate(..) => Some(Value::from_json(
                yaml::read(&file.content.user_text()?).ok()?.first()?,
                file.origin,
            )),
            Content::Key(_) | Content::Template(..) | Content::Toml(_) | Content::Withheld => None,
        }
    }
}
