//! `deploy` keeps one node's objects those of one build, through failures, drift and changes that need a new object.

use crate::deploy::KUBELET;
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::manifests::{maps, web};
use crate::lab::ssh::CP_1;
use crate::lab::{LATEST, step};

const ALICE: &str = "[users.alice]\nrevocable = true\ngroups = [\"kubeadm:cluster-admins\"]\n";
const WEB_IS_UP: &str = "kubectl rollout status --timeout 15s deployment/web";

/// A chart would leave these fields empty for a hook or an operator to fill.
const WITH_EMPTY_FIELDS: &str = "---
{apiVersion: v1, kind: Secret, metadata: {name: serving, labels: {edition: one}}, type: kubernetes.io/tls,
 data: {tls.crt: '', tls.key: ''}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
 metadata: {name: guard, labels: {edition: one}},
 webhooks: [{name: guard.a.example, failurePolicy: Ignore, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {caBundle: '', service: {namespace: default, name: guard}},
  rules: [{apiGroups: [a.example], apiVersions: [v1], operations: [CREATE], resources: [things]}]}]}
";
const FILL: &str = r#"
kubectl patch secret serving --field-manager operator -p '{"data": {"tls.crt": "Y3J0", "tls.key": "a2V5"}}'
kubectl patch validatingwebhookconfiguration guard --field-manager operator --type json \
  -p '[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]'"#;
const READ_FILLED: &str = r"
kubectl get secret serving -o 'jsonpath={.metadata.labels.edition} {.data.tls\.crt} {.data.tls\.key} '
kubectl get validatingwebhookconfiguration guard -o 'jsonpath={.metadata.labels.edition} {.webhooks[0].clientConfig.caBundle}'";

const IMMUTABLE: &str = "---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate},
 spec: {template: {spec: {restartPolicy: Never,
  containers: [{name: migrate, image: 'lab.test/test:1', command: [echo, first]}]}}}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disks}, provisioner: a.example/disks,
 parameters: {speed: slow}}
";

#[test]
fn the_objects_are_one_builds_after_failures_drift_and_replacements() {
    let users = [ALICE, &ALICE.replace("alice", "bob")].concat();
    let fleet = Fleet::with_objects(&(cluster(LATEST, &[CP_1], &[]) + &users));
    step("install", || {
        fleet.add_objects(&[&maps("old"), &web(CP_1.name), WITH_EMPTY_FIELDS, IMMUTABLE].concat());
        fleet.build();
        fleet.boot(&[CP_1]);
        fleet.deploy("result", "");
        fleet.eventually(WEB_IS_UP);
    });
    step("the API server's refusal comes first", || refuse(&fleet));
    step("the node goes back before the set", || go_back(&fleet));
    step("deploy is killed before it deletes", || kill(&fleet));
    step("a reboot applies nothing", || drift_and_reboot(&fleet));
    step("deploy puts back what has drifted", || put_back(&fleet));
    step("filled fields outlast a new set", || keep_filled(&fleet));
    step("a Job is made again", || replace_the_job(&fleet));
    step("other replacements must be allowed", || replace(&fleet));
    step("the node goes back across a revocation", || revoke(&fleet));
}

fn refuse(fleet: &Fleet) {
    let invalid = maps("invalid").replace("{a: b}", "{'no key': b}");
    fleet.build_with_objects("invalid", &(maps("valid") + &invalid));
    for flags in ["--dry-run", "--yes"] {
        fleet
            .run("deploy", "invalid", flags)
            .refused("a valid config key");
    }
    assert_eq!(fleet.maps(), "old stays");
    fleet.assert_converged(&[CP_1]);
}

#[track_caller]
fn assert_nothing_to_do(fleet: &Fleet, expected: &str) {
    fleet.assert_converged(&[CP_1]);
    let done = fleet.run("deploy", "result", "--yes");
    let said = format!("{}{}", done.out, done.err);
    assert!(done.passed() && said.contains("Nothing to do"), "{done:?}");
    assert_eq!(fleet.maps(), expected);
}

/// The manifest keeps its change, for the next step.
fn go_back(fleet: &Fleet) {
    let before = fleet.uids("configmap/old");
    fleet.edit_objects(&maps("old"), &maps("new"));
    fleet.build_variant(KUBELET.result, KUBELET.spec);
    let report = fleet.deploy_fails(KUBELET.result, "--timeout 120s", KUBELET.last_words);
    assert_eq!(report.nodes("reverted"), [CP_1.name]);
    assert_eq!(fleet.uids("configmap/old"), before);
    assert_nothing_to_do(fleet, "old stays");
}

/// `web` cannot start without the ConfigMap `gate`, which holds the run between its writes and its deletions.
fn kill(fleet: &Fleet) {
    fleet.eventually(WEB_IS_UP);
    fleet.edit_objects("configMapRef: {name: stays}", "configMapRef: {name: gate}");
    fleet.build();
    let run = fleet.start_deploy("result", "");
    fleet.eventually(
        "kubectl get configmap new; kubectl get pods -l app=web | grep CreateContainerConfigError",
    );
    assert_eq!(fleet.maps(), "new old stays");
    drop(run);
    fleet
        .hosts
        .eventually(CP_1.name, "flock -n /run/kubebale-deploy true");

    fleet.ask("kubectl create configmap gate");
    fleet.deploy("result", "");
    assert_nothing_to_do(fleet, "gate new stays");
    fleet.eventually(WEB_IS_UP);
}

fn drift_and_reboot(fleet: &Fleet) {
    fleet.ask(FILL);
    fleet.ask("kubectl scale deployment web --replicas 2; kubectl delete configmap new");
    fleet.hosts.control(&["stop", CP_1.name]);
    fleet.power_on(CP_1);
    fleet.hosts.eventually(
        CP_1.name,
        "test $(systemctl show -P SubState kubebale-bootstrap) = exited; kubebale status",
    );
    assert_eq!(fleet.ask(READ_FILLED), "one Y3J0 a2V5 one Y2E=");
    assert_eq!(replicas(fleet), "2");
    assert_eq!(fleet.maps(), "gate stays");
}

fn replicas(fleet: &Fleet) -> String {
    fleet.ask("kubectl get deployment web -o 'jsonpath={.spec.replicas}'")
}

fn put_back(fleet: &Fleet) {
    let plan = fleet.plan("result", "");
    for line in [
        "  change Deployment default/web (it has drifted)",
        "      spec.replicas: 2 -> 1",
        "  create ConfigMap default/new (it has gone)",
    ] {
        assert!(plan.contains(line), "no {line:?} in:\n{plan}");
    }
    assert_eq!(fleet.maps(), "gate stays");

    let report = fleet.deploy("result", "");
    assert!(report.changed());
    assert_eq!(report.objects("change"), ["Deployment default/web"]);
    assert_eq!(report.objects("create"), ["ConfigMap default/new"]);
    assert_eq!(replicas(fleet), "1");
    assert_nothing_to_do(fleet, "gate new stays");
}

fn keep_filled(fleet: &Fleet) {
    fleet.edit_objects("edition: one", "edition: two");
    fleet.build();
    fleet.deploy("result", "");
    assert_eq!(fleet.ask(READ_FILLED), "two Y3J0 a2V5 two Y2E=");
}

fn replace_the_job(fleet: &Fleet) {
    fleet.edit_objects("[echo, first]", "[echo, second]");
    fleet.build();
    let report = fleet.deploy("result", "");
    assert_eq!(report.objects("replace"), ["Job default/migrate"]);
    fleet.eventually("kubectl logs job/migrate | grep -x second");
}

fn replace(fleet: &Fleet) {
    const BOTH: &str = "deployment/web storageclass/disks";
    let before = fleet.uids(BOTH);
    let unchanged = fleet.objects();
    let edits = [
        ("speed: slow", "speed: fast"),
        (
            "matchLabels: {app: web}",
            "matchLabels: {app: web, part: front}",
        ),
    ];
    for (old, new) in edits {
        fleet.set_objects(&unchanged);
        fleet.edit_objects(old, new);
        fleet.build();
        fleet
            .run("deploy", "result", "--yes")
            .refused("[replaces-object]");
    }
    assert_eq!(fleet.uids(BOTH), before);

    fleet.edit_objects(edits[0].0, edits[0].1);
    fleet.build();
    let report = fleet.deploy("result", "--allow replaces-object");
    assert_eq!(
        report.objects("replace"),
        ["Deployment default/web", "StorageClass disks"]
    );
    let read = "kubectl get storageclass disks -o 'jsonpath={.parameters.speed} '
                kubectl get deployment web -o 'jsonpath={.spec.selector.matchLabels.part}'";
    assert_eq!(fleet.ask(read), "fast front");
    fleet.eventually(WEB_IS_UP);
    fleet.assert_converged(&[CP_1]);
}

/// The revocation changes the lock, and the same build prunes an object.
fn revoke(fleet: &Fleet) {
    fleet.project.sh("tar -xzf result/*-admin-* users").ok();
    let ask_as = |user: &str| {
        let ask = format!("kubectl --kubeconfig users/{user}.conf get --raw /api/v1/secrets");
        fleet.through(CP_1, &ask)
    };
    ask_as("alice").ok();
    let before = fleet.uids("configmap/new");

    fleet.project.replace(ALICE, "");
    fleet.edit_objects(&maps("new"), "");
    fleet.build();
    fleet.build_variant("revoking", KUBELET.spec);
    fleet.deploy_fails("revoking", "--timeout 120s", KUBELET.last_words);
    fleet.assert_well(&[CP_1], &[]);
    ask_as("alice").refused("You must be logged in");
    ask_as("bob").ok();
    assert_eq!(fleet.uids("configmap/new"), before);

    fleet.deploy("result", "");
    assert_nothing_to_do(fleet, "gate stays");
    ask_as("alice").refused("You must be logged in");
}
