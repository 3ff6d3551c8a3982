//! The options that all specs of one `fetch` share.

use crate::store::Cache;
use crate::workspace::SecretSource;

pub struct FetchOptions {
    pub cache: Cache,
    /// Open no file that may hold a secret, and fail if the pins would change.
    pub locked: bool,
    /// The secret salts the pins of charts that may hold a password.
    pub secret: SecretSource,
}
