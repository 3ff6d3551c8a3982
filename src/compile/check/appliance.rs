//! Rules on what an appliance's clones need in order to boot.

use std::path::Path;

use regex::bytes::Regex;
use semver::Version;

use super::{Checker, workloads};
use crate::api::flatten;
use crate::catalog::kinds::is_namespace;
use crate::compile::charts::BUILT_IN_NAMESPACES;
use crate::compile::payload::{Payloads, binary};
use crate::compile::plan::Plan;
use crate::model::limits;
use crate::spec::THIS_PROGRAM;
use crate::sys::disk;

/// Every kubebale that can read a baked spec has this text among its bytes. The text is searched for, because a
/// program for another architecture cannot be run to ask for its version.
const VERSION_MARK: &str = concat!(
    "kubebale-reads-baked-specs-of:",
    env!("CARGO_PKG_VERSION"),
    ";"
);

fn marked_version(program: &[u8]) -> Option<Version> {
    let mark = Regex::new("kubebale-reads-baked-specs-of:([0-9][-+.0-9A-Za-z]*);").ok()?;
    let version = mark.captures(program)?.get(1)?.as_bytes();
    str::from_utf8(version).ok()?.parse().ok()
}

/// Checks the version of the kubebale in the base. A script may start any kubebale, so scripts are passed over.
pub fn program(payload: &Payloads, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let mut named = cluster.payload.binaries.iter();
    let named = named.find(|(name, _)| name == "kubebale" && cluster.appliance.is_some());
    let Some((_, source)) = named else { return };
    let ours = marked_version(std::hint::black_box(VERSION_MARK).as_bytes());
    for path in payload.all().filter_map(|(_, it)| it.binary("kubebale")) {
        let is_program = binary::architecture_of(path).is_ok_and(|arch| arch.is_some());
        if path == Path::new(THIS_PROGRAM) || !is_program {
            continue;
        }
        let bytes = disk::read(path, limits::RELEASE_BYTES).unwrap_or_default();
        let problem = match marked_version(&bytes) {
            theirs if theirs >= ours => continue,
            Some(theirs) => format!(
                "this is kubebale {theirs}, which may not read the spec that this build bakes"
            ),
            None => "this program is not a kubebale that can read this appliance's spec".to_owned(),
        };
        let fix = format!(
            "name a kubebale of version {} or later; without this key, the base gets the one that builds it",
            crate::VERSION
        );
        checker.report(&[source.origin], problem, fix);
    }
}

pub fn secrets_namespace(plan: &Plan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let Some(appliance) = &cluster.appliance else {
        return;
    };
    if workloads::unrendered_charts(cluster).next().is_some() {
        return;
    }
    let files = Vec::from_iter(plan.machines.iter().flat_map(|plan| plan.set_files()));
    for secret in &appliance.secrets {
        let namespace = secret.namespace.as_str();
        let mut objects = files.iter().flat_map(|file| flatten(&file.objects));
        if !BUILT_IN_NAMESPACES.contains(&namespace)
            && !objects.any(|it| is_namespace(it) && it["metadata"]["name"] == namespace)
        {
            checker.report(
                &[secret.origin],
                format!("nothing creates the namespace {namespace}"),
                "name a chart's namespace, or define this one in a manifest",
            );
        }
    }
}
