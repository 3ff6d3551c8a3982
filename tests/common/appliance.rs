//! An appliance's maker and one clone, in one folder. The clone is `root`, where nothing runs.

use super::payload::{image_of, noise};
use super::{Done, Json, Project};

pub const INBOX: &str = "root/var/lib/kubebale/inbox";
pub const SITE: &str = "root/etc/kubebale/site.toml";

pub struct Appliance(pub Project);

impl std::ops::Deref for Appliance {
    type Target = Project;
    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Appliance {
    /// Release 1 is unpacked, and has not had its first boot.
    pub fn baked() -> Self {
        Self::baked_with(|_| {})
    }

    pub fn baked_with(edit: impl FnOnce(&Project)) -> Self {
        let it = Self(Project::edge());
        edit(&it);
        it.ssh_key("key")
            .sh("echo \"maker $(cat key.pub)\" > allowed_signers")
            .ok();
        it
            .write("app.tar", image_of("example.com/app:1", &[noise("app", 300_000)]))
            .write("tool", noise("tool", 300_000))
            .replace("# signers =", "signers =")
            .append("[image-sets.apps]\nimages = 'app.tar'\n[files.'/opt/tool']\nsource = 'tool'\nbase = true");
        it.release("1", "");
        it.sh("mkdir root; for archive in v1/*.tar.gz; do tar -xpzf $archive -C root; done")
            .ok();
        it
    }

    pub fn booted() -> Self {
        let it = Self::baked();
        it.boot("").ok();
        it
    }

    /// Builds and signs the folder `v<release>`.
    pub fn release(&self, release: &str, flags: &str) -> &Self {
        self.sh(&format!(
            "kubebale build --public --out v{release} --set cluster.release={release} {flags}
             kubebale sign v{release} --key key"
        ))
        .ok();
        self
    }

    pub fn boot(&self, flags: &str) -> Done {
        let address = if flags.contains("--address") {
            ""
        } else {
            "--address 10.0.0.5"
        };
        self.sh(&format!(
            "kubebale firstboot --root root {address} {flags} root/etc/kubebale/cluster.toml"
        ))
    }

    pub fn update(&self, words: &str) -> Done {
        self.sh(&format!("kubebale update --root root {words}"))
    }

    pub fn receipt(&self, file: &str) -> Json {
        serde_json::from_str(&self.read(&format!("{file}.receipt"))).unwrap()
    }

    /// It also fails on any drift.
    pub fn installed_release(&self) -> Json {
        self.run("status --root root --json").json()["release"].clone()
    }

    pub fn pki(&self, name: &str) -> String {
        self.read(&format!("root/etc/kubernetes/pki/{name}"))
    }

    /// The hash of each of the node's files, and of its lock.
    pub fn state(&self) -> String {
        self.sh("cd root; find etc opt usr var/lib/kubelet var/lib/kubebale/images var/lib/kubebale/firstboot/cluster.* \
                 -type f ! -name site.toml | sort | xargs sha256sum")
            .ok()
    }
}
