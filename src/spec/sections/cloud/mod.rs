//! `[cloud]`. A provider with its own controller is one file here, and one row in `PROVIDERS`.

pub mod openstack;
mod provider;

pub use provider::Provider;

use super::reader::At;
use crate::report::{Origin, Sourced};
use crate::spec::tree::shape::Shape::{Choice, File, Table};
use crate::spec::tree::shape::{Key, Scope, names, optional, required};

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
