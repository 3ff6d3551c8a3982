//! The files that a host is sent. A host that has a base gets only the files and layers that it lacks, and packs the
//! archive again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::bundle::Bundle;
use crate::fleet::protocol::frame::Pieces;
use crate::fleet::protocol::{BasePieces, DeltaHeader, Description};
use crate::model::{Manifest, is_sha256, limits};
use crate::node::{Root, os_base};
use crate::objects::Set;
use crate::pki::seal::{Identities, Locked};
use crate::ship::pieces;
use crate::ship::recipe::SourceStore;
use crate::sys::{Hashing, disk};

pub const FOLDER: &str = "/var/cache/kubebale/incoming";
/// etcd may share the disk, and exits when it cannot make its next log file of 64 MB.
const SPARE_BYTES: u64 = 128 << 20;

pub fn path(sha256: &str) -> PathBuf {
    Path::new(FOLDER).join(sha256)
}

/// Lists the pieces of the files of the base and the image sets, since an image may move from one to another.
pub fn base_pieces() -> Result<BasePieces> {
    let root = Path::new("/");
    let sets = root.join(Manifest::IMAGE_SETS_FOLDER).read_dir();
    let sets = sets.into_iter().flatten().flatten().map(|it| it.path());
    let mut paths = BTreeSet::new();
    let sets = sets.map(|path| Manifest::parse(&disk::read(&path, limits::FILE_BYTES)?));
    let base = os_base::base_manifest(&Root::at(root)?).context("it has no base");
    for manifest in sets.chain([base]) {
        paths.extend(manifest?.files.iter().map(|file| root.join(&file.path)));
    }
    let mut files = Vec::new();
    for path in paths {
        if let Some(file) = disk::optional(disk::open(&path))? {
            files.push((
                path,
                pieces::of(&mut io::BufReader::new(file), pieces::FILE)?,
            ));
        }
    }
    Ok(BasePieces(files))
}

/// Makes an archive from a delta. `size` is the room that both need.
pub fn rebuild(size: u64, delta: Pieces) -> Result<()> {
    // The node is serving. On Linux this lowers only the priority of this call's threads.
    rustix::process::nice(10)?;
    make_room(size)?;
    let (header, mut sources): (DeltaHeader, _) = SourceStore::receive(delta, Path::new(FOLDER))?;
    sources.add_in_place(header.sources);
    keep(&header.recipe.sha256, |file| {
        sources.make(&header.recipe, file)
    })
}

pub fn receive(sha256: &str, size: u64, content: Pieces) -> Result<()> {
    make_room(size)?;
    keep(sha256, |mut file| {
        let mut input = Hashing::new(opened(content)?);
        io::copy(&mut input, &mut file).with_context(|| format!("cannot write into {FOLDER}"))?;
        ensure!(
            input.finish().0 == sha256,
            "a file came damaged or cut short"
        );
        Ok(())
    })
}

pub fn describe(sha256: &str, sealed: Pieces) -> Result<Description> {
    Ok(Description::of(&read(sha256, sealed)?))
}

/// The bootstrap set in a control-plane node's archive.
pub fn set(sha256: &str, archive: Pieces) -> Result<Set> {
    let files = read(sha256, archive)?.files;
    Set::read(files.keys(), |path| files.get(path).cloned())?
        .context("the archive has no bootstrap set")
}

fn read(sha256: &str, archive: Pieces) -> Result<Bundle> {
    let bundle = Bundle::read(opened(archive)?, &mut |_, _| Ok(()))?;
    ensure!(
        bundle.sha256 == sha256,
        "it is not what the result lists: seal it again"
    );
    Ok(bundle)
}

fn opened(content: Pieces) -> Result<Box<dyn Read + Send>> {
    let host_keys = Identities::default().with_host_keys(Path::new("/"));
    match host_keys.open(content) {
        Err(error) if error.is::<Locked>() => bail!(
            "its archive is sealed to none of its SSH host keys: correct its `recipient`, or open it here with --identity"
        ),
        opened => opened,
    }
}

fn make_room(size: u64) -> Result<()> {
    disk::require_room(Path::new(FOLDER), size.saturating_add(SPARE_BYTES))?;
    disk::create_private_folder(Path::new(FOLDER))
        .with_context(|| format!("cannot create {FOLDER}"))
}

fn keep(sha256: &str, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    ensure!(is_sha256(sha256), "{sha256:?} is no SHA-256");
    let file = NamedTempFile::new_in(FOLDER)?;
    write(file.as_file())?;
    file.as_file().sync_all()?;
    file.persist(path(sha256))?;
    Ok(())
}
