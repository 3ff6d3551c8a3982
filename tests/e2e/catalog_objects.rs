//! What the catalog says of objects, held to each release's API server.

use std::collections::BTreeSet;

use crate::common::*;
use crate::lab::{self, PODS, RELEASES, Sandbox};

crate::each_minor!(the_tables_agree_with_the_server: v1_29 0, v1_34 5);

fn the_tables_agree_with_the_server(index: usize) {
    let project = lab::project(RELEASES[index], "");
    let sandbox = Sandbox::boot(&project, &PODS[..2]);
    let told = lab::project(RELEASES[index], "").apis_told_to_helm();
    assert_eq!(told, served(&sandbox));

    let actions = immutable::actions(&project);
    let apply = "kubectl apply --server-side --force-conflicts -o name";
    sandbox.eventually("kubectl get namespace default kube-public");
    sandbox
        .sh(&format!(
            "kubectl create serviceaccount default; {apply} -f old.yaml
             kubectl wait --for condition=established crd --all"
        ))
        .ok();
    let tried = sandbox.sh(&format!("{apply} --dry-run=server -f new.yaml"));
    let names = tried.out.lines().filter_map(|line| line.split_once('/'));
    let accepted: BTreeSet<&str> = names.map(|(_, name)| name).collect();
    let mut cases = immutable::cases();
    cases.retain(|case| (actions[&case.name] == "change") != accepted.contains(&*case.name));
    let wrong = Vec::from_iter(cases.iter().map(|case| (&case.name, case.line)));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// As Helm lists them from a cluster's discovery.
fn served(sandbox: &Sandbox<'_>) -> BTreeSet<String> {
    let script = "kubectl get --raw /api/v1
        for version in $(kubectl api-versions | grep /); do kubectl get --raw /apis/$version; done";
    let text = sandbox.eventually(script);
    let mut apis = BTreeSet::new();
    for list in serde_json::Deserializer::from_str(&text).into_iter::<Json>() {
        let list = list.unwrap();
        let version = list["groupVersion"].as_str().unwrap();
        apis.insert(version.to_owned());
        for resource in list["resources"].as_array().unwrap() {
            apis.insert(format!("{version}/{}", resource["kind"].as_str().unwrap()));
        }
    }
    apis
}

mod long {
    use super::*;

    crate::each_minor!(the_tables_agree_with_the_server: v1_30 1, v1_31 2, v1_32 3, v1_33 4);
}
