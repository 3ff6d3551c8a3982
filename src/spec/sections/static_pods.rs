//! `[static-pods]`.

use super::reader::At;
use super::users;
use crate::format::UserTemplate;
use crate::model::Name;
use crate::report::Sourced;
use crate::spec::tree::shape::Shape::{File, Named, Table};
use crate::spec::tree::shape::{Key, TEXTS, optional, required};

pub const SECTION: Key = optional(
    "static-pods",
    Named(&Table(&[STATIC_POD])),
    "More static pods for each control-plane node.",
);

const STATIC_POD: &[Key] = &[
    required("source", File, "A template of the Pod."),
    optional(
        "kubeconfig-groups",
        TEXTS,
        "Gives the pod a kubeconfig, `/etc/kubernetes/<name>.conf`, for the user `<name>` in these groups.",
    ),
];

pub struct StaticPod {
    pub name: Sourced<Name>,
    pub template: Sourced<UserTemplate>,
    /// A pod that has groups gets a kubeconfig.
    pub groups: Option<Vec<Sourced<String>>>,
}

pub(super) fn static_pods(at: At<'_>) -> Vec<StaticPod> {
    let pod = |(name, at): (Sourced<&str>, At<'_>)| {
        let name = at.accept(name.origin, name.parse());
        let groups = at.get("kubeconfig-groups").present().map(users::groups);
        Some(StaticPod {
            template: at
                .get("source")
                .parse_file(|text| Ok(UserTemplate::new(text.to_owned())))?,
            name: name?,
            groups,
        })
    };
    at.entries().filter_map(pod).collect()
}
