//! The manifest is the first entry of every archive. It says what the archive is, and lists each of its files.
//! docs/reference/formats.md describes it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Arch, Identity, Layout, NodePath, Release, Role, Trigger, below, layout, limits};
use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub kubebale: String,
    /// A public archive names no cluster, so that any cluster can use it. An earlier release's base does name one.
    #[serde(with = "empty_if_none")]
    pub cluster: Option<String>,
    /// The version is empty in an image set, which suits any version.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kubernetes: String,
    /// The version that the user gave in `cluster.release`. Of the public archives, only an appliance's base has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    pub output: String,
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// The layout of a base, or of the base that a node or pool needs.
    #[serde(default, skip_serializing_if = "Layout::is_etc")]
    pub layout: Layout,
    /// The writable folder into which a base below `/usr` has its CNI plugins copied.
    #[serde(rename = "plugins-to", skip_serializing_if = "Option::is_none")]
    pub plugins_to: Option<String>,
    /// The name of the node or pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// What a node or pool needs of its base. An earlier release's manifest does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requires: Option<Requirements>,
    /// The outputs of the image sets that a node or pool gets.
    #[serde(default, rename = "image-sets", skip_serializing_if = "Vec::is_empty")]
    pub image_sets: Vec<String>,
    /// A public archive has no identity, since it is the same for any secret and lock.
    #[serde(flatten)]
    pub identity: Option<Identity>,
    /// The images that a base or an image set holds, by the names that nodes use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// What the host must provide for a base. This is absent if the spec leaves both the runtime and the network
    /// between nodes to the host, and then only containerd is required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Needs>,
    /// A control-plane node's manifest gives the SSH destination of each node that has `ssh` in the spec.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ssh: BTreeMap<String, String>,
    /// What a change of each file restarts. The first release's manifests lack this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<Vec<Trigger>>,
    /// A node adds this to a manifest that it has installed only in part. No archive has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged: Option<Staged>,
    pub files: Vec<ManifestEntry>,
}

/// Stores an absent cluster name as an empty string, since format 1 requires a string there.
mod empty_if_none {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(text: &Option<String>, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(text.as_deref().unwrap_or_default())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Option<String>, D::Error> {
        Ok(Some(String::deserialize(input)?).filter(|text| !text.is_empty()))
    }
}

/// How a manifest that was installed in part differs from the one that was shipped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    /// The SHA-256 of the manifest that was shipped.
    pub shipped: String,
    /// Each part whose earlier files stay, with the Kubernetes version that those were built for.
    pub deferred: BTreeMap<Deferred, String>,
}

/// A part of a node that a rollout can leave as it is, until the rest of the cluster is ready for its change.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Deferred {
    /// The kubelet may be no newer than any API server.
    Kubelet,
    /// The bootstrap set includes kube-proxy, whose image must first be on every node. A build of an earlier release
    /// applies its set as soon as one node has it.
    Bootstrap,
    /// A node that has left the spec needs its routes until its pods have moved.
    Routes,
}

/// Maps the name of each node of a cluster to its SSH destination, if the spec gives one.
pub type Roster = BTreeMap<String, Option<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Base,
    ImageSet,
    Node,
    Pool,
    Admin,
}

impl Kind {
    pub fn is_public(self) -> bool {
        matches!(self, Self::Base | Self::ImageSet)
    }
}

/// What a base must hold for a node, besides being of its version, role and architecture.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirements {
    /// The programs, by their paths in the archive.
    pub programs: BTreeSet<String>,
    /// The images, by the names that nodes use.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub images: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    /// Each program is a name to find on the PATH, or an absolute path.
    pub programs: Vec<String>,
    /// The names of kernel modules.
    pub modules: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestEntry {
    /// The path as the archive has it, with no leading `/`.
    pub path: String,
    /// The permissions, in octal.
    pub mode: String,
    pub size: u64,
    pub sha256: String,
}

impl Manifest {
    pub const FORMAT: u32 = 1;
    pub const BASE_PATH: &str = "etc/kubebale/base.json";
    pub const NODE_PATH: &str = "etc/kubebale/node.json";
    pub const IMAGE_SETS_FOLDER: &str = "etc/kubebale/image-sets";

    pub fn new(kind: Kind, output: String, cluster: Option<&str>, kubernetes: String) -> Self {
        Self {
            format: Self::FORMAT,
            kubebale: crate::VERSION.into(),
            cluster: cluster.map(str::to_owned),
            kubernetes,
            release: None,
            output,
            kind,
            role: None,
            arch: None,
            layout: Layout::Etc,
            plugins_to: None,
            node: None,
            base: None,
            requires: None,
            image_sets: Vec::new(),
            identity: None,
            images: Vec::new(),
            needs: None,
            ssh: BTreeMap::new(),
            restarts: Some(Vec::new()),
            staged: None,
            files: Vec::new(),
        }
    }

    /// Returns the path of the manifest itself. An archive replaces the installed one whose manifest has the same path.
    pub fn path(&self) -> String {
        match self.kind {
            Kind::Base if self.layout.is_usr() => layout::usr::MANIFEST[1..].into(),
            Kind::Base => Self::BASE_PATH.into(),
            Kind::ImageSet => format!("{}/{}.json", Self::IMAGE_SETS_FOLDER, self.output),
            Kind::Node | Kind::Pool => Self::NODE_PATH.into(),
            Kind::Admin => "admin.json".into(),
        }
    }

    /// Names the output for messages, with its cluster and Kubernetes version if it has them.
    pub fn title(&self) -> String {
        let mut title = self.output.clone();
        title.extend(self.cluster.iter().map(|name| format!(" of {name}")));
        if !self.kubernetes.is_empty() {
            title += &format!(", Kubernetes {}", self.kubernetes);
        }
        title
    }

    /// Whether this is a base that an OS image brings.
    pub fn is_os_base(&self) -> bool {
        self.kind == Kind::Base && self.layout.is_usr()
    }

    /// Names this base, or the base that this node needs, for messages.
    pub fn base_title(&self) -> String {
        let base = self.base.as_ref().unwrap_or(&self.output);
        format!("{base} of Kubernetes {}", self.kubernetes)
    }

    /// Whether the same bases fit two nodes' archives.
    pub fn needs_same_base(&self, other: &Self) -> bool {
        self.base_title() == other.base_title() && self.requires == other.requires
    }

    /// Whether two bases are the same to a host, whichever kubebale wrote their manifests.
    pub fn has_same_files(&self, other: &Self) -> bool {
        self.base_title() == other.base_title() && self.files == other.files
    }

    /// Lists the cluster's nodes. The list is empty unless this is a control-plane node's manifest.
    pub fn roster(&self) -> Result<Roster> {
        #[derive(Deserialize)]
        struct Lock {
            #[serde(default)]
            issued: BTreeMap<String, Timestamp>,
        }
        let Some(lock) = self.identity.iter().flat_map(|keys| &keys.lock).next() else {
            return Ok(Roster::new());
        };
        let lock = Lock::deserialize(lock).context("the lock in its manifest is damaged")?;
        let outputs = lock.issued.keys();
        let names = outputs.filter_map(|output| output.strip_prefix("node-"));
        Ok(names
            .map(|name| (name.to_owned(), self.ssh.get(name).cloned()))
            .collect())
    }

    /// The Kubernetes minor version that the manifest was built for.
    pub fn minor(&self) -> Option<u16> {
        minor_of(&self.kubernetes)
    }

    /// Returns the stacked etcd cluster, if this node runs a member of it.
    pub fn etcd(&self) -> Option<&super::EtcdMembers> {
        match &self.identity.as_ref()?.invariants.as_ref()?.etcd {
            super::EtcdPlace::Stacked(etcd) => Some(etcd),
            super::EtcdPlace::External { .. } => None,
        }
    }

    pub fn etcd_minor(&self) -> Option<u16> {
        Some(self.etcd()?.version.minor)
    }

    /// Returns the Kubernetes minor version of one part of the node. A deferred part still has the earlier version.
    pub fn minor_of(&self, part: Deferred) -> Option<u16> {
        let staged = self.staged.as_ref();
        let earlier = staged.and_then(|staged| staged.deferred.get(&part));
        minor_of(earlier.unwrap_or(&self.kubernetes))
    }

    /// Returns the mode of the manifest's file. A short secret can be guessed from its hash, so only a public archive's
    /// manifest is readable by all. The first release shipped every manifest readable.
    pub fn mode(&self) -> u32 {
        if self.kind.is_public() || self.restarts.is_none() {
            0o644
        } else {
            0o600
        }
    }
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let manifest: Self = serde_json::from_slice(bytes).context("its manifest is damaged")?;
        ensure!(
            manifest.format == Self::FORMAT,
            "its format is {}: use a newer kubebale",
            manifest.format
        );
        ensure!(
            manifest.kind.is_public()
                || (manifest.identity.is_some() && manifest.cluster.is_some()),
            "its manifest is damaged"
        );
        ensure!(
            !manifest.kind.is_public() || manifest.identity.is_none(),
            "its manifest is damaged"
        );
        if manifest.kind == Kind::ImageSet {
            manifest.require_only_images()?;
        }
        let plugins_to = manifest.plugins_to.as_ref();
        ensure!(
            plugins_to.is_none_or(|folder| folder.parse::<NodePath>().is_ok()),
            "its manifest is damaged"
        );
        let manifest_path = manifest.path();
        let mut paths = BTreeSet::from([manifest_path.as_str()]);
        let mut size = 0_u64;
        for file in &manifest.files {
            let is_inside =
                format!("/{}", file.path).parse::<NodePath>().is_ok() && !file.path.ends_with('/');
            ensure!(
                is_inside,
                "its manifest lists {:?}, which is outside the root",
                file.path
            );
            ensure!(
                paths.insert(&file.path),
                "its manifest lists {} twice",
                file.path
            );
            ensure!(
                file.mode() <= 0o777 && crate::model::is_sha256(&file.sha256),
                "its manifest is damaged at {}",
                file.path
            );
            size = size.saturating_add(file.size);
        }
        let parents = manifest.files.iter().flat_map(|file| {
            file.path
                .match_indices('/')
                .map(|(end, _)| &file.path[..end])
        });
        if let Some(both) = parents.into_iter().find(|parent| paths.contains(parent)) {
            bail!("its manifest lists {both} as a file and as a folder");
        }
        ensure!(
            size <= limits::ARCHIVE_BYTES,
            "it unpacks to more than the limit of {} GiB",
            limits::ARCHIVE_BYTES >> 30
        );
        Ok(manifest)
    }

    /// An image set is installed with no drain and no restart, so it may change nothing else on a node.
    fn require_only_images(&self) -> Result<()> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
        ensure!(
            self.output.starts_with("images-") && self.output.chars().all(is_plain),
            "its manifest is damaged"
        );
        for file in &self.files {
            ensure!(
                below(&file.path, &layout::IMAGE_SETS[1..]).is_some(),
                "it is an image set, and lists {:?}, which is no image",
                file.path
            );
        }
        Ok(())
    }
}

impl ManifestEntry {
    pub fn mode(&self) -> u32 {
        u32::from_str_radix(&self.mode, 8).unwrap_or(u32::MAX)
    }
}

/// How many minor versions a kubelet may be behind its API server.
pub const KUBELET_SKEW: u16 = 3;

/// Reads the minor from a version such as a kubelet's `v1.34.3`, to which some builds add a suffix.
pub fn minor_of(version: &str) -> Option<u16> {
    version.split('.').nth(1)?.parse().ok()
}
