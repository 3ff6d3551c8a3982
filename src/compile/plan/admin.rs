//! Plans the admin output, which has a kubeconfig for each person or program outside the cluster.

use super::{Context, File, Files, Leaf, Owner};
use crate::report::Origin;

/// The administrators' group is the same as kubeadm's, so that a cluster can move from one tool to the other.
pub const ADMINS: &str = "kubeadm:cluster-admins";

/// Each administrator's kubeconfig, user and group. RBAC can take away the first one's rights, and not the second's.
pub const ADMINISTRATORS: [(&str, &str, &str); 2] = [
    ("admin", "kubernetes-admin", ADMINS),
    ("super-admin", "kubernetes-super-admin", "system:masters"),
];

pub(super) fn files(context: &Context<'_>) -> Files {
    let cluster = context.cluster;
    let owner = Owner {
        kind: "admin",
        name: String::new(),
        issued: context.lock.issue_time("admin"),
    };
    let administrators = ADMINISTRATORS.map(|(name, user, group)| {
        let leaf = context.leaf(owner.clone(), name, user).in_groups([group]);
        let validity = *cluster.pki.cert_validity;
        (name.to_owned(), Leaf { validity, ..leaf })
    });
    let users = cluster.users.iter().map(|user| {
        let leaf = context
            .leaf(context.owner("user", &user.name), "user", &user.name)
            .in_groups(&user.groups);
        (
            format!("users/{}", user.name),
            Leaf {
                validity: *user.validity,
                ..leaf
            },
        )
    });
    let file = |(name, leaf): (String, Leaf)| {
        let content = leaf.kubeconfig(&cluster.name, &cluster.endpoint);
        (
            format!("/{name}.conf"),
            File {
                content,
                mode: 0o600,
                origin: Origin::Default,
            },
        )
    };
    administrators.into_iter().chain(users).map(file).collect()
}
