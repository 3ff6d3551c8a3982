//! What becomes of the certificates that users already hold.

use std::collections::BTreeMap;

use crate::bundle::Bundle;
use crate::model::{Identity, Kind, date};
use crate::pki::{Ca, Certificate};

/// Lists the revocable users whose certificates in `new` do not work under `old`.
pub fn newly_trusted<'a>(old: &'a Identity, new: &'a Identity) -> impl Iterator<Item = &'a String> {
    let is_new = |name: &&String| !still_works(name, new, old);
    new.users.keys().filter(is_new)
}

/// Whether the certificate that a user has from one build works under another.
fn still_works(name: &str, from: &Identity, under: &Identity) -> bool {
    let ca = Ca::Kubernetes.name();
    let (issuer, trusted) = match from.users.get(name) {
        Some(user_ca) => (Some(user_ca), under.users.get(name)),
        None => (from.trust.get(ca), under.trust.get(ca)),
    };
    let both = trusted.zip(issuer);
    both.is_some_and(|(trusted, issuer)| trusted.accepts(issuer))
}

/// Compares two admin archives. Returns a line for each user who loses access, or whose old certificate keeps access
/// that the new build does not give.
pub fn changes(old: &Bundle, new: &Bundle) -> Vec<String> {
    let both = old
        .manifest
        .identity
        .as_ref()
        .zip(new.manifest.identity.as_ref());
    let Some((before, after)) = both.filter(|_| old.manifest.kind == Kind::Admin) else {
        return Vec::new();
    };
    let new_certificates = certificates(new);
    let mut lines = Vec::new();
    for (name, old_certificate) in certificates(old) {
        let was_revocable = before.users.contains_key(&name);
        let is_as_before = new_certificates
            .get(&name)
            .is_some_and(|now| now.subject == old_certificate.subject)
            && was_revocable == after.users.contains_key(&name);
        if !still_works(&name, before, after) {
            lines.push(format!(
                "user {name}: the old certificate stops working once the control plane runs this"
            ));
        } else if !is_as_before {
            let sooner = if was_revocable {
                format!("`kubebale renew --only user-{name}` ends it sooner")
            } else {
                "Only a rotation of the Kubernetes CA ends it sooner".to_owned()
            };
            lines.push(format!(
                "user {name}: the old certificate still works until {}. {sooner}",
                date(old_certificate.not_after)
            ));
        }
    }
    lines
}

fn certificates(admin: &Bundle) -> BTreeMap<String, Certificate> {
    let of_user = |(path, certificate): (String, Certificate)| {
        let name = path.strip_prefix("users/")?.strip_suffix(".conf")?;
        (!certificate.signs_certificates).then(|| (name.to_owned(), certificate))
    };
    admin
        .certificates()
        .into_iter()
        .filter_map(of_user)
        .collect()
}
