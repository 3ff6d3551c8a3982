//! What a live object's `managedFields` say of who has created it, and of which fields belong to others.

use jiff::Timestamp;
use serde_json::Value as Json;

use crate::api::MANAGER;
use crate::format::yaml::items;

fn managers(live: &Json) -> impl Iterator<Item = &Json> {
    items(&live["metadata"]["managedFields"]).iter()
}

fn is_us(manager: &&Json) -> bool {
    manager["manager"] == MANAGER
}

pub fn is_managed_by_us(live: &Json) -> bool {
    managers(live).any(|manager| is_us(&manager))
}

/// Judges an object that the inventory lacks. In doubt it is not ours, and so is never pruned unasked.
pub fn was_created_by_us(live: &Json) -> bool {
    let second = |time: &Json| Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second());
    let created = second(&live["metadata"]["creationTimestamp"]);
    let age = |manager: &Json| Some(second(&manager["time"])? - created?);
    let mut others =
        managers(live).filter(|manager| !is_us(manager) && manager["subresource"].is_null());
    match managers(live).find(is_us).map(age) {
        // An object without fields has no manager at all.
        None => others.next().is_none(),
        // The server dates the manager just before the object. A copy of one of our objects has a far earlier date.
        Some(Some(..-1)) => false,
        Some(Some(-1..=0)) => true,
        Some(_) => others.next().is_none(),
    }
}

/// The object as it is applied: without the empty fields that others have filled, and without the number of
/// replicas that an autoscaler has set.
pub fn without_theirs(wanted: &Json, live: &Json) -> Json {
    let mut wanted = wanted.clone();
    let others = || managers(live).filter(|manager| !is_us(manager));
    let fields = Vec::from_iter(others().map(|manager| &manager["fieldsV1"]));
    drop_filled(&mut wanted, live, &fields);
    let is_autoscaled = others().any(|manager| {
        manager["subresource"] == "scale" && manager["manager"] == "kube-controller-manager"
    });
    if let Some(spec) = wanted.get_mut("spec").and_then(Json::as_object_mut)
        && is_autoscaled
    {
        spec.remove("replicas");
    }
    wanted
}

/// `theirs` has the part of each other manager's fields that lies at this place.
fn drop_filled(wanted: &mut Json, live: &Json, theirs: &[&Json]) {
    match wanted {
        _ if theirs.is_empty() => {}
        Json::Object(fields) => fields.retain(|key, value| {
            let field = format!("f:{key}");
            let theirs = Vec::from_iter(theirs.iter().filter_map(|fields| fields.get(&field)));
            let is_filled =
                !theirs.is_empty() && is_empty(key, value) && !is_empty(key, &live[key]);
            drop_filled(value, &live[key], &theirs);
            !is_filled
        }),
        Json::Array(list) => {
            let entries = theirs
                .iter()
                .filter_map(|fields| fields.as_object())
                .flatten();
            for (key, fields) in entries {
                let key = key
                    .strip_prefix("k:")
                    .and_then(|key| serde_json::from_str::<Json>(key).ok());
                let Some(key) = key.as_ref().and_then(Json::as_object) else {
                    continue;
                };
                // A manifest may leave a part of the key to its default, as a port's protocol.
                let has_key = |item: &Json| {
                    key.iter()
                        .all(|(name, value)| item[name] == *value || item[name].is_null())
                };
                let live = items(live).iter().find(|item| has_key(item));
                if let Some((item, live)) = list.iter_mut().find(|item| has_key(item)).zip(live) {
                    drop_filled(item, live, &[fields]);
                }
            }
        }
        _ => {}
    }
}

fn is_empty(key: &str, value: &Json) -> bool {
    match value {
        Json::Null => true,
        // Many charts hold a CA's place with an encoded line break.
        Json::String(text) => text.is_empty() || (key == "caBundle" && text == "Cg=="),
        Json::Array(list) => list.is_empty(),
        Json::Object(fields) => fields.is_empty(),
        Json::Bool(_) | Json::Number(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_empty_field_is_left_out_only_where_another_manager_has_filled_it() {
        let hook =
            |name: &str, ca: &str| json!({ "name": name, "clientConfig": { "caBundle": ca } });
        let owns = |name: &str| {
            let key = format!("k:{}", json!({ "name": name }));
            json!({ "f:webhooks": { key: { "f:clientConfig": { "f:caBundle": {} } } } })
        };
        let live = json!({
            "metadata": { "managedFields": [
                { "manager": "injector", "fieldsV1": owns("filled") },
                { "manager": "injector", "fieldsV1": owns("overridden") },
                { "manager": MANAGER, "fieldsV1": owns("emptied") },
            ] },
            "webhooks": [hook("emptied", "old"), hook("filled", "theirs"), hook("overridden", "theirs")],
        });
        let wanted = json!({ "webhooks": [hook("filled", "Cg=="), hook("emptied", ""), hook("overridden", "ours")] });
        let filled = json!({ "name": "filled", "clientConfig": {} });
        assert_eq!(
            without_theirs(&wanted, &live),
            json!({ "webhooks": [filled, hook("emptied", ""), hook("overridden", "ours")] })
        );
    }

    #[test]
    fn an_object_is_ours_unless_another_manager_may_have_come_first() {
        for (managers, is_ours) in [
            (&[][..], true),
            (&[(MANAGER, 10), ("injector", 20)], true),
            (&[(MANAGER, 20)], true),
            (&[("kubeadm", 10), (MANAGER, 20)], false),
            (&[("kubeadm", 10)], false),
            (&[(MANAGER, 5)], false),
        ] {
            let time = |second: i64| Timestamp::from_second(second).unwrap();
            let entry =
                |(name, second): &(&str, i64)| json!({ "manager": name, "time": time(*second) });
            let fields = Vec::from_iter(managers.iter().map(entry));
            let live =
                json!({ "metadata": { "creationTimestamp": time(10), "managedFields": fields } });
            assert_eq!(was_created_by_us(&live), is_ours, "{managers:?}");
        }
    }
}
