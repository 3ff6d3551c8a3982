//! Runs the reader that READER names, after writing its seeds into CORPUS. With no READER, lists the names.
#![no_main]

use std::sync::OnceLock;

use kubebale::fuzz::{READERS, Reader};

static READER: OnceLock<&Reader> = OnceLock::new();

fn start() -> &'static Reader {
    let name = std::env::var("READER").unwrap_or_default();
    let Some(reader) = READERS.iter().find(|reader| reader.name == name) else {
        READERS.iter().for_each(|reader| println!("{}", reader.name));
        std::process::exit(i32::from(!name.is_empty()));
    };
    let corpus = std::env::var("CORPUS").expect("CORPUS names a folder");
    for (index, seed) in (reader.seeds)().iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus is writable");
    }
    reader
}

libfuzzer_sys::fuzz_target!(init: READER.get_or_init(start), |bytes: &[u8]| {
    (READER.get_or_init(start).read)(bytes);
});
