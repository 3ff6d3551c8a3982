//! The rows that declare the spec's keys, and the shapes that their values can take.

#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    /// The path of a file on the build machine, relative to the file that names it.
    File,
    Integer,
    Bool,
    Choice(&'static [&'static str]),
    /// A string, number or boolean, which is used as text.
    Scalar,
    /// A list, for which a single value counts as a list of one.
    List(&'static Shape),
    /// Entries by name, where `false` removes an inherited entry. For a scalar entry that inherits nothing, `false` is
    /// the value.
    Named(&'static Shape),
    /// Entries by name, where `false` is always a value.
    Switches(&'static Shape),
    /// A table of known keys. They come in groups, which several tables can share.
    Table(&'static [&'static [Key]]),
    /// A table in another program's own field names.
    Foreign,
}

impl Shape {
    pub fn keys(self) -> impl Iterator<Item = &'static Key> + Clone {
        let groups = if let Self::Table(groups) = self {
            groups
        } else {
            &[]
        };
        groups.iter().copied().flatten()
    }

    pub fn key(self, name: &str) -> Option<&'static Key> {
        self.keys().find(|key| key.name == name)
    }

    /// Returns the shape of the entry `name`, if a value of this shape can have one.
    pub fn entry(self, name: &str) -> Option<Self> {
        match self {
            Self::Named(entry) | Self::Switches(entry) => Some(*entry),
            Self::Foreign => Some(self),
            _ => self.key(name).map(|key| key.shape),
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Text => "a text".into(),
            Self::File => "a path".into(),
            Self::Integer => "a whole number".into(),
            Self::Bool => "true or false".into(),
            Self::Choice(choices) => format!("one of `{}`", choices.join("`, `")),
            Self::Scalar => "a text, number or truth value".into(),
            Self::List(item) => format!("a list, each {}", item.describe()),
            Self::Named(Self::Table(_)) | Self::Table(_) | Self::Foreign => "a table".into(),
            Self::Named(entry) | Self::Switches(entry) => {
                format!("a table, each {}", entry.describe())
            }
        }
    }
}

pub const TEXTS: Shape = Shape::List(&Shape::Text);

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
    default(name, Shape::Table(keys), "{}", doc)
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
