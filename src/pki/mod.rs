//! Keys and certificates: reading them, deriving them and signing them.

mod authority;
mod certificate;
mod chain;
mod constraints;
pub mod derive;
mod key;
mod p256_key;
mod pem_text;
mod root;
pub mod seal;
pub mod signing;
pub mod stand_in;
mod verification;

pub use authority::{Ca, KeyPair, USER_CA_PREFIX};
pub use certificate::Certificate;
pub use chain::Chain;
pub use key::PrivateKey;
pub use pem_text::to_pem;
pub use root::{RootId, RootSecret};
pub use signing::Usage;
