//! The files that a spec names.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Data, Value};
use crate::model::limits;
use crate::report::{Invalid, Origin, Report, holds_login, holds_private_key, possible_roots};
use crate::sys::{disk, ignored, pattern};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Only the base outputs are wanted, so no file that might hold a secret is opened.
    Public,
    Private,
    /// A review reads files as `Private` does, but uses a stand-in for a secret file that is absent.
    Review,
}

/// A value that comes from a file which may hold a secret.
#[derive(Clone, Debug)]
pub enum Private<T> {
    Given(T),
    /// The spec names the file, but it was not read, because the build is public or an error has been reported.
    /// Planning and checking go on without it, and nothing may render it.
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
    /// A text that stands in the spec itself has no path.
    pub path: Option<PathBuf>,
}

impl Attachment {
    pub fn text(&self) -> Result<String, Invalid> {
        disk::text(&self.bytes).map_err(|_| {
            let (problem, fix) = match *self.bytes {
                [0x30, 0x81..=0x84, ..] | [0x30, _, 0x02, 0x01, ..] => (
                    "is DER or PKCS#12, and not PEM",
                    "convert it, as with `openssl x509 -inform der`, `openssl pkey -inform der` or `openssl pkcs12`",
                ),
                [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => ("is compressed", "unpack it"),
                _ => ("is not UTF-8 text", "save it as UTF-8"),
            };
            Invalid::new(format!("{} {problem}", self.name), fix)
        })
    }
}

#[derive(Default)]
struct Read {
    files: BTreeMap<PathBuf, Arc<[u8]>>,
    public: BTreeSet<PathBuf>,
    secret: BTreeSet<PathBuf>,
    bytes: u64,
}

impl Read {
    fn get(&mut self, path: &Path) -> io::Result<Arc<[u8]>> {
        if let Some(known) = self.files.get(path) {
            return Ok(known.clone());
        }
        let bytes: Arc<[u8]> = disk::read(path, limits::FILE_BYTES)?.into();
        let total = self.bytes + bytes.len() as u64;
        if total > limits::ATTACHED_BYTES {
            return Err(io::Error::other(format!(
                "the files that the spec names pass the limit of {} MiB in all",
                limits::ATTACHED_BYTES >> 20
            )));
        }
        self.bytes = total;
        self.files.insert(path.to_owned(), bytes.clone());
        Ok(bytes)
    }
}

pub struct Attachments<'a> {
    audience: Audience,
    report: &'a Report,
    /// Each file is read once, so that all nodes get the same bytes.
    read: Mutex<Read>,
    /// A review skips these files even if they exist. They are named as the spec spells them.
    unread: BTreeSet<String>,
    /// The manifests that a review leaves out of any pattern's matches.
    unmatched: BTreeSet<PathBuf>,
    passed_over: Mutex<BTreeSet<String>>,
}

impl<'a> Attachments<'a> {
    pub fn new(audience: Audience, report: &'a Report) -> Self {
        Self {
            audience,
            report,
            read: Mutex::default(),
            unread: BTreeSet::new(),
            unmatched: BTreeSet::new(),
            passed_over: Mutex::default(),
        }
    }

    /// Sets the files that a review skips. Each is named as the spec spells it, or is a manifest's path relative to
    /// `folder`.
    pub fn leaving_unread(self, unread: BTreeSet<String>, folder: &Path) -> Self {
        let paths = unread.iter().map(|name| folder.join(name));
        Self {
            unmatched: paths.filter_map(|it| pattern::without_dots(&it)).collect(),
            unread,
            ..self
        }
    }

    pub fn passed_over(&self) -> BTreeSet<String> {
        let names = self.passed_over.lock();
        names.unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Tells whether a review skips this secret file, and records the file if so.
    pub fn passes_over(&self, value: &Value) -> bool {
        let (Data::Path(typed, folder), Audience::Review) = (&value.data, self.audience) else {
            return false;
        };
        // A secret that was pasted in place of a path must stay an error, and must not be listed among the skipped
        // files.
        let is_path = !typed.contains(['\n', '"']) && possible_roots(typed).next().is_none();
        let is_absent = matches!(folder.join(typed).try_exists(), Ok(false));
        let passes = self.unread.contains(typed) || (is_path && is_absent);
        if passes {
            let names = self.passed_over.lock();
            let mut names = names.unwrap_or_else(PoisonError::into_inner);
            names.insert(typed.clone());
        }
        passes
    }

    /// Does what [`Self::passes_over`] does for a file that may hold anything. The file counts as secret if git ignores
    /// it.
    pub fn passes_over_ignored(&self, value: &Value) -> bool {
        let (Data::Path(typed, folder), Audience::Review) = (&value.data, self.audience) else {
            return false;
        };
        if self.unread.contains(typed) {
            return self.passes_over(value);
        }
        Self::matches(folder, typed).is_err()
            && ignored::is_ignored(&folder.join(typed))
            && self.passes_over(value)
    }

    pub fn audience(&self) -> Audience {
        self.audience
    }

    /// Records that the reader of a file has found a secret in it.
    pub fn mark_secret(&self, value: &Value) {
        if let Data::Path(typed, folder) = &value.data {
            let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
            read.secret.insert(folder.join(typed));
        }
    }

    /// Lists the files that have been read, and that hold a key, a login or another secret.
    pub fn secret_paths(&self) -> Vec<PathBuf> {
        let read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        let secret = read.files.iter().filter(|(path, bytes)| {
            read.secret.contains(*path) || holds_private_key(bytes) || holds_login(bytes)
        });
        secret.map(|(path, _)| path.clone()).collect()
    }

    /// Returns every file that has been read.
    pub fn all(&self) -> BTreeMap<PathBuf, Arc<[u8]>> {
        self.read
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .files
            .clone()
    }

    /// Whether a public build would read this file too.
    pub fn is_public(&self, path: &Path) -> bool {
        self.read
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .public
            .contains(path)
    }

    pub fn public(&self, value: &Value) -> Option<Attachment> {
        let file = self.named(value)?;
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        read.public.extend(file.path.clone());
        Some(file)
    }

    fn named(&self, value: &Value) -> Option<Attachment> {
        let Data::Path(typed, folder) = &value.data else {
            return None;
        };
        self.read(&folder.join(typed), typed, value.origin)
    }

    pub fn private(&self, value: &Value) -> Option<Attachment> {
        (self.audience != Audience::Public).then(|| self.named(value))?
    }

    /// Reads the files that a glob pattern matches, in name order.
    pub fn private_matches(&self, value: &Value) -> Vec<Attachment> {
        let Data::Path(pattern, folder) = &value.data else {
            return Vec::new();
        };
        if self.audience == Audience::Public || self.passes_over_ignored(value) {
            return Vec::new();
        }
        let paths =
            Self::matches(folder, pattern).map_err(|why| self.report.invalid(value.origin, why));
        let read =
            |path: &PathBuf| self.read(path, &path.file_name()?.to_string_lossy(), value.origin);
        let is_wanted = |path: &&PathBuf| {
            pattern::without_dots(path).is_none_or(|path| !self.unmatched.contains(&path))
        };
        let wanted = paths.iter().flatten().filter(is_wanted);
        wanted.filter_map(read).collect()
    }

    pub fn matches(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, Invalid> {
        let fix = "correct the path, which is relative to the file that names it";
        let paths = pattern::matches(folder, pattern)
            .map_err(|error| Invalid::new(format!("cannot look for {pattern}: {error}"), fix))?;
        if paths.is_empty() {
            Err(Invalid::new(format!("no file matches {pattern}"), fix))
        } else {
            Ok(paths)
        }
    }

    fn read(&self, path: &Path, name: &str, origin: Origin) -> Option<Attachment> {
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        match read.get(path) {
            Ok(bytes) => Some(Attachment {
                name: name.to_owned(),
                bytes,
                origin,
                path: Some(path.to_owned()),
            }),
            Err(error) => {
                let fix = "paths are relative to the file that names them; large programs and images go in [payload]";
                let message = format!("cannot read {name}: {error}");
                self.report
                    .error("unreadable-file", &[origin], message, fix);
                None
            }
        }
    }
}
