//! Deltas of the lab's images, and age, syft, cosign and oras as judges.

use crate::common::payload::{image_of, noise};
use crate::common::*;
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::ssh::{CP_1, WORKER_1};
use crate::lab::{self, LATEST, step};
use crate::released::released_binary;

const MIB: u64 = 1 << 20;
const CONTAINERD_LINE: &str = "[containerd.config.debug]\nlevel = \"warn\"";

/// Runs a script with the lab's tools, and no network but loopback.
fn offline(project: &Project, script: &str) -> Done {
    let lab = lab::folder().display().to_string();
    let script = format!(
        "ip link set lo up; export HOME=$PWD PATH=$PATH:{lab}/shipping/bin:{lab}/tools/bin SYFT_CHECK_FOR_APP_UPDATE=false\n{script}"
    );
    let mut command = project.command("unshare");
    run(command.args([
        "--net",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-ec",
        &script,
    ]))
}

/// The commands below one heading of the manual's page.
fn commands(heading: &str) -> Vec<String> {
    let page = manual::page("docs/guides/shipping.md");
    page.section(heading).blocks("sh")
}

fn add_an_image(project: &Project) {
    project.write(
        "new.tar",
        image_of("lab.test/new:1", &[noise("new", 1_000_000)]),
    );
    project.replace("images = { all", "images = { new = \"new.tar\", all");
}

#[test]
fn the_manuals_deltas_and_seals_work_with_stock_age_and_ssh_keys() {
    let project = Project::with(WORKER);
    project.sh("ssh-keygen -q -N '' -t ed25519 -f cp-1; ssh-keygen -q -N '' -t rsa -b 2048 -f worker; ssh-keygen -q -N '' -t ecdsa -f ecdsa").ok();
    let recipient = |file: &str| format!("recipient = \"{}\"\nrole", project.read(file).trim());
    project.replace(
        "role = \"control-plane\"",
        &(recipient("cp-1.pub") + " = \"control-plane\""),
    );
    project.replace(
        "role = \"worker\"",
        &(recipient("worker.pub") + " = \"worker\""),
    );
    project
        .build()
        .sh("cp -a result old; kubebale renew; kubebale build")
        .ok();
    for _ in 0..2 {
        let script = [commands("Deltas"), commands("Sealing")].concat().concat();
        offline(&project, &format!("rm -rf new sealed admin.key\n{script}")).ok();
    }
    let script = "cmp admin.tar.gz result/*-admin-*
        age -d -i cp-1 sealed/*-cp-1-* | cmp - result/*-cp-1-*; age -d -i worker sealed/*-node-w* | cmp - result/*-node-w*
        if age -d -i worker sealed/*-cp-1-* > /dev/null; then exit 1; fi
        if for file in sealed/*; do gzip -dcf $file; done | grep -a 'PRIVATE KEY\\|LS0tLS1CRUdJTi'; then exit 1; fi
        age -R cp-1.pub -o cluster.secret.age cluster.secret; rm cluster.secret; kubebale build --check --identity cp-1
        kubebale rotate --identity cp-1 --secret-out - | age -R cp-1.pub -o NEW; mv NEW cluster.secret.age; kubebale build --identity cp-1";
    offline(&project, script).ok();
    project
        .sh("kubebale seal --out other --to \"$(cat ecdsa.pub)\"")
        .refused("no public key that age takes");
}

const VALIDATE: &str = r#"
import json, pathlib, sys, jsonschema
folder = next(pathlib.Path(sys.argv[1]).glob("lib/*/site-packages/cyclonedx/schema/_res"))
schema = json.loads((folder / "bom-1.5.SNAPSHOT.schema.json").read_text())
jsonschema.Draft7Validator(schema).validate(json.load(sys.stdin))
"#;

#[test]
fn the_sbom_passes_its_schema_and_syft_lists_its_projects() {
    let project = Project::with(&crate::lab::releases::runtime("runtime"));
    project.write("validate.py", VALIDATE).build();
    let validate = format!(
        "/usr/bin/python3 validate.py {}",
        lab::folder().join("shipping").display()
    );
    offline(&project, &format!("cat result/*.cdx.json | {validate}")).ok();
    assert!(
        !offline(
            &project,
            &format!("sed s/container\\\"/other\\\"/ result/*.cdx.json | {validate}")
        )
        .passed()
    );
    let listed = offline(
        &project,
        "syft convert result/*.cdx.json -o syft-table | tr -s ' '",
    )
    .ok();
    for line in ["\nkubernetes 1.34.3 ", "\netcd 3.6.", "\ncontainerd 1.7."] {
        assert!(listed.contains(line), "{listed}");
    }
}

#[test]
fn the_manuals_cosign_and_oras_lines_pass_and_fail_on_a_changed_byte() {
    let project = Project::with("");
    let [publish, receive] = &commands("cosign and oras")[..] else {
        panic!("the manual has other blocks");
    };
    let registry = "export COSIGN_PASSWORD=word REGISTRY=localhost:5000; mkdir -p blobs
        crane registry serve --address localhost:5000 > /dev/null 2>&1 &
        until crane catalog localhost:5000; do sleep 0.1; done";
    offline(
        &project,
        &format!("{registry}\n{publish}{receive}{publish}{receive} diff -r release pulled"),
    )
    .ok();

    let (_pull, verify) = receive.split_once('\n').unwrap();
    for file in ["SHA256SUMS", "*.intoto.json", "*.cdx.json", "*.tar.gz"] {
        let copy = project.copy();
        offline(&copy, verify).ok();
        copy.sh(&format!(
            "printf '~' | dd of=$(ls pulled/{file}) bs=1 seek=70 conv=notrunc"
        ))
        .ok();
        assert!(!offline(&copy, verify).passed(), "{file}");
    }
}

mod long {
    use super::*;

    #[test]
    fn a_small_change_to_large_bases_is_a_small_delta() {
        let project = Project::new(&cluster(LATEST, &[CP_1], &[WORKER_1]));
        let mut released = project.command(released_binary().to_str().unwrap());
        run(released.args(["build", "--init", "--out", "released"])).ok();
        project.build().sh("cp -al result old").ok();
        let carry = |old: &str, what: &str| {
            let script = format!(
                "rm -rf new part.*; peak() {{ /usr/bin/time -ao peaks -f %M kubebale \"$@\" >&2; }}
                 peak delta {old} result --out part --split 300KiB; peak patch {old} part --out new
                 diff -r result new; cat part.* | wc -c"
            );
            let size: u64 = project.sh(&script).ok().trim().parse().unwrap();
            eprintln!("{what}: {size} bytes");
            size
        };
        project.append(CONTAINERD_LINE).build();
        assert!(carry("old", "a changed containerd line") < MIB);
        add_an_image(&project);
        project.build();
        assert!(
            carry(
                "released",
                "a new 1 MB image, from the first release's result"
            ) < 5 * MIB / 2
        );

        // An unoptimised program is large, and its own pages count as resident. So only what the work adds is judged.
        project
            .sh("/usr/bin/time -o idle -f %M kubebale --version")
            .ok();
        let (idle, peaks) = (project.read("idle"), project.read("peaks"));
        eprintln!("peak memory in KiB: {idle:?} when idle, and {peaks:?}");
        let bytes = |kib: &str| kib.trim().parse::<u64>().unwrap() << 10;
        let limit = bytes(&idle) + 48 * MIB;
        assert!(peaks.lines().all(|peak| bytes(peak) < limit));
    }

    #[test]
    fn hosts_open_their_own_archives_and_get_only_what_they_lack() {
        let fleet = Fleet::new(&cluster(LATEST, &[CP_1], &[WORKER_1]));
        fleet.boot(&[CP_1, WORKER_1]);
        let operator = &fleet.operator.folder;
        for name in [CP_1.name, WORKER_1.name] {
            let table = format!("[nodes.{name}]");
            let key = operator.read(&format!("host-{name}.pub"));
            fleet
                .project
                .replace(&table, &format!("{table}\nrecipient = \"{}\"", key.trim()));
        }
        operator.sh("ssh-keygen -q -N '' -t ed25519 -f vault").ok();
        let vault = operator
            .read("vault.pub")
            .split(' ')
            .take(2)
            .collect::<Vec<_>>()
            .join(" ");
        let seal = || {
            fleet.build();
            fleet
                .project
                .sh(&format!(
                    "rm -rf sealed; kubebale seal --out sealed --to '{vault}'"
                ))
                .ok();
        };
        step("install without a key", || {
            seal();
            fleet.deploy("sealed", "");
            fleet.assert_well(&[CP_1], &[WORKER_1]);
            fleet.assert_current(&[CP_1, WORKER_1]);
        });
        step("one node cannot open another's", || {
            fleet.project.sh("cp sealed/*-cp-1-* other.age").ok();
            fleet.hosts.install_kubebale(WORKER_1.name);
            fleet.hosts.pipe(
                WORKER_1.name,
                "cat > /root/other.age",
                &fleet.project.path("other.age"),
            );
            fleet
                .hosts
                .sh(WORKER_1.name, "kubebale apply --unsigned /root/other.age")
                .refused("sealed to other keys");
        });
        step("a new image is all that is sent", || {
            add_an_image(&fleet.project);
            seal();
            let received = || -> u64 {
                let count = fleet
                    .hosts
                    .sh(WORKER_1.name, "cat /sys/class/net/eth0/statistics/rx_bytes");
                count.ok().trim().parse().unwrap()
            };
            let before = received();
            fleet.deploy("sealed", "");
            let bytes = received() - before;
            eprintln!("the worker received {bytes} bytes in all");
            assert!(bytes < 5 * MIB / 2);
            fleet
                .hosts
                .sh(
                    WORKER_1.name,
                    "ctr -n k8s.io images list -q | grep lab.test/new:1",
                )
                .ok();
        });
        step("a sealed backup is restored", || {
            fleet.create_secret("first");
            fleet
                .run("backup", "sealed", &format!("--out backup --to '{vault}'"))
                .ok();
            offline(
                operator,
                "age -d -i vault backup | tar -t | grep snapshot.db",
            )
            .ok();
            fleet.create_secret("too-late");
            fleet
                .run("restore", "sealed", "--from backup --yes")
                .refused("it is sealed");
            fleet
                .run("restore", "sealed", "--from backup --yes --identity vault")
                .ok();
            fleet.assert_secrets(&[CP_1], &["first"]);
        });
    }
}
