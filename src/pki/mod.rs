//! Keys and certificates: reading them, deriving them and signing them.

mod authority;
mod certificate;
mod chain;
mod constraints;
pub mod derive;
mod key;
mod p256_key;
mod root;
pub mod seal;
pub mod signing;
pub mod stand_in;
mod verification;

pub use authority::{Ca, KeyPair, USER_CA_PREFIX};
pub use certificate::Certificate;
pub use chain::Chain;
pub use key::PrivateKey;
pub use root::{RootId, RootSecret};
pub use signing::Usage;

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
