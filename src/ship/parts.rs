//! A delta on disk is one file, or several numbered parts. Each starts with a line that says which part of which delta
//! it is, and gives the hash of the rest.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::pki::seal::{self, Identities, Locked, Recipient};
use crate::store::gitignore;
use crate::sys::scratch::Scratch;
use crate::sys::{Hashing, disk, interrupt, staging};

const MAGIC: &str = "kubebale-delta";
const FORMAT: &str = "1";
const MOST_PARTS: u64 = 9999;
/// A part's first line is at most this long.
const LINE_BYTES: u64 = 128;

struct Heading {
    /// The delta's id, which is the start of the hash of all parts' content.
    delta: String,
    number: u64,
    count: u64,
    sha256: String,
}

impl Heading {
    fn line(&self) -> String {
        let Self {
            delta,
            number,
            count,
            sha256,
        } = self;
        format!("{MAGIC} {FORMAT} {delta} {number} {count} {sha256}\n")
    }

    fn read(input: &mut impl BufRead) -> Result<Self> {
        let mut line = Vec::new();
        input.take(LINE_BYTES).read_until(b'\n', &mut line)?;
        let line = String::from_utf8_lossy(&line);
        let heading = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [MAGIC, FORMAT, delta, number, count, sha256] => number
                .parse()
                .ok()
                .zip(count.parse().ok())
                .map(|(number, count)| Self {
                    delta: delta.to_owned(),
                    number,
                    count,
                    sha256: sha256.to_owned(),
                }),
            [MAGIC, format, ..] if format.parse::<u32>().is_ok_and(|format| format > 1) => {
                bail!("its format is {format}: use a newer kubebale")
            }
            _ => None,
        };
        let is_sound = |heading: &Self| {
            (1..=heading.count).contains(&heading.number) && heading.count <= MOST_PARTS
        };
        heading
            .filter(is_sound)
            .context("it is damaged, or no delta: copy it again")
    }
}

/// Judges a file by its first bytes. A sealed file counts, since it may hold anything.
pub fn may_be_delta(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = disk::open(path).and_then(|file| file.take(LINE_BYTES).read_to_end(&mut start));
    read.is_ok() && (start.starts_with(MAGIC.as_bytes()) || seal::is_sealed(&start))
}

fn numbered(stem: &Path, number: u64) -> PathBuf {
    let mut name = OsString::from(stem);
    name.push(format!(".{number:03}"));
    name.into()
}

fn hash_of(content: impl Read) -> io::Result<String> {
    let mut hashing = Hashing::new(io::sink());
    io::copy(
        &mut BufReader::with_capacity(128 << 10, content),
        &mut hashing,
    )?;
    Ok(hashing.finish().0)
}

pub struct WriteOptions<'a> {
    /// The largest size of a part's file.
    pub split: Option<u64>,
    pub recipients: &'a [Recipient],
    pub is_secret: bool,
    /// Whether the user has confirmed that a sealed file of the same name is an earlier delta.
    pub replaces_sealed: bool,
}

/// Writes a delta, and returns its files. No file gets its name before all are complete.
pub fn write(mut content: &File, out: &Path, options: &WriteOptions<'_>) -> Result<Vec<PathBuf>> {
    let size = content.metadata()?.len();
    let room = match options.split {
        Some(limit) => limit.saturating_sub(LINE_BYTES + seal::overhead(limit, options.recipients)),
        None => size,
    };
    ensure!(
        room > 0 && size.div_ceil(room) <= MOST_PARTS,
        "that would be more than {MOST_PARTS} parts: give --split a larger size"
    );
    let count = size.div_ceil(room);
    content.rewind()?;
    let delta = format!("{:.16}", hash_of(content)?);
    let paths: Vec<PathBuf> = match options.split {
        Some(_) => (1..=count).map(|number| numbered(out, number)).collect(),
        None => vec![out.to_owned()],
    };
    let is_sealed = !options.recipients.is_empty();
    let superseded = superseded(out, &paths, options.replaces_sealed)?;
    let folder = disk::folder_of(out);
    let scratch = Scratch::within(folder)?;
    for number in 1..=count {
        let start = SeekFrom::Start((number - 1) * room);
        content.seek(start)?;
        let sha256 = hash_of(content.take(room))?;
        let line = Heading {
            delta: delta.clone(),
            number,
            count,
            sha256,
        }
        .line();
        content.seek(start)?;
        let file = scratch.create(&number.to_string())?;
        seal::copy(
            &mut line.as_bytes().chain(content.take(room)),
            &file,
            options.recipients,
        )?;
        staging::set_mode(&file, options.is_secret)?;
        file.sync_all()?;
    }
    if options.is_secret && !is_sealed {
        gitignore::ignore_files(folder, &paths)?;
    }
    interrupt::deferred(|| {
        superseded.iter().try_for_each(fs::remove_file)?;
        let mut parts = paths.iter().zip(1_u64..);
        parts.try_for_each(|(path, number)| scratch.publish(&number.to_string(), path))
    })?;
    File::open(folder)?.sync_all()?;
    Ok(paths)
}

/// Finds the files of an earlier delta named `out` that `paths` do not overwrite, and that `patch` might take for the
/// new one. Fails if one of `paths` exists and is no delta.
fn superseded(out: &Path, paths: &[PathBuf], replaces_sealed: bool) -> Result<Vec<PathBuf>> {
    let name = out.to_string_lossy();
    let is_secret = name.trim_end_matches(seal::ENDING).ends_with(".secret");
    let may_be_sealed_delta = |start: &[u8]| !is_secret && seal::is_sealed(start);
    for path in paths {
        let is_delta =
            |start: Vec<u8>| start.starts_with(MAGIC.as_bytes()) || may_be_sealed_delta(&start);
        ensure!(
            staging::start_of_earlier(path)?.is_none_or(is_delta),
            "{} exists, and is not known to be a delta: remove it, or name another file",
            path.display()
        );
    }
    let is_earlier = |(path, number): &(PathBuf, u64)| {
        let start = staging::start_of_earlier(path).ok().flatten();
        start.is_some_and(|start| {
            Heading::read(&mut &start[..]).is_ok_and(|heading| heading.number == *number)
                || may_be_sealed_delta(&start)
        })
    };
    let parts = (1..=MOST_PARTS).map(|number| (numbered(out, number), number));
    let written: BTreeSet<&PathBuf> = paths.iter().collect();
    let earlier = parts.chain([(out.to_owned(), 1)]).filter(is_earlier);
    let earlier = Vec::from_iter(earlier.map(|(path, _)| path));
    let sealed = earlier.iter().find(|path| seal::is_sealed_file(path));
    if let Some(path) = sealed.filter(|_| !replaces_sealed) {
        bail!(
            "{} is sealed, so it is not known to be a delta: add --yes to replace it, or name another file",
            path.display()
        );
    }
    Ok(earlier
        .into_iter()
        .filter(|path| !written.contains(path))
        .collect())
}

/// Fails if two deltas share a name. Copying a delta over an earlier one leaves both, if only one of them is in parts.
fn require_no_namesake(any: &Path, known: &Heading, identities: &Identities) -> Result<()> {
    let stem = any.with_extension("");
    let namesake = match any == numbered(&stem, known.number) {
        true => Some(stem),
        false => first_part(any),
    };
    let Some(namesake) = namesake.filter(|namesake| namesake.is_file()) else {
        return Ok(());
    };
    let is_other = match open_part(&namesake, identities) {
        Ok((heading, _)) => heading.delta != known.delta,
        Err(error) => error.is::<Locked>(),
    };
    ensure!(
        !is_other,
        "{} and {} are of two deltas with one name: remove the earlier one",
        any.display(),
        namesake.display()
    );
    Ok(())
}

fn first_part(stem: &Path) -> Option<PathBuf> {
    (1..=MOST_PARTS)
        .map(|number| numbered(stem, number))
        .find(|path| path.exists())
}

/// The parts of one delta, each of which has been checked.
pub struct Parts<'a> {
    left: std::vec::IntoIter<PathBuf>,
    current: Box<dyn Read>,
    identities: &'a Identities,
}

impl<'a> Parts<'a> {
    /// `named` is the delta, any of its parts, or their name without the number.
    pub fn open(named: &Path, identities: &'a Identities) -> Result<Self> {
        let is_numbered = |path: &Path| {
            path.extension().is_some_and(|end| {
                end.len() >= 3 && end.as_encoded_bytes().iter().all(u8::is_ascii_digit)
            })
        };
        let (stem, any) = if named.exists() {
            (named.with_extension(""), named.to_owned())
        } else {
            let stem = if is_numbered(named) {
                named.with_extension("")
            } else {
                named.to_owned()
            };
            let any = first_part(&stem).with_context(|| {
                format!(
                    "{} is missing, and so is {}",
                    named.display(),
                    numbered(&stem, 1).display()
                )
            })?;
            (stem, any)
        };
        let known = open_part(&any, identities)
            .with_context(|| format!("cannot use {}", any.display()))?
            .0;
        require_no_namesake(&any, &known, identities)?;
        let paths: Vec<PathBuf> = match known.count {
            1 => vec![any.clone()],
            count => (1..=count).map(|number| numbered(&stem, number)).collect(),
        };
        let check = |path: &Path, number: u64| {
            ensure!(
                path.exists(),
                "it is missing, as part {number} of {}",
                known.count
            );
            let (heading, content) = open_part(path, identities)?;
            ensure!(
                heading.delta == known.delta,
                "it is of another delta than {}",
                any.display()
            );
            ensure!(
                heading.number == number,
                "it is part {}: give it back its name",
                heading.number
            );
            let is_whole = heading.count == known.count
                && hash_of(content).is_ok_and(|found| found == heading.sha256);
            ensure!(is_whole, "it is damaged or cut short: copy it again");
            Ok(())
        };
        let faults: Vec<String> = (paths.iter().zip(1..))
            .filter_map(|(path, number)| {
                Some(format!(
                    "cannot use {}: {:#}",
                    path.display(),
                    check(path, number).err()?
                ))
            })
            .collect();
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(Self {
            left: paths.into_iter(),
            current: Box::new(io::empty()),
            identities,
        })
    }

    /// Returns the files that are yet to be read.
    pub fn paths(&self) -> &[PathBuf] {
        self.left.as_slice()
    }
}

fn open_part(path: &Path, identities: &Identities) -> Result<(Heading, Box<dyn Read>)> {
    let mut input = BufReader::new(identities.open(disk::open(path)?)?);
    Ok((Heading::read(&mut input)?, Box::new(input)))
}

impl Read for Parts<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            let Some(path) = self.left.next() else {
                return Ok(0);
            };
            self.current = open_part(&path, self.identities)
                .map_err(io::Error::other)?
                .1;
        }
    }
}
