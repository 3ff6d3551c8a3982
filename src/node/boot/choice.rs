//! Chooses the archive that a node runs on the base that it finds at boot. Nothing here touches the node.

use std::collections::BTreeSet;

use crate::change::{Contract, Hazard, HazardName, Waiver, hazards};
use crate::model::KUBELET_SKEW;
use crate::node::admission::misfit;

/// A boot accepts these hazards, since an OS rollback goes back by its nature. Revoked users stay revoked all the same.
const GOING_BACK: [HazardName; 3] = [
    HazardName::LowerVersion,
    HazardName::OlderRevision,
    HazardName::RevivedUser,
];

/// A node's archive that the host has, and does not run.
pub struct Candidate<'a> {
    pub node: &'a Contract,
    /// The archive was held in advance, and the host has since got another base.
    pub is_due: bool,
    /// The hazards that were accepted when it was held.
    pub waiver: &'a Waiver,
}

#[derive(Debug, PartialEq)]
pub enum Choice {
    Stay,
    /// The node takes the candidate at this position.
    Take(usize),
    /// No archive can be taken, for this reason.
    NoneFits(String),
}

/// What the node has run so far.
pub struct Past<'a> {
    pub current: &'a Contract,
    /// The archive that an interrupted `apply` may have started.
    pub unfinished: Option<&'a Contract>,
    /// The cluster's minor version, as its etcd member has it on disk.
    pub etcd_data: Option<u16>,
}

impl Past<'_> {
    fn hazards(&self, candidate: &Candidate<'_>) -> BTreeSet<Hazard> {
        // A member can go back until the last one has been upgraded, and so can one whose new etcd never started.
        let reads_data = self.etcd_data.is_some() && self.etcd_data == candidate.node.etcd_minor();
        let is_moot =
            |name| candidate.waiver.covers(name) || (reads_data && name == HazardName::EtcdVersion);
        let has_run = [self.current].into_iter().chain(self.unfinished);
        let all = has_run.flat_map(|old| hazards(old, candidate.node));
        all.filter(|hazard| !is_moot(hazard.name)).collect()
    }

    /// The hazards for which a boot refuses a candidate, even if nothing else fits.
    pub fn obstacles(&self, candidate: &Candidate<'_>) -> BTreeSet<Hazard> {
        let mut found = self.hazards(candidate);
        found.retain(|hazard| !GOING_BACK.contains(&hazard.name));
        found
    }
}

/// Chooses the archive to run on `base`. `candidates` go from the latest to the earliest.
pub fn choose(base: &Contract, past: &Past<'_>, candidates: &[Candidate<'_>]) -> Choice {
    let current = past.current;
    let fitting = || {
        let numbered = candidates.iter().enumerate();
        numbered.filter(|(_, candidate)| misfit(base, candidate.node).is_none())
    };
    let is_next =
        |candidate: &Candidate<'_>| candidate.is_due && past.hazards(candidate).is_empty();
    if let Some((position, _)) = fitting().find(|(_, candidate)| is_next(candidate)) {
        return Choice::Take(position);
    }
    let Some(misfit) = misfit(base, current) else {
        return Choice::Stay;
    };
    let obstacles = |candidate| past.obstacles(candidate);
    if let Some((position, _)) = fitting().find(|(_, candidate)| obstacles(candidate).is_empty()) {
        return Choice::Take(position);
    }
    Choice::NoneFits(match fitting().next() {
        Some((_, candidate)) => format!(
            "the node's archive for this OS image cannot be taken, because of {}. Boot the other OS image again",
            Vec::from_iter(obstacles(candidate).iter().map(Hazard::to_string)).join(", and ")
        ),
        None => format!(
            "no archive that the node holds fits this OS image: {} {misfit}. Run `deploy` or `apply` with the \
             result that this image is from, or boot the other OS image again",
            current.output
        ),
    })
}

/// Whether the base's kubelet may run the files of a node that it does not fit. It may be older than the node's API
/// server, and not newer.
pub fn may_run_misfit(base: &Contract, node: &Contract) -> bool {
    let minors = base.minor().zip(node.minor());
    let is_within_skew = minors
        .and_then(|(kubelet, server)| server.checked_sub(kubelet))
        .is_some_and(|behind| behind <= KUBELET_SKEW);
    is_within_skew && node.base.as_ref() == Some(&base.output)
}
