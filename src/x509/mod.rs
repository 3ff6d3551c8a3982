//! Keys and certificates that come from outside: reading them, and what they say.

mod certificate;
mod constraints;
mod key;

pub use certificate::Certificate;
pub use key::PrivateKey;

use crate::report::Invalid;

pub fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(
        &pem::Pem::new(label, der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}

fn pem_blocks(text: &str) -> Result<Vec<pem::Pem>, Invalid> {
    pem::parse_many(text).map_err(|_| Invalid::new("holds a damaged PEM block", "export it again"))
}
