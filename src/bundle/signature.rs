//! SSH signatures over `SHA256SUMS`.

use std::path::Path;

use anyhow::{Result, bail};

/// Checks that one of `signers` has signed the `SHA256SUMS` in `folder`, and that it lists `sha256`.
/// Returns the signer's principal.
pub fn signer_of(_folder: &Path, _signers: &Path, _sha256: &str, _now: jiff::Timestamp) -> Result<String> {
    bail!("signatures cannot be checked yet")
}
