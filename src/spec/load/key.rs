//! The rows that declare the spec's keys, and the shapes that their values can take.

use super::shape::Shape::{self, List, Table, Text};

pub const TEXTS: Shape = List(&Text);

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub presence: Presence,
    pub doc: &'static str,
    /// The scope also applies to the keys below this one.
    pub scope: Scope,
    /// Whether the key's value, or anything below it, may be a secret.
    pub sensitive: bool,
    pub reach: Reach,
    /// Whether `false` can stand in the table's place to turn it off, and `true` for its defaults.
    pub is_switchable: bool,
}

#[derive(Clone, Copy)]
pub enum Presence {
    Optional,
    Required,
    /// The key has this default, written in JSON.
    Default(&'static str),
}

/// Which nodes must share a key's value, from the widest scope to the narrowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// No overlay can set the key. This scope is for top-level keys.
    Cluster,
    /// An overlay can set the key, but only for all nodes at once.
    Version,
    /// All nodes of a role must agree on the value, or share a base that holds it.
    Role,
    Node,
}

/// Whether a value can change a base, and so belongs in a public index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The key has the reach of the table that holds it. A top-level key then reaches no base.
    Inherited,
    Base,
    /// Nothing at or below this key is made public.
    Private,
}

impl Key {
    const fn new(name: &'static str, shape: Shape, presence: Presence, doc: &'static str) -> Self {
        Self {
            name,
            shape,
            presence,
            doc,
            scope: Scope::Node,
            sensitive: false,
            reach: Reach::Inherited,
            is_switchable: false,
        }
    }

    pub const fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub const fn sensitive(self) -> Self {
        Self {
            sensitive: true,
            ..self
        }
    }

    pub const fn switchable(self) -> Self {
        Self {
            is_switchable: true,
            ..self
        }
    }

    pub fn describe(&self) -> String {
        let or_off = if self.is_switchable {
            ", or `false`"
        } else {
            ""
        };
        format!("{}{or_off}", self.shape.describe())
    }

    pub const fn in_base(self) -> Self {
        Self {
            reach: Reach::Base,
            ..self
        }
    }

    pub const fn private(self) -> Self {
        Self {
            reach: Reach::Private,
            ..self
        }
    }
}

pub const fn optional(name: &'static str, shape: Shape, doc: &'static str) -> Key {
    Key::new(name, shape, Presence::Optional, doc)
}

pub const fn required(name: &'static str, shape: Shape, doc: &'static str) -> Key {
    Key::new(name, shape, Presence::Required, doc)
}

pub const fn default(
    name: &'static str,
    shape: Shape,
    json: &'static str,
    doc: &'static str,
) -> Key {
    Key::new(name, shape, Presence::Default(json), doc)
}

/// Declares a table whose defaults apply even when the spec leaves the table out.
pub const fn section(
    name: &'static str,
    keys: &'static [&'static [Key]],
    doc: &'static str,
) -> Key {
    default(name, Table(keys), "{}", doc)
}

/// Returns the names of a choice's variants, so that its row and its reader share one list.
pub const fn names<T, const N: usize>(variants: &[(&'static str, T); N]) -> [&'static str; N] {
    let mut names = [""; N];
    let mut index = 0;
    while index < N {
        names[index] = variants[index].0;
        index += 1;
    }
    names
}

/// Parses a row's default.
pub fn parse_default(json: &str) -> Option<serde_json::Value> {
    let parsed = serde_json::from_str(json).ok();
    debug_assert!(parsed.is_some(), "the default {json} is not JSON");
    parsed
}
