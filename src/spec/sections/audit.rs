//! `[audit]`.

use serde_json::Value as Json;

use super::documents::{kubeconfig, object};
use super::reader::At;
use crate::model::NodePath;
use crate::report::Sourced;
use crate::spec::tree::Value;
use crate::spec::tree::shape::Shape::{Choice, File, Foreign, Integer, List, Named, Text};
use crate::spec::tree::shape::{Key, Shape, default, names, optional, section};

pub const SECTION: Key = section("audit", &[AUDIT], "The API server's audit log.");

const AUDIT: &[Key] = &[
    default("profile", PROFILE, r#""default""#, "How much is logged."),
    optional(
        "groups",
        Named(&PROFILE),
        "A profile for each group of users, by the group's name. A user in several groups gets the profile that logs most.",
    ),
    optional(
        "rules",
        List(&Foreign),
        "Rules of a Kubernetes audit policy, which go before those of the profile.",
    ),
    optional(
        "policy",
        File,
        "A file with a whole audit policy, used instead of `profile`, `groups` and `rules`.",
    ),
    default(
        "path",
        Text,
        r#""/var/log/kubernetes/audit/audit.log""#,
        "The log file, or `-` for standard output.",
    ),
    default(
        "max-age-days",
        Integer,
        "30",
        "The age in days at which rotated logs are deleted. With 0, age deletes none.",
    ),
    default(
        "max-files",
        Integer,
        "10",
        "How many rotated logs are kept. With 0, all are kept.",
    ),
    default(
        "max-size-mb",
        Integer,
        "200",
        "The size in megabytes at which the log is rotated.",
    ),
    optional(
        "webhook",
        File,
        "A kubeconfig for a service that also receives the events.",
    )
    .sensitive(),
];

const PROFILE: Shape = Choice(&names(&PROFILES));

const PROFILES: [(&str, AuditProfile); 4] = [
    ("default", AuditProfile::Default),
    ("write-request-bodies", AuditProfile::WriteRequestBodies),
    ("all-request-bodies", AuditProfile::AllRequestBodies),
    ("none", AuditProfile::None),
];

/// The profiles are ordered by how much they log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AuditProfile {
    None,
    Default,
    WriteRequestBodies,
    AllRequestBodies,
}

pub enum AuditPolicy {
    Whole(Sourced<Json>),
    Composed {
        profile: Sourced<AuditProfile>,
        groups: Vec<(String, Sourced<AuditProfile>)>,
        rules: Vec<Value>,
    },
}

pub struct Audit {
    pub policy: AuditPolicy,
    /// With `None`, the log goes to standard output.
    pub path: Sourced<Option<NodePath>>,
    pub max_age_days: Sourced<i32>,
    pub max_files: Sourced<i32>,
    pub max_size_mb: Sourced<i32>,
    pub webhook: Option<Sourced<Json>>,
}

impl Audit {
    pub(super) fn read(at: At<'_>) -> Self {
        let profile = |at: At<'_>| at.choice_or(&PROFILES, AuditProfile::Default);
        if let Some(policy) = at.get("policy").present() {
            for part in [at.get("profile"), at.get("groups"), at.get("rules")] {
                if part.is_set_by_user() {
                    at.report.error(
                        "conflict",
                        &[part.key(), policy.key()],
                        "`audit.policy` replaces this setting",
                        "keep either the policy file or this",
                    );
                }
            }
        }
        let composed = || AuditPolicy::Composed {
            profile: profile(at.get("profile")),
            groups: at
                .get("groups")
                .entries()
                .map(|(group, at)| (group.to_string(), profile(at)))
                .collect(),
            rules: at
                .get("rules")
                .items()
                .filter_map(At::value)
                .cloned()
                .collect(),
        };
        let path = at.get("path");
        Self {
            policy: at
                .get("policy")
                .parse_file(|text| object(text, "Policy"))
                .map_or_else(composed, AuditPolicy::Whole),
            path: if path.text().is_some_and(|path| *path == "-") {
                path.origin().of(None)
            } else {
                path.need::<NodePath>().map(Some)
            },
            max_age_days: at.get("max-age-days").number(0..=i32::MAX),
            max_files: at.get("max-files").number(0..=i32::MAX),
            max_size_mb: at.get("max-size-mb").number(1..=i32::MAX),
            webhook: at
                .get("webhook")
                .parse_secret_file(kubeconfig, super::stand_in::kubeconfig),
        }
    }
}
