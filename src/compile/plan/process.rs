//! Describes one component as data, and has the operations that edit it. Every operation is idempotent.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::{Origin, Sourced};
use crate::spec::Volume;

pub type Pairs = BTreeMap<String, Sourced<String>>;

#[derive(Clone, Debug, Default)]
pub struct Flag {
    pub origin: Origin,
    values: Vec<Sourced<String>>,
    /// Whether `values` are the items of one comma list, and not repetitions of the flag.
    comma_list: bool,
}

impl Flag {
    /// One value for each time that the flag is written.
    pub fn occurrences(&self) -> Vec<Sourced<String>> {
        if !self.comma_list {
            return self.values.clone();
        }
        let items: Vec<&str> = self.values.iter().map(|item| item.as_str()).collect();
        vec![self.origin.of(items.join(","))]
    }

    pub fn items(&self) -> impl Iterator<Item = Sourced<&str>> {
        let items = self
            .values
            .iter()
            .flat_map(|value| value.split(',').map(|item| value.origin.of(item)));
        items.filter(|item| !item.is_empty())
    }
}

/// One edit of a flag, for `explain` and for blame.
#[derive(Clone, Debug)]
pub struct Step {
    pub flag: String,
    pub origin: Origin,
    pub action: String,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub image: String,
    /// The arguments before the flags, for a program that does not take `--name=value`.
    pub words: Vec<String>,
    pub flags: BTreeMap<String, Flag>,
    pub env: Pairs,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub requests: Pairs,
    pub limits: Pairs,
    pub volumes: BTreeMap<String, Sourced<Volume>>,
    /// Paths in the container that no flag names, and whose change must restart it all the same.
    pub also_reads: BTreeSet<String>,
    pub history: Vec<Step>,
}

impl Process {
    /// Returns a flag's last value, which is the one that the program uses.
    pub fn value(&self, flag: &str) -> Option<Sourced<String>> {
        self.flags.get(flag)?.occurrences().pop()
    }

    pub fn items(&self, flag: &str) -> impl Iterator<Item = Sourced<&str>> {
        self.flags.get(flag).into_iter().flat_map(Flag::items)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.value(flag).is_some_and(|value| !value.is_empty())
    }

    /// Who last set or removed the flag.
    pub fn blame(&self, flag: &str) -> Origin {
        self.history
            .iter()
            .rfind(|step| step.flag == flag)
            .map_or(Origin::Default, |step| step.origin)
    }

    pub fn arguments(&self) -> Vec<String> {
        let written = |(name, flag): (&String, &Flag)| {
            flag.occurrences()
                .into_iter()
                .map(|value| format!("--{name}={value}"))
                .collect::<Vec<_>>()
        };
        self.words
            .iter()
            .cloned()
            .chain(self.flags.iter().flat_map(written))
            .collect()
    }

    /// The volume that shows `path` in the container, and the same place on the node.
    pub fn host_path(&self, path: &str) -> Option<(&Sourced<Volume>, String)> {
        let holders = self
            .volumes
            .values()
            .filter_map(|volume| Some((volume, crate::model::below(path, &volume.mount_path)?)));
        holders
            .min_by_key(|(_, rest)| rest.len())
            .map(|(volume, rest)| (volume, format!("{}{rest}", volume.host_path)))
    }
}

/// Edits a process on behalf of one origin. On a machine without the component, the edits do nothing.
pub struct Editor<'a> {
    process: Option<&'a mut Process>,
    origin: Origin,
}

impl<'a> Editor<'a> {
    pub fn new(process: Option<&'a mut Process>, origin: Origin) -> Self {
        Self { process, origin }
    }

    fn with(&mut self, edit: impl FnOnce(&mut Process, Origin)) -> &mut Self {
        if let Some(process) = &mut self.process {
            edit(process, self.origin);
        }
        self
    }

    fn step(
        &mut self,
        flag: &str,
        origin: Origin,
        action: String,
        edit: impl FnOnce(&mut Flag),
    ) -> &mut Self {
        self.with(|process, _| {
            let mut edited = process.flags.remove(flag).unwrap_or_default();
            edited.origin = origin;
            edit(&mut edited);
            if !edited.values.is_empty() {
                process.flags.insert(flag.to_owned(), edited);
            }
            process.history.push(Step {
                flag: flag.to_owned(),
                origin,
                action,
            });
        })
    }

    /// A value that has no origin of its own gets the editor's.
    fn origin_or_editor(&self, origin: Origin) -> Origin {
        if origin == Origin::Default {
            self.origin
        } else {
            origin
        }
    }

    pub fn set(&mut self, flag: &str, value: impl ToString) -> &mut Self {
        self.set_from(flag, self.origin, value)
    }

    pub fn set_from(&mut self, flag: &str, origin: Origin, value: impl ToString) -> &mut Self {
        let origin = self.origin_or_editor(origin);
        self.repeat(origin.of(flag), vec![origin.of(value.to_string())])
    }

    /// Writes the flag once for each value, in order.
    pub fn repeat(&mut self, flag: Sourced<&str>, values: Vec<Sourced<String>>) -> &mut Self {
        let texts: Vec<&str> = values.iter().map(|value| value.as_str()).collect();
        let action = if values.is_empty() {
            "remove".into()
        } else {
            format!("set {}", texts.join(" "))
        };
        self.step(&flag, flag.origin, action, |edited| {
            (edited.values, edited.comma_list) = (values, false)
        })
    }

    pub fn remove(&mut self, flag: &str) -> &mut Self {
        self.repeat(self.origin.of(flag), Vec::new())
    }

    /// Adds to a comma list. `key=value` takes the place of an item with the same key.
    pub fn add_item(&mut self, flag: &str, item: impl ToString) -> &mut Self {
        self.add_item_from(flag, self.origin, item)
    }

    pub fn add_item_from(&mut self, flag: &str, origin: Origin, item: impl ToString) -> &mut Self {
        let item = self.origin_or_editor(origin).of(item.to_string());
        self.edit_items(
            flag,
            item.origin,
            format!("add {item}"),
            |items| match items
                .iter()
                .position(|known| key_of(known) == key_of(&item))
            {
                Some(first) => {
                    items.retain(|known| key_of(known) != key_of(&item));
                    items.insert(first, item);
                }
                None => items.push(item),
            },
        )
    }

    /// Removes an item from a comma list. A bare key also removes `key=value`.
    pub fn remove_item(&mut self, flag: &str, item: &str) -> &mut Self {
        self.edit_items(flag, self.origin, format!("remove {item}"), |items| {
            items.retain(|known| known.value != item && key_of(known) != item);
        })
    }

    pub fn gate(&mut self, name: &str, on: bool) -> &mut Self {
        self.add_item("feature-gates", format!("{name}={on}"))
    }

    fn edit_items(
        &mut self,
        flag: &str,
        origin: Origin,
        action: String,
        edit: impl FnOnce(&mut Vec<Sourced<String>>),
    ) -> &mut Self {
        self.step(flag, origin, action, |edited| {
            let mut items: Vec<_> = edited.items().map(|item| item.map(str::to_owned)).collect();
            edit(&mut items);
            // The order of gates has no meaning, so they are sorted and no layer can change it.
            if flag == "feature-gates" {
                items.sort_by(|one, two| key_of(one).cmp(key_of(two)));
            }
            (edited.values, edited.comma_list) = (items, true);
        })
    }

    pub fn pair(
        &mut self,
        table: fn(&mut Process) -> &mut Pairs,
        name: &str,
        value: impl ToString,
    ) -> &mut Self {
        self.with(|process, origin| {
            drop(table(process).insert(name.to_owned(), origin.of(value.to_string())))
        })
    }

    pub fn env(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.pair(|process| &mut process.env, name, value)
    }

    pub fn request(&mut self, resource: &str, quantity: &str) -> &mut Self {
        self.pair(|process| &mut process.requests, resource, quantity)
    }

    /// Replaces the volume of that name. The user's volume also displaces a built-in one at its mount path.
    pub fn volume(&mut self, name: &str, volume: Volume) -> &mut Self {
        self.with(|process, origin| {
            process.volumes.retain(|_, known| {
                known.mount_path != volume.mount_path || known.origin.span().is_some()
            });
            process.volumes.insert(name.to_owned(), origin.of(volume));
        })
    }

    /// Shows a path of the node at the same path in the container.
    pub fn mount(&mut self, name: &str, path: &str, access: Mount) -> &mut Self {
        let kind = Some(
            if access == Mount::File {
                "File"
            } else {
                "DirectoryOrCreate"
            }
            .to_owned(),
        );
        let read_only = access != Mount::WritableFolder;
        self.volume(
            name,
            Volume {
                host_path: path.to_owned(),
                mount_path: path.to_owned(),
                read_only,
                kind,
            },
        )
    }

    pub fn also_reads(&mut self, path: &str) -> &mut Self {
        self.with(|process, _| process.also_reads.extend([path.to_owned()]))
    }

    pub fn words(&mut self, words: &[&str]) -> &mut Self {
        self.with(|process, _| {
            process.words = words.iter().map(|word| (*word).to_owned()).collect()
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mount {
    File,
    Folder,
    WritableFolder,
}

fn key_of(item: &str) -> &str {
    item.split('=').next().unwrap_or(item).trim()
}
