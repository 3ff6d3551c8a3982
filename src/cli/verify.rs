use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use super::console::Console;
use super::inspect::printable;
use super::spec::Clock;
use crate::bundle::integrity::examine;
use crate::bundle::{Bundle, signature};
use crate::model::{Period, date};
use crate::sys::disk;

#[derive(clap::Args)]
pub struct Args {
    /// An output folder, or one archive
    #[arg(value_name = "RESULT|ARCHIVE")]
    path: PathBuf,
    /// Require a signature by a key in this OpenSSH allowed signers file
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Fail if a certificate or token expires within this time, as in 30d
    #[arg(long, value_name = "TIME")]
    valid_for: Option<Period>,
    #[command(flatten)]
    clock: Clock,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let now = args.clock.now();
    let until = args.valid_for.unwrap_or_default().after(now);
    let (mut hashes, mut lapses, mut expires) = (Vec::new(), Vec::new(), None);
    let mut examined = examine(&args.path, &mut |bundle| {
        hashes.push(bundle.sha256.clone());
        let first = check_expiry(bundle, now, until, &mut lapses);
        expires = first.into_iter().chain(expires).min();
    });
    let signed = args
        .signers
        .as_ref()
        .and_then(|signers| match &examined.sums {
            Some(sums) => Some(signature::signer_of_sums(&args.path, sums, signers, now)),
            // Without sums or a readable archive there is a fault already.
            None if args.path.is_dir() => None,
            None => Some(signature::signer_of(
                disk::folder_of(&args.path),
                signers,
                hashes.first()?,
                now,
            )),
        });
    let signer = signed.and_then(|signed| examined.note(signed));
    let faults = [examined.faults, lapses].concat();
    for name in &examined.unlisted {
        console.warn(format!(
            "{name:?} is not in the sums, so it was not checked: remove it"
        ));
    }
    let mut text: String = faults
        .iter()
        .map(|fault| format!("fault: {}\n", printable(fault)))
        .collect();
    if faults.is_empty() {
        text += &format!(
            "{}: {} archive(s) intact\n",
            args.path.display(),
            hashes.len()
        );
        text += &match &signer {
            Some(signer) => format!("Signed by {signer}\n"),
            None => "The signature was not checked: give --signers for that\n".into(),
        };
        text.extend(expires.map(|expires| format!("Valid until {}\n", date(expires))));
    }
    let facts = json!({
        "archives": hashes.len(), "signer": signer, "expires": expires, "faults": faults, "unlisted": examined.unlisted,
    });
    console.verdict(faults.is_empty(), &text, facts)
}

/// Returns the first expiry.
fn check_expiry(
    bundle: &Bundle,
    now: Timestamp,
    until: Timestamp,
    faults: &mut Vec<String>,
) -> Option<Timestamp> {
    let (output, mut ends) = (&bundle.manifest.output, Vec::new());
    for (path, certificate) in bundle.certificates() {
        let what = format!("the certificate {} in {path}", certificate.subject);
        if certificate.not_before > now {
            faults.push(format!(
                "{output}: {what} is not valid until {}: check the clock",
                certificate.not_before
            ));
        }
        let fix = if certificate.signs_certificates {
            "replace that CA"
        } else {
            "run `kubebale renew`, or replace a file of your own"
        };
        ends.push((certificate.not_after, what, fix));
    }
    // Only the manifest knows when a token ends.
    let own = bundle
        .manifest
        .identity
        .as_ref()
        .and_then(|identity| identity.expires);
    let own = own.filter(|own| ends.iter().all(|(end, ..)| end != own));
    ends.extend(own.map(|end| {
        (
            end,
            "its token or first credential".into(),
            "run `kubebale renew`",
        )
    }));
    for (end, what, fix) in ends.iter().filter(|(end, ..)| *end < until) {
        let verb = if *end < now { "expired" } else { "expires" };
        faults.push(format!(
            "{output}: {what} {verb} on {}: {fix}, and build again",
            date(*end)
        ));
    }
    ends.iter().map(|(end, ..)| *end).min()
}
