//! `[cloud]`. A provider with its own controller is one file here, and one row in `PROVIDERS`.

pub mod openstack;

use serde_json::Value as Json;

use super::reader::At;
use crate::report::{Invalid, Origin, Sourced};

/// What sets one provider's cloud controller apart.
pub struct Provider {
    pub name: &'static str,
    pub program: &'static str,
    pub check_config: fn(&str) -> Result<(), Invalid>,
    /// The rules of the controller's ClusterRole.
    pub permissions: fn() -> Json,
    /// Whether the provider knows a machine by the first label of its host name.
    pub short_hostname: bool,
}

const PROVIDERS: [&Provider; 1] = [&openstack::PROVIDER];

pub struct Cloud {
    pub origin: Origin,
    /// `None` is `external`: the user brings the controller.
    pub provider: Option<&'static Provider>,
    pub config: Option<Sourced<String>>,
}

impl Cloud {
    pub(super) fn read(at: At<'_>) -> Self {
        let provider = PROVIDERS
            .into_iter()
            .find(|provider| at.get("provider").is(provider.name));
        let config = at.get("config");
        if provider.is_some() && config.present().is_none() && !config.is_rejected() {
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
            config: config.parse_file(checked),
        }
    }
}
