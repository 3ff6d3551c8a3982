//! Every key of the spec. Validation, defaults, the JSON Schema and docs/keys.md all come from here.

mod cluster;
mod components;

use super::shape::Shape::{self, Choice, File, Integer, List, Named, Table, Text};
use super::shape::{Key, Presence};

const fn optional(name: &'static str, shape: Shape, doc: &'static str) -> Key {
    Key {
        name,
        shape,
        presence: Presence::Optional,
        doc,
    }
}

const fn required(name: &'static str, shape: Shape, doc: &'static str) -> Key {
    Key {
        name,
        shape,
        presence: Presence::Required,
        doc,
    }
}

const fn default(name: &'static str, shape: Shape, json: &'static str, doc: &'static str) -> Key {
    Key {
        name,
        shape,
        presence: Presence::Default(json),
        doc,
    }
}

/// A table whose defaults hold even when the spec leaves it out.
const fn section(name: &'static str, keys: &'static [&'static [Key]], doc: &'static str) -> Key {
    default(name, Table(keys), "{}", doc)
}

const TEXTS: Shape = List(&Text);
const ROLE: Shape = Choice(&["control-plane", "worker"]);

const WHEN: &[Key] = &[optional(
    "when",
    Table(&[&[
        optional(
            "kubernetes",
            Text,
            "A version requirement, such as `>=1.31` or `>=1.30, <1.33`.",
        ),
        optional("role", ROLE, "The role of the node. Pools are workers."),
        optional(
            "nodes",
            TEXTS,
            "Glob patterns for the names of nodes and pools.",
        ),
    ]]),
    "The overlay applies where all of these hold.",
)];

const LAYERS: &[Key] = &[
    default("schema", Integer, "1", "The version of the spec's format."),
    optional("imports", List(&File), "Specs that this one is laid over."),
    optional("allow", TEXTS, "Names of rules to waive."),
    optional(
        "overlays",
        Named(&Table(&[WHEN, components::KEYS])),
        "Settings for some nodes or versions: any component table, `feature-gates`, `audit`, `tls`, `files` and `static-pods`.",
    ),
];

pub const SPEC: Shape = Table(&[cluster::KEYS, components::KEYS, LAYERS]);
/// The part of a spec that an overlay can set, and that can so differ between nodes.
pub const SETTINGS: Shape = Table(&[components::KEYS]);
/// The rest. An overlay's settings are only a part: they are completed once they lie over the spec's.
pub const CLUSTER_WIDE: Shape = Table(&[
    cluster::KEYS,
    &[
        optional("schema", Integer, ""),
        optional("allow", TEXTS, ""),
        optional("overlays", Named(&Table(&[WHEN])), ""),
    ],
]);
