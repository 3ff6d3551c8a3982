//! Clones of an image that Packer has baked: they boot, follow their surroundings, and take and undo updates.

use crate::common::*;
use crate::lab::product::{CLONE, Product, Release};
use crate::lab::{LATEST, step};

const CRASH: &str = "exit 1;";

/// Bakes release 1, and boots a clone of it without a link. Gives the data that it then holds.
fn boot_without_link(product: &mut Product) -> String {
    product.bake();
    product.hosts.unplugged = Some(CLONE);
    product.hosts.boot(CLONE, &["10.77.0.31", "image"]);
    product.serves(1);
    product.sh("test -z \"$(ip route show default)\"").ok();
    product.store_data()
}

#[test]
fn a_clone_without_a_link_takes_an_update_and_undoes_a_broken_application() {
    let mut product = Product::new();
    let first = Release::new(1, LATEST);
    product.release(first);
    let data = step("the first boot", || boot_without_link(&mut product));
    step("an update", || {
        product.update(1, Release { number: 2, ..first });
        product.deliver(2);
        let broken = Release {
            number: 3,
            start: CRASH,
            timeout: "40s",
            ..first
        };
        product.update(2, broken);
        product.receipt(2, "installed");
        product.assert_runs(2, &data);
    });
    step("a broken application", || {
        product.deliver(3);
        let reason = product.receipt(3, "undone");
        assert!(reason.contains("Deployment default/shop"), "{reason}");
        product.assert_runs(2, &data);
    });
}

#[test]
fn an_update_without_room_changes_nothing() {
    let maker = Project::edge();
    maker
        .sh("kubebale build --public --out v1; kubebale build --public --out v2 --set cluster.release=2; mkdir root")
        .ok();
    let script = "mount -t tmpfs -o size=100m small root; tar -xzf v1/*-base-* -C root
        kubebale firstboot --root root --address 10.0.0.5 root/etc/kubebale/cluster.toml
        before=$(kubebale status --root root); ! kubebale update --root root --unsigned v2 || exit 1
        test \"$(kubebale status --root root)\" = \"$before\"; grep 'MB are needed' v2.receipt
        mount -o remount,size=500m root; kubebale update --root root --unsigned v2";
    run(maker
        .command("unshare")
        .args(["--mount", "sh", "-ec", script]))
    .ok();
}

mod long {
    use super::*;
    use crate::lab::hosts::spec;
    use crate::lab::product::INBOX;
    use crate::lab::{RELEASES, etcd_version, minor};
    use crate::released::{SECOND, binary_of};

    const GENERATION: &str = "kubebale status > /root/status; head -n 1 /root/status";
    /// The API server exits on this, and only it can tell.
    const TRACING: &str = r#"[api-server]
args.tracing-config-file = "/etc/own/tracing.yaml"
volumes.own.host-path = "/etc/own"
[files."/etc/own/tracing.yaml"]
source = "tracing.yaml"
"#;
    const HAS_TRACING: &str =
        "grep -q tracing-config-file /etc/kubernetes/manifests/kube-apiserver.yaml";
    const FAILING_MIGRATION: &str = r#"apiVersion: batch/v1
kind: Job
metadata: {name: migration, namespace: default}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migration, image: "lab.test/test:1", command: [sh, -c, "exit 1"]}]
"#;

    fn write_tracing(product: &Product) {
        let text = "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: TracingConfiguration\nsamplingRatePerMillion: 2000000\n";
        product.maker.write("tracing.yaml", text);
    }

    /// From outside, the API server has a certificate for this address, and the application answers there.
    fn assert_reached_at(product: &Product, address: &str) {
        product
            .maker
            .write("ca.crt", product.sh("cat /etc/kubernetes/pki/ca.crt").ok());
        let ask = format!(
            "curl -sfm 3 --cacert ca.crt https://{address}:6443/livez; curl -sfm 3 {address}:30080/version"
        );
        crate::lab::eventually(&ask, 240, || {
            run(&mut product.hosts.beside(&product.maker, &ask))
        });
    }

    #[test]
    fn a_clone_follows_its_address_its_clock_and_its_settings() {
        let mut product = Product::new();
        product.release(Release::new(1, LATEST));
        let data = step("the first boot", || boot_without_link(&mut product));
        step("another clone has other keys", || {
            product.hosts.boot("two", &["10.77.0.32", "image"]);
            let keys =
                "cd /etc/kubernetes/pki; sha256sum ca.key sa.key etcd/server.key apiserver.key";
            let (own, others) = (product.sh(keys).ok(), product.hosts.eventually("two", keys));
            assert!(own.lines().all(|line| !others.contains(line)));
            product.hosts.control(&["down", "two"]);
        });
        step("its address comes, changes and goes", || {
            let processes =
                || ["etcd", "kubelet", "httpd"].map(|it| product.hosts.process(CLONE, it));
            let before = processes();
            for address in ["10.77.0.31", "10.77.1.33"] {
                product.hosts.control(&["plug", CLONE, address]);
                assert_reached_at(&product, address);
            }
            let generation = product.eventually(GENERATION);
            product.hosts.control(&["unplug", CLONE]);
            product.sh("systemctl start kubebale-firstboot").ok();
            product.assert_runs(1, &data);
            assert_eq!(
                (product.eventually(GENERATION), processes()),
                (generation, before)
            );
        });
        step("name servers come", || {
            let before = product.hosts.process(CLONE, "coredns");
            product
                .sh("echo 'nameserver 10.77.0.1' > /etc/resolv.conf")
                .ok();
            product.eventually(&format!("test ! -e /proc/{before}; grep 10.77.0.1 /proc/$(pgrep -n coredns)/root/etc/resolv.conf"));
        });
        let data = step("its clock is eight years ahead for a moment", || {
            let read_ca = "cat /etc/kubernetes/pki/ca.crt";
            let first_ca = product.sh(&format!("{read_ca} | tee /root/first.crt")).ok();
            let ahead =
                "kubebale firstboot --at $(date -d '8 years' +%F) /etc/kubebale/cluster.toml";
            product
                .sh(&format!("systemctl stop kubebale-firstboot.timer; {ahead}"))
                .ok();
            product.sh("kubebale status").refused("not valid before");
            // By that clock the CA is near its end, so it is extended. Its first certificate must still serve clients.
            let extended_ca = product.sh(read_ca).ok();
            assert_ne!(extended_ca, first_ca);
            let data = data.replace(&first_ca, &extended_ca);
            product.sh("systemctl start kubebale-firstboot.timer").ok();
            product.assert_runs(1, &data);
            product.eventually("curl -sfm 3 --cacert /root/first.crt https://127.0.0.1:6443/livez");
            data
        });
        step("a site's settings", || {
            let set = |text: &str| {
                let write = format!("printf '%s\\r\\n' '{text}' > /etc/kubebale/site.toml");
                product.sh(&format!(
                    "{write}; kubebale firstboot /etc/kubebale/cluster.toml"
                ))
            };
            let has_setting = "grep -q 'maxPods: 50' /var/lib/kubelet/config.yaml";
            set("kubelet.config.maxPods = 50").ok();
            product.sh(has_setting).ok();
            set("network.dns = \"none\"").refused("not a setting");
            // Only a host can tell that it has less memory than this.
            set("kubelet.config.systemReserved.memory = \"900Ti\"").refused("is well again");
            product.sh(has_setting).ok();
            product.cut_power();
            product.assert_runs(1, &data);
            product.sh(has_setting).ok();
            product
                .sh("kubebale firstboot /etc/kubebale/cluster.toml")
                .refused("failed before");
        });
    }

    /// Versions 3 and 4 are broken, so version 5 follows version 2.
    fn make_five_versions(product: &Product, first: Release<'_>) {
        product.release(first);
        product.maker.sh("echo another >> kubebale").ok();
        product.update(1, Release { number: 2, ..first });
        write_tracing(product);
        let without_api = Release {
            number: 3,
            more: TRACING,
            ..first
        };
        product.maker.write("migration.yaml", FAILING_MIGRATION);
        // A failed Job is a verdict at once. A crashing pod would need a short timeout, which the minor upgrade may miss.
        let unmigrated = Release {
            more: "[api-server]\nencrypt = ['secrets', 'configmaps']\n\
                   [bootstrap.manifests]\nmigration = 'migration.yaml'\n",
            ..Release::new(4, LATEST)
        };
        for release in [without_api, unmigrated, Release::new(5, LATEST)] {
            product.update(2, release);
        }
    }

    #[test]
    fn updates_are_installed_or_undone_whole_through_power_cuts() {
        let mut product = Product::new();
        let first = Release::new(1, RELEASES[4]);
        make_five_versions(&product, first);
        let data = step("the first boot", || boot_without_link(&mut product));
        step("version 2, with a kubebale of its own", || {
            product.deliver(2);
            product.receipt(2, "installed");
            product.assert_runs(2, &data);
            product
                .sh("tail -c 8 /usr/local/bin/kubebale | grep another")
                .ok();
        });
        step(
            "version 3 breaks the API server, and the power fails",
            || {
                product.deliver(3);
                product.eventually(&format!("{HAS_TRACING}; grep -q '\"watching\"' /var/lib/kubebale/generations/watch/record.json"));
                product.cut_power();
                assert!(product.receipt(3, "undone").contains("sampling rate"));
                product.assert_runs(2, &data);
                assert!(!product.sh(HAS_TRACING).passed());
            },
        );
        step(
            "version 4 fails its migration, and version 2 cannot read its data",
            || {
                product.deliver(4);
                product.eventually("kubectl --request-timeout 3s get configmap shop-v4");
                product.eventually(
                    "grep -q '\"restoring\"' /var/lib/kubebale/generations/watch/record.json",
                );
                product.cut_power();
                let reason = product.receipt(4, "undone");
                assert!(
                    reason.contains("Job default/migration has failed")
                        && reason.contains("restored"),
                    "{reason}"
                );
                product.assert_runs(2, &data);
                assert_eq!(product.sh("kubectl get jobs -o name").ok(), "");
            },
        );
        step("neither is tried again", || {
            let generation = product.eventually(GENERATION);
            assert_eq!(product.sh("kubebale update").ok(), "");
            product.sh(&format!("touch {INBOX}/v3.delta")).ok();
            product.eventually(&format!("grep failed-release {INBOX}/v3.delta.receipt"));
            assert_eq!(product.eventually(GENERATION), generation);
        });
        let runs_kubernetes = |version: &str| {
            product.eventually(&format!(
                "kubectl get node appliance | grep -F v{version}; kubectl version | grep -F 'Server Version: v{version}'"
            ));
        };
        step(
            "version 5 brings the next minor version of Kubernetes",
            || {
                product.deliver(5);
                product.receipt(5, "installed");
                product.assert_runs(5, &data);
                runs_kubernetes(LATEST);
            },
        );
        step("a rollback, which stays", || {
            let etcd_minor = |release: &str| minor(&etcd_version(release)).to_owned();
            if etcd_minor(first.kubernetes) == etcd_minor(LATEST) {
                product.sh("kubebale rollback").ok();
            } else {
                product
                    .sh("kubebale rollback --force")
                    .refused("--allow deletes-data");
                product.sh("kubebale rollback --allow deletes-data").ok();
            }
            product
                .sh("kubebale firstboot /etc/kubebale/cluster.toml; kubebale update")
                .ok();
            product.assert_runs(2, &data);
            runs_kubernetes(first.kubernetes);
            product
                .sh("kubebale rollback")
                .refused("no earlier release");
        });
    }

    #[test]
    fn an_appliance_of_the_last_release_takes_an_update() {
        let product = Product::new();
        let released = binary_of(SECOND);
        product.release(Release {
            start: CRASH,
            timeout: "40s",
            ..Release::new(1, LATEST)
        });
        product.release(Release::new(2, LATEST));
        product.update(2, Release::new(3, LATEST));
        let old = Project::empty();
        step("the last release makes an appliance", || {
            let heading = format!("[cluster]\nname = \"lab\"\nkubernetes = \"{LATEST}\"");
            let settings = spec(LATEST, "").replace(&heading, "");
            old.sh(&format!(
                "cp {} kubebale; ./kubebale init --template edge",
                released.display()
            ))
            .ok();
            old.append(&settings.replace("binaries = {", "binaries = { kubebale = \"kubebale\","))
                .sh("./kubebale build --public")
                .ok();
            product.hosts.up(CLONE, 31);
            product.hosts.pipe(
                CLONE,
                "tar -xzf - -C /; sync",
                &old.archive("base-control-plane-amd64"),
            );
            product.cut_power();
            product.eventually("kubebale status");
        });
        let data = product.store_data();
        let update = |number: u8| {
            let parcel = format!("tar -cf parcel.tar kubebale allowed_signers v{number}");
            product.maker.sh(&parcel).ok();
            product.hosts.pipe(
                CLONE,
                "tar -xf - -C /root",
                &product.maker.path("parcel.tar"),
            );
            product.sh(&format!(
                "cd /root; ./kubebale update --signers allowed_signers v{number}"
            ))
        };
        step(
            "a broken release leaves it to the last release's own kubebale",
            || {
                update(1).refused("is well again");
                product.eventually("kubebale firstboot /etc/kubebale/cluster.toml; kubebale status; kubectl get node -o wide | grep 10.77.0.31");
                product
                    .sh("! kubebale update --help; test -z \"$(kubectl get deployments -o name)\"")
                    .ok();
                assert_eq!(product.data(), data);
            },
        );
        step(
            "a sound one is installed, and the next comes by the inbox",
            || {
                update(2).ok();
                product.assert_runs(2, &data);
                assert_reached_at(&product, "10.77.0.31");
                product.deliver(3);
                product.receipt(3, "installed");
                product.assert_runs(3, &data);
            },
        );
    }
}
