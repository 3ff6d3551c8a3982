//! Replaces each image archive's bytes with its size, so that a comparison of two specs reads no layer. That is
//! enough to tell whether two archives differ, because an archive's name is made from its images' digests.

use super::Payloads;
use crate::model::Part;
use crate::model::layout;

impl Payloads {
    pub(in crate::compile) fn abridge(&mut self) {
        for contents in self.outputs.values_mut() {
            contents.digest_checks.clear();
            for (path, entry) in &mut contents.tree.0 {
                if layout::is_among_images(path) && entry.files().next().is_some() {
                    let size = entry.size().to_string();
                    entry.parts = vec![Part::Bytes(size.as_bytes().into())];
                }
            }
        }
    }
}
