//! Builders for the Kubernetes objects that several features need.

use serde_json::{Value as Json, json};

const RBAC: &str = "rbac.authorization.k8s.io";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// An object in kube-system, with the fields of `body`.
pub fn system(api_version: &str, kind: &str, name: &str, mut body: Json) -> Json {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"]["name"] = name.into();
    body["metadata"]["namespace"] = "kube-system".into();
    body
}

pub fn cluster_role(name: &str, rules: Json) -> Json {
    json!({ "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": { "name": name }, "rules": rules })
}

pub enum Subject<'a> {
    User(&'a str),
    Group(&'a str),
    /// A ServiceAccount in kube-system.
    ServiceAccount(&'a str),
}

impl Subject<'_> {
    pub fn to_json(&self) -> Json {
        match self {
            Self::User(name) => json!({ "apiGroup": RBAC, "kind": "User", "name": name }),
            Self::Group(name) => json!({ "apiGroup": RBAC, "kind": "Group", "name": name }),
            Self::ServiceAccount(name) => {
                json!({ "kind": "ServiceAccount", "name": name, "namespace": "kube-system" })
            }
        }
    }
}

pub fn binding(name: &str, role: &str, subject: &Subject<'_>) -> Json {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": { "name": name },
        "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": role },
        "subjects": [subject.to_json()],
    })
}

pub fn service_account(name: &str) -> Json {
    system("v1", "ServiceAccount", name, json!({}))
}

/// A DaemonSet or Deployment whose pods carry the label `k8s-app=<app>`.
pub fn workload(kind: &str, name: &str, app: &str, pod: Json) -> Json {
    let labels = json!({ "k8s-app": app });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    system(
        "apps/v1",
        kind,
        name,
        json!({ "metadata": { "labels": labels }, "spec": spec }),
    )
}

/// Escapes a text, because the kubelet expands `$(NAME)` and `$$` in a container's command and environment.
pub fn unexpanded(text: &str) -> String {
    let followers = text.chars().skip(1).map(Some).chain([None]);
    let escaped = text.chars().zip(followers).flat_map(|(letter, next)| {
        std::iter::repeat_n(
            letter,
            if letter == '$' && matches!(next, Some('$' | '(')) {
                2
            } else {
                1
            },
        )
    });
    escaped.collect()
}
