//! The description of a cloud provider that has a controller of its own.

use serde_json::Value as Json;

use crate::report::Invalid;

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
