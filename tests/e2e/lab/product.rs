//! An appliance as its maker and its customer see it: a chart whose pod keeps data, signed releases, and a clone.

use super::eventually;
use super::hosts::{Hosts, spec};
use crate::baking::run_packer;
use crate::charts::with_tools;
use crate::common::*;

pub const CLONE: &str = "one";
pub const INBOX: &str = "/var/lib/kubebale/inbox";

const SHOP: &str = r#"apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  strategy: {type: Recreate}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 0
      volumes: [{name: data, hostPath: {path: /var/lib/shop, type: DirectoryOrCreate}}]
      containers:
        - name: shop
          image: lab.test/test:1
          command: [sh, -c, "echo {{ .Values.version }} > /data/version; {{ .Values.start }} httpd -f -p 8080 -h /data"]
          volumeMounts: [{name: data, mountPath: /data}]
          readinessProbe: {httpGet: {path: /version, port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {type: NodePort, selector: {app: shop}, ports: [{port: 8080, nodePort: 30080}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shop-{{ .Values.version }}, labels: {app: shop}}
"#;

/// As on a real host, network-online.target waits for a link.
const WAIT_ONLINE: &str = "cd /etc/systemd/system; mkdir -p network-online.target.wants
printf '[Unit]\nBefore=network-online.target\n[Service]\nType=oneshot\nExecStart=sh -c \"until ip route | grep -q default; do sleep 1; done\"\n' > wait-online.service
ln -s ../wait-online.service network-online.target.wants/";

pub struct Product {
    pub hosts: Hosts,
    pub maker: Project,
}

/// What sets a release apart.
#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub number: u8,
    pub kubernetes: &'a str,
    /// The application runs this before it serves.
    pub start: &'a str,
    /// The release's `appliance.timeout`. One whose application crashes is undone only after it.
    pub timeout: &'a str,
    pub more: &'a str,
}

impl<'a> Release<'a> {
    pub fn new(number: u8, kubernetes: &'a str) -> Self {
        Self {
            number,
            kubernetes,
            start: "",
            timeout: "5m",
            more: "",
        }
    }
}

impl Product {
    pub fn new() -> Self {
        let maker = Project::bundle("packer");
        maker
            .write("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n")
            .write("chart/templates/shop.yaml", SHOP)
            .sh("ssh-keygen -q -t ed25519 -N '' -f release-key; echo \"maker $(cat release-key.pub)\" > allowed_signers
                 cp $(command -v kubebale) kubebale; rm -f cluster.lock cluster.secret")
            .ok();
        Self {
            hosts: Hosts::new(),
            maker,
        }
    }

    /// Builds and signs the folder `v<number>`.
    pub fn release(&self, release: Release<'_>) {
        let Release {
            number,
            kubernetes,
            start,
            timeout,
            more,
        } = release;
        let tables = format!(
            "[appliance]\nsigners = 'allowed_signers'\nsettings = ['kubelet.config']\ntimeout = '{timeout}'\n\
             [bootstrap]\nprune = true\n\
             [nodes.appliance]\nrole = 'control-plane'\naddress = 'auto'\nschedulable = true\n\
             [charts.shop]\nsource = 'chart'\nvalues = {{ version = 'v{number}', start = '{start}' }}\n{more}",
        );
        let spec = spec(kubernetes, &tables)
            .replace(
                "name = \"lab\"",
                &format!("name = \"edge\"\nrelease = \"{number}\""),
            )
            .replace("binaries = {", "binaries = { kubebale = \"kubebale\",");
        self.maker.write("cluster.toml", spec);
        let script = format!(
            "kubebale init; kubebale fetch; kubebale build --public --out v{number}; kubebale sign v{number} --key release-key"
        );
        with_tools(&self.maker, &script).ok();
    }

    /// Packer bakes release 1 into the stopped host `image`.
    pub fn bake(&self) {
        run_packer(&self.hosts, &self.maker, "image", "-var result=v1");
        self.hosts.sh("image", WAIT_ONLINE).ok();
        self.hosts
            .sh("image", "test ! -e /var/lib/kubebale/firstboot; sync")
            .ok();
        self.hosts.control(&["stop", "image"]);
    }

    pub fn sh(&self, script: &str) -> Done {
        self.hosts.sh(CLONE, script)
    }

    #[track_caller]
    pub fn eventually(&self, script: &str) -> String {
        self.hosts.eventually(CLONE, script)
    }

    /// The application answers through its Service, in this version.
    #[track_caller]
    pub fn serves(&self, number: u8) {
        self.eventually(&format!(
            "service=$(kubectl --request-timeout 5s get service shop -o 'jsonpath={{.spec.clusterIP}}')
             test \"$(curl -sm 3 $service:8080/version)\" = v{number}"
        ));
    }

    /// Writes to etcd and to the application's volume, and gives all that no update may change.
    pub fn store_data(&self) -> String {
        self.eventually(
            "kubectl get secret kept || kubectl create secret generic kept --from-literal=order=42",
        );
        self.sh(
            "mkdir -p /var/lib/shop; head -c 30 /dev/urandom | base64 > /var/lib/shop/orders; sync",
        )
        .ok();
        self.data()
    }

    pub fn data(&self) -> String {
        self.eventually(
            "kubectl --request-timeout 5s get secret kept -o 'jsonpath={.metadata.uid} {.data}'
             cat /var/lib/shop/orders /etc/kubernetes/pki/ca.crt /etc/kubernetes/pki/sa.pub",
        )
    }

    /// The clone runs all of this release and nothing of another, is well, and has its data.
    #[track_caller]
    pub fn assert_runs(&self, number: u8, data: &str) {
        self.serves(number);
        let status: Json =
            serde_json::from_str(&self.eventually("kubebale status --json")).unwrap();
        assert_eq!(status["release"], number.to_string());
        let maps = self.sh("kubectl get configmaps -l app=shop -o name").ok();
        assert_eq!(maps, format!("configmap/shop-v{number}\n"));
        assert_eq!(self.data(), data);
    }

    /// Makes a release, and the delta that leads to it from release `old`.
    pub fn update(&self, old: u8, release: Release<'_>) {
        self.release(release);
        let new = release.number;
        let name = format!("v{new}.delta");
        self.maker
            .run(&format!("delta v{old} v{new} --out {name}"))
            .ok();
        let size = self.maker.path(&name).metadata().unwrap().len();
        eprintln!("the delta from {old} to {new} has {size} bytes");
    }

    /// Copies the delta that leads to this release into the inbox.
    pub fn deliver(&self, number: u8) {
        let name = format!("v{number}.delta");
        let copy = format!("cd {INBOX}; cat > .partial; sync; mv .partial {name}");
        self.hosts.pipe(CLONE, &copy, &self.maker.path(&name));
    }

    #[track_caller]
    pub fn receipt(&self, number: u8, outcome: &str) -> String {
        let read = format!("cat {INBOX}/v{number}.delta.receipt");
        let text = eventually(&read, 900, || self.sh(&read));
        eprintln!("{text}");
        let receipt: Json = serde_json::from_str(&text).unwrap();
        assert_eq!(receipt["outcome"], outcome);
        assert_eq!(receipt["release"], number.to_string());
        receipt["reason"].as_str().unwrap_or_default().to_owned()
    }

    pub fn cut_power(&self) {
        self.hosts.control(&["stop", CLONE]);
        self.hosts.control(&["start", CLONE]);
    }
}
