//! The largest inputs that kubebale takes. docs/reference/spec.md lists them for users.

const MIB: u64 = 1 << 20;

/// The size of a spec and its imports together. 5,000 nodes take about 0.3 MiB.
pub const SPEC_BYTES: u64 = 4 * MIB;
pub const SPEC_FILES: usize = 256;
pub const IMPORT_DEPTH: usize = 16;
pub const VALUE_DEPTH: usize = 32;
/// This is twice the number of nodes that Kubernetes itself supports.
pub const MACHINES: usize = 10_000;
/// The number of nodes in a `routed` or `vxlan` network, where each node lists all others.
pub const CONNECTED_NODES: usize = 500;
/// The size of the unpacked programs of one release file in `[runtime]`.
pub const RELEASE_BYTES: u64 = 1024 * MIB;
pub const RELEASE_ENTRIES: usize = 256;
/// Overlays are limited because each different set of matching ones is resolved separately.
pub const OVERLAYS: usize = 256;
/// The size of a file that is read into memory, such as a manifest, a certificate or a lock. Payloads are streamed
/// instead.
pub const FILE_BYTES: u64 = 16 * MIB;
/// The total size of the files that one spec has read into memory.
pub const ATTACHED_BYTES: u64 = 128 * MIB;
pub const YAML_DEPTH: usize = 100;
/// The number of values in one YAML file, with its aliases expanded.
pub const YAML_VALUES: usize = 4_000_000;
pub const TEMPLATE_STEPS: u64 = 1_000_000;
/// The number of open `elif` branches plus the number of parts of one expression.
pub const TEMPLATE_DEPTH: usize = 5_000;
pub const TEMPLATE_BYTES: usize = 4 * MIB as usize;
/// The total size of the unpacked files of one archive.
pub const ARCHIVE_BYTES: u64 = 64 * 1024 * MIB;
pub const ARCHIVE_ENTRIES: usize = 50_000;
