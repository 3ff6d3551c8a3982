//! What a live object's `managedFields` say of who has created it, and of which fields belong to others.

use jiff::Timestamp;
use serde_json::{Map, Value as Json};

use super::inventory::reference;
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

/// Guesses the creator of an object that the inventory lacks. In doubt it is not ours, and so is never pruned unasked.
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

/// Whether the controller manager has set the number of replicas, which only an autoscaler makes it do.
pub fn was_autoscaled(live: &Json) -> bool {
    managers(live).any(|manager| {
        manager["subresource"] == "scale" && manager["manager"] == "kube-controller-manager"
    })
}

/// The object as it is applied: without the empty fields that others have filled.
pub fn without_theirs(wanted: &Json, live: &Json) -> Json {
    let mut wanted = wanted.clone();
    let others = managers(live).filter(|manager| !is_us(manager));
    let fields = Vec::from_iter(others.map(|manager| &manager["fieldsV1"]));
    drop_filled(&mut wanted, live, &fields);
    wanted
}

fn our_fields(live: &Json) -> impl Iterator<Item = &Json> {
    managers(live)
        .filter(is_us)
        .map(|manager| &manager["fieldsV1"])
}

/// Returns what must be applied to bring `before` back: its values of the fields that we managed then, or manage now.
pub fn our_part(before: &Json, live: &Json) -> Json {
    let fields = Vec::from_iter(our_fields(before).chain(our_fields(live)));
    let mut object = reference(before);
    for (key, value) in part(before, &fields).as_object().into_iter().flatten() {
        match value.as_object().filter(|_| key == "metadata") {
            Some(metadata) => metadata
                .iter()
                .for_each(|(key, value)| object["metadata"][key] = value.clone()),
            None => object[key] = value.clone(),
        }
    }
    object
}

/// Whether applying `wanted` would remove a field that we manage.
pub fn drops_a_field(wanted: &Json, live: &Json) -> bool {
    fn lacks(wanted: &Json, ours: &Json) -> bool {
        match ours {
            Json::Null => false,
            Json::Object(fields) => fields.iter().any(|(key, ours)| lacks(&wanted[key], ours)),
            Json::Array(list) => {
                let wanted = items(wanted);
                wanted.len() < list.len()
                    || wanted
                        .iter()
                        .zip(list)
                        .any(|(wanted, ours)| lacks(wanted, ours))
            }
            _ => wanted.is_null(),
        }
    }
    is_managed_by_us(live) && lacks(wanted, &part(live, &Vec::from_iter(our_fields(live))))
}

/// The part of a value that any of these sets of fields covers. A set without members covers all of it.
fn part(value: &Json, sets: &[&Json]) -> Json {
    let members = || sets.iter().filter_map(|set| set.as_object()).flatten();
    match value {
        _ if members().next().is_none() => value.clone(),
        Json::Object(fields) => Json::from_iter(fields.iter().filter_map(|(key, value)| {
            let sets = at_field(sets, key);
            (!sets.is_empty()).then(|| (key.clone(), part(value, &sets)))
        })),
        Json::Array(list) => Json::from_iter(list.iter().filter_map(|item| {
            let sets = at_item(sets, item);
            (!sets.is_empty()).then(|| part(item, &sets))
        })),
        _ => value.clone(),
    }
}

fn at_field<'a>(sets: &[&'a Json], key: &str) -> Vec<&'a Json> {
    let member = format!("f:{key}");
    sets.iter().filter_map(|set| set.get(&member)).collect()
}

/// Selects the field sets of a list's item, which `managedFields` names by its value or by some of its fields.
fn at_item<'a>(sets: &[&'a Json], item: &Json) -> Vec<&'a Json> {
    let names_item = |member: &str| {
        let (kind, name) = member.split_once(':')?;
        Some(match (kind, serde_json::from_str(name).ok()?) {
            ("k", Json::Object(key)) => has_key(item, &key),
            (_, value) => value == *item,
        })
    };
    let members = sets.iter().filter_map(|set| set.as_object()).flatten();
    let named = members.filter(|(member, _)| names_item(member) == Some(true));
    named.map(|(_, set)| set).collect()
}

/// A manifest may leave a part of the key to its default, such as a port's protocol.
fn has_key(item: &Json, key: &Map<String, Json>) -> bool {
    (key.iter()).all(|(name, value)| item[name] == *value || item[name].is_null())
}

/// `theirs` has the part of each other manager's fields that lies at this place.
fn drop_filled(wanted: &mut Json, live: &Json, theirs: &[&Json]) {
    match wanted {
        _ if theirs.is_empty() => {}
        Json::Object(fields) => fields.retain(|key, value| {
            let theirs = at_field(theirs, key);
            let is_filled =
                !theirs.is_empty() && is_empty(key, value) && !is_empty(key, &live[key]);
            drop_filled(value, &live[key], &theirs);
            !is_filled
        }),
        Json::Array(list) => {
            for item in list {
                for set in at_item(theirs, item) {
                    let is_named = |live: &&Json| {
                        at_item(theirs, live)
                            .iter()
                            .any(|other| std::ptr::eq(*other, set))
                    };
                    if let Some(live) = items(live).iter().find(is_named) {
                        drop_filled(item, live, &[set]);
                    }
                }
            }
        }
        _ => {}
    }
}

fn is_empty(key: &str, value: &Json) -> bool {
    match value {
        Json::Null => true,
        // Many charts use an encoded line break as the placeholder for a CA.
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
    fn going_back_applies_the_earlier_values_of_our_fields_alone() {
        let object = |ours: Json, containers: Json| {
            let managers = json!([{ "manager": MANAGER, "fieldsV1": { "f:spec": ours } }]);
            let metadata = json!({ "name": "a", "namespace": "b", "managedFields": managers, "labels": { "theirs": "x" } });
            json!({ "apiVersion": "v1", "kind": "K", "metadata": metadata, "spec": { "replicas": 3, "containers": containers } })
        };
        let web = json!({ r#"k:{"name":"web"}"#: { ".": {}, "f:name": {}, "f:image": {} } });
        let before = object(
            json!({ "f:containers": web }),
            json!([{ "name": "web", "image": "1", "default": true }, { "name": "injected" }]),
        );
        let live = object(
            json!({ "f:containers": web, "f:replicas": {}, "f:new": {} }),
            json!([]),
        );
        let back = our_part(&before, &live);
        assert_eq!(back["metadata"], json!({ "name": "a", "namespace": "b" }));
        assert_eq!(
            back["spec"],
            json!({ "replicas": 3, "containers": [{ "name": "web", "image": "1" }] })
        );
        assert!(!drops_a_field(&back, &before));
        assert!(drops_a_field(
            &json!({ "spec": { "containers": [{ "name": "web" }] } }),
            &before
        ));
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
