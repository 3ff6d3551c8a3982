//! Every reader of bytes that come from outside, with valid inputs to start from. Any outcome but a
//! panic passes. `just fuzz` drives these by coverage, and `cargo test` by a few seeded mutations.

#[cfg(test)]
mod mutation;
mod outputs;
mod reader;
mod specs;

pub use reader::Reader;

pub const READERS: &[Reader] = &[
    specs::SPEC,
    specs::LOCK,
    specs::SECRET,
    specs::ATTACHMENT,
    specs::TEMPLATE,
    specs::IMAGE_ARCHIVE,
    specs::KUBEADM,
    outputs::ARCHIVE,
    outputs::MANIFEST,
    outputs::LISTS,
    outputs::STATE,
    outputs::HEADERS,
    outputs::ELF,
];
