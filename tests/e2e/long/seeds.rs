//! Real cloud-init installs control-plane nodes from their seeds, and a founder that is made again joins.

use crate::lab::fleet::{Fleet, cluster};
use crate::lab::ssh::{CP_1, CP_2, CP_3, Machine, SERVERS};
use crate::lab::{self, LATEST, step};

/// The lab's hosts have no Python, so they get this machine's.
const PACK_CLOUD_INIT: &str = r#"python=$(readlink -f /usr/bin/python3)
    libraries=$(ldd $python /usr/lib/${python##*/}/lib-dynload/*.so /usr/lib/python3/dist-packages/yaml/*.so |
      sed -n 's,.*=> \(/usr\)\?\(/lib/[^ ]*\).*,/usr\2,p' | sort -u)
    tar -chf cloud-init.tar /usr/bin/python3 /usr/lib/${python##*/} /usr/lib/python3/dist-packages $libraries \
      -C "$TOOLS" usr/bin/cloud-init usr/lib/python3 etc/cloud/templates"#;

/// cloud-init reads the seed's folder and asks no metadata service. Its modules for disks would reach the shared kernel.
const CONFIGURE: &str = "cat > /etc/cloud/cloud.cfg <<END
datasource_list: [NoCloud]
datasource: {NoCloud: {fs_label: null}}
network: {config: disabled}
system_info: {distro: debian}
cloud_init_modules: [write-files, set_hostname]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
END";

const RUN_CLOUD_INIT: &str =
    "cloud-init init --local; cloud-init init; cloud-init modules --mode config
    cloud-init modules --mode final";

const OWN_MEMBER: &str = "cd /etc/kubernetes/pki/etcd; etcdctl --endpoints https://127.0.0.1:2379 --cacert ca.crt \
    --cert healthcheck-client.crt --key healthcheck-client.key member list | grep ', cp-1, .*false$'";

fn new_fleet(spec: &str) -> Fleet {
    let fleet = Fleet::new(spec);
    let tools = lab::folder().join("user-data");
    let pack = format!("TOOLS={}; {PACK_CLOUD_INIT}", tools.display());
    fleet.project.sh(&pack).ok();
    fleet.build();
    fleet
}

fn export(fleet: &Fleet, machine: Machine, seed: &str) {
    let words = format!(
        "export result --node {} --format nocloud --out {seed}",
        machine.name
    );
    fleet.project.run(&words).ok();
}

fn insert_seed(fleet: &Fleet, host: &str, seed: &str) {
    for file in ["user-data", "meta-data"] {
        let place = "/var/lib/cloud/seed/nocloud";
        let copy = format!("mkdir -p {place}; cat > {place}/{file}");
        let path = fleet.project.path(&format!("{seed}/{file}"));
        fleet.hosts.pipe(host, &copy, &path);
    }
}

/// Boots a new host whose image holds the base and cloud-init.
fn make(fleet: &Fleet, machine: Machine, seed: &str) {
    let (hosts, project, name) = (&fleet.hosts, &fleet.project, machine.name);
    hosts.up(name, machine.number);
    hosts.route_pods(name, machine.number);
    let base = project.archive("base-control-plane-amd64");
    hosts.pipe(name, "tar -xzf - -C /", &base);
    let unpack = "tar -xf - -C / --skip-old-files";
    hosts.pipe(name, unpack, &project.path("cloud-init.tar"));
    insert_seed(fleet, name, seed);
    let boot = format!("hostname unnamed\n{CONFIGURE}\n{RUN_CLOUD_INIT}");
    hosts.sh(name, &boot).ok();
}

fn await_words(fleet: &Fleet, machine: Machine, words: &str) {
    let last = "journalctl -o cat _SYSTEMD_UNIT=kubebale-etcd-join.service | tail -n 1";
    let script = format!("{last} | tee /dev/stderr | grep -F '{words}'");
    fleet.hosts.eventually(machine.name, &script);
}

#[track_caller]
fn assert_no_data(fleet: &Fleet, machine: Machine) {
    let fenced = "test -f /var/lib/etcd/member";
    fleet.hosts.sh(machine.name, fenced).ok();
}

fn await_cluster(fleet: &Fleet) {
    for server in SERVERS {
        let done = format!(
            "! systemctl is-active kubebale-etcd-join && kubectl --request-timeout 3s --server https://{}:6443 get --raw /readyz",
            server.address()
        );
        fleet.hosts.eventually(server.name, &done);
    }
    fleet.hosts.ready("cp-1", "cp-1 cp-2 cp-3");
    fleet.assert_well(&SERVERS, &[]);
}

#[test]
fn a_sole_founder_is_made_again_from_a_seed_that_knows_only_the_endpoint() {
    let spec = |servers: &[Machine]| {
        let endpoint = format!("[cluster]\nendpoint = \"{}\"", CP_2.address());
        cluster(LATEST, servers, &[]).replace("[cluster]", &endpoint)
    };
    let fleet = new_fleet(&spec(&[CP_1]));
    export(&fleet, CP_1, "early");
    fleet.project.write("cluster.toml", spec(&SERVERS));
    fleet.build();
    for server in SERVERS {
        export(&fleet, server, server.name);
    }

    step("the founder waits for the node that is missing", || {
        make(&fleet, CP_3, "cp-3");
        make(&fleet, CP_1, "cp-1");
        await_words(&fleet, CP_1, "Waiting for 10.77.0.12, which may hold");
        assert_no_data(&fleet, CP_1);
        assert_eq!(fleet.hosts.sh("cp-1", "hostname").ok(), "cp-1\n");
        fleet.hosts.install_kubebale("cp-1");
        let status = fleet.hosts.sh("cp-1", "kubebale status").out;
        assert!(status.contains("Waiting for 10.77.0.12"), "{status}");
    });
    step("it founds when it is told to, and the others join", || {
        let found = "kubebale-etcd-join found";
        fleet.hosts.sh("cp-3", found).refused("etcd.founders");
        fleet.hosts.sh("cp-1", found).ok();
        make(&fleet, CP_2, "cp-2");
        await_cluster(&fleet);
        fleet.hosts.sh("cp-1", found).refused("not waiting");
        fleet.create_secret("first");
    });
    step("the founder is made again", || {
        fleet.hosts.control(&["down", "cp-1"]);
        make(&fleet, CP_1, "early");
        await_words(&fleet, CP_1, "This node is a voting member");
        await_cluster(&fleet);
        fleet.assert_secrets(&SERVERS, &["first"]);
    });
    step("a newer seed leaves the running node alone", || {
        let files = "cat /etc/kubebale/node.json; pidof kubelet etcd";
        let before = fleet.hosts.sh("cp-1", files).ok();
        insert_seed(&fleet, "cp-1", "cp-1");
        let as_at_boot = format!("rm -r /run/cloud-init; {RUN_CLOUD_INIT}");
        fleet.hosts.sh("cp-1", &as_at_boot).ok();
        assert_eq!(fleet.hosts.sh("cp-1", files).ok(), before);
        fleet.hosts.install_kubebale("cp-1");
        fleet.hosts.eventually("cp-1", "kubebale status");
    });
}

#[test]
fn one_of_three_founders_is_made_again_while_the_others_have_no_quorum() {
    let fleet = new_fleet(&cluster(LATEST, &SERVERS, &[]));
    step("three fresh founders find each other", || {
        for server in [CP_2, CP_3, CP_1] {
            export(&fleet, server, server.name);
            make(&fleet, server, server.name);
        }
        await_cluster(&fleet);
        fleet.create_secret("first");
    });
    let first_member = fleet.hosts.sh("cp-2", OWN_MEMBER).ok();
    step("a copy does not push out a member that lives", || {
        let copy = Machine {
            name: "copy",
            number: 14,
            ..CP_1
        };
        make(&fleet, copy, "cp-1");
        await_words(&fleet, copy, "This host must have that address");
        // Now each of the two finds itself at the address, and the others still reach the first.
        let take_address = "echo 2 > /proc/sys/net/ipv4/conf/all/arp_announce
            echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore
            ip address add 10.77.0.11/32 dev lo; systemctl restart kubelet";
        fleet.hosts.sh("copy", take_address).ok();
        await_words(&fleet, copy, "connected to another member");
        fleet.hosts.control(&["down", "copy"]);
        assert_eq!(fleet.hosts.sh("cp-2", OWN_MEMBER).ok(), first_member);
    });
    step(
        "it founds nothing while a member refuses connections",
        || {
            fleet.hosts.control(&["down", "cp-1"]);
            let stop = "systemctl stop kubelet; kill -KILL $(pidof etcd)";
            fleet.hosts.sh("cp-2", stop).ok();
            make(&fleet, CP_1, "cp-1");
            await_words(&fleet, CP_1, "Waiting for a quorum");
            let found = fleet.hosts.sh("cp-1", "kubebale-etcd-join found");
            found.refused("A cluster lives on 10.77.0.13");
            fleet.hosts.sh("cp-3", stop).ok();
            fleet.hosts.control(&["stop", "cp-1"]);
            fleet.hosts.control(&["start", "cp-1"]);
            await_words(&fleet, CP_1, "Waiting for 10.77.0.12 10.77.0.13,");
            assert_no_data(&fleet, CP_1);
        },
    );
    step("it joins once they are back", || {
        for name in ["cp-2", "cp-3"] {
            fleet.hosts.sh(name, "systemctl start kubelet").ok();
        }
        await_words(&fleet, CP_1, "This node is a voting member");
        await_cluster(&fleet);
        fleet.assert_secrets(&SERVERS, &["first"]);
        assert_ne!(fleet.hosts.sh("cp-2", OWN_MEMBER).ok(), first_member);
    });
}

#[test]
fn deploy_does_not_wait_for_a_founder_that_is_asking() {
    let servers = [CP_1, CP_2];
    let spec = cluster(LATEST, &servers, &[]) + "[etcd]\nfounders = \"cp-1\"\n";
    let fleet = new_fleet(&spec);
    export(&fleet, CP_1, "seed");
    make(&fleet, CP_1, "seed");
    fleet.operator.admit(&fleet.hosts, CP_1);
    fleet.boot(&[CP_2]);
    await_words(&fleet, CP_1, "Waiting for 10.77.0.12, which may hold");
    fleet.deploy("result", "");
    fleet.assert_well(&servers, &[]);
    fleet.assert_current(&servers);
}
