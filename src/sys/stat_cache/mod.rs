//! Caches what was computed from a file's content for as long as the file has the same stamp, as git's index
//! does. Entries are keyed by inode, so every path to a file finds the same answers.
//!
//! The cache lasts for one [`Session`], and outside of one nothing is cached. Only [`keep_in`] makes answers
//! outlast the run.

mod saved;
mod stamp;

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::memo::{Memo, locked};
use super::{environment, sha256, sha256_of_file};
use saved::SavedFile;
use stamp::{Inode, Stamp, TICK, is_dated_here};

/// A smaller file is not saved, since reading it again costs less than loading its entry in every later run.
const MIN_SAVED_BYTES: u64 = 1 << 20;
/// The name of the fact that [`sha256_of`] computes.
pub const SHA256: &str = "sha256";

static STATE: Mutex<Option<State>> = Mutex::new(None);

#[derive(Default)]
struct State {
    files: BTreeMap<Inode, Entry>,
    /// The path of the file that has earlier runs' facts, and its content at the start of this run.
    saved: Option<(PathBuf, Vec<SavedFile>)>,
}

#[derive(Clone)]
struct Entry {
    path: PathBuf,
    stamp: Stamp,
    /// Any later change will show in the stamp, so a later run may rely on it.
    is_lasting: bool,
    facts: Arc<Memo<String, Fact>>,
    values: Arc<Memo<String, Arc<dyn Any + Send + Sync>>>,
}

#[derive(Clone)]
struct Fact {
    answer: String,
    /// Whether every file that the answer was computed from is lasting.
    is_lasting: bool,
}

impl Entry {
    fn new(path: &Path, stamp: Stamp, is_lasting: bool) -> Self {
        Self {
            path: path.to_owned(),
            stamp,
            is_lasting,
            facts: Arc::default(),
            values: Arc::default(),
        }
    }

    fn record(&self, question: &str, answer: &str) {
        let fact = Fact {
            answer: answer.to_owned(),
            is_lasting: self.is_lasting,
        };
        self.facts.insert(question.to_owned(), fact);
    }

    fn to_saved(&self) -> Option<SavedFile> {
        if !self.is_lasting || self.stamp.size < MIN_SAVED_BYTES {
            return None;
        }
        let lasting = self.facts.to_map().into_iter();
        let lasting = lasting.filter(|(_, fact)| fact.is_lasting);
        let file = SavedFile {
            path: self.path.canonicalize().ok()?,
            stamp: self.stamp,
            facts: lasting.map(|(key, fact)| (key, fact.answer)).collect(),
        };
        let is_current = Stamp::at(&file.path) == Some(file.stamp);
        (is_current && !file.facts.is_empty() && file.path.to_str().is_some()).then_some(file)
    }
}

/// One run of a command.
pub struct Session(());

impl Session {
    pub fn begin() -> Self {
        *locked(&STATE) = Some(State::default());
        Self(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(mut state) = locked(&STATE).take() else {
            return;
        };
        let Some((path, before)) = state.saved else {
            return;
        };
        // A value may hold temporary files, of which no later run needs to know.
        for entry in state.files.values_mut() {
            entry.values = Arc::default();
        }
        let files: Vec<SavedFile> = state.files.values().filter_map(Entry::to_saved).collect();
        if files != before {
            // A cache may be read-only, and that costs only time.
            drop(saved::write(&path, &files));
        }
    }
}

/// Loads the facts that earlier runs saved in `path`, and saves this session's there when it ends.
pub fn keep_in(path: PathBuf) {
    let mut state = locked(&STATE);
    let Some(state) = state.as_mut() else { return };
    let files = saved::read(&path);
    for file in &files {
        let entry = Entry::new(&file.path, file.stamp, true);
        for (question, answer) in &file.facts {
            entry.record(question, answer);
        }
        state.files.entry(file.stamp.inode).or_insert(entry);
    }
    state.saved = Some((path, files));
}

/// Returns the entry for the file as it is now. A file that has changed gets an empty one.
fn entry_for(path: &Path) -> Option<Entry> {
    let mut state = locked(&STATE);
    let state = state.as_mut()?;
    let stamp = Stamp::at(path)?;
    let same = state.files.get_mut(&stamp.inode);
    if let Some(entry) = same.filter(|entry| entry.stamp == stamp) {
        path.clone_into(&mut entry.path);
        return Some(entry.clone());
    }
    let is_lasting =
        state.saved.is_some() && stamp.is_settled(environment::since_1970()) && is_dated_here(path);
    let entry = Entry::new(path, stamp, is_lasting);
    state.files.insert(stamp.inode, entry.clone());
    Some(entry)
}

/// Returns the cached answer to a question about the content of some files, or computes it. `question` must name all
/// else that the answer depends on.
pub fn fact<E>(
    paths: &[&Path],
    question: &str,
    compute: impl FnOnce() -> Result<String, E>,
) -> Result<String, E> {
    let files: Option<Vec<Entry>> = paths.iter().map(|path| entry_for(path)).collect();
    let files = files.unwrap_or_default();
    let Some(largest) = files.iter().max_by_key(|file| file.stamp.size) else {
        return compute();
    };
    let stamps: Vec<Stamp> = files.iter().map(|file| file.stamp).collect();
    let question = match stamps.iter().all(|stamp| *stamp == largest.stamp) {
        true => question.to_owned(),
        false => sha256(format!("{question} {stamps:?}")),
    };
    let is_lasting = files.iter().all(|file| file.is_lasting);
    let fact = largest.facts.get_or_try(question, || {
        compute().map(|answer| Fact { answer, is_lasting })
    })?;
    Ok(fact.answer)
}

/// Returns a value that is made from one file, and cached for this session only.
pub fn value<T: Any + Send + Sync, E>(
    path: &Path,
    question: &str,
    make: impl Fn() -> Result<T, E>,
) -> Result<Arc<T>, E> {
    let Some(entry) = entry_for(path) else {
        return make().map(Arc::new);
    };
    let value = entry.values.get_or_try(question.to_owned(), || {
        make().map(|value| Arc::new(value) as Arc<dyn Any + Send + Sync>)
    })?;
    value.downcast().or_else(|_| make().map(Arc::new))
}

pub fn sha256_of(path: &Path) -> io::Result<String> {
    fact(&[path], SHA256, || sha256_of_file(path))
}

/// Returns a fact that [`note`] has recorded.
pub fn recall(path: &Path, question: &str) -> Option<String> {
    Some(entry_for(path)?.facts.get(&question.to_owned())?.answer)
}

/// Adds a fact about the file, if it has this hash.
pub fn note(path: &Path, sha256: &str, question: &str, answer: &str) {
    let has_hash = |entry: &Entry| {
        let fact = entry.facts.get(&SHA256.to_owned());
        fact.is_some_and(|fact| fact.answer == sha256)
    };
    if let Some(entry) = entry_for(path).filter(has_hash) {
        entry.record(question, answer);
    }
}

/// Drops the entry of a file that turned out to differ from it.
pub fn forget(path: &Path) {
    if let (Some(state), Some(stamp)) = (locked(&STATE).as_mut(), Stamp::at(path)) {
        state.files.remove(&stamp.inode);
    }
}

/// Records the hash of a file that this process has just written where no other can reach it. The file is dated back
/// by a tick, so that even the next moment's write changes its stamp.
pub fn wrote(path: &Path, sha256: &str) -> io::Result<()> {
    let file = File::open(path)?;
    let modified = file.metadata()?.modified()?;
    let is_dated_back = modified
        .checked_sub(TICK)
        .is_some_and(|earlier| file.set_modified(earlier).is_ok());
    let stamp = Stamp::of(&file.metadata()?);
    let is_lasting = is_dated_back && stamp.is_precise() && is_dated_here(path);
    let entry = Entry::new(path, stamp, is_lasting);
    entry.record(SHA256, sha256);
    if let Some(state) = locked(&STATE).as_mut() {
        state.files.insert(stamp.inode, entry);
    }
    Ok(())
}

pub fn hard_link(from: &Path, to: &Path) -> io::Result<()> {
    change_names(&[from], None, || fs::hard_link(from, to))
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    change_names(&[from, to], Some(to), || fs::rename(from, to))
}

pub fn remove_file(path: &Path) -> io::Result<()> {
    change_names(&[path], None, || fs::remove_file(path))
}

/// Adding or removing a name changes a file's stamp but not its content, so its entry is kept under the new stamp.
fn change_names(
    paths: &[&Path],
    moved_to: Option<&Path>,
    change: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let mut state = locked(&STATE);
    let Some(state) = state.as_mut() else {
        return change();
    };
    let open_if_cached = |path: &&Path| {
        let stamp = Stamp::at(path)?;
        let entry = state.files.get(&stamp.inode)?;
        (entry.stamp == stamp).then(|| File::open(path).ok())?
    };
    let files: Vec<File> = paths.iter().filter_map(open_if_cached).collect();
    change()?;
    let moved = moved_to.and_then(|path| Some((path, Stamp::at(path)?.inode)));
    for file in files.iter().filter_map(|file| file.metadata().ok()) {
        let stamp = Stamp::of(&file);
        let entry = state.files.get_mut(&stamp.inode);
        if let Some(entry) = entry.filter(|entry| stamp.has_content_of(entry.stamp)) {
            entry.stamp = stamp;
            if let Some((path, _)) = moved.filter(|(_, inode)| *inode == stamp.inode) {
                path.clone_into(&mut entry.path);
            }
        }
    }
    Ok(())
}
