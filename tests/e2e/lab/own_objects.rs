//! A fleet whose spec has one manifest of its own, and what its operator sees of the cluster's objects.

use super::eventually;
use super::fleet::{Fleet, Report, names};
use super::manifests::{LIST_MAPS, WRITE, maps};
use super::ssh::{CP_1, Machine};
use crate::common::*;

const MANIFEST: &str = "own.yaml";

impl Fleet {
    /// It prunes, and its manifest starts with the ConfigMap `stays`.
    pub fn with_objects(spec: &str) -> Self {
        let fleet = Self::new(spec);
        fleet.project.append(&format!(
            "[bootstrap]\nprune = true\nmanifests.own = \"{MANIFEST}\""
        ));
        fleet.set_objects(&maps("stays"));
        fleet
    }

    pub fn objects(&self) -> String {
        self.project.read(MANIFEST)
    }

    pub fn set_objects(&self, objects: &str) {
        self.project.write(MANIFEST, objects);
    }

    pub fn add_objects(&self, more: &str) {
        self.set_objects(&(self.objects() + more));
    }

    #[track_caller]
    pub fn edit_objects(&self, old: &str, new: &str) {
        let objects = self.objects();
        assert!(objects.contains(old), "the manifest has no {old:?}");
        self.set_objects(&objects.replace(old, new));
    }

    /// Builds into `folder` with more objects. The manifest and `result` stay as they are.
    pub fn build_with_objects(&self, folder: &str, more: &str) {
        let objects = self.objects();
        self.add_objects(more);
        self.build_variant(folder, "");
        self.set_objects(&objects);
    }

    /// A script of `through` that must pass at once.
    #[track_caller]
    pub fn ask(&self, script: &str) -> String {
        self.through(CP_1, script).ok()
    }

    #[track_caller]
    pub fn maps(&self) -> String {
        self.ask(LIST_MAPS)
    }

    /// It fails unless all of these exist.
    #[track_caller]
    pub fn uids(&self, objects: &str) -> String {
        self.ask(&format!(
            "kubectl get {objects} --no-headers -o custom-columns=UID:.metadata.uid"
        ))
    }

    #[track_caller]
    pub fn assert_absent(&self, objects: &str) {
        let find = format!("kubectl get {objects} --ignore-not-found -o name");
        assert_eq!(self.ask(&find), "");
    }

    /// It waits only for as long as a busy machine may stall.
    #[track_caller]
    pub fn assert_writes(&self) {
        eventually("the cluster takes a write", 30, || {
            self.through(CP_1, WRITE)
        });
    }

    /// The text of a dry run that must pass.
    #[track_caller]
    pub fn plan(&self, result: &str, flags: &str) -> String {
        let done = self.run("deploy", result, &format!("--dry-run {flags}"));
        assert!(done.passed(), "{done:?}");
        done.err + &done.out
    }

    /// The machines and the objects are those of `result`. It gives the controllers time to start again, since they
    /// exit when they cannot renew their leases.
    #[track_caller]
    pub fn assert_converged(&self, machines: &[Machine]) {
        let printed = eventually("a dry run passes", 90, || {
            self.run("deploy", "result", "--dry-run --json")
        });
        let report = Report(serde_json::from_str(&printed).unwrap());
        assert_eq!(report.nodes("current"), names(machines), "{report:?}");
        for action in ["create", "change", "replace", "delete"] {
            assert_eq!(report.objects(action), [""; 0], "{action}");
        }
    }
}

impl Report {
    /// The objects for which the plan has this action, sorted.
    pub fn objects(&self, action: &str) -> Vec<&str> {
        let objects = self.0["objects"].as_array().into_iter().flatten();
        let mut names: Vec<&str> = objects
            .filter(|object| object["action"] == action)
            .map(|object: &Json| object["object"].as_str().unwrap())
            .collect();
        names.sort_unstable();
        names
    }
}
