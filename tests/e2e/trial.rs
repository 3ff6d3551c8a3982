//! `kubebale test`, as a user without privileges runs it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::common::*;
use crate::each_minor;
use crate::lab::turn::Turn;
use crate::lab::{self, RELEASES};

const RELEASE: &str = RELEASES[4];
const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
const LAB_ETCD: &str = "--set images.etcd=registry.k8s.io/etcd:3.5.16-0";
const ALL: [&str; 7] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "containerd",
    "kubelet",
];

/// Gives the project a kubebale that anyone may run, and the programs in `bin`.
pub fn equip(project: &Project, release: &str) {
    let lab = lab::folder();
    project
        .sh(&format!(
            "mkdir -p bin; ln -f {KUBEBALE} kubebale 2> /dev/null || cp {KUBEBALE} kubebale
             ln -sf {0}/* {1}/rootfs/usr/bin/etcd {1}/rootfs/usr/bin/containerd bin; chmod -R a+rX .",
            lab::binaries(release).display(),
            lab.display()
        ))
        .ok();
}

fn test(project: &Project, words: &str) -> Done {
    let _turn = Turn::take();
    project.sh(&format!("{NOBODY} ./kubebale test {words}"))
}

fn project(more: &str) -> Project {
    let project = lab::project(RELEASE, more);
    equip(&project, RELEASE);
    project
}

fn report(done: &Done) -> Json {
    serde_json::from_str(&done.out).unwrap_or_else(|_| panic!("{}{}", done.out, done.err))
}

fn machines(report: &Json) -> Vec<&str> {
    report["trials"]
        .as_array()
        .unwrap_or_else(|| panic!("{report:#}"))
        .iter()
        .map(|trial| trial["machine"].as_str().unwrap())
        .collect()
}

each_minor!(each_example_passes: v1_34 5);

fn each_example_passes(index: usize) {
    let release = RELEASES[index];
    for (name, project, spec) in Project::examples() {
        equip(&project, release);
        let words =
            format!("{spec} --programs bin --json --set cluster.kubernetes={release} {LAB_ETCD}");
        let report = test(&project, &words).json();
        assert_eq!(
            report["trials"][0]["passed"],
            serde_json::json!(ALL),
            "{name}"
        );
        assert!(
            report["trials"][0]["objects"].as_u64().unwrap() > 10,
            "{name}"
        );
    }
}

#[test]
fn the_programs_may_come_from_image_archives_alone() {
    let images = lab::folder().join("images/1.33");
    let project = project(&format!(
        "[payload.images]\nlab = '{}/*.tar'\ndaemons = 'daemons.tar'",
        images.display()
    ));
    // A docker archive with an image for each of the two daemons.
    project
        .sh(r#"mkdir -p image/usr/bin; cp -L bin/kubelet bin/containerd image/usr/bin; tar -cf layer.tar -C image usr
            printf '{"architecture":"amd64","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
              "$(sha256sum layer.tar | cut -c 1-64)" > config.json
            echo '[{"Config":"config.json","Layers":["layer.tar"],
                    "RepoTags":["example.com/kubelet:1","example.com/containerd:1"]}]' > manifest.json
            tar -cf daemons.tar manifest.json config.json layer.tar; rm -r bin image layer.tar"#)
        .ok();
    assert_eq!(
        test(&project, "--json").json()["trials"][0]["passed"],
        serde_json::json!(ALL)
    );
}

#[test]
fn a_fault_that_no_rule_knows_fails_with_the_servers_words_and_its_line() {
    let project = project(
        "[api-server]\nargs.tracing-config-file = '/etc/own/tracing.yaml'\nvolumes.own.host-path = '/etc/own'\n\
         [files.'/etc/own/tracing.yaml']\nsource = 'tracing.yaml'",
    );
    let config = "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: TracingConfiguration\nsamplingRatePerMillion: 2000000\n";
    project
        .write("tracing.yaml", config)
        .sh("mkdir -m 777 logs; kubebale check --strict")
        .ok();
    let said = test(&project, "--programs bin --keep logs")
        .refused("sampling rate per million must be less than or equal to one million");
    assert!(said.contains("[files.'/etc/own/tracing.yaml']"), "{said}");
    assert!(
        project
            .read("logs/cp-1/kube-apiserver.log")
            .contains("samplingRatePerMillion")
    );
    assert_eq!(project.sh("stat -c %a logs/cp-1").ok().trim(), "700");

    project.write("tracing.yaml", config.replace("2000000", "1000000"));
    assert!(
        test(&project, "--programs bin")
            .ok()
            .contains("Not judged: whether the tracing collector answers")
    );
}

#[test]
fn each_programs_complaint_points_at_its_line() {
    let faults = [
        (
            "[kube-proxy.config]\niptables.minSyncPeriod = '60s'",
            "MinSyncPeriod",
        ),
        (
            "[controller-manager.args]\nnode-monitor-period = '1s'\ncluster-signing-kubelet-serving-cert-file = '/etc/kubernetes/pki/ca.crt'",
            "cannot specify",
        ),
        (
            "[scheduler.args]\nv = 1\nkubeconfig = '/etc/kubernetes/scheduler.conf'\nclient-ca-file = '/etc/kubernetes/scheduler.conf'",
            "client CA",
        ),
        (
            "[kubelet.args]\nv = 1\nallowed-unsafe-sysctls = 'vm.max_map_count'",
            "not known to be namespaced",
        ),
        (
            "[bootstrap.manifests]\nold = 'old.yaml'",
            "field not declared in schema",
        ),
    ];
    let project = project(&faults.map(|(lines, _)| lines).join("\n"));
    project.write(
        "old.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: default}, date: {}}",
    );
    let report = report(&test(&project, "--programs bin --json"));
    let spec = project.read("cluster.toml");
    for (lines, words) in faults {
        let mut findings = report["findings"].as_array().unwrap().iter();
        let finding = findings.find(|finding| finding["message"].as_str().unwrap().contains(words));
        let finding = finding.unwrap_or_else(|| panic!("{words}: {report:#}"));
        let line = finding["line"]
            .as_u64()
            .unwrap_or_else(|| panic!("{finding:#}"));
        assert_eq!(spec.lines().nth(line as usize - 1), lines.lines().last());
    }
}

#[test]
fn each_distinct_configuration_is_tried_once() {
    let worker = |name: &str, last: u8| {
        format!("[nodes.{name}]\nrole = 'worker'\naddress = '10.0.0.{last}'\n")
    };
    let project = project(&format!(
        "[network]\ncni = 'none'\n{}{}{}[overlays.odd]\nwhen.nodes = ['w-3']\nkubelet.config.cpuCFSQuotaPeriod = '10ms'\n[pools.a]\nserving-certs = 'approver'\n[pools.b]\nserving-certs = 'approver'\n",
        worker("w-1", 21),
        worker("w-2", 22),
        worker("w-3", 23)
    ));
    let report = report(&test(&project, "--programs bin --json"));
    assert_eq!(machines(&report), ["cp-1", "w-3", "a"]);
    assert_eq!(
        report["trials"][1]["failed"],
        serde_json::json!(["kubelet"])
    );
    assert_eq!(
        machines(&test(&project, "--programs bin --json --node w-2").json()),
        ["w-2"]
    );
    test(&project, "--programs bin --node w-4").refused("no node or pool \"w-4\"");
}

#[test]
fn a_service_outside_that_is_silent_is_no_failure() {
    let project = project(
        "[api-server]\nencryption-config = 'kms.yaml'\nvolumes.own.host-path = '/etc/own'\nvolumes.host.host-path = '/etc/of-host'\n\
         args.authorization-mode = 'Node,Webhook,RBAC'\nargs.authorization-webhook-config-file = '/etc/own/hook.conf'\n\
         args.token-auth-file = '/etc/of-host/tokens.csv'\n\
         [files.'/etc/own/hook.conf']\nsource = 'hook.conf'\n\
         [[api-server.jwt]]\nissuer = { url = 'https://sso.example.test', audiences = ['k8s'] }\n\
         claimMappings.username = { claim = 'sub', prefix = 'sso:' }",
    );
    project.write(
        "kms.yaml",
        "{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources: [secrets], providers: [
           {kms: {apiVersion: v2, name: vault, endpoint: 'unix:///etc/own/kms.sock'}}]}]}",
    );
    project.write(
        "hook.conf",
        "{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a}}],
          clusters: [{name: a, cluster: {server: 'https://hook.example.test'}}]}",
    );
    let said = test(&project, "--programs bin").ok();
    for what in [
        "KMS plugin",
        "authorization webhook",
        "JWT issuer",
        "/etc/of-host/tokens.csv",
        " objects",
    ] {
        assert!(said.contains(what), "{what}: {said}");
    }
}

#[test]
fn a_program_that_is_missing_or_does_not_fit_is_an_error() {
    let project = project("");
    test(&project, "").refused("there is no etcd 3.5 to run: name a folder");
    test(&project, "--programs nowhere").refused("nowhere is none");
    let older = lab::binaries(RELEASES[3]);
    test(
        &project,
        &format!("--programs {} --programs bin", older.display()),
    )
    .refused("is 1.32.3, and the spec needs 1.33");
    test(
        &project,
        "--programs bin --set images.etcd=registry.k8s.io/etcd:3.6.4-0",
    )
    .refused("etcd is 3.5.16, and the spec needs 3.6");
    project
        .sh(r"mkdir arm; (head -c 18 bin/kubelet; printf '\267\0'; head -c 64 bin/kubelet | tail -c +21) > arm/kubelet")
        .ok();
    test(&project, "--programs arm --programs bin").refused("is for the architecture arm64");
    project.sh("rm bin/kube-proxy").ok();
    test(&project, "--programs bin").refused("there is no kube-proxy 1.33");
}

#[test]
fn without_user_namespaces_it_says_what_to_do() {
    let script = "echo 0 > /proc/sys/user/max_user_namespaces; ./kubebale test --programs bin";
    project("")
        .sh(&format!("unshare --map-root-user sh -ec '{script}'"))
        .refused("sysctl user.max_user_namespaces");
}

#[test]
fn it_leaves_no_trace_however_it_is_ended() {
    let project = project("");
    project.sh("mkdir -m 777 tmp").ok();
    let files = || project.sh("find . /dev/shm | sort").ok();
    let before = files();
    for (signal, whom) in [("INT", "-"), ("KILL", "")] {
        let _turn = Turn::take();
        let mut command = project.command("sh");
        command
            .args([
                "-c",
                &format!("exec {NOBODY} ./kubebale test --programs bin"),
            ])
            .env("TMPDIR", project.path("tmp"));
        let mut child = command
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let in_group =
            |name: &str| project.sh(&format!("pgrep -g {} -r R,S,D -f '{name}'", child.id()));
        lab::eventually("the API server starts", 120, || {
            in_group("kube-apiserver --[a]")
        });
        project
            .sh(&format!("kill -s {signal} -- {whom}{}", child.id()))
            .ok();
        let is_empty = format!("! pgrep -g {} -r R,S,D", child.id());
        assert!(!child.wait().unwrap().success());
        lab::eventually("all have ended", 30, || project.sh(&is_empty));
        assert_eq!(files(), before);
    }
}

mod long {
    use super::*;

    each_minor!(each_example_passes: v1_29 0, v1_30 1, v1_31 2, v1_32 3, v1_33 4);

    /// The first word of a case's `expect` says whether `check --strict` or `test` must refuse it.
    #[test]
    fn each_reported_case_gets_its_verdict() {
        let mut count = 0;
        for entry in fs::read_dir(format!("{ROOT}/tests/reported")).unwrap() {
            let case = entry.unwrap().path();
            // The tests of `adopt` judge these.
            if case.join("kubeadm.yaml").exists() {
                continue;
            }
            let project = Project::empty();
            project.sh(&format!("cp -r {}/. .", case.display())).ok();
            let spec = project.read("cluster.toml");
            equip(
                &project,
                RELEASES
                    .iter()
                    .find(|release| spec.contains(**release))
                    .unwrap(),
            );
            if project.read("expect").starts_with("accept") {
                test(&project, "--programs bin").ok();
            } else if project.run("check --strict").passed() {
                test(&project, "--programs bin").refused("error[test]");
            }
            count += 1;
        }
        assert!(count > 50);
    }
}

#[test]
fn containerd_judges_the_configuration_of_a_base_below_usr() {
    let project = project("[host]\nlayout = \"usr\"\n[payload.binaries]\nkubebale = \"kubebale\"");
    let passed = test(&project, "--programs bin --json").json();
    assert_eq!(passed["trials"][0]["passed"], serde_json::json!(ALL));
    project.append(
        "[containerd.config.plugins.'io.containerd.grpc.v1.cri']\nstream_idle_timeout = 'never'",
    );
    test(&project, "--programs bin").refused("containerd");
}
