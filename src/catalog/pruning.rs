//! Decides which objects stay in the cluster after they have left the bootstrap set.

use serde_json::Value as Json;

use super::kinds::is_spared;
use crate::model::{ObjectName, layout};

pub const IS_OFF: &str = "`bootstrap.prune` is off";

pub fn is_pool_token(object: &Json) -> bool {
    object["kind"] == "Secret" && object["metadata"]["labels"]["kubebale.io/pool"].is_string()
}

/// Returns why an object that has left the set is not deleted. `is_ours` says that kubebale is known to have created
/// it.
pub fn reason_to_stay(
    name: &ObjectName,
    object: &Json,
    prunes: bool,
    is_ours: bool,
) -> Option<&'static str> {
    match object["metadata"]["annotations"][layout::PRUNE_MARK].as_str() {
        // A token that has been superseded must stop working.
        _ if is_pool_token(object) => None,
        // The warning about unenforced policies is untrue once it has left the set.
        _ if name.group == "admissionregistration.k8s.io"
            && name.name == layout::POLICY_WARNING =>
        {
            None
        }
        _ if !prunes => Some(IS_OFF),
        Some(mark) if mark != "true" => Some("it is marked to be kept"),
        None if !is_ours => Some("kubebale may not have created it"),
        None if is_spared(name) => Some("its kind is spared"),
        _ => None,
    }
}
