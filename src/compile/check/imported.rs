//! Rules on imported CAs and keys.

use super::Judge;
use crate::compile::plan::{Content, KeyRef, MachinePlan, Plan};
use crate::model::Host;
use crate::pki::{Ca, Usage};
use crate::report::Origin;
use crate::spec::Audience;

pub fn changed(plan: &Plan<'_>, judge: &Judge<'_>) {
    // A public build holds no keys.
    let is_known = judge.audience != Audience::Public;
    let Some(recorded) = plan
        .context
        .recorded
        .filter(|lock| is_known && !lock.is_unused())
    else {
        return;
    };
    let pki = &judge.cluster.pki;
    let authorities = Ca::ALL.map(|ca| {
        (
            ca.name(),
            "CA",
            pki.imported.get(&ca).map(|pair| pair.origin),
        )
    });
    for (name, what, origin) in authorities.into_iter().chain([(
        "service-account",
        "key",
        pki.service_account_key.as_ref().map(|key| key.origin),
    )]) {
        // A key that was not read would look like one that was taken out of the spec.
        if pki.withheld.contains(name) && !pki.absent.contains_key(name) {
            continue;
        }
        if recorded.imported.get(name) != plan.context.lock.imported.get(name) {
            let fix = "a running cluster would stop trusting itself: put it back, or waive `ca-changed` for one build";
            judge.found(
                &[origin.unwrap_or(Origin::Default)],
                format!("this replaces the {name} {what} that the lock records"),
                fix,
            );
        }
    }
}

pub fn chain(_: &Plan<'_>, judge: &Judge<'_>) {
    let Some(pair) = judge
        .cluster
        .pki
        .imported
        .get(&Ca::Kubernetes)
        .filter(|_| judge.cluster.local_proxy().is_some())
    else {
        return;
    };
    if !pair
        .parents
        .iter()
        .chain([&pair.certificate])
        .any(|certificate| certificate.is_root())
    {
        let fix = "add the intermediate's parents to its file: they are used for the proxy's checks alone";
        judge.found(
            &[pair.origin],
            "HAProxy verifies only chains that end in a root, and this file has none",
            fix,
        );
    }
}

pub fn shared(_: &Plan<'_>, judge: &Judge<'_>) {
    let imported = &judge.cluster.pki.imported;
    for (upper, trusted) in imported {
        for (lower, pair) in imported.iter().filter(|(lower, _)| *lower != upper) {
            let is_same = upper < lower && pair.certificate.belongs_to(&trusted.key);
            let is_below = !pair.certificate.belongs_to(&trusted.key)
                && pair
                    .parents
                    .iter()
                    .chain([&pair.certificate])
                    .any(|own| !own.is_root() && own.issuer == trusted.certificate.subject);
            if is_same || is_below {
                let message = format!(
                    "what trusts the {} CA also admits the clients of the {} CA",
                    upper.name(),
                    lower.name()
                );
                judge.found(
                    &[pair.origin, trusted.origin],
                    message,
                    "import separate CAs, neither of which is below the other",
                );
            }
        }
    }
}

/// Verifiers hold a leaf to its CA's extended key usage and name constraints.
pub fn constraints(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    for file in plan.files.values() {
        let Content::Key(KeyRef::Certificate(leaf)) = &file.content else {
            continue;
        };
        let Some(pair) = judge.cluster.pki.imported.get(&leaf.ca) else {
            continue;
        };
        let (ca, refuse) = (&pair.certificate, |what: String| {
            let fix = "have the CA issued without this limit, or let kubebale derive one";
            judge.found(
                &[pair.origin],
                format!("this CA may not sign {what}, which the cluster needs"),
                fix,
            );
        });
        if leaf.usage != Usage::Client && !ca.serves_tls {
            refuse("servers' certificates".into());
        }
        if leaf.usage != Usage::Server && !ca.identifies_clients {
            refuse("clients' certificates".into());
        }
        let is_allowed = |host: &&Host| match host {
            Host::Name(name) => ca.constraints.allow_name(name),
            Host::Address(address) => ca.constraints.allow_address(*address),
        };
        if let Some(host) = leaf.hosts.iter().find(|host| !is_allowed(host)) {
            refuse(format!("for {host}"));
        }
    }
}
