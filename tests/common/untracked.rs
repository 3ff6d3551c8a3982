//! A cluster whose secrets and payload stay out of git.

use super::payload::{images, program};
use super::{Project, json};

pub const CANARY: &str = "c4nary-w0rd";

const SECRET_BEARING: &str = r#"
[pki]
service-account-key = "private/sa.key"
ca.kubernetes = { cert = "ca.crt", key = "private/ca.key" }
[registries."registry.example"]
auth-file = "private/login.json"
[api-server.named-certs.outside]
cert = "outside.crt"
key = "private/outside.key"
[files."/etc/app/key"]
source = "private/app"
mode = "0600"
[bootstrap.manifests]
pull = "private/*.yaml"
[payload]
binaries.kubelet = "payload/kubelet"
images.app = "payload/*.tar"
"#;

pub fn config_map(data: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  namespace: default\ndata:\n  {data}\n"
    )
}

/// A built cluster with each kind of file that git does not get.
pub fn full() -> Project {
    let project = Project::with(SECRET_BEARING);
    let login = json!({ "username": "me", "password": CANARY });
    project
        .certificate("ca", &[], 2090)
        .certificate("sa", &[], 2090)
        .certificate("outside", &["api.example"], 2090)
        .write("private/login.json", login.to_string())
        .write("private/app", CANARY)
        .write("private/pull.yaml", config_map(&format!("a: {CANARY}")))
        .write("payload/kubelet", program("amd64"))
        .write("payload/app.tar", images("amd64", &["a.example/app:1"]))
        .write(".gitignore", "private/\npayload/\n");
    project.sh("mv *.key private").ok();
    project.build();
    project
}
