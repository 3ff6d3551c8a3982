//! Rules on imported and certified CAs, and on the CAs of revocable users.

use super::Checker;
use crate::compile::plan::{Content, KeyRef, Leaf, MachinePlan, Plan};
use crate::model::Component::ApiServer;
use crate::model::{Host, layout};
use crate::pki::{Ca, Certificate, Usage, signing};
use crate::report::{Origin, Sourced};
use crate::spec::{Audience, DERIVED, KeySource, SERVICE_ACCOUNT};
use crate::store::{certifying, tidying};

/// A CA from a file, which signs now or after a rotation's next step.
struct ExternalCa<'a> {
    ca: Ca,
    origin: Origin,
    certificate: &'a Certificate,
    parents: &'a [Certificate],
    is_certified: bool,
}

impl<'a> ExternalCa<'a> {
    fn all(checker: &Checker<'a>) -> Vec<Self> {
        let mut all = Vec::new();
        for ca in Ca::ALL {
            let lock = checker.plan.context.lock;
            let signing = lock.signing(&checker.cluster.pki, ca.name()).into_iter();
            all.extend(signing.filter_map(|source| Self::of(ca, source)));
        }
        all
    }

    fn of(ca: Ca, source: &'a Sourced<KeySource>) -> Option<Self> {
        let (certificate, parents) = source.value.certificates()?;
        Some(Self {
            ca,
            origin: source.origin,
            certificate,
            parents,
            is_certified: source.is_certified(),
        })
    }

    fn chain(&self) -> impl Iterator<Item = &'a Certificate> {
        std::iter::once(self.certificate).chain(self.parents)
    }

    /// The certificates that a server presents. They include a certified CA's parents, so clients enforce the
    /// parents' limits too.
    fn presented(&self) -> impl Iterator<Item = &'a Certificate> {
        self.chain()
            .take(if self.is_certified { usize::MAX } else { 1 })
    }
}

pub fn changed(plan: &Plan<'_>, checker: &Checker<'_>) {
    // A public build holds no keys.
    let is_known = checker.audience != Audience::Public;
    let recorded = plan.context.recorded;
    let Some(recorded) = recorded.filter(|lock| is_known && !lock.is_unused()) else {
        return;
    };
    let lock = plan.context.lock;
    for (name, signer) in &checker.cluster.pki.signers {
        let what = if *name == SERVICE_ACCOUNT {
            "key"
        } else {
            "CA"
        };
        let origins = [signer.current.origin];
        let was = recorded.active_id(name);
        let is_same = was == lock.active_id(name);
        if !is_same && was == DERIVED && signer.current.is_certified() {
            certified_in_place(name, &signer.current, checker);
        } else if !is_same {
            checker.report(
                &origins,
                format!("this replaces the {name} {what} that the lock records"),
                "a running cluster would stop trusting itself: put it back, and let `kubebale rotate` move it to a \
                 `next`, or waive `ca-changed` for one build",
            );
        } else if lock.step() == Some(2) && recorded.other_id(name) != lock.other_id(name) {
            checker.report(
                &origins,
                format!("this drops the previous {name} {what} before the rotation's third step"),
                "what it has signed is still in use: put it back until `kubebale rotate` has dropped it",
            );
        }
    }
}

/// Warns when a derived CA is certified and keeps its key. The lock cannot tell whether a node runs the derived CA
/// yet, and the hazard `other-ca` guards the nodes that do.
fn certified_in_place(name: &str, source: &Sourced<KeySource>, checker: &Checker<'_>) {
    let ca = Ca::ALL.into_iter().find(|ca| ca.name() == name);
    let Some((ca, (certificate, _))) = ca.zip(source.certificates()) else {
        return;
    };
    let root = &checker.plan.context.lock.root.id;
    let fix = "before the first rollout, this does no harm. A running cluster must rotate to it, by `next`";
    if !signing::is_named(certificate, &ca.common_name(root)) {
        let message = format!(
            "this gives the {name} CA another name, so nodes that run the derived one will not trust it"
        );
        checker.warn(&[source.origin], message, fix);
    } else if ca == Ca::Kubernetes && checker.cluster.local_proxy().is_some() {
        let message = "HAProxy finds a CA by its key id, so nodes that run the derived CA may not trust this one";
        checker.warn(&[source.origin], message, fix);
    }
}

pub fn next(plan: &Plan<'_>, checker: &Checker<'_>) {
    let lock = plan.context.lock;
    let signers = checker.cluster.pki.signers.iter();
    for (name, signer) in signers.filter(|(_, signer)| !signer.is_unread()) {
        if lock.awaits_next(name, signer) {
            let message = format!("the rotation cannot go on until the {name} CA has a `next`");
            checker.report(&[signer.current.origin], message, certifying(name));
        } else if let Some(next) = signer.next.as_ref()
            && lock.has_moved(name, signer)
        {
            let message = format!("a finished rotation has moved {name} to this");
            checker.report(&[next.origin], message, tidying(name, signer));
        }
    }
}

pub fn chain(_: &Plan<'_>, checker: &Checker<'_>) {
    if checker.cluster.local_proxy().is_none() {
        return;
    }
    for external in ExternalCa::all(checker) {
        if external.ca == Ca::Kubernetes && !external.chain().any(Certificate::is_root) {
            checker.report(
                &[external.origin],
                "HAProxy verifies only chains that end in a root, and this file has none",
                "add the intermediate's parents to its file: they are never trusted for clients",
            );
        }
    }
}

pub fn shared(_: &Plan<'_>, checker: &Checker<'_>) {
    let all = ExternalCa::all(checker);
    for upper in &all {
        for lower in all.iter().filter(|lower| lower.ca != upper.ca) {
            let is_shared = if lower.certificate.has_key_of(upper.certificate) {
                upper.ca < lower.ca
            } else {
                let mut chain = lower.chain();
                chain.any(|link| !link.is_root() && link.issuer == upper.certificate.subject)
            };
            if is_shared {
                let message = format!(
                    "what trusts the {} CA also admits the clients of the {} CA",
                    upper.ca.name(),
                    lower.ca.name()
                );
                checker.report(
                    &[lower.origin, upper.origin],
                    message,
                    "import separate CAs, neither of which is below the other",
                );
            }
        }
    }
}

/// Verifiers hold a leaf to its CAs' extended key usages, name constraints and path lengths.
pub fn constraints(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let all = ExternalCa::all(checker);
    for file in plan.files.values() {
        let Content::Key(KeyRef::Certificate(leaf)) = &file.content else {
            continue;
        };
        for external in all.iter().filter(|external| external.ca == leaf.ca) {
            for (depth, certificate) in (0..).zip(external.presented()) {
                let who = match depth {
                    0 => "this CA".to_owned(),
                    _ => format!("its parent {}", certificate.subject),
                };
                let mut barred = barred_from(certificate, leaf, depth);
                if let Some(oid) = &certificate.unreadable_extension
                    && external.is_certified
                    && depth == 0
                {
                    barred.push(format!(
                        "for Go programs, which cannot read its critical extension {oid}"
                    ));
                }
                for what in barred {
                    checker.report(
                        &[external.origin],
                        format!("{who} may not sign {what}, which the cluster needs"),
                        "have the CA issued without this limit, or let kubebale derive one",
                    );
                }
            }
        }
    }
}

/// Lists what a CA may not sign of `leaf`. `depth` counts the CAs between this one and the leaf.
fn barred_from(ca: &Certificate, leaf: &Leaf, depth: u32) -> Vec<String> {
    let mut barred = Vec::new();
    // The cluster itself trusts the nearest CA, so a parent matters only to outside clients of its servers.
    if depth > 0 && leaf.usage == Usage::Client {
        return barred;
    }
    if leaf.usage != Usage::Client && !ca.serves_tls {
        barred.push("servers' certificates".into());
    }
    if leaf.usage != Usage::Server && !ca.identifies_clients && depth == 0 {
        barred.push("clients' certificates".into());
    }
    if let Some(most) = ca.path_length.filter(|most| *most < depth) {
        barred.push(format!("for a CA below it, by its path length of {most}"));
    }
    let is_allowed = |host: &&Host| match host {
        Host::Name(name) => ca.constraints.allow_name(name),
        Host::Address(address) => ca.constraints.allow_address(*address),
    };
    if let Some(host) = leaf.hosts.iter().find(|host| !is_allowed(host)) {
        barred.push(format!("for {host}"));
    }
    barred
}

pub fn revocable(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let user = checker.cluster.users.iter().find(|user| *user.revocable);
    let Some((user, server)) = user.zip(plan.get(ApiServer)) else {
        return;
    };
    let flag = server.value("client-ca-file");
    let file = flag.and_then(|path| plan.file_seen_by(ApiServer, &path));
    if !file.is_some_and(|(_, file)| matches!(file.content, Content::Key(KeyRef::ClientTrust))) {
        checker.report(
            &[server.blame("client-ca-file"), user.revocable.origin],
            format!(
                "the API server does not read kubebale's {}, so it would refuse {}",
                layout::CLIENT_CA,
                user.name
            ),
            "leave `client-ca-file` and that file as they are, or take `revocable` out",
        );
    }
}
