//! A row of a key table: all that is known about one key.

use super::shape::Shape::{self, List, Table, Text};

pub const TEXTS: Shape = List(&Text);

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub presence: Presence,
    pub doc: &'static str,
    /// It also binds the keys below this one.
    pub scope: Scope,
    /// Whether its value, with all below it, may be a secret.
    pub sensitive: bool,
    pub reach: Reach,
    /// Whether `false` can stand in the table's place to turn it off, and `true` for its defaults.
    pub is_switchable: bool,
}

#[derive(Clone, Copy)]
pub enum Presence {
    Optional,
    Required,
    /// In JSON.
    Default(&'static str),
}

/// How finely a value may differ, from the widest to the narrowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// No overlay can set it. For top-level keys.
    Cluster,
    /// An overlay can set it, but only for all nodes at once.
    Version,
    /// All nodes of a role must agree on it, or share a base that holds it.
    Role,
    Node,
}

/// Whether a value reaches a base, and so belongs in a public index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// As the table that holds it. At the top level, it does not.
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

/// A table whose defaults hold even when the spec leaves it out.
pub const fn section(
    name: &'static str,
    keys: &'static [&'static [Key]],
    doc: &'static str,
) -> Key {
    default(name, Table(keys), "{}", doc)
}

/// The names of a choice's variants, so that its row and its reader share one list.
pub const fn names<T, const N: usize>(variants: &[(&'static str, T); N]) -> [&'static str; N] {
    let mut names = [""; N];
    let mut index = 0;
    while index < N {
        names[index] = variants[index].0;
        index += 1;
    }
    names
}

/// A row's default as a value.
pub fn parse_default(json: &str) -> Option<serde_json::Value> {
    let parsed = serde_json::from_str(json).ok();
    debug_assert!(parsed.is_some(), "the default {json} is not JSON");
    parsed
}
