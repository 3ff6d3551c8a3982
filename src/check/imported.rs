//! Rules on imported CAs and keys.

use super::Judge;
use crate::load::Audience;
use crate::plan::Plan;
use crate::resolve::Ca;

pub fn changed(plan: &Plan<'_>, judge: &Judge<'_>) {
    // A key that was not read would look like one that was taken out of the spec.
    let is_known = judge.audience == Audience::Private && !judge.has_stand_ins;
    let Some(recorded) = plan.context.recorded.filter(|lock| is_known && !lock.is_unused()) else { return };
    let pki = &judge.cluster.pki;
    let authorities = Ca::ALL.map(|ca| (ca.name(), "CA", pki.imported.get(&ca).map(|pair| pair.origin)));
    for (name, what, origin) in authorities.into_iter().chain([(
        "service-account",
        "key",
        pki.service_account_key.as_ref().map(|key| key.origin),
    )]) {
        if recorded.imported.get(name) != plan.context.lock.imported.get(name) {
            let fix = "a running cluster would stop trusting itself: put it back, or waive `ca-changed` for one build";
            judge.found(
                &[origin.unwrap_or_default()],
                format!("this replaces the {name} {what} that the lock records"),
                fix,
            );
        }
    }
}

pub fn chain(_: &Plan<'_>, judge: &Judge<'_>) {
    let Some(pair) = judge.cluster.pki.imported.get(&Ca::Kubernetes).filter(|_| judge.cluster.local_proxy().is_some())
    else {
        return;
    };
    if !pair.parents.iter().chain([&pair.certificate]).any(|certificate| certificate.is_root()) {
        let fix = "add the intermediate's parents to its file: they are used for the proxy's checks alone";
        judge.found(&[pair.origin], "HAProxy verifies only chains that end in a root, and this file has none", fix);
    }
}
