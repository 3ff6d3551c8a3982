//! A recipe says how to make a file from bytes that the receiver has, and from bytes that are sent with it. `delta` and
//! `deploy` both send recipes, as one gzip stream of a line of JSON and the missing bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::pieces::{self, Piece};
use crate::model::limits;
use crate::pack::{Gzip, TarGzip};
use crate::sys::{Hashing, disk};

/// A delta is made once and carried far, so it is compressed harder than an archive.
const LEVEL: Compression = Compression::new(7);
/// The bytes in the stream itself are the source with this number. The receiver's sources count from 1.
const CARRIED: usize = 0;

/// A range of bytes to copy: a source's number, an offset in that source, and a size.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stretch(usize, u64, u64);

#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub sha256: String,
    /// Whether the stretches make a tar, which is then compressed as `build` does.
    packed: bool,
    stretches: Vec<Stretch>,
}

impl Recipe {
    /// Returns the size of what the stretches make, before it is compressed.
    pub fn size(&self) -> u64 {
        let sizes = self.stretches.iter().map(|stretch| stretch.2);
        sizes.fold(0, u64::saturating_add)
    }
}

/// A file that the receiver is to make.
pub struct Wanted {
    path: PathBuf,
    sha256: String,
    packed: bool,
    pieces: Vec<Piece>,
}

pub fn unpacked(path: &Path) -> io::Result<impl Read + use<>> {
    Ok(GzDecoder::new(BufReader::with_capacity(
        128 << 10,
        disk::open(path)?,
    )))
}

impl Wanted {
    /// Treats the file as one piece, which is sent unless the receiver has the very same file.
    pub fn whole(path: &Path, sha256: &str) -> Result<Self> {
        let mut input = Hashing::new(disk::open(path)?);
        let pieces = pieces::of(&mut input, 0)?;
        ensure!(
            input.finish().0 == sha256,
            "it has another hash than its result lists: copy or build it again"
        );
        Ok(Self {
            path: path.to_owned(),
            sha256: sha256.to_owned(),
            packed: false,
            pieces,
        })
    }

    /// Cuts an archive into its files and layers, if packing them again gives the same bytes. Otherwise the archive is
    /// one piece.
    pub fn archive(path: &Path, sha256: &str) -> Result<Self> {
        let mut again = Tee {
            input: unpacked(path)?,
            copy: TarGzip::new(Hashing::new(io::sink())),
        };
        match pieces::of(&mut again, pieces::ARCHIVE) {
            Ok(pieces) if again.copy.finish()?.finish().0 == sha256 => Ok(Self {
                path: path.to_owned(),
                sha256: sha256.to_owned(),
                packed: true,
                pieces,
            }),
            _ => Self::whole(path, sha256),
        }
    }

    fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(if self.packed {
            Box::new(unpacked(&self.path)?)
        } else {
            Box::new(disk::open(&self.path)?)
        })
    }
}

struct Tee<R, W> {
    input: R,
    copy: W,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        self.copy.write_all(&buffer[..read])?;
        Ok(read)
    }
}

/// Works out recipes, and remembers which bytes must be sent with them.
#[derive(Default)]
pub struct Planner {
    /// The source and offset of each piece that the receiver will have.
    known: BTreeMap<Piece, (usize, u64)>,
    sources: usize,
    carried_size: u64,
    /// Each file that has bytes to send, with the offsets and sizes of those bytes.
    carried: Vec<(Wanted, Vec<(u64, u64)>)>,
}

impl Planner {
    /// Adds the receiver's next source.
    pub fn add_source(&mut self, pieces: &[Piece]) {
        self.sources += 1;
        let mut offset: u64 = 0;
        for piece in pieces {
            self.known.entry(*piece).or_insert((self.sources, offset));
            offset = offset.saturating_add(piece.size);
        }
    }

    /// Returns the recipe for a file. A piece is sent once, however many files have it.
    pub fn plan(&mut self, mut wanted: Wanted) -> Recipe {
        let mut stretches: Vec<Stretch> = Vec::new();
        let mut lacking = Vec::new();
        let mut file_offset = 0;
        for piece in std::mem::take(&mut wanted.pieces) {
            let (source, offset) = *self.known.entry(piece).or_insert_with(|| {
                lacking.push((file_offset, piece.size));
                self.carried_size += piece.size;
                (CARRIED, self.carried_size - piece.size)
            });
            match stretches.last_mut() {
                Some(Stretch(last, start, size))
                    if *last == source && start.saturating_add(*size) == offset =>
                {
                    *size += piece.size
                }
                _ => stretches.push(Stretch(source, offset, piece.size)),
            }
            file_offset += piece.size;
        }
        let recipe = Recipe {
            sha256: wanted.sha256.clone(),
            packed: wanted.packed,
            stretches,
        };
        if !lacking.is_empty() {
            self.carried.push((wanted, lacking));
        }
        recipe
    }

    /// Writes the stream: `header`, which holds the recipes, and then the missing bytes.
    pub fn write(self, header: &impl Serialize, out: impl Write + Send) -> Result<()> {
        drop(self.known);
        let mut out = Gzip::new(out, LEVEL);
        serde_json::to_writer(&mut out, header)?;
        out.write_all(b"\n")?;
        for (wanted, lacking) in self.carried {
            let mut input = BufReader::new(wanted.open()?);
            let mut position = 0;
            for (offset, size) in lacking {
                io::copy(&mut input.by_ref().take(offset - position), &mut io::sink())?;
                let copied = io::copy(&mut input.by_ref().take(size), &mut out)?;
                ensure!(
                    copied == size,
                    "{} changed while it was being read",
                    wanted.path.display()
                );
                position = offset + size;
            }
        }
        Ok(out.finish()?.flush()?)
    }
}

/// Keeps only the sources that the recipes copy from, and renumbers them.
pub fn drop_unused<'a, T>(
    sources: Vec<T>,
    recipes: impl Iterator<Item = &'a mut Recipe>,
) -> Vec<T> {
    let mut sources: Vec<Option<T>> = sources.into_iter().map(Some).collect();
    let mut used = Vec::new();
    let mut numbers = BTreeMap::from([(CARRIED, CARRIED)]);
    for Stretch(source, ..) in recipes.flat_map(|recipe| &mut recipe.stretches) {
        *source = *numbers.entry(*source).or_insert_with(|| {
            used.extend(sources.get_mut(*source - 1).and_then(Option::take));
            used.len()
        });
    }
    used
}

/// The sources that the receiving side makes files from, stored on disk one after another.
pub struct SourceStore {
    file: File,
    /// The offset and size of each source in `file`.
    sources: Vec<(u64, u64)>,
    /// Further sources, which are read from the files that they are in.
    in_place: Vec<PathBuf>,
}

impl SourceStore {
    /// Reads what [`Planner::write`] wrote. The carried bytes go to a nameless file in `folder`.
    pub fn receive<T: DeserializeOwned>(input: impl Read, folder: &Path) -> Result<(T, Self)> {
        Self::receive_at_most(input, folder, u64::MAX)
    }

    /// Works like [`Self::receive`], but fails before the carried bytes take more than `room` on the disk.
    pub fn receive_at_most<T: DeserializeOwned>(
        input: impl Read,
        folder: &Path,
        room: u64,
    ) -> Result<(T, Self)> {
        let mut stream = BufReader::new(GzDecoder::new(BufReader::new(input)));
        let mut line = Vec::new();
        stream
            .by_ref()
            .take(limits::FILE_BYTES)
            .read_until(b'\n', &mut line)?;
        let header = serde_json::from_slice(&line).context("its list of files is damaged")?;
        let mut store = Self {
            file: tempfile::tempfile_in(folder)?,
            sources: Vec::new(),
            in_place: Vec::new(),
        };
        store.add(stream.by_ref().take(room))?;
        ensure!(
            stream.fill_buf()?.is_empty(),
            "it unpacks to more than there is room for: make room on the disk of {}",
            folder.display()
        );
        Ok((header, store))
    }

    pub fn add(&mut self, content: impl Read) -> Result<()> {
        let offset = self.file.seek(SeekFrom::End(0))?;
        let mut out = io::BufWriter::with_capacity(128 << 10, &self.file);
        let size = io::copy(&mut content.take(limits::ARCHIVE_BYTES + 1), &mut out)?;
        ensure!(
            size <= limits::ARCHIVE_BYTES,
            "it unpacks to more than {} GiB",
            limits::ARCHIVE_BYTES >> 30
        );
        out.flush()?;
        self.sources.push((offset, size));
        Ok(())
    }

    pub fn add_in_place(&mut self, files: Vec<PathBuf>) {
        self.in_place = files;
    }

    fn open(&self, Stretch(source, offset, size): Stretch) -> Result<io::Take<File>> {
        let (mut file, start) = match self.sources.get(source) {
            Some((start, _)) => (self.file.try_clone()?, *start),
            None => {
                let path = self.in_place.get(source - self.sources.len());
                (
                    disk::open(path.context("it names a source that it does not list")?)?,
                    0,
                )
            }
        };
        file.seek(SeekFrom::Start(start.saturating_add(offset)))?;
        Ok(file.take(size))
    }

    /// Makes a file from its recipe, and fails unless the file has the recipe's hash.
    pub fn make(&self, recipe: &Recipe, out: impl Write + Send) -> Result<()> {
        ensure!(
            recipe.size() <= limits::ARCHIVE_BYTES,
            "it would be larger than {} GiB",
            limits::ARCHIVE_BYTES >> 30
        );
        let fill = |out: &mut dyn Write| {
            for stretch in &recipe.stretches {
                io::copy(
                    &mut BufReader::with_capacity(128 << 10, self.open(*stretch)?),
                    out,
                )?;
            }
            anyhow::Ok(())
        };
        let mut out = Hashing::new(out);
        if recipe.packed {
            let mut packing = TarGzip::new(&mut out);
            fill(&mut packing)?;
            packing.finish()?;
        } else {
            fill(&mut out)?;
        }
        ensure!(
            out.finish().0 == recipe.sha256,
            "it comes out with another hash than it should"
        );
        Ok(())
    }
}
