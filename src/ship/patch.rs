//! `patch`: makes the new result from the old one and a delta.

use std::collections::BTreeMap;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;

use super::delta::Contents;
use super::parts::Parts;
use super::recipe::{self, SourceStore};
use crate::bundle::result::{ResultFile, ResultFolder};
use crate::model::INDEX;
use crate::pki::seal::{self, Identities};
use crate::store::gitignore;
use crate::sys::staging::NewFolder;
use crate::sys::{disk, duplicate, sha256_of_file};

#[derive(Serialize)]
pub struct Patched {
    pub folder: String,
    pub made: Vec<String>,
    pub kept: usize,
}

pub fn patch(old: &Path, delta: &Path, out: &Path, identities: &Identities) -> Result<Patched> {
    let old = ResultFolder::open(old)?;
    let parts = Parts::open(delta, identities)?;
    let paths = parts.paths().to_vec();
    let folder = NewFolder::for_path(out)?;
    let cannot_use = || format!("cannot use {}", delta.display());
    let (contents, mut store): (Contents, _) =
        SourceStore::receive(parts, folder.path()).with_context(cannot_use)?;
    let is_exposed = |path: &PathBuf| !seal::is_sealed_file(path) && gitignore::is_exposed(path);
    if contents.made.values().any(|made| made.secret) && paths.first().is_some_and(is_exposed) {
        // A failure is ignored, since a delta may lie on a read-only disk.
        drop(gitignore::ignore_files(disk::folder_of(delta), &paths));
    }

    let old_files: BTreeMap<&str, &ResultFile> =
        old.files.iter().map(|file| (&*file.name, file)).collect();
    let verified = |name: &String| {
        let shown = old.path.display();
        let file = old_files.get(name.as_str()).with_context(|| {
            format!("{shown} is not the result that this delta was made from: it lacks {name:?}")
        })?;
        let path = old.path.join(name);
        let is_whole = sha256_of_file(&path).is_ok_and(|found| found == file.sha256);
        ensure!(
            is_whole,
            "{name} in {shown} is missing or damaged: copy it again"
        );
        Ok((path, file.is_secret))
    };
    for name in &contents.sources {
        let added = store.add(recipe::unpacked(&verified(name)?.0)?);
        added.with_context(|| format!("cannot unpack {name} beside {}", out.display()))?;
    }
    let keep = |name: &String| {
        let (path, is_secret) = verified(name)?;
        let new = folder.path().join(name);
        // Public archives are linked if possible, so that a small disk need not hold an unchanged base twice.
        let is_shared = !is_secret
            && name.ends_with(".tar.gz")
            && (duplicate::reflink(&path, &new).is_ok()
                || duplicate::hard_link(&path, &new).is_ok());
        if !is_shared {
            let mut file = folder.create(name, is_secret)?;
            io::copy(&mut disk::open(&path)?, &mut file)
                .with_context(|| format!("cannot copy {name}"))?;
        }
        anyhow::Ok(())
    };
    let kept = contents.kept.par_iter();
    kept.find_map_first(|name| keep(name).err())
        .map_or(Ok(()), Err)?;
    // A delta that copies little from the old result would otherwise apply to a later result too, and so undo it.
    let index = sha256_of_file(&old.path.join(INDEX))?;
    ensure!(
        contents.from.as_ref().is_none_or(|from| *from == index),
        "{} is not the result that this delta was made from: its {INDEX} is another",
        old.path.display()
    );
    for (name, made) in &contents.made {
        ensure!(
            Path::new(name).file_name() == Some(name.as_ref()),
            "{}: it names a file outside a result",
            cannot_use()
        );
        let mut file = BufWriter::new(folder.create(name, made.secret)?);
        let written = store
            .make(&made.recipe, &mut file)
            .and_then(|()| Ok(io::Write::flush(&mut file)?));
        written.with_context(|| format!("cannot make {name:?}"))?;
    }
    let new = ResultFolder::open(folder.path()).with_context(cannot_use)?;
    require_whole(&new, &contents, &old_files).with_context(cannot_use)?;
    if new.files.iter().any(|file| file.is_secret) && gitignore::is_in_work_tree(folder.path()) {
        gitignore::ignore_within(folder.path())?;
    }
    folder.publish()?;
    Ok(Patched {
        folder: out.display().to_string(),
        kept: contents.kept.len(),
        made: contents.made.into_keys().collect(),
    })
}

/// Checks that the written files are exactly one result, with the hashes that it lists.
fn require_whole(
    new: &ResultFolder,
    contents: &Contents,
    old_files: &BTreeMap<&str, &ResultFile>,
) -> Result<()> {
    for file in &new.files {
        let made = contents
            .made
            .get(&file.name)
            .map(|made| &made.recipe.sha256);
        let written = made.or_else(|| old_files.get(&*file.name).map(|kept| &kept.sha256));
        ensure!(
            written == Some(&file.sha256) && new.path.join(&file.name).exists(),
            "it does not give {}",
            file.name
        );
    }
    ensure!(
        new.files.len() == contents.kept.len() + contents.made.len(),
        "it holds a file that is no part of a result"
    );
    Ok(())
}
