//! A comparison of two specs only has to tell whether an archive of images differs, and its name tells that: it is
//! made from the images' digests. So its size takes the place of its bytes, and no layer is read.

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
