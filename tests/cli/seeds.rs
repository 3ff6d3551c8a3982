//! `export --format nocloud`, and what a control-plane node knows to ask before its first start.

use std::os::unix::fs::PermissionsExt;

use crate::common::*;

const POOL: &str = "[pools.general]\nserving-certs = \"unverified\"";
const VARIABLES: &str = "etc/kubebale/etcd-join.env";

fn export(project: &Project, machine: &str, out: &str) -> Done {
    project.run(&format!(
        "export result {machine} --format nocloud --out {out}"
    ))
}

#[test]
fn a_seed_holds_the_user_data_privately_under_an_id_that_outlasts_a_build() {
    let project = Project::with(&format!("{WORKER}{POOL}"));
    project.build();
    let done = export(&project, "--node cp-1", "seeds/cp-1");
    assert!(done.err.contains("holds keys"));
    done.ok();
    let plain = project.run("export result --node cp-1 --format cloud-init");
    let first = project.read("seeds/cp-1/user-data");
    assert_eq!(first, plain.ok());
    let file = project.path("seeds/cp-1/user-data").metadata().unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    assert_eq!(project.read("seeds/cp-1/.gitignore"), "/user-data\n");
    let meta_data = "instance-id: kubebale.demo.node-cp-1\nlocal-hostname: cp-1\n";
    assert_eq!(project.read("seeds/cp-1/meta-data"), meta_data);

    project.append("[kubelet.config]\nmaxPods = 42").build();
    export(&project, "--node cp-1", "seeds/cp-1").ok();
    assert_ne!(project.read("seeds/cp-1/user-data"), first);
    assert_eq!(project.read("seeds/cp-1/meta-data"), meta_data);

    export(&project, "--pool general", "seeds/cp-1").ok();
    assert_eq!(
        project.read("seeds/cp-1/meta-data"),
        "instance-id: kubebale.demo.pool-general\n"
    );
}

#[test]
fn a_seed_replaces_nothing_of_the_users_and_a_refusal_leaves_nothing() {
    let project = Project::with("");
    project.build().write("seed/network-config", "version: 2\n");
    export(&project, "--node cp-1", "seed").ok();
    assert_eq!(project.read("seed/network-config"), "version: 2\n");

    let edited = project.read("seed/meta-data") + "public-keys: [mine]\n";
    for (name, text) in [
        ("meta-data", &*edited),
        ("meta-data", "instance-id: mine\n"),
        ("user-data", "#cloud-config\nusers: []\n"),
    ] {
        project.sh("rm -rf own").ok();
        project.write(&format!("own/{name}"), text);
        export(&project, "--node cp-1", "own").refused("would be lost");
        assert_eq!(project.sh("ls -A own").ok().trim(), name);
        assert_eq!(project.read(&format!("own/{name}")), text);
    }
    export(&project, "--node cp-1", "cluster.toml").refused("is not a folder");
    export(&project, "--node cp-1 --max-size 1KiB", "new").refused("limit of 1024");
    assert!(!project.path("new").exists());
    let unnamed = project.run("export result --node cp-1 --format nocloud");
    unnamed.refused("--out DIR");
}

#[test]
fn a_founder_asks_every_other_server_and_an_endpoint_that_is_not_its_own() {
    let project = Project::with("[network]\ncni = \"none\"");
    let alone = project.build().output("node-cp-1");
    assert!(!alone.0.contains_key(VARIABLES));

    project.replace("[cluster]", "[cluster]\nendpoint = \"api.example\"");
    let behind_endpoint = project.build().output("node-cp-1");
    let variables = behind_endpoint.text(VARIABLES);
    assert!(
        variables.contains("https://api.example:6443"),
        "{variables}"
    );

    project.append("[nodes.cp-2]\nrole = \"control-plane\"\naddress = \"10.0.0.12\"");
    let founder = project.build().output("node-cp-1");
    let values = |node: &Tree| {
        project.write("variables", node.text(VARIABLES));
        project.sh(". ./variables; echo $SERVERS/$FOUNDERS").ok()
    };
    assert_eq!(
        values(&founder),
        "https://10.0.0.12:2379/https://10.0.0.11:2380\n"
    );
    assert_eq!(
        values(&project.output("node-cp-2")),
        "https://10.0.0.11:2379/\n"
    );
    let pod = "etc/kubernetes/manifests/etcd.yaml";
    assert_eq!(founder.text(pod), alone.text(pod));
}
