//! Draws who signs and who trusts which certificate, as a Mermaid flowchart.

use std::collections::{BTreeMap, BTreeSet};

use super::inspected::InspectedOutput;

/// Draws each CA once, and a box for each output with the certificates that it holds.
pub fn draw(outputs: &[InspectedOutput]) -> String {
    let mut authorities = BTreeMap::new();
    let mut edges = BTreeSet::new();
    let mut boxes = String::new();
    let mut authority = |name: &str| {
        let next = authorities.len();
        *authorities.entry(name.to_owned()).or_insert(next)
    };
    for (at, output) in outputs
        .iter()
        .filter(|output| !output.certificates.is_empty())
        .enumerate()
    {
        boxes += &format!("  subgraph out{at} [{}]\n", label(&output.name));
        for (leaf, certificate) in output.certificates.iter().enumerate() {
            let issuer = authority(&certificate.issuer);
            if certificate.ca {
                let subject = authority(&certificate.subject);
                edges.insert(format!("  out{at} -. trusts .-> ca{subject}\n"));
                edges.extend(
                    (subject != issuer).then(|| format!("  ca{issuer} -- signs --> ca{subject}\n")),
                );
            } else {
                boxes += &format!(
                    "    out{at}_{leaf}[{}]\n",
                    label(&format!("{} in {}", certificate.subject, certificate.path))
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

/// Quotes a label, with Mermaid's entity codes for whatever could be markup.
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
