//! A JSON document in a result, with its listing for the index.

use serde_json::Value as Json;

use crate::model::Listing;
use crate::sys::sha256;

pub struct Document {
    pub listing: Listing,
    pub bytes: Vec<u8>,
}

impl Document {
    /// The file is named like an archive: `CLUSTER-KIND-HASH.EXTENSION`.
    pub(super) fn new(cluster: &str, kind: &str, extension: &str, content: &Json) -> Self {
        let bytes = format!("{content:#}\n").into_bytes();
        let sha256 = sha256(&bytes);
        let listing = Listing {
            file: format!("{cluster}-{kind}-{sha256:.12}.{extension}"),
            sha256,
            size: bytes.len() as u64,
            secret: false,
            base: None,
            image_sets: Vec::new(),
            identity: None,
            outline: None,
            recipient: None,
        };
        Self { listing, bytes }
    }
}
