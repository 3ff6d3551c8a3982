//! Repairs scripts that an editor has saved in a form that cannot run. The kernel runs no script that has a byte order
//! mark before its `#!`, and takes a carriage return for a part of the interpreter's name.

use crate::report::Invalid;
use crate::sys::disk::without_bom;

const UTF_16_STARTS: [&[u8]; 2] = [b"\xff\xfe#\0!\0", b"\xfe\xff\0#\0!"];

/// [`is_misencoded`] needs this much of a file. The kernel reads no more of the first line.
pub const HEAD_BYTES: u64 = 256;

/// Whether a file is a script that cannot run as it is saved.
pub fn is_misencoded(bytes: &[u8]) -> bool {
    let mut first_line = bytes.iter().take_while(|byte| **byte != b'\n');
    (bytes.starts_with(b"#!") && first_line.any(|byte| *byte == b'\r'))
        || (!bytes.starts_with(b"#!") && without_bom(bytes).starts_with(b"#!"))
        || UTF_16_STARTS.iter().any(|start| bytes.starts_with(start))
}

/// Gives a misencoded script LF line ends, and removes its byte order mark. Messages call the script `shown`.
pub fn mend(bytes: &[u8], shown: &str) -> Result<Vec<u8>, Invalid> {
    let refuse = |cause: &str| {
        let problem = format!("{shown} is a script that cannot run: {cause}");
        let fix = "save it as UTF-8, with LF line ends and no byte order mark";
        Err(Invalid::new(problem, fix))
    };
    if UTF_16_STARTS.iter().any(|start| bytes.starts_with(start)) {
        return refuse("it is UTF-16");
    }
    // A self-extracting installer finds the archive at its end by an offset, so none of its bytes may move.
    if bytes.contains(&0) {
        return refuse(
            "its first line has a byte order mark or a carriage return, and binary data follows",
        );
    }
    let mut mended = Vec::with_capacity(bytes.len());
    for byte in without_bom(bytes) {
        while *byte == b'\n' && mended.last() == Some(&b'\r') {
            mended.pop();
        }
        mended.push(*byte);
    }
    if is_misencoded(&mended) {
        return refuse("its lines end in a carriage return alone");
    }
    Ok(mended)
}
