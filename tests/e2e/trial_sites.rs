//! `kubebale test` of several sites, which share a trial only where it could show the fault of each.

use crate::common::*;
use crate::lab::RELEASES;
use crate::lab::turn::Turn;
use crate::trial::equip;

/// For each site, whether it passed, and whose trial it shares.
fn verdicts(project: &Project) -> Vec<(bool, String)> {
    equip(project, RELEASES[5]);
    let _turn = Turn::take();
    let done = project.sh(
        "./kubebale test sites/* --programs bin --json --keep logs --set images.etcd=registry.k8s.io/etcd:3.5.16-0",
    );
    let report: Json = serde_json::from_str(&done.out).unwrap_or_else(|_| panic!("{done:?}"));
    let verdict = |site: &Json| {
        assert!(site["trials"][0]["machine"] == "cp-1", "{site:#}");
        let other = site["trials"][0]["shared-with"]["spec"].as_str();
        let other = other.and_then(|spec| spec.split('/').nth(1));
        (site["ok"] == true, other.unwrap_or_default().to_owned())
    };
    let sites = report["specs"].as_array().unwrap();
    sites.iter().map(verdict).collect()
}

#[test]
fn sites_that_differ_in_names_and_addresses_share_a_trial_and_its_refusal() {
    const REFUSED: &str = "[bootstrap]\nmanifests.own = [\"../../refused.yaml\"]";
    let project = Project::sites(&["oslo", "second-site"], "");
    let object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: Not_Valid}}";
    project.write("refused.yaml", object);
    project
        .add_site("third", REFUSED)
        .add_site("yonder", REFUSED);
    let expected = [(true, ""), (true, "oslo"), (false, ""), (false, "third")];
    assert_eq!(
        verdicts(&project),
        expected.map(|(ok, it)| (ok, it.to_owned()))
    );
    assert_eq!(project.files("logs"), ["oslo", "third"]);
}

#[test]
fn a_sites_own_name_in_a_users_value_gets_a_trial_of_its_own() {
    let project = Project::sites(&[], "");
    // With each name taken out the two would be the same, but only the first is base64.
    for name in ["four", "three"] {
        let object = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: site}}, binaryData: {{name: {name}}}}}"
        );
        project
            .add_site(name, "[bootstrap]\nmanifests.own = [\"own.yaml\"]")
            .write(&format!("sites/{name}/own.yaml"), object);
    }
    assert_eq!(
        verdicts(&project),
        [true, false].map(|ok| (ok, String::new()))
    );
}
