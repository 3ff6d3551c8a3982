//! Objects for the tests' bootstrap sets. Each text is whole YAML documents, so texts can be joined.

/// The kind `Thing`, and one of them.
pub const THING: &str = "---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.a.example},
 spec: {group: a.example, scope: Namespaced, names: {kind: Thing, plural: things},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
---
{apiVersion: a.example/v1, kind: Thing, metadata: {name: thing}}
";

/// Prints the names of the ConfigMaps in `default`, without the one that the controllers add.
pub const LIST_MAPS: &str = "kubectl get configmaps --field-selector 'metadata.name!=kube-root-ca.crt' \
                             -o 'jsonpath={.items[*].metadata.name}'";

/// Passes if the cluster takes a write.
pub const WRITE: &str = "kubectl annotate --overwrite namespace default written=$(date +%s%N)";

/// What the API server says of each write that `dead_webhook` stops.
pub const WEBHOOK_FAILS: &str = "failed calling webhook";

/// A ConfigMap for each of these words.
pub fn maps(names: &str) -> String {
    let map = |name| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{a: b}}}}\n"
        )
    };
    names.split(' ').map(map).collect()
}

pub fn secret(name: &str, word: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, stringData: {{word: {word}}}}}\n"
    )
}

/// Prints the word of the Secret of `once`.
pub const READ_ONCE: &str = "kubectl get secret once -o 'jsonpath={.data.word}' | base64 -d";

pub fn once(word: &str) -> String {
    secret("once, labels: {kubebale.io/create-once: 'true'}", word)
}

/// The Deployment `web`. Its one pod runs on this node, and needs the ConfigMap `stays` to start.
pub fn web(node: &str) -> String {
    "---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
 spec: {replicas: 1, strategy: {type: Recreate}, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web, part: front}},
   spec: {nodeSelector: {kubernetes.io/hostname: NODE}, terminationGracePeriodSeconds: 1,
    containers: [{name: web, image: 'lab.test/test:1', command: [sleep, '9999'],
     envFrom: [{configMapRef: {name: stays}}]}]}}}}
"
    .replace("NODE", node)
}

/// Every write must pass this webhook, and it has no Service.
pub fn dead_webhook(name: &str) -> String {
    "---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NAME},
 webhooks: [{name: NAME.a.example, failurePolicy: Fail, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {service: {namespace: default, name: absent}},
  rules: [{apiGroups: ['*'], apiVersions: ['*'], operations: ['*'], resources: ['*']}]}]}
"
    .replace("NAME", name)
}
