//! The simulated API server's objects. The real code of `objects` plans, writes and undoes sets on them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value as Json, json};

use crate::api::{MANAGER, Reply, Store, Verb, describe};

pub const WEBHOOK: &str = "ValidatingWebhookConfiguration";

#[derive(Default)]
pub struct Objects {
    /// Each object by its kind, namespace and name.
    pub live: BTreeMap<String, Json>,
    /// The names of the objects that were deleted, since somebody last took the list.
    pub deleted: Vec<String>,
    next_uid: u32,
}

impl Objects {
    /// Every simulated webhook lacks its Service, and so refuses all writes but those of webhooks.
    pub fn refuses_writes(&self) -> bool {
        self.live.keys().any(|name| name.starts_with(WEBHOOK))
    }
}

fn refusal(status: u16, message: &str) -> Result<Reply> {
    let message = message.to_owned();
    Ok(Reply::Refused { status, message })
}

impl Store for Objects {
    fn request(&mut self, verb: Verb, object: &Json, is_dry_run: bool) -> Result<Reply> {
        let name = describe(object);
        let live = self.live.get(&name);
        let is_other =
            |field: &str| live.is_some_and(|live| live.pointer(field) != object.pointer(field));
        let mut stored = match (verb, live) {
            (Verb::Get, Some(live)) => return Ok(Reply::Done(live.clone())),
            (Verb::Get | Verb::Patch | Verb::Delete, None) => {
                return refusal(404, "not found");
            }
            _ if self.refuses_writes() && object["kind"] != WEBHOOK => {
                return refusal(
                    500,
                    "failed calling webhook \"guard.example\": no such Service",
                );
            }
            (Verb::Delete, _) if is_other("/metadata/uid") => return refusal(409, "another UID"),
            (Verb::Delete, _) if is_dry_run => return Ok(Reply::Done(Json::Null)),
            (Verb::Delete, _) => {
                self.deleted.push(name.clone());
                return Ok(Reply::Done(self.live.remove(&name).unwrap()));
            }
            (Verb::Patch, Some(live)) => return Ok(Reply::Done(live.clone())),
            _ if object["data"]["invalid"].is_string() => return refusal(422, "it is invalid"),
            (Verb::Create, Some(_)) => return refusal(409, "it exists"),
            _ if is_other("/spec/selector") => return refusal(422, "the selector is immutable"),
            _ => object.clone(),
        };
        self.next_uid += 1;
        let fields = json!({ "f:spec": {}, "f:data": {}, "f:webhooks": {}, "f:metadata": { "f:labels": {} } });
        let metadata = &mut stored["metadata"];
        metadata["uid"] = live.map_or(self.next_uid.to_string().into(), |live| {
            live["metadata"]["uid"].clone()
        });
        metadata["managedFields"] = json!([{ "manager": MANAGER, "fieldsV1": fields }]);
        if !is_dry_run {
            self.live.insert(name, stored.clone());
        }
        Ok(Reply::Done(stored))
    }

    fn list(&mut self, _path: &str) -> Result<Vec<Json>> {
        Ok(Vec::new())
    }

    fn scan(&mut self, is_meant: &dyn Fn(&Json) -> bool) -> Result<Vec<Json>> {
        Ok(self
            .live
            .values()
            .filter(|object| is_meant(object))
            .cloned()
            .collect())
    }
}
