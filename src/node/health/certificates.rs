//! Whether the certificates with which the node identifies itself are valid now.

use jiff::Timestamp;

use super::{Part, Problem};
use crate::bundle::certificates_in;
use crate::model::{Manifest, below, layout};
use crate::node::kubelet::Settings;
use crate::node::root::Root;
use crate::pki::Certificate;

/// A certificate in one of the node's files.
struct FileCertificate {
    path: String,
    certificate: Certificate,
    /// Whether the node has its key, and shows it to others.
    is_own: bool,
}

pub fn problem(root: &Root, kubelet: &Settings, now: Timestamp) -> Option<Problem> {
    fault(&read(root, kubelet)?, now).map(|words| Part::Certificates.because(words))
}

/// Reads only the generation's files and the kubelet's own, since nothing uses one that another tool has left.
fn read(root: &Root, kubelet: &Settings) -> Option<Vec<FileCertificate>> {
    let manifest = Manifest::parse(root.text(Manifest::NODE_PATH)?.as_bytes()).ok()?;
    let listed = Vec::from_iter(manifest.files.iter().map(|file| format!("/{}", file.path)));
    let mut files = Vec::new();
    for path in &listed {
        if let Some(stem) = path.strip_suffix(".crt") {
            files.push((path.clone(), listed.contains(&format!("{stem}.key"))));
        } else if path.ends_with(".conf") && below(path, layout::KUBERNETES).is_some() {
            files.push((path.clone(), true));
        }
    }
    files.extend(
        kubelet
            .rotated_certificates()
            .into_iter()
            .map(|path| (path, true)),
    );
    let in_file = |(path, has_key): (String, bool)| {
        let certificates = certificates_in(&root.text(&path).unwrap_or_default());
        certificates
            .into_iter()
            .map(move |certificate| FileCertificate {
                path: path.clone(),
                is_own: has_key && !certificate.signs_certificates,
                certificate,
            })
    };
    Some(files.into_iter().flat_map(in_file).collect())
}

/// A CA counts only if one of the node's own certificates depends on it. Any other is merely trusted.
fn fault(all: &[FileCertificate], now: Timestamp) -> Option<String> {
    let is_invalid = |found: &&FileCertificate| {
        !(found.certificate.not_before..=found.certificate.not_after).contains(&now)
    };
    let leaves = || all.iter().filter(|found| found.is_own);
    let invalid_issuer = |leaf: &FileCertificate| {
        let authorities = all
            .iter()
            .filter(|found| found.certificate.signs_certificates);
        let mut issuers =
            authorities.filter(|found| found.certificate.has_issued(&leaf.certificate));
        // A CA that was certified again has two certificates, and one valid one is enough.
        issuers
            .next()
            .filter(is_invalid)
            .filter(|_| issuers.all(|other| is_invalid(&other)))
    };
    if let Some(issuer) = leaves().find_map(invalid_issuer) {
        let fix = "Replace it with `kubebale rotate`";
        return Some(describe(
            &format!("the CA in {}", issuer.path),
            issuer,
            now,
            fix,
        ));
    }
    let first = leaves()
        .filter(is_invalid)
        .min_by_key(|found| found.certificate.not_after)?;
    let subject = match leaves().filter(is_invalid).count() {
        1 => format!("the certificate in {}", first.path),
        count => format!(
            "{count} certificates are not valid: the one in {}",
            first.path
        ),
    };
    Some(describe(
        &subject,
        first,
        now,
        "Run `kubebale renew`, build and deploy",
    ))
}

fn describe(subject: &str, found: &FileCertificate, now: Timestamp, fix: &str) -> String {
    let (start, end) = (found.certificate.not_before, found.certificate.not_after);
    if now < start {
        format!(
            "{subject} is not valid before {start}, while this host's clock says {now}. Set the time"
        )
    } else {
        format!("{subject} expired at {end}. {fix}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::{signing, stand_in};

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(number * 86_400).unwrap()
    }

    /// A CA, or else a certificate that the CA `kubernetes` has issued.
    fn found(path: &str, authority: Option<&str>, days: [i64; 2]) -> FileCertificate {
        let name = authority.unwrap_or("kubernetes");
        let pair = signing::authority(name, stand_in::key(path), day(0), day(1)).unwrap();
        let mut certificate = pair.certificate;
        certificate.key_id = None;
        certificate.signs_certificates = authority.is_some();
        [certificate.not_before, certificate.not_after] = days.map(day);
        FileCertificate {
            path: path.to_owned(),
            certificate,
            is_own: authority.is_none(),
        }
    }

    #[test]
    fn only_the_nodes_own_certificates_and_their_issuers_count() {
        let mut all = vec![
            found("ca.crt", Some("kubernetes"), [0, 100]),
            found("client-ca.crt", Some("a user"), [0, 2]),
            found("ca.crt", Some("the next"), [50, 200]),
            found("a.crt", None, [5, 30]),
            found("b.conf", None, [0, 20]),
        ];
        assert_eq!(fault(&all, day(10)), None);
        for (now, words) in [
            (
                4,
                "the certificate in a.crt is not valid before 1970-01-06T00:00:00Z, while",
            ),
            (
                25,
                "the certificate in b.conf expired at 1970-01-21T00:00:00Z. Run `kubebale renew`",
            ),
            (
                40,
                "2 certificates are not valid: the one in b.conf expired",
            ),
            (101, "the CA in ca.crt expired at 1970-04-11"),
        ] {
            let said = fault(&all, day(now)).unwrap();
            assert!(said.starts_with(words), "{said}");
        }
        all.insert(0, found("ca.crt", Some("kubernetes"), [0, 3]));
        assert_eq!(fault(&all, day(10)), None);
    }
}
