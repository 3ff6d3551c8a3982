//! The files that a spec names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Data, Value};
use crate::model::limits;
use crate::report::{Invalid, Origin, Report};
use crate::sys::disk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Only the base outputs are wanted, so no file that might hold a secret is opened.
    Public,
    Private,
}

/// What comes from a file that may hold a secret.
#[derive(Clone, Debug)]
pub enum Private<T> {
    Given(T),
    /// The spec names it, but it was not read: the build is public, or its fault has been reported.
    /// Planning and checking go on without it. Nothing may render it.
    Withheld,
}

impl<T> Private<T> {
    pub fn given(&self) -> Option<&T> {
        match self {
            Self::Given(value) => Some(value),
            Self::Withheld => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Attachment {
    pub name: String,
    pub bytes: Arc<[u8]>,
    pub origin: Origin,
}

impl Attachment {
    pub fn text(&self) -> Result<String, Invalid> {
        disk::text(&self.bytes).map_err(|_| {
            Invalid::new(
                format!("{} is not UTF-8 text", self.name),
                "save it as UTF-8",
            )
        })
    }
}

pub struct Attachments<'a> {
    audience: Audience,
    report: &'a Report,
    /// Each file is read once, so that all nodes get the same bytes.
    read: Mutex<BTreeMap<PathBuf, Arc<[u8]>>>,
}

impl<'a> Attachments<'a> {
    pub fn new(audience: Audience, report: &'a Report) -> Self {
        Self {
            audience,
            report,
            read: Mutex::default(),
        }
    }

    pub fn audience(&self) -> Audience {
        self.audience
    }

    pub fn public(&self, value: &Value) -> Option<Attachment> {
        let Data::Path(typed, folder) = &value.data else {
            return None;
        };
        self.read(&folder.join(typed), typed, value.origin)
    }

    pub fn private(&self, value: &Value) -> Option<Attachment> {
        (self.audience == Audience::Private).then(|| self.public(value))?
    }

    /// The files that a glob pattern matches, in name order.
    pub fn private_matches(&self, value: &Value) -> Vec<Attachment> {
        let (Data::Path(pattern, folder), Audience::Private) = (&value.data, self.audience) else {
            return Vec::new();
        };
        let paths =
            Self::matches(folder, pattern).map_err(|why| self.report.invalid(value.origin, why));
        let read =
            |path: &PathBuf| self.read(path, &path.file_name()?.to_string_lossy(), value.origin);
        paths.iter().flatten().filter_map(read).collect()
    }

    pub fn matches(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, Invalid> {
        let fix = "correct the path, which is relative to the file that names it";
        let anchored = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        // As in a shell, `*` does not match the hidden files that editors leave.
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let found = glob::glob_with(&anchored.to_string_lossy(), options).map_err(|error| {
            Invalid::new(
                format!("{pattern:?} is not a glob pattern: {}", error.msg),
                fix,
            )
        })?;
        let mut paths = found
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| Invalid::new(error.to_string(), fix))?;
        paths.sort();
        if paths.is_empty() {
            Err(Invalid::new(format!("no file matches {pattern}"), fix))
        } else {
            Ok(paths)
        }
    }

    fn read(&self, path: &Path, name: &str, origin: Origin) -> Option<Attachment> {
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        if !read.contains_key(path) {
            let used: u64 = read.values().map(|bytes| bytes.len() as u64).sum();
            match disk::read(
                path,
                limits::FILE_BYTES.min(limits::ATTACHED_BYTES.saturating_sub(used)),
            ) {
                Ok(bytes) => drop(read.insert(path.to_owned(), bytes.into())),
                Err(error) => {
                    let fix = "paths are relative to the file that names them; large programs and images go in [payload]";
                    self.report.error(
                        "unreadable-file",
                        &[origin],
                        format!("cannot read {name}: {error}"),
                        fix,
                    );
                }
            }
        }
        Some(Attachment {
            name: name.to_owned(),
            bytes: read.get(path)?.clone(),
            origin,
        })
    }
}
