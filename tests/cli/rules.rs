//! Each rule finds its kind of fault, and lets the working neighbours of that fault through.

use std::collections::BTreeSet;

use crate::common::*;

/// The names of the rules that a spec breaks.
pub fn broken(project: &Project, arguments: &str) -> BTreeSet<String> {
    let report: Json =
        serde_json::from_str(&project.run(&format!("check --json {arguments}")).out).unwrap();
    let findings = report["findings"].as_array().unwrap();
    assert!(
        findings
            .iter()
            .all(|found| found["line"].is_u64() && found["fix"] != ""),
        "{report:#}"
    );
    findings
        .iter()
        .map(|found| found["rule"].as_str().unwrap().to_owned())
        .collect()
}

/// Each line of rules.txt is `RULE VERSION TOML`, with `;` between TOML's lines. The rule `-` means none.
#[test]
fn each_spec_breaks_exactly_its_rule() {
    let mut misses = Vec::new();
    for line in include_str!("rules.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let [rule, version, toml] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let found = broken(
            Project::with(&toml.replace("; ", "\n")).replace("1.34.3", version),
            "",
        );
        if found
            != rule
                .split(',')
                .filter(|rule| *rule != "-")
                .map(str::to_owned)
                .collect()
        {
            misses.push(format!("{line}\n  found {found:?}"));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn the_cases_are_accepted_or_refused_as_they_say() {
    let cases: Vec<_> = std::fs::read_dir(format!("{ROOT}/tests/cases"))
        .unwrap()
        .map(|case| case.unwrap().path())
        .collect();
    assert!(cases.len() >= 30);
    for case in cases {
        let project = Project::new(&std::fs::read_to_string(&case).unwrap());
        match project
            .read("cluster.toml")
            .lines()
            .find_map(|line| line.strip_prefix("# refuse, and mention: "))
        {
            Some(mention) => assert!(
                project
                    .run("check")
                    .refused(mention)
                    .contains("cluster.toml:"),
                "{case:?}"
            ),
            None => drop(project.build()),
        }
    }
}

#[test]
fn every_bundle_is_clean_on_every_minor() {
    for (_, project, spec) in Project::examples() {
        for minor in 29..=37 {
            project
                .run(&format!(
                    "check {spec} --strict --set cluster.kubernetes=1.{minor}.0"
                ))
                .ok();
        }
    }
}

#[test]
fn an_unverified_catalog_refuses_removals_and_only_warns_of_unknown_names() {
    let check = |version: &str, flag: &str| {
        Project::with(&format!("[kubelet.args]\n{flag} = \"x\""))
            .replace("1.34.3", version)
            .run("check")
    };
    check("1.37.0", "pod-infra-container-image").refused("removed in 1.35");
    check("1.34.3", "brand-new").refused("does not exist");
    check("1.36.0", "brand-new").refused("does not exist");
    let unknown = check("1.37.0", "brand-new");
    assert!(unknown.passed() && unknown.err.contains("unverified"));
}

#[test]
fn a_newer_release_builds_with_a_warning_or_its_own_catalog() {
    let project = Project::with("");
    assert!(
        project
            .replace("1.34.3", "1.40.1")
            .run("build --init")
            .err
            .contains("unknown-release")
    );
    let mut catalog: Json =
        serde_json::from_str(include_str!("../../schema/catalog/1.34.json")).unwrap();
    project
        .write("catalog.json", catalog.to_string())
        .run("check --set cluster.catalog=catalog.json")
        .refused("is for 1.34");
    (catalog["minor"], catalog["images"]["etcd"]) = (json!(40), json!("3.7.9-0"));
    catalog["flags"]["kubelet"]["brand-new"] = json!({ "type": "bool" });
    project
        .write("catalog.json", catalog.to_string())
        .append("[kubelet.args]\nbrand-new = true");
    project
        .run("check --strict --set cluster.catalog=catalog.json")
        .ok();
    assert!(
        project
            .run("images --set cluster.catalog=catalog.json")
            .ok()
            .contains("etcd:3.7.9-0")
    );
}

#[test]
fn expiry_is_judged_at_the_given_time_and_never_stops_a_public_build() {
    let project = Project::with("");
    project.run("build --init --at 2030-01-01").ok();
    for (time, rules) in [
        ("2029-01-01", "certificate-expiring"),
        ("2030-06-01", ""),
        ("2030-12-20", "certificate-expiring"),
        ("2031-01-02", "certificate-expired"),
    ] {
        assert_eq!(
            broken(&project, &format!("--at {time}"))
                .into_iter()
                .collect::<String>(),
            rules,
            "{time}"
        );
    }
    project
        .run("build --at 2031-01-02")
        .refused("kubebale renew");
    project
        .run("build --public --out public --at 2050-01-01")
        .ok();
}

#[test]
fn rules_on_the_clusters_shape() {
    let pulled = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{image: example.com/a}]}";
    for (rule, more, arguments) in [
        (
            "endpoint-unreachable",
            "",
            "--set cluster.endpoint=10.0.0.11:8443",
        ),
        (
            "endpoint-unreachable",
            WORKER,
            "--set cluster.endpoint=localhost",
        ),
        (
            "containerd-config",
            "[containerd.config.grpc]\naddress = \"/run/c.sock\"\n[kubelet.config]\ncontainerRuntimeEndpoint = \"unix:///run/c.sock\"",
            "--set payload.airgap=true",
        ),
        ("automatic-address", WORKER, "--set nodes.w-1.address=auto"),
        (
            "airgap-pull",
            "[bootstrap.manifests]\na = \"a.yaml\"",
            "--set payload.airgap=true",
        ),
        (
            "airgap-pull",
            "[api-server.admission.plugins]\nAlwaysPullImages = true",
            "--set payload.airgap=true",
        ),
    ] {
        assert_eq!(
            broken(Project::with(more).write("a.yaml", pulled), arguments),
            [rule.to_owned()].into()
        );
    }
}

#[test]
fn api_servers_must_agree_on_what_they_store() {
    let project = Project::new(SEVERAL);
    project
        .append("[overlays.odd]\nwhen.nodes = \"cp-2\"\napi-server.args.etcd-prefix = \"/other\"");
    assert_eq!(broken(&project, ""), ["servers-disagree".to_owned()].into());
}

#[test]
fn paths_in_the_api_servers_files_must_be_mounted() {
    let config = "kind: EncryptionConfiguration\napiVersion: apiserver.config.k8s.io/v1\nresources:\n- resources: [secrets]\n  \
                  providers: [{kms: {apiVersion: v2, name: a, endpoint: 'unix:///run/kms/socket'}}]";
    let project = Project::with("[api-server]\nencryption-config = \"kms.yaml\"");
    project
        .write("kms.yaml", config)
        .run("check")
        .refused("/run/kms/socket");
    project
        .append("volumes.kms.host-path = \"/run/kms\"")
        .run("check --strict")
        .ok();
}

#[test]
fn no_output_may_hold_the_root_secret() {
    let project = Project::with("");
    project
        .build()
        .append("[files.\"/etc/a\"]\nsource = \"cluster.secret\"")
        .run("build")
        .refused("root secret");
    project
        .append("base = true")
        .run("build --public")
        .refused("root secret");
    project
        .write("digest", "ab".repeat(32))
        .replace("cluster.secret", "digest")
        .run("build")
        .ok();
}
