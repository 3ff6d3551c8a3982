//! `update` and `rollback` on an appliance. Nothing runs under `--root`, so the lab's tests have the watch.

use crate::common::appliance::{Appliance, INBOX, SITE};
use crate::common::payload::{image_of, noise};
use crate::common::*;

const FLAG: &str = "--set api-server.args.max-requests-inflight=777";

fn has_flag(appliance: &Appliance) -> bool {
    let pod = appliance.read("root/etc/kubernetes/manifests/kube-apiserver.yaml");
    pod.contains("inflight=777")
}

#[test]
fn a_release_is_one_generation_with_the_same_keys_and_settings() {
    let appliance = Appliance::baked();
    appliance.write(SITE, "proxy.http = 'http://proxy.example:3128'");
    let first = appliance.boot("--json").json()["generation"]
        .as_u64()
        .unwrap();
    let keys = ["ca.crt", "sa.key", "apiserver.key"].map(|name| appliance.pki(name));
    appliance.release("2", &format!("{FLAG} --set cluster.kubernetes=1.34.4"));
    assert!(
        appliance
            .update("v2/")
            .ok()
            .ends_with("/v2: Release 2 is installed\n")
    );

    let status = appliance.run("status --root root --json").json();
    assert_eq!(status["generations"], json!([first, first + 1]));
    assert_eq!(
        (&status["release"], &status["kubernetes"]),
        (&json!("2"), &json!("1.34.4"))
    );
    assert!(has_flag(&appliance));
    assert!(
        appliance
            .read("root/etc/kubernetes/manifests/kube-apiserver.yaml")
            .contains("proxy.example")
    );
    assert_eq!(
        ["ca.crt", "sa.key", "apiserver.key"].map(|name| appliance.pki(name)),
        keys
    );
    let receipt = appliance.receipt("v2");
    assert_eq!(
        [
            &receipt["outcome"],
            &receipt["previous"],
            &receipt["release"]
        ],
        ["installed", "1", "2"]
    );

    // Neither the timer nor a second run has anything left to do.
    let state = appliance.state();
    appliance.boot("").ok();
    assert!(
        appliance
            .update("v2/*-base-*")
            .ok()
            .contains("was installed already")
    );
    assert_eq!(appliance.state(), state);
    let left = appliance.sh("ls -A root/var/lib/kubebale/firstboot").ok();
    assert_eq!(
        left,
        "cluster.lock\ncluster.secret\nledger.json\nresult\nsite.toml\n"
    );
}

#[test]
fn a_delta_needs_only_what_the_appliance_has_installed() {
    let appliance = Appliance::booted();
    appliance.release("2", FLAG);
    let layers = [noise("app", 300_000), noise("more", 20_000)];
    appliance
        .write("app.tar", image_of("example.com/app:2", &layers))
        .sh("echo more >> tool")
        .ok();
    appliance.release("3", "").release("4", FLAG);
    appliance
        .sh("kubebale delta v1 v2 --out 1-2; kubebale delta v2 v3 --out 2-3 --split 100KiB; kubebale delta v3 v4 --out 3-4
             test $(wc -c < 1-2) -lt 50000; rm -r v1 v2 v3 v4")
        .ok();
    let before = appliance.state();
    appliance
        .update("3-4")
        .refused("not made from the installed release 1");
    assert_eq!(appliance.state(), before);

    let edited = Appliance(appliance.copy());
    edited.sh("echo edit >> root/opt/tool").ok();
    edited.update("1-2").refused("/opt/tool has been changed");

    for (delta, release) in [("1-2", "2"), ("2-3.002", "3"), ("3-4", "4")] {
        appliance.update(delta).ok();
        assert_eq!(appliance.installed_release(), release);
    }
    assert_eq!(appliance.receipt("2-3")["outcome"], "installed");
    appliance
        .sh("grep -r app:2 root/var/lib/kubebale/images/sets/*.list; cmp tool root/opt/tool")
        .ok();
}

#[test]
fn what_is_not_a_later_signed_release_of_this_product_changes_nothing() {
    let appliance = Appliance::booted();
    appliance
        .release("2", FLAG)
        .release("0.9", "")
        .release("1.0", FLAG);
    appliance
        .release("3", "--set cluster.name=other")
        .release("4", "--set cluster.kubernetes=1.36.3");
    appliance
        .ssh_key("other").sh("for copy in unsigned foreign swapped short indexed; do cp -r v2 $copy; done; mkdir empty; echo text > text
             rm unsigned/*.sig; kubebale sign foreign --key other
             cp v0.9/*-base-* swapped/*-base-*; truncate -s 2000 short/*-base-*; echo >> indexed/index.json
             kubebale delta v1 foreign --out foreign.delta; kubebale delta v1 v2 --out cut.delta; truncate -s -9 cut.delta")
        .ok();
    let before = appliance.state();
    for (release, words) in [
        ("unsigned", "SHA256SUMS.sig is missing"),
        ("foreign", "does not allow"),
        ("foreign.delta", "does not allow"),
        ("swapped", "damaged or cut short"),
        ("short", "damaged or cut short"),
        ("indexed", "not from one build"),
        ("cut.delta", "damaged or cut short"),
        ("empty", "cannot read index.json"),
        ("text", "no delta"),
        ("v0.9", "--allow earlier-build"),
        ("v1.0", "--allow earlier-build"),
        ("v3", "a release of \"other\""),
        ("v4", "skipped-version"),
    ] {
        appliance.update(release).refused(words);
        let receipt = appliance.receipt(release);
        assert_eq!(receipt["outcome"], "refused");
        assert!(receipt["reason"].as_str().unwrap().contains(words));
        assert_eq!(appliance.state(), before, "{release}");
    }
    appliance.update("absent").refused("cannot read");
    appliance
        .update("v2 --at 2015-01-01")
        .refused("the clock says");
    appliance.update("v0.9 --allow earlier-build").ok();
    appliance.update("unsigned --unsigned").ok();
    assert_eq!(appliance.installed_release(), "2");
}

#[test]
fn the_inbox_takes_each_release_once_and_in_an_order_that_works() {
    let appliance = Appliance::booted();
    assert_eq!(appliance.update("").ok(), "");
    appliance.write("tool", noise("other", 9000));
    appliance
        .release("2", "")
        .release("3", FLAG)
        .release("4", "");
    appliance
        .sh(&format!(
            "kubebale delta v1 v2 --out {INBOX}/z; kubebale delta v2 v3 --out {INBOX}/a --split 4KiB
             echo mine > mine; ln -s $PWD/mine {INBOX}/z.receipt; echo hello > {INBOX}/README; mkdir {INBOX}/lost+found"
        ))
        .ok();
    let outcomes = || {
        let report: Json = serde_json::from_str(&appliance.update("--json").out).unwrap();
        let all = report["updates"].as_array().unwrap().iter();
        Vec::from_iter(
            all.map(|it| format!("{} {}", it["release"], it["outcome"]).replace('"', "")),
        )
    };
    assert_eq!(outcomes(), ["3 refused", "2 installed"]);
    assert_eq!(outcomes(), ["3 installed"]);
    assert_eq!(outcomes(), [""; 0]);
    assert_eq!(appliance.read("mine"), "mine\n");
    assert_eq!(
        appliance.receipt(&format!("{INBOX}/z"))["outcome"],
        "installed"
    );

    // A copy that is still underway is taken once it is whole.
    appliance
        .sh(&format!(
            "cp -r v4 {INBOX}; truncate -s 100 {INBOX}/v4/*-base-*"
        ))
        .ok();
    assert_eq!(outcomes(), ["4 refused"]);
    assert_eq!(outcomes(), [""; 0]);
    appliance.sh(&format!("cp -r v4 {INBOX}")).ok();
    assert_eq!(outcomes(), ["4 installed"]);
}

#[test]
fn a_rollback_undoes_a_whole_update_and_stays() {
    let appliance = Appliance::booted();
    appliance
        .run("rollback --root root")
        .refused("no earlier release");
    let tool = appliance
        .sh("sha256sum root/opt/tool root/var/lib/kubebale/images/sets/*")
        .ok();
    appliance.write(
        "app.tar",
        image_of("example.com/app:2", &[noise("new", 9000)]),
    );
    appliance.write("tool", "new");
    appliance.release("2", &format!("{FLAG} --set cluster.kubernetes=1.35.1"));
    appliance
        .sh(&format!("mkdir -p {INBOX}; cp -r v2 {INBOX}"))
        .ok();
    appliance.update("").ok();
    // More generations follow than a node keeps.
    for number in 10..16 {
        appliance.boot(&format!("--address 10.0.0.{number}")).ok();
    }
    let certificate = appliance.pki("apiserver.crt");

    appliance.run("rollback --root root").ok();
    assert_eq!(appliance.pki("apiserver.crt"), certificate);
    appliance.boot("").ok();
    appliance.update("").ok();
    assert!(appliance.installed_release() == "1" && !has_flag(&appliance));
    assert_eq!(
        appliance
            .sh("sha256sum root/opt/tool root/var/lib/kubebale/images/sets/*")
            .ok(),
        tool
    );
    appliance
        .run("rollback --root root")
        .refused("no earlier release");

    appliance.update("v2").refused("it was rolled back");
    appliance.update("v2 --allow failed-release").ok();
    appliance.run("rollback --root root").ok();
    assert_eq!(appliance.installed_release(), "1");
}

#[test]
fn apply_of_a_base_is_a_whole_update_too() {
    let appliance = Appliance::booted();
    appliance.release("1.0.0", FLAG);
    let apply = |trust: &str| {
        appliance.sh(&format!(
            "kubebale apply --root root {trust} v1.0.0/*-base-*"
        ))
    };
    apply("--sha256 00").refused("not among those given");
    apply("--signers allowed_signers").ok();
    assert!(has_flag(&appliance));
    appliance.run("rollback --root root").ok();
    appliance.boot("").ok();
    apply("--unsigned").refused("--allow failed-release");
    assert!(!has_flag(&appliance));
}

#[test]
fn a_rollback_does_not_let_a_release_between_the_two_out_of_the_inbox() {
    let appliance = Appliance::booted();
    appliance.release("1.9", "").release("1.10", "");
    appliance
        .sh(&format!("mkdir {INBOX}; cp -r v1.9 v1.10 {INBOX}"))
        .ok();
    appliance.update("").ok();
    appliance.update("").refused("earlier-build");
    appliance.run("rollback --root root").ok();
    assert_eq!(appliance.update("").ok(), "");
    assert_eq!(appliance.installed_release(), "1");
}

#[test]
fn so_it_is_with_a_spec_that_copies_itself_into_its_base() {
    let appliance = Appliance(Project::empty());
    appliance
        .write(
            "cluster.toml",
            include_str!("../common/edge-with-pasted-units.toml"),
        )
        .sh("kubebale build --public --out v1; mkdir root; tar -xpzf v1/*-base-* -C root")
        .ok();
    appliance.boot("").ok();
    appliance
        .append("[api-server.args]\nmax-requests-inflight = 777")
        .sh("kubebale build --public --out v2; kubebale apply --root root --unsigned v2/*-base-*")
        .ok();
    assert!(has_flag(&appliance));
    appliance.run("rollback --root root").ok();
    appliance.boot("").ok();
    assert!(!has_flag(&appliance));
}

#[test]
fn a_host_that_is_no_appliance_is_told_so() {
    let appliance = Appliance::baked();
    appliance.update("v1").refused("has not had its first boot");
    appliance
        .sh("test ! -e root/var/lib/kubebale/firstboot")
        .ok();
}
