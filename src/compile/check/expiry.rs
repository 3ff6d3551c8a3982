//! Rules on time: what has expired, and what soon will.

use jiff::Timestamp;
use serde::Serialize;

use super::Checker;
use crate::compile::plan::Plan;
use crate::model::{Period, date};
use crate::pki::Ca;
use crate::report::Origin;
use crate::spec::{Audience, Etcd};

struct Lifetime {
    what: String,
    origin: Origin,
    start: Timestamp,
    end: Timestamp,
    fix: &'static str,
    /// Whether the cluster stops when this expires.
    is_vital: bool,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A CA, or a certificate that does not depend on the cluster's.
    Independent,
    /// A certificate that ends with the Kubernetes CA at the latest.
    Leaf,
    Token,
}

/// The earliest expiry among a build's certificates, and the earliest among those without which a node stops.
#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Expiries {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_expiry: Option<Expiry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_node_expiry: Option<Expiry>,
}

#[derive(PartialEq, Serialize)]
pub struct Expiry {
    pub what: String,
    pub expires: Timestamp,
}

const RENEW: &str = "run `kubebale renew`, then build and roll out";
const ROTATE: &str = "run the three steps of `kubebale rotate`";

/// Lists what can expire. Nodes with the same issue time are listed once, so that 5,000 nodes give one finding.
fn lifetimes(plan: &Plan<'_>, audience: Audience) -> Vec<Lifetime> {
    let (cluster, lock) = (plan.context.cluster, plan.context.lock);
    let mut lifetimes = Vec::new();
    if audience == Audience::Public {
        return lifetimes;
    }
    let mut issued = |what: String, origin, subject: &str, validity: Period, is_vital, kind| {
        let start = lock.issue_time(subject);
        lifetimes.push(Lifetime {
            what,
            origin,
            start,
            end: validity.after(start),
            fix: RENEW,
            is_vital,
            kind,
        });
    };
    let validity = cluster.pki.node_life();
    let mut seen = std::collections::BTreeSet::new();
    for (machine, _) in cluster
        .nodes()
        .filter(|(machine, _)| seen.insert(lock.issue_time(&machine.output())))
    {
        issued(
            format!("the certificates of {}", machine.name),
            machine.name.origin,
            &machine.output(),
            validity,
            true,
            Kind::Leaf,
        );
    }
    issued(
        "the administrators' certificates".into(),
        cluster.name.origin,
        "admin",
        *cluster.pki.cert_validity,
        false,
        Kind::Leaf,
    );
    for (machine, pool) in cluster.pools() {
        issued(
            format!("the token of the pool {}", machine.name),
            machine.name.origin,
            &machine.output(),
            pool.token_validity,
            false,
            Kind::Token,
        );
    }
    for user in &cluster.users {
        issued(
            format!("the certificate of {}", user.name),
            user.name.origin,
            &format!("user-{}", user.name),
            *user.validity,
            false,
            if *user.revocable {
                Kind::Independent
            } else {
                Kind::Leaf
            },
        );
    }
    for service in &cluster.api_services {
        issued(
            format!("the certificate of {}", service.name),
            service.name.origin,
            &format!("api-service-{}", service.name),
            validity,
            true,
            Kind::Leaf,
        );
    }
    let signing = Ca::ALL.map(|ca| lock.signing(&cluster.pki, ca.name()));
    let mut active = signing.iter().filter_map(|sources| sources.first());
    if active.any(|source| source.is_derived()) {
        let (what, fix) = ("the cluster's CAs".to_owned(), ROTATE);
        lifetimes.push(Lifetime {
            what,
            origin: cluster.name.origin,
            start: lock.root.created,
            end: lock.root.expires,
            fix,
            is_vital: true,
            kind: Kind::Independent,
        });
    }
    let external = if let Etcd::External { client, .. } = &cluster.etcd {
        client.given().map(Box::as_ref)
    } else {
        None
    };
    let named = cluster
        .control_plane()
        .flat_map(|(machine, _)| &machine.settings.api_server.named_certs)
        .map(|named| &named.pair);
    let pairs = external.into_iter().chain(named);
    let mut given = Vec::new();
    for source in signing.iter().flatten() {
        if let Some((certificate, parents)) = source.certificates() {
            let parents = parents.iter().filter(|_| source.is_certified());
            given.extend(
                [certificate]
                    .into_iter()
                    .chain(parents)
                    .map(|certificate| (certificate, source.origin)),
            );
        }
    }
    given.extend(pairs.map(|pair| (&pair.value.certificate, pair.origin)));
    for (certificate, origin) in given {
        let (what, fix) = (
            format!("the certificate {}", certificate.subject),
            "have its issuer renew it",
        );
        lifetimes.push(Lifetime {
            what,
            origin,
            start: certificate.not_before,
            end: certificate.not_after,
            fix,
            is_vital: true,
            kind: Kind::Independent,
        });
    }
    // No renewal can extend a certificate that ends with its CA, and the CA has its own entry in the list.
    let last = match lock.signing(&cluster.pki, Ca::Kubernetes.name()).first() {
        Some(source) if source.is_derived() => Some(lock.root.expires),
        source => source.and_then(|source| Some(source.certificates()?.0.not_after)),
    };
    for lifetime in lifetimes
        .iter_mut()
        .filter(|lifetime| lifetime.kind == Kind::Leaf)
    {
        if last.is_some_and(|last| last <= lifetime.end) {
            lifetime.end = Timestamp::MAX;
        }
    }
    lifetimes
}

pub fn first(plan: &Plan<'_>, audience: Audience) -> Expiries {
    let (cluster, lock) = (plan.context.cluster, plan.context.lock);
    let mut all = lifetimes(plan, audience);
    all.retain(|lifetime| lifetime.kind != Kind::Token);
    let mut ends = Vec::from_iter(
        all.into_iter()
            .map(|lifetime| (lifetime.end, !lifetime.is_vital, lifetime.what)),
    );
    // No rule checks an imported CA's parents, but nothing that the CA issues outlives them.
    for ca in Ca::ALL.into_iter().filter(|_| audience != Audience::Public) {
        let signing = lock.signing(&cluster.pki, ca.name());
        let chain = signing.first().and_then(|source| source.certificates());
        for parent in chain.into_iter().flat_map(|(_, parents)| parents) {
            let what = format!("the certificate {}", parent.subject);
            ends.push((parent.not_after, false, what));
        }
    }
    ends.sort_by_key(|(end, is_optional, _)| (*end, *is_optional));
    let expiry = |(expires, _, what): &(Timestamp, bool, String)| Expiry {
        what: what.clone(),
        expires: *expires,
    };
    Expiries {
        first_expiry: ends.first().map(expiry),
        first_node_expiry: ends
            .iter()
            .find(|(_, is_optional, _)| !is_optional)
            .map(expiry),
    }
}

pub fn expired(plan: &Plan<'_>, checker: &Checker<'_>) {
    for lifetime in lifetimes(plan, checker.audience)
        .into_iter()
        .filter(|lifetime| lifetime.end <= checker.now)
    {
        let message = format!("{} expired on {}", lifetime.what, date(lifetime.end));
        if lifetime.is_vital {
            checker.report(&[lifetime.origin], message, lifetime.fix)
        } else {
            checker.warn(&[lifetime.origin], message, lifetime.fix)
        }
    }
}

pub fn expiring(plan: &Plan<'_>, checker: &Checker<'_>) {
    for lifetime in lifetimes(plan, checker.audience)
        .into_iter()
        .filter(|lifetime| lifetime.end > checker.now)
    {
        let (left, life) = (
            lifetime.end.as_second() - checker.now.as_second(),
            lifetime.end.as_second() - lifetime.start.as_second(),
        );
        if left < Period::days(30).seconds().min(life / 4) {
            checker.report(
                &[lifetime.origin],
                format!("{} will expire on {}", lifetime.what, date(lifetime.end)),
                lifetime.fix,
            );
        } else if lifetime.start > Period::days(1).after(checker.now) {
            // A renewal cannot date anything before its root.
            let is_root_ahead = plan.context.lock.root.created > checker.now;
            let remedy = if lifetime.fix == RENEW && is_root_ahead {
                ROTATE
            } else {
                lifetime.fix
            };
            checker.report(
                &[lifetime.origin],
                format!(
                    "{} will not be valid before {}",
                    lifetime.what,
                    date(lifetime.start)
                ),
                format!("check the clock. If it, or --at, was wrong back then, {remedy}"),
            );
        }
    }
}
