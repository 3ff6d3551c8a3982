//! A machine's role and architecture, and the public outputs that follow from them.

use std::fmt;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

impl Role {
    pub const CHOICES: [(&str, Self); 2] = [
        ("control-plane", Self::ControlPlane),
        ("worker", Self::Worker),
    ];
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Worker {
            "worker"
        } else {
            "control-plane"
        })
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    /// The architecture that this kubebale was built for.
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::Amd64
    };
}

impl fmt::Display for Arch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Amd64 {
            "amd64"
        } else {
            "arm64"
        })
    }
}

/// Machines of one role and architecture share a base output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Platform {
    pub role: Role,
    pub arch: Arch,
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "base-{}-{}", self.role, self.arch)
    }
}

/// An output that holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PublicOutput {
    Base(Platform),
    ImageSet { name: String, arch: Arch },
}

impl PublicOutput {
    pub fn arch(&self) -> Arch {
        match self {
            Self::Base(platform) => platform.arch,
            Self::ImageSet { arch, .. } => *arch,
        }
    }
}

impl fmt::Display for PublicOutput {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Base(platform) => platform.fmt(out),
            Self::ImageSet { name, arch } => write!(out, "images-{name}-{arch}"),
        }
    }
}
