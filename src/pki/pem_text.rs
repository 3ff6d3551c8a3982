//! Reads and writes PEM.

use crate::report::Invalid;

pub fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(
        &pem::Pem::new(label, der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}

pub(super) fn pem_blocks(text: &str) -> Result<Vec<pem::Pem>, Invalid> {
    pem::parse_many(text).map_err(|_| Invalid::new("holds a damaged PEM block", "export it again"))
}
