//! Decides from a survey alone what becomes of each object.

use serde_json::Value as Json;

use super::inventory::uid;
use super::managers::drops_a_field;
use super::set::{Pruning, Set};
use super::survey::{Departed, DryRun, Survey, Wanted, is_ending, name_of};
use crate::catalog::immutable;
use crate::catalog::kinds;
use crate::catalog::pruning::{is_pool_token, reason_to_stay};
use crate::change::fields::{self, FieldChange};
use crate::model::ObjectName;

const ADMISSION: &str = "admissionregistration.k8s.io";

pub struct Decisions<'a> {
    pub survey: &'a Survey<'a>,
    /// The set's objects that need a write, in its order.
    pub writes: Vec<(&'a Wanted<'a>, Write)>,
    pub deletions: Vec<&'a Departed>,
    /// The objects that have left the set and are not deleted, each with the reason.
    pub staying: Vec<(&'a Departed, &'static str)>,
    /// Our own webhooks and policies that refuse the writes which would mend or replace them.
    pub obstacles: Vec<&'a Json>,
    pub refusals: Vec<Refusal>,
}

pub enum Write {
    Create,
    Change(Vec<FieldChange>),
    Replace(Vec<FieldChange>),
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub object: Option<ObjectName>,
    pub words: String,
    /// Whether time, or something that the set brings, may end the refusal. It is then no verdict on the object.
    pub may_pass: bool,
}

/// Whether the object is a gate: an admission webhook or policy, which can refuse the writes of other objects.
pub fn is_gate(name: &ObjectName) -> bool {
    name.group == ADMISSION
}

/// The object without what the server and the controllers keep up by themselves.
pub fn without_server_fields(object: &Json) -> Json {
    let mut object = object.clone();
    for (place, key) in [
        ("", "status"),
        ("/metadata", "managedFields"),
        ("/metadata", "resourceVersion"),
        ("/metadata", "generation"),
        ("/metadata/annotations", "deployment.kubernetes.io/revision"),
        (
            "/metadata/annotations",
            "deprecated.daemonset.template.generation",
        ),
    ] {
        if let Some(fields) = object.pointer_mut(place).and_then(Json::as_object_mut) {
            fields.remove(key);
        }
    }
    object
}

/// The part of a live object that a manifest speaks of. It stands in for the server's own comparison.
fn projection(live: &Json, wanted: &Json) -> Json {
    match (live, wanted) {
        (Json::Object(_), Json::Object(fields)) => {
            let fields = fields.iter();
            Json::from_iter(fields.map(|(key, value)| (key.clone(), projection(&live[key], value))))
        }
        (Json::Array(live), Json::Array(wanted)) if live.len() == wanted.len() => Json::from_iter(
            live.iter()
                .zip(wanted)
                .map(|(live, wanted)| projection(live, wanted)),
        ),
        (_, Json::Null) => Json::Null,
        _ => live.clone(),
    }
}

impl<'a> Decisions<'a> {
    /// Decides as if the API server accepted every write.
    pub fn unjudged(survey: &'a Survey<'a>, is_new_set: bool) -> Self {
        let writes = survey.wanted.iter();
        let mut decisions = Self {
            survey,
            writes: writes
                .filter_map(|wanted| Some((wanted, write_for(wanted, survey.set, is_new_set)?)))
                .collect(),
            deletions: Vec::new(),
            staying: Vec::new(),
            obstacles: Vec::new(),
            refusals: Vec::new(),
        };
        for departed in &survey.departed {
            match survey.reason_to_stay(departed) {
                Some(reason) => decisions.staying.push((departed, reason)),
                None => decisions.deletions.push(departed),
            }
        }
        decisions
    }
}

fn write_for(wanted: &Wanted<'_>, set: &Set, is_new_set: bool) -> Option<Write> {
    if let DryRun::Unread(_) = wanted.dry_run {
        return None;
    }
    let Some(live) = wanted.live.as_ref().filter(|live| !is_ending(live)) else {
        // A Job that has cleaned up after itself has not drifted.
        let has_expired = !is_new_set && wanted.body["spec"]["ttlSecondsAfterFinished"].is_number();
        return (!has_expired).then_some(Write::Create);
    };
    let (before, body) = (
        without_server_fields(live),
        without_server_fields(&wanted.body),
    );
    let as_far_as_known = || fields::between(&projection(&before, &body), &body);
    let seems_immutable = || {
        let known = projection(&before, &body);
        !immutable::refused_fields(&wanted.name(), &known, &body, set.minor()).is_empty()
    };
    let fields = match &wanted.dry_run {
        DryRun::NotNeeded | DryRun::Unread(_) => return None,
        DryRun::Immutable => return Some(Write::Replace(as_far_as_known())),
        DryRun::Accepted(after) => fields::between(&before, &without_server_fields(after)),
        // A webhook that fails hides what the server itself would say, and the plan must still list a replacement.
        DryRun::Refused { status: 500, .. } if seems_immutable() => {
            return Some(Write::Replace(as_far_as_known()));
        }
        DryRun::UnknownKind | DryRun::Refused { .. }
            if is_new_set && drops_a_field(&body, live) =>
        {
            return Some(Write::Change(as_far_as_known()));
        }
        DryRun::UnknownKind | DryRun::Refused { .. } => as_far_as_known(),
    };
    (!fields.is_empty()).then_some(Write::Change(fields))
}

impl Survey<'_> {
    /// Whether deleting this object may lose what no manifest brings back.
    pub fn holds_data(&self, live: &Json) -> bool {
        !is_pool_token(live)
            && (kinds::holds_data(&name_of(live)) || self.claim_owners.contains(uid(live)))
    }

    pub fn reason_to_stay(&self, departed: &Departed) -> Option<&'static str> {
        let (live, pruning) = (&departed.live, self.set.pruning);
        let spares_data = pruning == Pruning::SparingData && self.holds_data(live);
        reason_to_stay(
            &name_of(live),
            live,
            pruning != Pruning::Off,
            departed.is_ours,
        )
        .or(spares_data.then_some("a rollback deletes no data"))
    }
}
