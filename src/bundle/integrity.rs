//! Checks that a result or an archive is still what was built. It collects all faults, and does not stop at the first.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::fault::{Code, Fault};
use super::outline::{SEALED, SealedIndex};
use super::validity::Credential;
use super::{Bundle, Sums, result};
use crate::model::{INDEX, Index, Listing, SUMS, limits};
use crate::pki::seal::{self, Identities, Locked};
use crate::sys::{disk, sha256_of_file};

const AGAIN: &str = "copy or build it again";

/// git, file systems and file managers put these into a folder unasked.
const LITTER: [&str; 6] = [
    ".DS_Store",
    ".git",
    ".gitattributes",
    ".gitignore",
    "Thumbs.db",
    "lost+found",
];

#[derive(Default)]
pub struct Examined {
    pub faults: Vec<Fault>,
    /// The folder's `SHA256SUMS`, if it could be read.
    pub sums: Option<Sums>,
    /// The entries of the folder that neither the sums nor the index list.
    pub unlisted: Vec<String>,
    /// The sealed archives that no identity opens. They can be checked only for damage.
    pub sealed: Vec<String>,
    /// When the credentials of the sealed archives are valid, according to `sealed.json`.
    pub sealed_credentials: Vec<Credential>,
}

impl Examined {
    pub fn note<T>(&mut self, code: Code, result: Result<T>) -> Option<T> {
        code.note(result, &mut self.faults)
    }

    pub fn messages(&self) -> Vec<String> {
        let faults = self.faults.iter();
        faults.map(|fault| fault.message.clone()).collect()
    }
}

/// Checks a folder or one archive. `visit` gets each archive that can be read, one at a time, since a result may hold
/// thousands.
pub fn examine(path: &Path, identities: &Identities, visit: &mut dyn FnMut(&Bundle)) -> Examined {
    let mut examined = Examined::default();
    if path.is_dir() {
        folder(path, identities, &mut examined, visit);
        return examined;
    }
    let opened = open(path, identities);
    let code = match &opened {
        Err(error) if error.is::<Locked>() => Code::NotOpened,
        _ => Code::for_unreadable(path),
    };
    if let Some(bundle) = examined.note(code, opened) {
        examined.note(Code::HashMismatch, check_name(path, &bundle.sha256));
        visit(&bundle);
    }
    examined
}

fn open(path: &Path, identities: &Identities) -> Result<Bundle> {
    Bundle::open_with(path, identities).map_err(|error| {
        if error.is::<Locked>() {
            error
        } else {
            anyhow::anyhow!("{error:#}: {AGAIN}")
        }
    })
}

/// Checks `sealed.json` against the index, and the archives that were not opened against `sealed.json`.
fn check_sealed(folder: &Path, index: &Index, examined: &mut Examined) {
    match examined.note(Code::DamagedFile, SealedIndex::read(folder)) {
        Some(Some(recorded)) => {
            examined.note(Code::OutlineMismatch, check_outlines(index, &recorded));
            let unopened = check_unopened(folder, index, &recorded, &examined.sealed);
            examined.note(Code::HashMismatch, unopened);
            for (output, listing) in &index.outputs {
                if let Some(sealed_output) = recorded.outputs.get(output)
                    && examined.sealed.binary_search(&listing.file).is_ok()
                {
                    let seen = recorded.validity.get(output).copied().unwrap_or_default();
                    let credential =
                        Credential::issued(&sealed_output.outline.manifest).within(seen);
                    examined.sealed_credentials.push(credential);
                }
            }
        }
        Some(None) if !examined.sealed.is_empty() => {
            let message = format!("{SEALED} is missing: {AGAIN}");
            examined.faults.push(Code::MissingFile.because(message));
        }
        _ => {}
    }
}

fn check_outlines(index: &Index, recorded: &SealedIndex) -> Result<()> {
    let mut different = Vec::new();
    for (output, listing) in &index.outputs {
        let is_listed = recorded
            .outputs
            .get(output)
            .and_then(|sealed| sealed.is_listed_by(listing));
        if listing.outline.is_some() && is_listed != Some(true) {
            different.push(output.as_str());
        }
    }
    ensure!(
        different.is_empty(),
        "{SEALED} differs from what {INDEX} lists for {}: copy or seal the result again",
        different.join(", ")
    );
    Ok(())
}

fn check_unopened(
    folder: &Path,
    index: &Index,
    recorded: &SealedIndex,
    sealed: &[String],
) -> Result<()> {
    let is_sealed = |file: &String| sealed.binary_search(file).is_ok();
    let mut damaged = Vec::new();
    for (output, listing) in index
        .outputs
        .iter()
        .filter(|(_, listing)| is_sealed(&listing.file))
    {
        let found = sha256_of_file(&result::locate(folder, &listing.file))?;
        if recorded
            .outputs
            .get(output)
            .is_none_or(|sealed_output| sealed_output.sha256 != found)
        {
            damaged.push(format!("{}{}", listing.file, seal::ENDING));
        }
    }
    ensure!(
        damaged.is_empty(),
        "{} has another hash than {SEALED} lists: {AGAIN}",
        damaged.join(", ")
    );
    Ok(())
}

fn check_name(path: &Path, sha256: &str) -> Result<()> {
    let end = format!("-{}.tar.gz", sha256.get(..12).unwrap_or_default());
    ensure!(
        path.to_string_lossy()
            .trim_end_matches(seal::ENDING)
            .ends_with(&end),
        "the hash in the name of {} does not match its content, whose hash would end in {end}: give it back its name, or {AGAIN}",
        path.display()
    );
    Ok(())
}

fn read_index(folder: &Path) -> Result<(Index, String)> {
    let path = folder.join(INDEX);
    let read = || -> Result<_> {
        let bytes = disk::read(&path, limits::FILE_BYTES)?;
        Ok((Index::parse(&bytes)?, hex::encode(Sha256::digest(&bytes))))
    };
    read().with_context(|| {
        format!(
            "cannot use {} (name a folder that `kubebale build` wrote)",
            path.display()
        )
    })
}

fn folder(
    folder: &Path,
    identities: &Identities,
    examined: &mut Examined,
    visit: &mut dyn FnMut(&Bundle),
) {
    let unreadable = |name: &str| Code::for_unreadable(&result::locate(folder, name));
    let sums = examined.note(unreadable(SUMS), Sums::read(folder));
    let (index, index_hash) = examined.note(unreadable(INDEX), read_index(folder)).unzip();
    let listings = || index.iter().flat_map(Index::listings);
    let indexed: std::collections::BTreeMap<&str, &str> = listings()
        .map(|listing| (&*listing.file, &*listing.sha256))
        .collect();
    let secret = listings().filter(|listing| listing.secret);
    let secret: BTreeSet<&str> = secret.map(|listing| &*listing.file).collect();
    let summed = sums
        .iter()
        .flat_map(|sums| sums.files.keys().map(String::as_str));
    let names: BTreeSet<&str> = indexed
        .keys()
        .copied()
        .chain(summed)
        .chain([INDEX])
        .collect();
    for &name in &names {
        let path = folder.join(name);
        let actual = if name == INDEX {
            index_hash.clone()
        } else if name.ends_with(".tar.gz") {
            match open(&result::locate(folder, name), identities) {
                Ok(bundle) => {
                    visit(&bundle);
                    Some(bundle.sha256)
                }
                Err(error) if error.is::<Locked>() && secret.contains(name) => {
                    examined.sealed.push(name.to_owned());
                    None
                }
                // `seal` seals only secret archives, so `sealed.json` has no hash that would show damage in this one.
                Err(error) if error.is::<Locked>() => examined.note(Code::NotOpened, Err(error)),
                Err(error) => examined.note(unreadable(name), Err(error)),
            }
        } else {
            examined.note(
                Code::for_unreadable(&path),
                sha256_of_file(&path).with_context(|| format!("cannot read {name} ({AGAIN})")),
            )
        };
        let in_sums = sums
            .as_ref()
            .map(|sums| sums.files.get(name).map(String::as_str));
        if in_sums == Some(None) {
            let message = format!("{SUMS} does not cover {name}: copy or build the folder again");
            examined.faults.push(Code::UnlistedFile.because(message));
        }
        for (list, listed) in [
            (SUMS, in_sums.flatten()),
            (INDEX, indexed.get(name).copied()),
        ] {
            if listed
                .zip(actual.as_deref())
                .is_some_and(|(listed, actual)| listed != actual)
            {
                let message = format!("{name} has another hash than {list} lists: {AGAIN}");
                examined.faults.push(Code::HashMismatch.because(message));
            }
        }
    }
    let is_sealed =
        |listing: &Listing| !result::locate(folder, &listing.file).ends_with(&listing.file);
    if let Some(index) = &index
        && (!examined.sealed.is_empty() || index.listings().any(is_sealed))
    {
        check_sealed(folder, index, examined);
    }
    // Without the sums, every file would be unlisted.
    if sums.is_some() {
        let unlisted = unlisted(folder, &names);
        examined.unlisted = examined
            .note(Code::DamagedFile, unlisted)
            .unwrap_or_default();
    }
    examined.sums = sums;
}

/// ssh-keygen, GnuPG, minisign and cosign write signatures with these endings.
const SIGNATURE_ENDINGS: [&str; 9] = [
    ".sig",
    ".asc",
    ".gpg",
    ".minisig",
    ".json",
    ".sigstore",
    ".bundle",
    ".pem",
    ".cert",
];

/// Returns the entries of a folder that are neither among `listed` nor usually found beside a result.
fn unlisted(folder: &Path, listed: &BTreeSet<&str>) -> Result<Vec<String>> {
    let is_sealed = |name: &&str| folder.join(format!("{name}{}", seal::ENDING)).exists();
    let is_known = |name: &str| {
        let plain = name.strip_suffix(seal::ENDING);
        // A sealed copy is looked at only where the plain archive is absent.
        let is_sealed_copy =
            plain.is_some_and(|it| listed.contains(it) && !folder.join(it).exists());
        let is_signature = name.starts_with(&format!("{SUMS}."))
            && SIGNATURE_ENDINGS
                .iter()
                .any(|ending| name.ends_with(ending))
            && folder.join(name).is_file();
        listed.contains(name)
            || is_sealed_copy
            || is_signature
            || name == SUMS
            || (name == SEALED && listed.iter().any(is_sealed))
            || LITTER.contains(&name)
    };
    let context = || format!("cannot list {}", folder.display());
    let mut names = Vec::new();
    for entry in folder.read_dir().with_context(context)? {
        let name = entry.with_context(context)?.file_name();
        names.push(name.to_string_lossy().into_owned());
    }
    names.retain(|name| !is_known(name));
    names.sort();
    Ok(names)
}
