//! A cluster that a rollout by hand has taken down gets its fix.

use crate::common::*;
use crate::deploy::TRACING;
use crate::lab::fleet::{Fleet, Report, names};
use crate::lab::ssh::{CP_2, SERVERS};
use crate::lab::step;

const PASSWORD: &str = "it's a $ecret";

/// It leaves cp-2's sudo asking for a password, so it comes last on its cluster.
pub fn mend_three_dead_api_servers(fleet: &Fleet) {
    fleet.create_secret("first");
    step("every API server is broken by hand", || {
        break_by_hand(fleet)
    });
    step("sudo wants a password", || {
        let user = CP_2.user;
        fleet.project.write("login", format!("{user}:{PASSWORD}\n"));
        let demand = format!("chpasswd; echo '{user} ALL=(ALL) ALL' > /etc/sudoers.d/{user}");
        fleet
            .hosts
            .pipe(CP_2.name, &demand, &fleet.project.path("login"));
        fleet
            .run("deploy", "result", "--yes")
            .refused("KUBEBALE_SUDO_PASSWORD");
        let refusal = deploy_with(fleet, "wrong");
        assert!(
            !refusal.passed() && refusal.err.contains("sudo refuses the password"),
            "{refusal:?}"
        );
    });
    step("one deploy mends it", || {
        let report = Report(deploy_with(fleet, PASSWORD).json());
        assert_eq!(report.nodes("changed"), names(&SERVERS));
        fleet.assert_well(&SERVERS, &[]);
        fleet.assert_secrets(&SERVERS, &["first"]);
    });
}

fn deploy_with(fleet: &Fleet, password: &str) -> Done {
    let mut command = fleet.command("deploy", "result", "--yes --json");
    let done = run(command.env("KUBEBALE_SUDO_PASSWORD", password));
    eprintln!("{}", done.err);
    done
}

fn break_by_hand(fleet: &Fleet) {
    fleet.build_variant(TRACING.result, TRACING.spec);
    for server in SERVERS {
        let pick = format!(
            "cp {}/*-node-{}-* broken.tar.gz",
            TRACING.result, server.name
        );
        fleet.project.sh(&pick).ok();
        fleet.hosts.install_kubebale(server.name);
        let apply = "cat > /root/broken.tar.gz; kubebale apply --unsigned /root/broken.tar.gz";
        fleet
            .hosts
            .pipe(server.name, apply, &fleet.project.path("broken.tar.gz"));
    }
    for server in SERVERS {
        let has_died = format!("kubebale status 2>&1 | grep -F '{}'", TRACING.last_words);
        fleet.hosts.eventually(server.name, &has_died);
    }
}
