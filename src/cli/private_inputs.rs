//! Keeps the keys that a command line names out of git, whichever command reads them.

use std::path::Path;

use anyhow::Result;
use clap::ArgMatches;

use super::console::Console;
use crate::model::{Index, limits};
use crate::report::holds_private_key;
use crate::store::{Secrets, gitignore};
use crate::sys::disk;

/// The arguments that name a file of keys.
const KEY_FILES: [&str; 4] = ["identity", "key", "secret_file", "kubeconfig"];
/// The commands that write keys below their `--root`.
const INSTALLERS: [&str; 4] = ["apply", "firstboot", "rollback", "update"];

pub fn ignore_in_git(matches: &ArgMatches, console: &Console) {
    let Some((command, arguments)) = matches.subcommand() else {
        return;
    };
    for name in arguments
        .ids()
        .map(clap::Id::as_str)
        .filter(|name| *name != "out")
    {
        let values = arguments.try_get_raw(name).into_iter().flatten().flatten();
        for path in values.map(Path::new) {
            // A checkout may be read-only, and that stops no command.
            let ignored = match name {
                "root" if INSTALLERS.contains(&command) => gitignore::ignore_folder(path),
                _ => ignore(name, path),
            };
            if let Err(error) = ignored {
                console.warn(format!("git may not ignore {}: {error:#}", path.display()));
            }
        }
    }
}

fn ignore(argument: &str, path: &Path) -> Result<()> {
    if path.is_dir() {
        let index = Index::read(path).ok().flatten();
        let listings = index.iter().flat_map(Index::listings);
        let mut archives = listings
            .filter(|listing| listing.secret)
            .map(|listing| path.join(&listing.file));
        if archives.any(|archive| gitignore::is_exposed(&archive)) {
            gitignore::ignore_within(path)?;
        }
    } else if gitignore::is_secret_output(path)
        || (KEY_FILES.contains(&argument) && holds_keys(path))
    {
        gitignore::ignore_input(path)?;
    }
    Ok(())
}

/// A file without keys was named by mistake, and stays in git. A pipe is not read, since it gives its content only once.
fn holds_keys(path: &Path) -> bool {
    let real = path
        .canonicalize()
        .ok()
        .filter(|real| gitignore::is_exposed(real));
    let text = real.and_then(|real| disk::read_text(&real, limits::FILE_BYTES).ok());
    text.is_some_and(|text| {
        holds_private_key(text.as_bytes())
            || Secrets::parse(text).is_ok_and(|secrets| !secrets.is_empty())
    })
}
