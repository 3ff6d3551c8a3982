//! Sorts the refusals of a dry run into three kinds: verdicts on an object, refusals that the set itself will end, and
//! those of our own webhooks and policies.

use serde_json::Value as Json;

use super::inventory::uid;
use super::plan::{Decisions, Refusal, Write, is_gate};
use super::survey::{DryRun, Survey, Wanted, name_of};
use crate::catalog::kinds::{self, is_built_in, is_crd};
use crate::format::yaml::items;
use crate::model::{ObjectName, layout};
use crate::report::redact;

/// The refusal of an object starts with these words if nothing in the set defines its kind.
pub const NO_KIND: &str = "the API server has no kind for";

/// With these words the API server says that a webhook has given no verdict.
const UNANSWERED: [&str; 2] = ["failed calling webhook", "conversion webhook"];

impl<'a> Decisions<'a> {
    /// `is_new_set` is false if the cluster has had this set last, so that what differs has drifted.
    pub fn of(survey: &'a Survey<'a>, is_new_set: bool) -> Self {
        let mut decisions = Self::unjudged(survey, is_new_set);
        decisions.judge_dry_runs(is_new_set);
        decisions.refuse_the_unread(is_new_set);
        decisions.refuse_to_replace_the_spared();
        decisions
    }

    fn refuse_the_unread(&mut self, is_new_set: bool) {
        for wanted in self.survey.wanted.iter().filter(|_| is_new_set) {
            if let DryRun::Unread(why) = &wanted.dry_run {
                self.refusals.push(Refusal {
                    object: Some(wanted.name()),
                    words: format!("{} cannot be read: {}", wanted.name(), redact(why)),
                    may_pass: true,
                });
            }
        }
    }

    /// An object that pruning spares is not deleted to make room for its replacement either.
    fn refuse_to_replace_the_spared(&mut self) {
        let is_spared = |(wanted, write): &mut (&Wanted<'_>, Write)| {
            let mark = wanted
                .live
                .as_ref()
                .and_then(|live| live["metadata"]["annotations"][layout::PRUNE_MARK].as_str());
            matches!(write, Write::Replace(_))
                && mark.map_or(kinds::is_spared(&wanted.name()), |mark| mark != "true")
        };
        for (wanted, _) in self.writes.extract_if(.., is_spared) {
            let name = wanted.name();
            self.refusals.push(Refusal {
                words: format!(
                    "{name} cannot be changed in place, and is spared from deletion. Make its manifest match it, or annotate it {}=true",
                    layout::PRUNE_MARK
                ),
                object: Some(name),
                may_pass: false,
            });
        }
    }

    fn judge_dry_runs(&mut self, is_new_set: bool) {
        let has_work = is_new_set || !self.writes.is_empty() || !self.deletions.is_empty();
        let writes = self.writes.iter();
        let writes =
            writes.map(|(wanted, _)| (Some(wanted.name()), &wanted.dry_run, Some(*wanted)));
        let deletions = self.deletions.iter();
        let deletions =
            deletions.map(|departed| (Some(name_of(&departed.live)), &departed.dry_run, None));
        let inventory = has_work.then_some((None, &self.survey.inventory_dry_run, None));
        for (object, dry_run, wanted) in Vec::from_iter(writes.chain(deletions).chain(inventory)) {
            let what = object
                .as_ref()
                .map_or("the inventory".into(), ObjectName::to_string);
            let (words, may_pass) = match dry_run {
                DryRun::Refused { status, message } => {
                    let obstacles = self.obstacles_in(message);
                    let may_pass = !obstacles.is_empty()
                        || [409, 429, 503, 504].contains(status)
                        || UNANSWERED.iter().any(|words| message.contains(words))
                        || wanted
                            .is_some_and(|wanted| self.lacks_what_the_set_brings(wanted, *status));
                    self.obstacles.extend(obstacles);
                    let message = wanted.map_or_else(
                        || redact(message),
                        |wanted| wanted.definition.redact(message),
                    );
                    (
                        format!("the API server refuses {what}: {message}"),
                        may_pass,
                    )
                }
                DryRun::UnknownKind => {
                    let version = wanted.and_then(|wanted| wanted.body["apiVersion"].as_str());
                    let version = version.unwrap_or("its version");
                    match object.as_ref() {
                        Some(name) if self.defines(name) || self.will_serve(name, version) => {
                            (format!("{what}: {version} is not served yet"), true)
                        }
                        Some(name) if self.may_be_defined_by_a_pod(name) => (
                            format!("{what}: no manifest defines {version}, though a pod may"),
                            true,
                        ),
                        _ => (format!("{NO_KIND} {what} in {version}"), false),
                    }
                }
                DryRun::NotNeeded | DryRun::Unread(_) | DryRun::Accepted(_) | DryRun::Immutable => {
                    continue;
                }
            };
            self.refusals.push(Refusal {
                object,
                words,
                may_pass,
            });
        }
        self.obstacles.sort_by_key(|gate| uid(gate));
        self.obstacles.dedup_by_key(|gate| uid(gate));
    }

    /// Finds our gates that a refusal names and that must be lifted. A gate's verdict stands, unless the set changes
    /// its rules or prunes it. A gate that does not answer is lifted in any case.
    fn obstacles_in(&self, message: &str) -> Vec<&'a Json> {
        let is_unanswered = message.contains(UNANSWERED[0]);
        let changing = self.writes.iter().filter(|(_, write)| match write {
            Write::Create => false,
            Write::Change(fields) | Write::Replace(fields) => fields
                .iter()
                .any(|field| !field.path.starts_with("metadata.")),
        });
        let failing = self.survey.wanted.iter().filter(|_| is_unanswered);
        let kept = changing.map(|(wanted, _)| *wanted).chain(failing);
        let left = self.staying.iter().map(|(departed, _)| departed);
        let left = left
            .filter(|departed| is_unanswered && departed.is_ours)
            .chain(&self.deletions);
        let ours = kept
            .flat_map(|wanted| &wanted.live)
            .chain(left.map(|departed| &departed.live));
        let is_named = |gate: &&Json| {
            let name = name_of(gate);
            let mut webhooks = items(&gate["webhooks"]).iter();
            let role = if name.kind.ends_with("Binding") {
                "binding"
            } else {
                "Policy"
            };
            is_gate(&name)
                && (message.contains(&format!("{role} '{}'", name.name))
                    || webhooks.any(|hook| message.contains(&format!("webhook {}", hook["name"]))))
        };
        ours.filter(is_named).collect()
    }

    /// A dry run cannot see the namespace, the CRD or the account that the same set is about to write.
    fn lacks_what_the_set_brings(&self, wanted: &Wanted<'_>, status: u16) -> bool {
        let name = wanted.name();
        let others = || self.writes.iter().map(|(other, _)| &other.definition.name);
        let brings_namespace = || {
            others().any(|other| {
                other.is("", "Namespace") && name.namespace.as_ref() == Some(&other.name)
            })
        };
        self.defines(&name)
            || ([403, 404].contains(&status) && brings_namespace())
            || (status == 403 && name.is("", "Pod") && others().any(|other| !other.is("", "Pod")))
    }

    /// Whether the set writes a CRD or an APIService for this kind.
    fn defines(&self, name: &ObjectName) -> bool {
        self.writes.iter().any(|(other, _)| {
            let spec = &other.body["spec"];
            let is_for_kind = is_crd(&other.body) && spec["names"]["kind"] == *name.kind;
            spec["group"] == *name.group && (is_for_kind || other.body["kind"] == "APIService")
        })
    }

    /// The server may take many seconds to serve a CRD that it has just been given.
    fn will_serve(&self, name: &ObjectName, version: &str) -> bool {
        let crds = self
            .survey
            .set
            .objects
            .iter()
            .filter(|other| is_crd(&other.json));
        let specs = crds.map(|crd| &crd.json["spec"]);
        let for_kind = specs
            .filter(|spec| spec["group"] == *name.group && spec["names"]["kind"] == *name.kind);
        let mut versions = for_kind.flat_map(|spec| items(&spec["versions"]));
        versions.any(|served| {
            served["served"] == true && served["name"].as_str() == version.rsplit('/').next()
        })
    }

    /// Some operators install their own CRDs. The built-in manifests, whose numbers are below 50, have none.
    fn may_be_defined_by_a_pod(&self, name: &ObjectName) -> bool {
        let mut all = self.survey.set.objects.iter();
        let has_crd = all
            .clone()
            .any(|other| is_crd(&other.json) && other.json["spec"]["group"] == *name.group);
        let has_operator = all.any(|other| {
            let is_users = other
                .file
                .rsplit('/')
                .next()
                .is_some_and(|file| file >= "50");
            is_users && ["apps", "batch"].contains(&&*other.name.group)
        });
        has_operator && !has_crd && name.group.contains('.') && !is_built_in(&name.group)
    }
}
