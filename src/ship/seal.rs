//! `seal`: makes a copy of a result in which no key can be read.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;

use crate::bundle::Bundle;
use crate::bundle::outline::{Outline, SEALED, SealedIndex, SealedOutput};
use crate::bundle::result::ResultFolder;
use crate::bundle::validity::{Credential, Validity};
use crate::change::Contract;
use crate::model::{INDEX, Listing, Manifest};
use crate::pki::seal::{self, Recipient};
use crate::sys::staging::NewFolder;
use crate::sys::{Hashing, disk};

#[derive(Serialize)]
pub struct Sealed {
    pub folder: String,
    /// Each sealed output's recipients.
    pub recipients: BTreeMap<String, Vec<String>>,
}

pub fn seal(result: &Path, out: &Path, everyone: &[Recipient]) -> Result<Sealed> {
    let result = ResultFolder::open(result)?;
    let shown = result.path.display();
    ensure!(
        result
            .files
            .iter()
            .all(|file| !file.name.ends_with(seal::ENDING)),
        "{shown} is sealed already: seal the result that `build` wrote"
    );
    let recipients = recipients(&result, everyone)?;
    let folder = NewFolder::for_path(out)?;

    // A sealed result may go into git, so the `.gitignore` is not copied.
    for file in result
        .files
        .iter()
        .filter(|file| !file.is_secret && file.name != ".gitignore")
    {
        let path = result.path.join(&file.name);
        let copy = || {
            let is_public = !file.is_archive() || Bundle::skim(&path)?.manifest.kind.is_public();
            ensure!(
                is_public,
                "it holds keys, and its index does not say so: build it again"
            );
            copy_checked(&path, &file.sha256, folder.create(&file.name, false)?, &[])
        };
        copy().with_context(|| format!("cannot copy {}", path.display()))?;
    }
    let seal_one = |(output, to): (&&str, &Vec<Recipient>)| {
        let listing = &result.index.outputs[*output];
        let sealed = seal_archive(&result.path, listing, &folder, to);
        let (sealed, validity) = sealed.with_context(|| format!("cannot seal {}", listing.file))?;
        Ok(((output.to_string(), sealed), (output.to_string(), validity)))
    };
    let (outputs, validity) = recipients.par_iter().map(seal_one).collect::<Result<_>>()?;
    let index = SealedIndex {
        format: SealedIndex::FORMAT,
        outputs,
        validity,
    };
    writeln!(
        folder.create(SEALED, false)?,
        "{}",
        serde_json::to_string(&index)?
    )?;
    folder.publish()?;

    let names = |(output, to): (&str, Vec<Recipient>)| {
        (
            output.to_owned(),
            to.iter().map(Recipient::to_string).collect(),
        )
    };
    Ok(Sealed {
        folder: out.display().to_string(),
        recipients: recipients.into_iter().map(names).collect(),
    })
}

/// Returns the recipients of each secret output.
fn recipients<'a>(
    result: &'a ResultFolder,
    everyone: &[Recipient],
) -> Result<BTreeMap<&'a str, Vec<Recipient>>> {
    let mut all = BTreeMap::new();
    for (output, listing) in result
        .index
        .outputs
        .iter()
        .filter(|(_, listing)| listing.secret)
    {
        let listed = listing
            .recipient
            .as_deref()
            .map(str::parse::<Recipient>)
            .transpose();
        let listed = listed.with_context(|| format!("cannot use the recipient of {output}"))?;
        let to: Vec<Recipient> = listed.into_iter().chain(everyone.iter().cloned()).collect();
        all.insert(output.as_str(), to);
    }
    let lacking: Vec<&str> = all
        .iter()
        .filter(|(_, to)| to.is_empty())
        .map(|(output, _)| *output)
        .take(20)
        .collect();
    ensure!(
        lacking.is_empty(),
        "nothing was sealed, since these have no recipient: {}. Name one for all with --to, which the admin archive needs, \
         or give each node and pool a `recipient` and build again",
        lacking.join(", ")
    );
    Ok(all)
}

fn seal_archive(
    result: &Path,
    listing: &Listing,
    folder: &NewFolder,
    to: &[Recipient],
) -> Result<(SealedOutput, Validity)> {
    let path = result.join(&listing.file);
    let bundle = Bundle::open(&path)?;
    let mut sealed =
        Hashing::new(folder.create(&format!("{}{}", listing.file, seal::ENDING), false)?);
    copy_checked(&path, &listing.sha256, &mut sealed, to)?;
    let outline = Outline::of(&bundle, Manifest::clone(&Contract::of(&bundle)));
    let sealed = SealedOutput::new(sealed.finish().0, outline)?;
    ensure!(
        sealed.is_listed_by(listing) != Some(false),
        "its outline is not the one that {INDEX} lists: seal it with the kubebale that built it, or build it again"
    );
    Ok((sealed, Validity::of(&Credential::all_in(&bundle))))
}

fn copy_checked(path: &Path, sha256: &str, out: impl Write, to: &[Recipient]) -> Result<()> {
    let mut input = Hashing::new(disk::open(path)?);
    seal::copy(&mut input, out, to)?;
    ensure!(
        input.finish().0 == sha256,
        "it has another hash than its result lists: copy or build it again"
    );
    Ok(())
}
