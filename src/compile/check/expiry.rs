//! Rules on time: what has expired, and what soon will.

use jiff::Timestamp;
use serde::Serialize;

use super::Judge;
use crate::compile::plan::Plan;
use crate::model::{Period, date};
use crate::pki::Ca;
use crate::report::Origin;
use crate::spec::{Audience, Etcd};

struct Term {
    what: String,
    origin: Origin,
    start: Timestamp,
    end: Timestamp,
    fix: &'static str,
    /// Whether the cluster stops without it.
    vital: bool,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A CA, or a certificate that does not depend on the cluster's.
    Independent,
    /// It ends with the Kubernetes CA at the latest.
    Leaf,
    Token,
}

/// When the first certificate of a build ends, and the first without which a node stops.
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

/// Issue times that are equal are named once, so that 5,000 nodes give one finding.
fn terms(plan: &Plan<'_>, audience: Audience) -> Vec<Term> {
    let (cluster, lock) = (plan.context.cluster, plan.context.lock);
    let mut terms = Vec::new();
    if audience == Audience::Public {
        return terms;
    }
    let mut issued = |what: String, origin, subject: &str, validity: Period, vital, kind| {
        let start = lock.issue_time(subject);
        terms.push(Term {
            what,
            origin,
            start,
            end: validity.after(start),
            fix: RENEW,
            vital,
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
        terms.push(Term {
            what,
            origin: cluster.name.origin,
            start: lock.root.created,
            end: lock.root.expires,
            fix,
            vital: true,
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
        if let Some((own, parents)) = source.certificates() {
            let parents = parents.iter().filter(|_| source.is_certified());
            given.extend(
                [own]
                    .into_iter()
                    .chain(parents)
                    .map(|own| (own, source.origin)),
            );
        }
    }
    given.extend(pairs.map(|pair| (&pair.value.certificate, pair.origin)));
    for (certificate, origin) in given {
        let (what, fix) = (
            format!("the certificate {}", certificate.subject),
            "have its issuer renew it",
        );
        terms.push(Term {
            what,
            origin,
            start: certificate.not_before,
            end: certificate.not_after,
            fix,
            vital: true,
            kind: Kind::Independent,
        });
    }
    // No renewal extends what ends with its CA, and that has a term of its own.
    let last = match lock.signing(&cluster.pki, Ca::Kubernetes.name()).first() {
        Some(source) if source.is_derived() => Some(lock.root.expires),
        source => source.and_then(|source| Some(source.certificates()?.0.not_after)),
    };
    for term in terms.iter_mut().filter(|term| term.kind == Kind::Leaf) {
        if last.is_some_and(|last| last <= term.end) {
            term.end = Timestamp::MAX;
        }
    }
    terms
}

pub fn first(plan: &Plan<'_>, audience: Audience) -> Expiries {
    let (cluster, lock) = (plan.context.cluster, plan.context.lock);
    let mut all = terms(plan, audience);
    all.retain(|term| term.kind != Kind::Token);
    let mut ends = Vec::from_iter(
        all.into_iter()
            .map(|term| (term.end, !term.vital, term.what)),
    );
    // No rule judges an imported CA's parents, but nothing that it issues outlives them.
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

pub fn expired(plan: &Plan<'_>, judge: &Judge<'_>) {
    for term in terms(plan, judge.audience)
        .into_iter()
        .filter(|term| term.end <= judge.now)
    {
        let message = format!("{} expired on {}", term.what, date(term.end));
        if term.vital {
            judge.found(&[term.origin], message, term.fix)
        } else {
            judge.suspect(&[term.origin], message, term.fix)
        }
    }
}

pub fn expiring(plan: &Plan<'_>, judge: &Judge<'_>) {
    for term in terms(plan, judge.audience)
        .into_iter()
        .filter(|term| term.end > judge.now)
    {
        let (left, life) = (
            term.end.as_second() - judge.now.as_second(),
            term.end.as_second() - term.start.as_second(),
        );
        if left < Period::days(30).seconds().min(life / 4) {
            judge.found(
                &[term.origin],
                format!("{} will expire on {}", term.what, date(term.end)),
                term.fix,
            );
        } else if term.start > Period::days(1).after(judge.now) {
            // A renewal cannot date anything before its root.
            let is_root_ahead = plan.context.lock.root.created > judge.now;
            let mend = if term.fix == RENEW && is_root_ahead {
                ROTATE
            } else {
                term.fix
            };
            judge.found(
                &[term.origin],
                format!(
                    "{} will not be valid before {}",
                    term.what,
                    date(term.start)
                ),
                format!("check the clock. If it, or --at, was wrong back then, {mend}"),
            );
        }
    }
}
