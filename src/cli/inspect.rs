//! Shows names, sizes and dates, and never a file's content.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::console::{Console, table};
use crate::bundle::integrity::examine;
use crate::model::{Manifest, date};
use crate::pki::Certificate;

#[derive(clap::Args)]
pub struct Args {
    /// An output folder, or one archive
    #[arg(value_name = "RESULT|ARCHIVE")]
    path: PathBuf,
    /// Draw who signs and who trusts what, as a Mermaid flowchart
    #[arg(long)]
    graph: bool,
}

struct Output {
    manifest: Manifest,
    certificates: Vec<(String, Certificate)>,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let mut outputs = Vec::new();
    let examined = examine(&args.path, &mut |bundle| {
        outputs.push(Output {
            manifest: bundle.manifest.clone(),
            certificates: bundle.certificates(),
        });
    });
    for fault in &examined.faults {
        console.tell(format!("error: {}", printable(fault)));
    }
    let by_name: BTreeMap<_, _> = outputs
        .iter()
        .map(|output| (&output.manifest.output, facts(output)))
        .collect();
    let mut facts = json!({ "outputs": by_name, "faults": examined.faults });
    let text = if args.graph {
        graph(&outputs)
    } else {
        outputs.iter().map(describe).collect::<Vec<_>>().join("\n")
    };
    if args.graph {
        facts["graph"] = text.clone().into();
    }
    console.verdict(examined.faults.is_empty(), &text, facts)
}

/// An archive's words must not drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

fn facts(
    Output {
        manifest,
        certificates,
    }: &Output,
) -> Json {
    let certificate = |(path, certificate): &(String, Certificate)| {
        json!({
            "path": path, "subject": certificate.subject, "issuer": certificate.issuer, "names": certificate.names,
            "ca": certificate.signs_certificates, "not-before": certificate.not_before, "expires": certificate.not_after,
        })
    };
    json!({
        "cluster": manifest.cluster, "kubernetes": manifest.kubernetes, "kind": manifest.kind, "base": manifest.base,
        "expires": manifest.identity.as_ref().and_then(|identity| identity.expires),
        "files": manifest.files, "certificates": certificates.iter().map(certificate).collect::<Vec<_>>(),
    })
}

fn describe(
    Output {
        manifest,
        certificates,
    }: &Output,
) -> String {
    let mut title = format!(
        "{} of {} (Kubernetes {})",
        manifest.output, manifest.cluster, manifest.kubernetes
    );
    let expires = manifest
        .identity
        .as_ref()
        .and_then(|identity| identity.expires);
    title.extend(expires.map(|expires| format!(", valid until {}", date(expires))));
    let files = manifest.files.iter().map(|file| {
        [
            format!("  {}", file.mode),
            file.size.to_string(),
            printable(&file.path),
        ]
    });
    let mut text = printable(&title)
        + "\n"
        + &table(
            [["  MODE", "BYTES", "FILE"].map(String::from)]
                .into_iter()
                .chain(files),
        );
    if !certificates.is_empty() {
        let rows = certificates.iter().map(|(path, certificate)| {
            let expires = format!("  {}", date(certificate.not_after));
            [&expires, path, &certificate.subject, &certificate.issuer].map(|cell| printable(cell))
        });
        text += "\n";
        text += &table(
            [["  EXPIRES", "FILE", "SUBJECT", "ISSUER"].map(String::from)]
                .into_iter()
                .chain(rows),
        );
    }
    text
}

/// Each CA once, and a box for each output with the certificates that it holds.
fn graph(outputs: &[Output]) -> String {
    let (mut authorities, mut edges, mut boxes) = (BTreeMap::new(), BTreeSet::new(), String::new());
    let mut authority = |name: &str| {
        let next = authorities.len();
        *authorities.entry(name.to_owned()).or_insert(next)
    };
    for (at, output) in outputs
        .iter()
        .filter(|output| !output.certificates.is_empty())
        .enumerate()
    {
        boxes += &format!("  subgraph out{at} [{}]\n", label(&output.manifest.output));
        for (leaf, (path, certificate)) in output.certificates.iter().enumerate() {
            let issuer = authority(&certificate.issuer);
            if certificate.signs_certificates {
                let own = authority(&certificate.subject);
                edges.insert(format!("  out{at} -. trusts .-> ca{own}\n"));
                edges.extend(
                    (own != issuer).then(|| format!("  ca{issuer} -- signs --> ca{own}\n")),
                );
            } else {
                boxes += &format!(
                    "    out{at}_{leaf}[{}]\n",
                    label(&format!("{} in {path}", certificate.subject))
                );
                edges.insert(format!("  ca{issuer} -- signs --> out{at}_{leaf}\n"));
            }
        }
        boxes += "  end\n";
    }
    let authorities: String = authorities
        .iter()
        .map(|(name, id)| format!("  ca{id}([{}])\n", label(name)))
        .collect();
    format!(
        "flowchart LR\n{authorities}{boxes}{}",
        String::from_iter(edges)
    )
}

/// Quoted, with Mermaid's entity codes for whatever could be markup.
fn label(text: &str) -> String {
    let escape = |letter: char| {
        let is_plain = letter.is_alphanumeric() || " ,-./:=@_".contains(letter);
        if is_plain {
            letter.to_string()
        } else {
            format!("#{};", u32::from(letter))
        }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
