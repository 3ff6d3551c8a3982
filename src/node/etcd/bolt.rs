//! Reads the buckets of a bbolt database, which an etcd snapshot and a member's `db` are. Free pages keep deleted
//! values, so a search through the bytes would not tell what is in use.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::section::Section;

const MAGIC: u64 = 0xED0C_DAED;
/// The size of a page's header, which is also that of an element's and of a bucket's.
const HEADER: usize = 16;
const META: u64 = 80;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const LARGEST_PAGE: u64 = 1 << 30;

pub struct Database<'a> {
    bytes: &'a Section,
    page_size: u64,
    root: u64,
    /// How many pages the file must have.
    pages: u64,
}

type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;

fn slice(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    let part = bytes.get(start..).and_then(|rest| rest.get(..length));
    part.context("an entry lies outside its page")
}

/// Reads a little-endian number.
fn number(bytes: &[u8], start: usize, length: usize) -> Result<u64> {
    let digits = slice(bytes, start, length)?.iter().rev();
    Ok(digits.fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

pub fn is_database(start: &[u8]) -> bool {
    number(start, HEADER, 4).is_ok_and(|magic| magic == MAGIC)
}

impl<'a> Database<'a> {
    /// A member's own file has two meta pages that take turns, and the later transaction counts.
    pub fn open(bytes: &'a Section) -> Result<Self> {
        let first = bytes.read_at(0, META)?;
        ensure!(is_database(&first), "it is not a database of etcd's");
        let page_size = number(&first, HEADER + 8, 4)?;
        let transaction = |meta: &[u8]| number(meta, HEADER + 48, 8).ok();
        let second = bytes.read_at(page_size, META).ok();
        let later = second.filter(|it| is_database(it) && transaction(it) > transaction(&first));
        let meta = later.unwrap_or(first);
        Ok(Self {
            bytes,
            page_size,
            root: number(&meta, HEADER + 16, 8)?,
            pages: number(&meta, HEADER + 40, 8)?,
        })
    }

    pub fn has_every_page(&self) -> bool {
        self.pages.saturating_mul(self.page_size) <= self.bytes.size
    }

    /// Reads the minor version of the cluster that wrote the database. It rises only once every member runs the later
    /// etcd.
    pub fn cluster_minor(&self) -> Result<Option<u16>> {
        let mut minor = None;
        self.each("cluster", &mut |name, value| {
            if name == b"clusterVersion" {
                let version = semver::Version::parse(str::from_utf8(value)?)?;
                minor = Some(u16::try_from(version.minor)?);
            }
            Ok(())
        })?;
        Ok(minor)
    }

    /// Visits a bucket's keys and values, in order.
    pub fn each(&self, bucket: &str, visit: &mut Visitor<'_>) -> Result<()> {
        self.walk(self.top_page(bucket)?, visit)
    }

    /// Returns a bucket's last key, and reads only the pages on the way to it. An empty bucket gives an empty key.
    pub fn last_key(&self, bucket: &str) -> Result<Vec<u8>> {
        const MOST_LEVELS: usize = 64;
        let mut page = self.top_page(bucket)?;
        for _ in 0..MOST_LEVELS {
            if number(&page, 8, 2)? == BRANCH {
                let last_element = HEADER * number(&page, 10, 2)? as usize;
                page = self.page(number(&page, last_element + 8, 8)?)?;
            }
        }
        let mut last = Vec::new();
        self.walk(page, &mut |key, _| {
            last = key.to_vec();
            Ok(())
        })?;
        Ok(last)
    }

    fn top_page(&self, bucket: &str) -> Result<Vec<u8>> {
        let mut found = None;
        self.walk(self.page(self.root)?, &mut |name, value| {
            if name == bucket.as_bytes() {
                found = Some(value.to_vec());
            }
            Ok(())
        })?;
        let found = found.with_context(|| format!("it has no bucket `{bucket}`"))?;
        match number(&found, 0, 8)? {
            // A small bucket's only page follows its header.
            0 => Ok(found.into_iter().skip(HEADER).collect()),
            root => self.page(root),
        }
    }

    fn page(&self, id: u64) -> Result<Vec<u8>> {
        let start = id.saturating_mul(self.page_size);
        let overflow = number(&self.bytes.read_at(start, HEADER as u64)?, 12, 4)?;
        let size = (overflow + 1).saturating_mul(self.page_size);
        ensure!(size <= LARGEST_PAGE, "a page is too large");
        self.bytes.read_at(start, size)
    }

    fn walk(&self, mut page: Vec<u8>, visit: &mut Visitor<'_>) -> Result<()> {
        let mut waiting = Vec::new();
        let mut seen = BTreeSet::new();
        loop {
            let count = number(&page, 10, 2)? as usize;
            let elements = (0..count).map(|index| HEADER * (index + 1));
            match number(&page, 8, 2)? {
                BRANCH => {
                    for element in elements.rev() {
                        waiting.push(number(&page, element + 8, 8)?);
                    }
                }
                LEAF => {
                    for element in elements {
                        let start = element + number(&page, element + 4, 4)? as usize;
                        let key = slice(&page, start, number(&page, element + 8, 4)? as usize)?;
                        let size = number(&page, element + 12, 4)? as usize;
                        visit(key, slice(&page, start + key.len(), size)?)?;
                    }
                }
                _ => bail!("a page is of an unknown kind"),
            }
            let Some(next) = waiting.pop() else {
                return Ok(());
            };
            ensure!(seen.insert(next), "a page is used twice");
            page = self.page(next)?;
        }
    }
}
