//! The types that every layer shares.

mod component;
mod destination;
mod host_layout;
mod identity;
mod image;
mod image_record;
mod index;
mod invariants;
pub mod layout;
pub mod limits;
mod manifest;
mod names;
mod object;
mod period;
mod platform;
mod quantity;
mod release;
mod restart;
mod tree;

pub use component::Component;
pub use destination::Destination;
pub use host_layout::{Layout, suits_an_os_image};
pub use identity::{EncryptionKeys, Identity, Trust, covers};
pub use image::{ImageRef, Prefix, is_sha256};
pub use image_record::ImageRecord;
pub use index::{INDEX, Index, Listing, Mirrors, SUMS, sum_lines};
pub use invariants::{EtcdMembers, EtcdPlace, EtcdVersion, Invariants, PodNetwork};
pub use layout::is_in_usr;
pub use manifest::{
    Deferred, KUBELET_SKEW, Kind, Manifest, ManifestEntry, Needs, Requirements, Roster, Staged,
    minor_of,
};
pub use names::{
    DnsName, Endpoint, Host, Name, NodePath, Version, below, is_dns_label, is_dns_name,
};
pub use object::ObjectName;
pub use period::{Period, date, parse_time};
pub use platform::{Arch, Platform, PublicOutput, Role};
pub use quantity::parse_quantity;
pub use release::Release;
pub use restart::{Restart, Stage, Trigger};
pub use tree::{Entry, FileTree, Part};
