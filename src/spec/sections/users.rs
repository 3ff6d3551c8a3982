//! `[users]`.

use super::pki;
use super::pki::Pki;
use super::reader::At;
use crate::model::Period;
use crate::report::{Invalid, Sourced};
use crate::spec::tree::shape::Shape::{Bool, Named, Table, Text};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, optional};

pub const SECTION: Key = optional(
    "users",
    Named(&Table(&[USER])),
    "People and programs that get a kubeconfig in the admin archive.",
)
.scope(Scope::Cluster);

const USER: &[Key] = &[
    optional("groups", TEXTS, "The user's groups."),
    optional(
        "validity",
        Text,
        "How long the user's certificate lasts. The default is `pki.cert-validity`.",
    ),
    default(
        "revocable",
        Bool,
        "false",
        "Signs the user's certificate with a separate CA, so that removing or renewing the user revokes the old certificate.",
    ),
];

pub struct User {
    pub name: Sourced<String>,
    pub groups: Vec<Sourced<String>>,
    pub validity: Sourced<Period>,
    pub revocable: Sourced<bool>,
}

/// The API server names each client CA in every handshake, in a message of at most 64 KiB. A rotation doubles the
/// number of CAs.
const MOST_REVOCABLE: usize = 500;

pub(super) fn users(at: At<'_>, pki: &Pki) -> Vec<User> {
    let user = |(name, at): (Sourced<&str>, At<'_>)| {
        if !is_subject(&name) || name.contains('/') || name.starts_with('.') {
            let fix = "it names a file too: use 1 to 128 printable characters, without `/` or a leading `.`";
            at.report.invalid(
                name.origin,
                Invalid::new(format!("{:?} is not a user's name", *name), fix),
            );
        }
        let validity = at
            .get("validity")
            .present()
            .map_or(pki.cert_validity, pki::validity);
        User {
            name: name.map(str::to_owned),
            groups: groups(at.get("groups")),
            validity,
            revocable: at.get("revocable").origin().of(at.get("revocable").truth()),
        }
    };
    let users: Vec<User> = at.entries().map(user).collect();
    let mut revocable = users.iter().filter(|user| *user.revocable);
    if let Some(user) = revocable.nth(MOST_REVOCABLE) {
        let why = Invalid::new(
            format!("more than {MOST_REVOCABLE} users are revocable"),
            "let this many sign in through OIDC",
        );
        at.report.invalid(user.revocable.origin, why);
    }
    users
}

fn is_subject(name: &str) -> bool {
    (1..=128).contains(&name.len()) && !name.contains(char::is_control) && name.trim() == name
}

pub(super) fn groups(at: At<'_>) -> Vec<Sourced<String>> {
    let groups: Vec<_> = at
        .texts()
        .into_iter()
        .map(|group| group.map(|name| name.trim().to_owned()))
        .collect();
    for group in groups.iter().filter(|group| !is_subject(group)) {
        let why = Invalid::new(
            format!("{:?} is not a group's name", group.value),
            "use 1 to 128 printable characters",
        );
        at.report.invalid(group.origin, why);
    }
    groups
}
