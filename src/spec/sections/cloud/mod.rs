//! `[cloud]`. A provider with its own controller is one file here, and one row in `PROVIDERS`.

pub mod openstack;

use serde_json::Value as Json;

use super::reader::At;
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::load::key::{Key, Scope, names, optional, required};
use crate::spec::load::shape::Shape::{Choice, File, Table};

pub const SECTION: Key = optional("cloud", Table(&[CLOUD]), "An external cloud provider.")
    .scope(Scope::Cluster)
    .in_base();

const CLOUD: &[Key] = &[
    required(
        "provider",
        Choice(&names(&PROVIDERS)),
        "`openstack` installs its cloud controller. With `external`, bring one in `bootstrap.manifests`.",
    ),
    optional(
        "config",
        File,
        "The provider's `cloud.conf`. It becomes the Secret `kube-system/cloud-config`.",
    )
    .sensitive()
    .private(),
];

/// What sets one provider's cloud controller apart.
pub struct Provider {
    pub name: &'static str,
    pub program: &'static str,
    pub check_config: fn(&str) -> Result<(), Invalid>,
    /// Lists the files that the configuration makes the controller open, each with the key that names it.
    pub named_files: fn(&str) -> Vec<(&'static str, String)>,
    /// Returns the rules of the controller's ClusterRole.
    pub permissions: fn() -> Json,
    /// Whether the provider knows a machine by the first label of its host name.
    pub short_hostname: bool,
}

const PROVIDERS: [(&str, Option<&Provider>); 2] = [
    (openstack::PROVIDER.name, Some(&openstack::PROVIDER)),
    ("external", None),
];

pub struct Cloud {
    pub origin: Origin,
    /// With `None`, the provider is `external`, and the user brings the controller.
    pub provider: Option<&'static Provider>,
    pub config: Option<Sourced<String>>,
}

impl Cloud {
    pub(super) fn read(at: At<'_>) -> Self {
        let provider = *at.get("provider").choice_or(&PROVIDERS, None);
        let config = at.get("config");
        if provider.is_some() && config.is_absent() {
            at.get("provider").refuse(
                "this provider needs its configuration",
                "add `config = \"cloud.conf\"`",
            );
        }
        let checked = |text: &str| {
            provider
                .map_or(Ok(()), |provider| (provider.check_config)(text))
                .map(|()| text.to_owned())
        };
        Self {
            origin: at.get("provider").origin(),
            provider,
            config: config.parse_secret_file(checked, super::stand_in::text),
        }
    }
}
