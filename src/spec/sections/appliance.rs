//! `[appliance]`: one image, of which each clone becomes a cluster of its own.

use std::collections::BTreeSet;

use super::machines::Machine;
use super::reader::At;
use super::site_keys::{Setting, overlap};
use crate::model::{Layout, NodePath, Period, is_dns_label, is_dns_name, layout};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::{self, File, Named, Table, Text};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, optional};

pub const SECTION: Key = optional(
    "appliance",
    Table(&[APPLIANCE]),
    "Makes the base [an appliance's image](../guides/appliances.md). It then holds the spec and its files, and each clone builds its own node.",
)
.scope(Scope::Cluster)
.in_base();

const APPLIANCE: &[Key] = &[
    optional(
        "signers",
        File,
        "A file in OpenSSH's allowed signers format, with the keys that may sign a release. Without it, `update` needs `--unsigned`, and nothing in the inbox is installed.",
    ),
    default(
        "inbox",
        Text,
        r#""/var/lib/kubebale/inbox""#,
        "The folder that a clone watches for updates. It installs a signed release or delta that is put there.",
    ),
    default(
        "timeout",
        Text,
        r#""5m""#,
        "How long the node, and then the application, may take to become well after an update to this release.",
    ),
    optional(
        "settings",
        TEXTS,
        "The keys that a clone's `/etc/kubebale/site.toml` may set. A table allows the keys below it, and `*` stands for any name.",
    ),
    optional(
        "secrets",
        Named(&TEXTS),
        "Secrets for which each clone generates its own values. Name each as `NAMESPACE/NAME`, and list its keys.",
    ),
    optional(
        "public",
        TEXTS,
        "Keys of the spec, and objects as `Kind/name`, that you declare to be no secret. They may then go into the image although they could hold one.",
    ),
];

#[derive(Clone)]
pub struct Appliance {
    /// The origin of the section's heading.
    pub origin: Origin,
    /// The text of the allowed signers file.
    pub signers: Option<Sourced<String>>,
    pub inbox: NodePath,
    pub timeout: Period,
    pub settings: Vec<Setting>,
    pub secrets: Vec<GeneratedSecret>,
    pub public: DeclaredPublic,
    /// The name of the appliance's only node.
    pub node: String,
}

/// A Secret for which each clone generates its own values.
#[derive(Clone)]
pub struct GeneratedSecret {
    pub origin: Origin,
    pub namespace: String,
    pub name: String,
    pub keys: BTreeSet<String>,
}

/// The keys and objects that the appliance's maker has declared to be no secret.
#[derive(Clone, Default)]
pub struct DeclaredPublic {
    keys: Vec<Setting>,
    /// Each object is named as `Kind/name`.
    pub objects: BTreeSet<String>,
}

impl DeclaredPublic {
    fn read(at: At<'_>, node: &str, spec: Shape) -> Self {
        let mut public = Self::default();
        for text in at.texts() {
            let entry = text.trim();
            if entry.starts_with(|first: char| first.is_ascii_uppercase()) && entry.contains('/') {
                public.objects.insert(entry.to_owned());
            } else {
                let key = at.accept(text.origin, Setting::parse(entry, node, spec));
                public.keys.extend(key.map(|key| key.value));
            }
        }
        public
    }

    pub fn has_key(&self, path: &[&str]) -> bool {
        self.keys.iter().any(|key| key.covers(path))
    }
}

impl Appliance {
    pub(super) fn read(root: At<'_>, machines: &[Machine]) -> Option<Self> {
        let at = root.get("appliance").present()?;
        let layout = root
            .get("host.layout")
            .choice_or(&Layout::CHOICES, Layout::Etc);
        if layout.is_usr() {
            at.report.error(
                "invalid-value",
                &[layout.origin, at.key()],
                "an appliance's `update` replaces its base, and with `layout = \"usr\"` only the OS image may",
                "leave out `host.layout`, or leave out [appliance] and give each host its own archive",
            );
        }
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
                &[at.key(), other.name.origin],
                "an appliance is one control-plane node, with no other node and no pool",
                "remove the other nodes and pools, or take out [appliance]: several machines need one shared secret",
            );
        }
        let signers = at.get("signers").value();
        let signers = signers.and_then(|value| at.files.public(value));
        let setting = |item: At<'_>| {
            let text = item.text()?;
            let setting = Setting::parse(text.trim(), &node.name, root.shape());
            let setting = setting.and_then(|setting| setting.for_a_site(root.shape()));
            Some(item.accept(text.origin, setting)?.value)
        };
        refuse_shared_keys(root.get("pki"));
        Some(Self {
            origin: at.key(),
            signers: signers.and_then(|file| at.accept(file.origin, file.text())),
            inbox: inbox(at.get("inbox")),
            timeout: *at.get("timeout").need::<Period>(),
            settings: at.get("settings").items().filter_map(setting).collect(),
            secrets: at
                .get("secrets")
                .entries()
                .filter_map(generated_secret)
                .collect(),
            public: DeclaredPublic::read(at.get("public"), &node.name, root.shape()),
            node: node.name.to_string(),
        })
    }

    /// Whether `settings` lists this key, or a table above it.
    pub fn lists(&self, path: &[impl AsRef<str>]) -> bool {
        self.settings.iter().any(|setting| setting.covers(path))
    }
}

/// Refuses imported CAs and keys. A certificate without its key is refused too, since it certifies a key that derives
/// from the maker's secret.
fn refuse_shared_keys(pki: At<'_>) {
    let authorities = pki.get("ca").entries().map(|(_, at)| at);
    let others = ["service-account-key", "service-account-next"].map(|key| pki.get(key));
    for given in authorities.chain(others).filter(|at| at.is_set_by_user()) {
        let why = Invalid::new(
            "an appliance's image is public, so it can hold no signing key",
            "take it out: each clone makes its own CAs and keys",
        );
        pki.report.invalid(given.key(), why);
    }
}

fn generated_secret((name, at): (Sourced<&str>, At<'_>)) -> Option<GeneratedSecret> {
    let parts = name.split_once('/');
    let parts = parts.filter(|(namespace, name)| is_dns_label(namespace) && is_dns_name(name));
    let parts = parts.ok_or_else(|| {
        let fix = "write its namespace and its name in lower case, as in \"shop/database\"";
        Invalid::new(format!("{:?} cannot name a Secret", *name), fix)
    });
    let (namespace, secret_name) = at.accept(name.origin, parts)?.value;
    let keys = BTreeSet::from_iter(at.texts().iter().map(|key| key.trim().to_owned()));
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let is_key = |key: &String| {
        (1..=253).contains(&key.len())
            && key.chars().all(is_plain)
            && key != "."
            && !key.starts_with("..")
    };
    if keys.is_empty() || !keys.iter().all(is_key) {
        at.refuse(
            "these cannot be a Secret's keys",
            "list names of letters, digits, `-`, `_` and `.`, as in [\"password\"]",
        );
        return None;
    }
    Some(GeneratedSecret {
        origin: name.origin,
        namespace: namespace.to_owned(),
        name: secret_name.to_owned(),
        keys,
    })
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
    if let Some(taken) = TAKEN.into_iter().find(|taken| overlap(&inbox, taken)) {
        let why = Invalid::new(
            format!("the inbox overlaps {taken}, which holds the node's own files"),
            "give it a folder of its own, such as /var/lib/kubebale/inbox",
        );
        at.report.invalid(inbox.origin, why);
    }
    inbox.value
}
