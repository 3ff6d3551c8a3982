//! tar headers in which nothing varies but the path, the mode and the size.

use tar::{EntryType, Header};

/// Every entry is dated 2020-01-01, because some tools take a time near zero for a fault.
pub const MTIME: u64 = 1_577_836_800;
pub const END: [u8; 1024] = [0; 1024];

pub fn file_header(path: &str, mode: u32, size: u64) -> Vec<u8> {
    header(path, EntryType::Regular, mode, size)
}

pub fn folder_header(path: &str) -> Vec<u8> {
    header(path, EntryType::Directory, 0o755, 0)
}

/// The zeros that fill the last block of a file of this size.
pub fn padding(size: u64) -> &'static [u8] {
    &END[..(size.next_multiple_of(512) - size) as usize]
}

fn header(path: &str, kind: EntryType, mode: u32, size: u64) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header
        .as_old_mut()
        .name
        .iter_mut()
        .zip(path.bytes())
        .for_each(|(place, byte)| *place = byte);
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(MTIME);
    header.set_cksum();
    if path.len() <= 100 {
        return header.as_bytes().to_vec();
    }
    // GNU tar puts a long path into an entry of its own, before the file's.
    let length = path.len() as u64 + 1;
    let name = self::header("././@LongLink", EntryType::GNULongName, 0o644, length);
    [
        &name,
        path.as_bytes(),
        &[0],
        padding(length),
        header.as_bytes(),
    ]
    .concat()
}
