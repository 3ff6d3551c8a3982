//! An exported base has its manifest in pieces: each image's entries lie beside that image. A changed image therefore
//! changes only one layer of an OS image.

use serde::{Deserialize, Serialize};

use super::{Manifest, ManifestEntry, below, layout};

/// The part of a base's manifest that describes one image archive.
#[derive(Serialize, Deserialize)]
pub struct ImageRecord {
    pub images: Vec<String>,
    pub files: Vec<ManifestEntry>,
}

impl ImageRecord {
    pub const ENDING: &str = ".json";

    /// Returns the file's path without its extension, if it is an image archive of a base below `/usr`, or the list of
    /// such an archive.
    pub fn stem(file: &ManifestEntry) -> Option<&str> {
        below(&file.path, &layout::usr::IMAGES[1..])?;
        let stem = file.path.strip_suffix(".tar");
        stem.or_else(|| file.path.strip_suffix(".list"))
    }

    /// Moves the entries of one archive, and the images that it holds, out of the manifest.
    pub fn take_from(manifest: &mut Manifest, stem: &str, names: &[&str]) -> Self {
        let is_its_image = |name: &mut String| names.contains(&name.as_str());
        let is_its_file = |file: &mut ManifestEntry| Self::stem(file) == Some(stem);
        Self {
            images: manifest.images.extract_if(.., is_its_image).collect(),
            files: manifest.files.extract_if(.., is_its_file).collect(),
        }
    }

    pub fn add_to(self, manifest: &mut Manifest) {
        manifest.images.extend(self.images);
        manifest.images.sort();
        manifest.images.dedup();
        manifest.files.extend(self.files);
        manifest
            .files
            .sort_by(|one, other| one.path.cmp(&other.path));
        manifest.files.dedup();
    }
}
