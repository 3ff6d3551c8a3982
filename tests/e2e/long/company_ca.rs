//! A company's CA and revocable users on running nodes, by `deploy` alone.

use crate::company_ca::{COMPANY, USERS, manual};
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::ssh::SERVERS;
use crate::lab::writer::Writer;
use crate::lab::{LATEST, step};

#[test]
fn a_revocation_restarts_nothing_and_a_rotation_to_next_loses_no_write() {
    let fleet = Fleet::new(&(cluster(LATEST, &SERVERS, &[]) + &manual("toml")[0]));
    let procedures = manual("sh");
    step("install under the company's CA", || {
        fleet.project.sh(COMPANY).ok();
        fleet.project.append(USERS).sh(&procedures[0]).ok();
        fleet.boot(&SERVERS);
        roll_out(&fleet);
        fleet.create_secret("first");
    });
    step("add a user, and revoke another", || revoke(&fleet));

    let writer = Writer::start(&fleet, "next");
    for (number, procedure) in (1..).zip(&procedures[1..]) {
        step(&format!("rotate: step {number}"), || {
            fleet.project.sh(procedure).ok();
            roll_out(&fleet);
            writer.follow(&fleet.project);
            assert_admitted(&fleet, "bob", number < 3);
        });
    }
    step("the rotation lost no write", || writer.finish(&fleet));
    fleet.assert_secrets(&SERVERS, &["first"]);
    fleet.project.sh("tar -xzf result/*-admin-* users").ok();
    assert_admitted(&fleet, "bob", true);
}

#[track_caller]
fn roll_out(fleet: &Fleet) {
    fleet.build();
    assert!(fleet.deploy("result", "").changed());
    fleet.assert_well(&SERVERS, &[]);
}

fn revoke(fleet: &Fleet) {
    let before = fleet.processes(&SERVERS);
    fleet.project.sh("tar -xzf result/*-admin-* users").ok();
    assert_admitted(fleet, "alice", true);

    fleet.project.replace("users.alice", "users.carol");
    fleet.build();
    fleet.deploy("result", "");
    assert_admitted(fleet, "alice", false);
    assert_admitted(fleet, "bob", true);
    assert_eq!(fleet.touched(&SERVERS, &before), [""; 0]);
}

/// By each server, as a client that trusts only the company's root.
#[track_caller]
fn assert_admitted(fleet: &Fleet, user: &str, is_admitted: bool) {
    let ask = format!(
        "kubectl --kubeconfig users/{user}.conf --certificate-authority root.crt get --raw /api/v1/secrets"
    );
    for server in SERVERS {
        let done = fleet.through(server, &ask);
        if is_admitted {
            done.ok();
        } else {
            done.refused("You must be logged in");
        }
    }
}
