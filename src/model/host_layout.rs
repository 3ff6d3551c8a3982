//! The two layouts of a base on a host. The layout decides whether kubebale or the OS image owns the base.

use serde::{Deserialize, Serialize};

use super::{below, layout};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Layout {
    /// kubebale installs the base, wherever its files belong.
    #[default]
    Etc,
    /// All of the base lies below `/usr`. The OS image brings it, and kubebale never writes there.
    Usr,
}

/// Each pair gives the place of a base's files in the `etc` layout and in the `usr` layout.
const MOVED: [(&str, &str); 4] = [
    (layout::UNITS, layout::usr::UNITS),
    ("/etc/modules-load.d", "/usr/lib/modules-load.d"),
    ("/etc/sysctl.d", "/usr/lib/sysctl.d"),
    (layout::CONTAINERD_CONFIG, layout::usr::CONTAINERD_CONFIG),
];

impl Layout {
    pub const CHOICES: [(&str, Self); 2] = [("etc", Self::Etc), ("usr", Self::Usr)];

    pub fn is_etc(&self) -> bool {
        *self == Self::Etc
    }

    pub fn is_usr(&self) -> bool {
        *self == Self::Usr
    }

    /// Translates a path of the default layout into this layout.
    pub fn place(self, path: &str) -> String {
        self.moved(path, MOVED)
    }

    /// Translates a path of this layout back into the default layout.
    pub fn default_place(self, path: &str) -> String {
        self.moved(path, MOVED.map(|(etc, usr)| (usr, etc)))
    }

    fn moved(self, path: &str, pairs: [(&str, &str); 4]) -> String {
        let mut pairs = pairs.into_iter().filter(|_| self.is_usr());
        let moved = pairs.find_map(|(from, to)| Some(format!("{to}{}", below(path, from)?)));
        moved.unwrap_or_else(|| path.to_owned())
    }

    /// Returns the folder of a base's image archives.
    pub fn images(self) -> &'static str {
        match self {
            Self::Etc => layout::IMAGES,
            Self::Usr => layout::usr::IMAGES,
        }
    }
}

/// Whether both bootc and systemd-sysext can bring a file at this absolute path.
pub fn suits_an_os_image(path: &str) -> bool {
    let foreign = [
        "/usr/etc",
        "/usr/local",
        "/usr/lib/os-release",
        layout::usr::EXTENSION_RELEASES,
    ];
    below(path, "/usr").is_some_and(|rest| !rest.is_empty())
        && foreign.iter().all(|place| below(path, place).is_none())
}
