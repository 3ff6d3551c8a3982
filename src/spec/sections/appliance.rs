//! `[appliance]`: one image, of which each clone becomes a cluster of its own.

use super::machines::Machine;
use super::reader::At;
use super::site_keys::Setting;
use crate::model::{NodePath, below, layout};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::load::key::{Key, Scope, TEXTS, default, optional};
use crate::spec::load::shape::Shape::{File, Table, Text};

pub const SECTION: Key = optional(
    "appliance",
    Table(&[APPLIANCE]),
    "Makes the base [an appliance's image](appliance-images.md). It then holds the spec and its files, and each clone builds its own node.",
)
.scope(Scope::Cluster)
.in_base();

const APPLIANCE: &[Key] = &[
    optional(
        "signers",
        File,
        "Whose releases `update` takes, in OpenSSH's allowed signers format. Without it, `update` needs `--unsigned`, and the inbox takes nothing.",
    ),
    default(
        "inbox",
        Text,
        r#""/var/lib/kubebale/inbox""#,
        "A signed release or delta that is put into this folder is installed.",
    ),
    optional(
        "settings",
        TEXTS,
        "The keys that a clone's `/etc/kubebale/site.toml` may set. A table allows the keys below it, and `*` stands for any name.",
    ),
];

#[derive(Clone)]
pub struct Appliance {
    /// Of the section's heading.
    pub origin: Origin,
    /// The file's text.
    pub signers: Option<Sourced<String>>,
    pub inbox: NodePath,
    pub settings: Vec<Setting>,
}

impl Appliance {
    pub(super) fn read(root: At<'_>, machines: &[Machine]) -> Option<Self> {
        let at = root.get("appliance").present()?;
        if root.get("cluster.release").is_absent() {
            at.report.error(
                "missing-key",
                &[root.get("cluster").key(), at.key()],
                "an appliance needs a release, by which `update` tells a newer image from an older one",
                "add `release = \"1.0.0\"` to [cluster], and raise it for each image that you ship",
            );
        }
        let node = machines.iter().find(|it| it.control_plane().is_some())?;
        for other in machines.iter().filter(|it| !std::ptr::eq(*it, node)) {
            at.report.error(
                "invalid-value",
                &[other.name.origin, at.key()],
                "an appliance is one control-plane node, with no other node and no pool",
                "remove this, or take out [appliance]: several machines need one shared secret",
            );
        }
        let signers = at.get("signers").value();
        let signers = signers.and_then(|value| at.files.public(value));
        let setting = |item: At<'_>| {
            let text = item.text()?;
            let setting = item.accept(text.origin, Setting::parse(text.trim(), &node.name))?;
            Some(setting.value)
        };
        Some(Self {
            origin: at.key(),
            signers: signers.and_then(|file| at.accept(file.origin, file.text())),
            inbox: inbox(at.get("inbox")),
            settings: at.get("settings").items().filter_map(setting).collect(),
        })
    }

    /// Whether `settings` lists this key, or a table above it.
    pub fn lists(&self, path: &[impl AsRef<str>]) -> bool {
        self.settings.iter().any(|setting| setting.covers(path))
    }
}

fn inbox(at: At<'_>) -> NodePath {
    const TAKEN: [&str; 6] = [
        "/etc",
        "/usr",
        "/var/lib/etcd",
        "/var/lib/kubelet",
        layout::GENERATIONS,
        layout::IMAGES,
    ];
    let inbox = at.need::<NodePath>();
    let overlaps = |taken: &&str| below(&inbox, taken).or(below(taken, &inbox)).is_some();
    if let Some(taken) = TAKEN.into_iter().find(overlaps) {
        let why = Invalid::new(
            format!("the inbox overlaps {taken}, which holds the node's own files"),
            "give it a folder of its own, such as /var/lib/kubebale/inbox",
        );
        at.report.invalid(inbox.origin, why);
    }
    inbox.value
}
