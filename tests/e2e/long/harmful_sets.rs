//! Sets that would lose data or stop every write.

use super::mending::mend_three_dead_api_servers;
use crate::common::*;
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::manifests::{THING, WEBHOOK_FAILS, WRITE, dead_webhook, maps, secret};
use crate::lab::ssh::{CP_1, SERVERS};
use crate::lab::{LATEST, step};

const WITH_DATA: &str = "secret/db things.a.example/thing pvc/data";
const ALLOW_BOTH: &str = "--allow earlier-build --allow deletes-data";

#[test]
fn no_set_deletes_data_unasked_and_deploy_mends_what_stops_the_api() {
    let fleet = Fleet::with_objects(&cluster(LATEST, &SERVERS, &[]));
    step("install", || {
        fleet.build();
        fleet.boot(&SERVERS);
        fleet.deploy("result", "");
    });
    step("an earlier result deletes no data unasked", || {
        return_to_an_earlier_result(&fleet)
    });
    step("a webhook that stops every write is undone", || {
        ship_a_dead_webhook(&fleet)
    });
    step("one that tar has brought is mended", || {
        mend_a_seeded_webhook(&fleet)
    });
    mend_three_dead_api_servers(&fleet);
}

fn return_to_an_earlier_result(fleet: &Fleet) {
    let earlier = fleet.objects();
    fleet.keep_result("earlier");
    fleet.add_objects(&(secret("db", "sesame") + THING));
    fleet.build();
    let report = fleet.deploy("result", "");
    assert_eq!(
        report.objects("create"),
        [
            "CustomResourceDefinition things.a.example",
            "Secret default/db",
            "Thing default/thing"
        ]
    );
    assert_hidden(&report.0.to_string());
    give_the_thing_a_claim(fleet);
    let before = fleet.uids(WITH_DATA);

    for (flags, hazard) in [
        ("--dry-run", "[deletes-data]"),
        ("--yes --force", "[deletes-data]"),
        ("--yes --allow deletes-data", "[earlier-build]"),
    ] {
        assert_hidden(&fleet.run("deploy", "earlier", flags).refused(hazard));
    }
    let plan = fleet.plan("earlier", ALLOW_BOTH);
    for line in [
        "  delete Secret default/db",
        "  delete Thing default/thing",
        "  leave CustomResourceDefinition things.a.example: its kind is spared",
    ] {
        assert!(plan.contains(line), "no {line:?} in:\n{plan}");
    }
    assert_hidden(&plan);
    assert_eq!(fleet.uids(WITH_DATA), before);
    fleet.assert_converged(&SERVERS);

    fleet.deploy("earlier", ALLOW_BOTH);
    fleet.assert_absent("secret/db things.a.example/thing");
    fleet.set_objects(&earlier);
    fleet.build();
}

#[track_caller]
fn assert_hidden(said: &str) {
    for form in ["sesame", "c2VzYW1l"] {
        assert!(!said.contains(form), "{said}");
    }
}

/// An operator would make it, so no set has it.
fn give_the_thing_a_claim(fleet: &Fleet) {
    let uid = fleet.uids("things.a.example/thing");
    let owner = json!({ "apiVersion": "a.example/v1", "kind": "Thing", "name": "thing", "uid": uid.trim() });
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "name": "data", "ownerReferences": [owner] },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    });
    fleet.project.write("claim.json", claim.to_string());
    fleet.ask("kubectl create -f claim.json");
}

fn ship_a_dead_webhook(fleet: &Fleet) {
    fleet.build_with_objects("webhook", &(maps("beside") + &dead_webhook("shipped")));
    let report = fleet.deploy_fails("webhook", "--timeout 30s", WEBHOOK_FAILS);
    assert_eq!(report.nodes("changed"), [""; 0]);
    fleet.assert_writes();
    fleet.assert_absent("validatingwebhookconfiguration/shipped configmap/beside");
    fleet.assert_converged(&SERVERS);
}

fn mend_a_seeded_webhook(fleet: &Fleet) {
    fleet.build_with_objects("seeded", &dead_webhook("seeded"));
    fleet
        .project
        .sh("cp seeded/*-node-cp-1-* seeded.tar.gz")
        .ok();
    fleet.add_objects(&maps("mended"));
    fleet.build();

    // The other files are the same, and the kubelet would restart the static pods if tar wrote them again.
    fleet.hosts.pipe(
        CP_1.name,
        "tar -xzf - -C / etc/kubebale etc/kubernetes/bootstrap; systemctl restart kubebale-bootstrap",
        &fleet.project.path("seeded.tar.gz"),
    );
    fleet.eventually(&format!("{WRITE} 2>&1 | grep '{WEBHOOK_FAILS}'"));

    fleet.deploy("result", "--timeout 120s");
    fleet.assert_writes();
    fleet.ask("kubectl get configmap mended");
    fleet.assert_converged(&SERVERS);
    fleet.assert_absent("validatingwebhookconfiguration/seeded");
}
