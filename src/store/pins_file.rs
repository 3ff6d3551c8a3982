//! The file that `payload.pins` names: where it is, what it calls a spec, and the guards on changing it.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use anyhow::{Context, Result};

use super::{PinsPlace, Project, SharedPins, find_specs};
use crate::model::limits;
use crate::sys::{disk, pattern};

/// A file of shared pins, which need not exist. Its path is absolute and has no links, so that two spellings are equal.
#[derive(Clone, PartialEq)]
pub struct PinsFile(PathBuf);

impl PinsFile {
    pub fn at(path: &Path) -> Self {
        let target = fs::read_link(path).map(|target| disk::folder_of(path).join(target));
        Self(real(target.as_deref().unwrap_or(path)))
    }

    pub fn noted_by(project: &Project, place: &PinsPlace) -> Self {
        Self::at(&project.folder().join(&place.file))
    }

    fn folder(&self) -> &Path {
        disk::folder_of(&self.0)
    }

    pub fn place_of(&self, project: &Project) -> PinsPlace {
        let folder = real(project.folder());
        let spec = folder.join(project.spec.file_name().unwrap_or_default());
        PinsPlace {
            file: pattern::relative(&self.0, &folder).display().to_string(),
            site: Project::at(&spec).name_from(self.folder()),
        }
    }

    /// Whether `site` names a spec that still exists, and that is not `project`'s.
    pub fn belongs_to_another(&self, site: &str, project: &Project) -> bool {
        site != self.place_of(project).site && !self.is_absent(site)
    }

    fn is_absent(&self, site: &str) -> bool {
        let spec = Project::at(&self.folder().join(site)).spec;
        matches!(spec.try_exists(), Ok(false))
    }

    /// A file that does not exist has no pins.
    pub fn read(&self) -> Result<Arc<SharedPins>> {
        let read = || {
            let text = disk::optional(disk::read_text(&self.0, limits::FILE_BYTES))?;
            parse_once(text.unwrap_or_default())
        };
        read().with_context(|| format!("cannot read {self}"))
    }

    /// Reads, changes and writes the file while other commands wait. Returns whether it was written.
    pub fn update(&self, change: impl Fn(&mut SharedPins) -> Result<()>) -> Result<bool> {
        loop {
            let lock = disk::hold(&self.0).with_context(|| format!("cannot lock {self}"))?;
            let old = self.read()?;
            let mut new = SharedPins::clone(&old);
            change(&mut new)?;
            if new == *old {
                return Ok(false);
            }
            let text = new.to_text()?;
            if lock.is_some() {
                return disk::write_atomic(&self.0, text.as_bytes(), 0o644).map(|()| true);
            }
            let created = fs::create_dir_all(self.folder())
                .and_then(|()| disk::write_new(&self.0, text.as_bytes(), 0o644));
            match created {
                Ok(()) => return Ok(true),
                // Another command has made it meanwhile.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && self.0.is_file() => {}
                Err(error) => return Err(error).with_context(|| format!("cannot write {self}")),
            }
        }
    }

    /// Lists the sites whose specs have been deleted. A checkout that lacks half of them or more is taken for a
    /// partial copy, from which nothing can be told.
    pub fn departed(&self, pins: &SharedPins) -> Vec<String> {
        let mut absent: Vec<&str> = pins.sites().filter(|it| self.is_absent(it)).collect();
        if absent.is_empty() || 2 * absent.len() >= pins.sites().count() {
            return Vec::new();
        }
        // A spec that has moved goes by its earlier name until it is fetched.
        let steps_up = |site: &str| {
            let parts = Path::new(site).components();
            parts.take_while(|it| *it == Component::ParentDir).count()
        };
        let highest = pins.sites().map(steps_up).max().unwrap_or(0);
        let top = self.folder().ancestors().nth(highest);
        let Some(Ok(projects)) = top.map(|top| find_specs(top, None)) else {
            return Vec::new();
        };
        let claimed: BTreeSet<String> = projects
            .iter()
            .filter_map(|project| Some(project.read_lock().ok()??.pins?.site))
            .collect();
        absent.retain(|site| !claimed.contains(*site));
        absent.into_iter().map(str::to_owned).collect()
    }
}

impl std::fmt::Display for PinsFile {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = self.0.strip_prefix(real(Path::new(".")));
        path.unwrap_or(&self.0).display().fmt(out)
    }
}

/// Follows the links of as much of the path as exists.
fn real(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let followed = absolute.ancestors().find_map(|above| {
        let rest = absolute.strip_prefix(above).ok()?;
        pattern::without_dots(&above.canonicalize().ok()?.join(rest))
    });
    followed.unwrap_or(absolute)
}

/// Keeps the last two texts parsed. Hundreds of specs read one text, or two in a `diff`, and it grows with their
/// number.
fn parse_once(text: String) -> Result<Arc<SharedPins>> {
    static LATEST: Mutex<Vec<(String, Arc<SharedPins>)>> = Mutex::new(Vec::new());
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, pins)) = latest.iter().find(|(known, _)| *known == text) {
        return Ok(pins.clone());
    }
    let pins = Arc::new(SharedPins::parse(&text)?);
    latest.truncate(1);
    latest.insert(0, (text, pins.clone()));
    Ok(pins)
}
