//! The timer's script against a real etcd, on a small disk that it shares with the kubelet.

use crate::lab::{self, LATEST, PODS, Sandbox};

const BACK_UP: &str = "sh /etc/kubebale/etcd-backup.sh";
const FOLDER: &str = "/var/lib/disk/backups";

#[test]
fn a_backup_is_whole_or_absent_and_leaves_room() {
    let project = lab::project(
        LATEST,
        &format!("[etcd.backup]\nkeep = 1\ndir = \"{FOLDER}\""),
    );
    let mut sandbox = Sandbox::boot(&project, &PODS[..2]);
    let disk = "mkdir /var/lib/disk; mount -t tmpfs -o size=100m disk /var/lib/disk
        mkdir /var/lib/disk/k; mount --bind /var/lib/disk/k /var/lib/kubelet";
    sandbox.sh(disk).ok();
    let listing = format!("ls -A {FOLDER}");

    sandbox.sh(BACK_UP).ok();
    let first = sandbox.sh(&listing).ok();
    let modes = sandbox.sh(&format!("stat -c %a {FOLDER} {FOLDER}/*")).ok();
    assert_eq!(modes, "700\n600\n");
    let restore = format!(
        "tar -xf {FOLDER}/*.tar; python3 -m json.tool backup.json; etcdctl snapshot restore snapshot.db --data-dir restored"
    );
    sandbox.sh(&restore).ok();

    // The backup would fit many times, but not above the kubelet's threshold.
    sandbox
        .sh("head -c 85M /dev/zero > /var/lib/disk/other")
        .ok();
    sandbox.sh(BACK_UP).refused("must stay free");
    assert_eq!(sandbox.sh(&listing).ok(), first);
    sandbox.sh("rm /var/lib/disk/other").ok();

    // This `head` stalls in the middle of the snapshot.
    project.write("slow/head", "#!/bin/sh\ncase $2 in ????????*) /usr/bin/head -c 9999; touch $HOME/stalled; sleep 60 ;; *) exec /usr/bin/head \"$@\" ;; esac\n");
    for (signal, then) in [("TERM", "true"), ("KILL", &format!("{BACK_UP} clean"))] {
        let interrupt = format!(
            "chmod +x slow/head; rm -f stalled; PATH=$PWD/slow:$PATH setsid {BACK_UP} &
            timeout 60 sh -c 'until [ -e stalled ]; do sleep 0.1; done'
            test -s {FOLDER}/.kubebale-partial; kill -{signal} -$!; wait $! || true; {then}"
        );
        sandbox.sh(&interrupt).ok();
        assert_eq!(sandbox.sh(&listing).ok(), first, "{signal}");
    }

    // A cluster that is down is waited for.
    sandbox.stop();
    sandbox.start("backup", &["sh", "-c", BACK_UP].map(str::to_owned));
    sandbox.eventually("grep 'Waiting for etcd' backup.log");
    sandbox.start("etcd", &project.output("node-cp-1").command("etcd"));
    sandbox.eventually("grep Wrote backup.log");
    let gone = format!("! test -e {FOLDER}/{}", first.trim());
    sandbox.eventually(&gone);
    assert_eq!(sandbox.sh(&listing).ok().lines().count(), 1);
}
