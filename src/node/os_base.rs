//! The base that an OS image brings below `/usr`. kubebale reads it, and never writes there.

use std::collections::BTreeSet;

use anyhow::Result;

use super::generation::Shipped;
use super::root::{Found, Root};
use super::{place, services};
use crate::model::layout::usr;
use crate::model::{ImageRecord, Manifest, ManifestEntry, below};

/// This file holds the hash of the base that the node's programs were started from.
const BOOTED: &str = "/run/kubebale/booted-base";

/// Reads the base below `/usr`, if the host has one.
pub(super) fn find(root: &Root) -> Option<Shipped> {
    let mut manifest = Manifest::parse(root.text(usr::MANIFEST)?.as_bytes()).ok()?;
    let names = root.list(usr::IMAGES).into_iter();
    for name in names.filter(|name| name.ends_with(ImageRecord::ENDING)) {
        let text = root.text(&format!("{}/{name}", usr::IMAGES))?;
        let record: ImageRecord = serde_json::from_str(&text).ok()?;
        record.add_to(&mut manifest);
    }
    let text = serde_json::to_string_pretty(&manifest).ok()? + "\n";
    Shipped::try_from(text).ok().filter(Shipped::is_os_base)
}

/// The manifest of the base that the node runs on, in either layout.
pub fn base_manifest(root: &Root) -> Option<Manifest> {
    let installed = root.text(Manifest::BASE_PATH);
    let installed = installed.and_then(|text| Manifest::parse(text.as_bytes()).ok());
    installed.or_else(|| Some(find(root)?.manifest))
}

pub(super) fn note_boot(root: &Root, base: &Shipped) -> Result<()> {
    place::text(&root.path(BOOTED)?, &base.entry().sha256, 0o644)
}

/// Whether `/usr` has been swapped under the running programs, as `systemd-sysext refresh` does.
pub fn is_base_swapped(root: &Root) -> bool {
    let booted = root.text(BOOTED).filter(|_| root.is_live());
    booted.is_some_and(|booted| find(root).is_some_and(|base| base.entry().sha256 != booted))
}

/// Each of the base's CNI plugins that is copied to a writable folder, with the path of its copy.
pub fn plugins(base: &Manifest) -> impl Iterator<Item = (&ManifestEntry, String)> {
    base.files.iter().filter_map(|file| {
        let name = below(&file.path, &usr::PLUGINS[1..])?;
        Some((file, format!("{}{name}", base.plugins_to.as_ref()?)))
    })
}

/// Copies the base's CNI plugins to their writable folder. Links would not do: a network plugin's pod mounts that
/// folder, and does not see the host's `/usr`.
pub fn copy_plugins(root: &Root, base: &Manifest) -> Result<()> {
    let mut copied = BTreeSet::new();
    for (file, copy) in plugins(base) {
        if root.find(&copy)?.sha256() != Some(&file.sha256) {
            let location = root.locate(&copy)?;
            anyhow::ensure!(
                below(&location, "usr").is_none(),
                "{copy} leads to /{location}, which belongs to the OS image"
            );
            place::program(&root.path(&file.path)?, &root.join(&location), file.mode())?;
            copied.insert(location);
        }
    }
    services::restore_labels(root, &copied)
}

/// Removes the copies of the plugins, except any that something else has replaced.
pub fn remove_plugins(root: &Root, base: &Manifest) -> Result<()> {
    for (file, copy) in plugins(base) {
        let is_ours = below(&root.locate(&copy)?, "usr").is_none();
        if is_ours && root.find(&copy)?.sha256() == Some(&file.sha256) {
            place::remove(&root.path(&copy)?)?;
        }
    }
    Ok(())
}

/// Says what the host lacks of its base. Modes are left to the tool that has built the OS image.
pub fn faults(root: &Root, base: &Manifest) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for file in &base.files {
        if root.find(&file.path)?.sha256() != Some(&file.sha256) {
            faults.push(format!(
                "/{} is not as the base has it: build the OS image again",
                file.path
            ));
        }
    }
    let mut copies = plugins(base).filter(|_| root.has(BOOTED));
    if let Some((_, copy)) = copies.find(|(_, copy)| matches!(root.find(copy), Ok(Found::Nothing)))
    {
        faults.push(format!(
            "the CNI plugin {copy} is missing: make its folder writable, and reboot"
        ));
    }
    Ok(faults)
}
