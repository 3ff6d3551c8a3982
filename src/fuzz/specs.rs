//! The readers of a spec's folder. What one accepts goes on through the whole build.

use std::sync::LazyLock;

use serde_json::json;

use super::reader::{Reader, now, scratch, seeds, text};
use crate::bundle::Bundle;
use crate::compile::payload::Demand;
use crate::compile::{Findings, Loaded, Refusal, SpecOptions};
use crate::pack::Archive;
use crate::pack::tar::{END, file_header, padding};
use crate::pki::RootSecret;
use crate::spec::Audience;
use crate::store::{Lock, Secrets};
use crate::sys::sha256;

const MINIMAL: &str = "[cluster]\nname = \"a\"\nkubernetes = \"1.34.3\"\n[nodes.a]\nrole = \"control-plane\"\naddress = \"10.0.0.11\"\n";

/// The whole pipeline up to the first machine's archive, which comes back with the lock.
fn build(spec: &str, lock: Option<Lock>) -> Option<(Archive, Lock)> {
    let options = SpecOptions {
        path: scratch("cluster.toml", spec.as_bytes()),
        set: Vec::new(),
        now: now(),
    };
    let loaded = match Loaded::read(&options, Audience::Private) {
        Ok(loaded) => loaded,
        Err(error) => {
            return error
                .downcast_ref::<Refusal>()
                .and_then(|refusal| show(&refusal.findings));
        }
    };
    let mut secrets = Secrets::default();
    let root = secrets.add(RootSecret::from_hex(&"ab".repeat(32))?);
    let locks = match lock {
        Some(mut lock) => {
            lock.root.id = root;
            loaded.follow(lock)
        }
        None => loaded.first_lock(root),
    };
    let checked = match loaded.check(&locks, Demand::Local, |_| true) {
        Ok(checked) => checked,
        Err(refusal) => return show(&refusal.findings),
    };
    show::<()>(checked.warnings());
    let built = checked.issue(&secrets).ok()?;
    let (archive, outputs) = built.machine(&loaded.cluster.machines.first()?.name).ok()?;
    for output in &outputs {
        checked.public_archive(output).ok()?;
    }
    Some((archive, locks.current.clone()))
}

/// Showing a finding cuts its source's text, which must not panic either.
fn show<T>(findings: &Findings) -> Option<T> {
    findings.to_text(false);
    serde_json::to_value(findings).unwrap();
    None
}

pub fn sample() -> (Archive, Lock) {
    build(MINIMAL, None).unwrap()
}

pub static PACKED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut packed = Vec::new();
    sample()
        .0
        .write(&mut packed, &indicatif::ProgressBar::hidden())
        .unwrap();
    packed
});

pub fn sample_bundle() -> &'static Bundle {
    static BUNDLE: LazyLock<Bundle> =
        LazyLock::new(|| Bundle::read(&PACKED[..], &mut |_, _| Ok(())).unwrap());
    &BUNDLE
}

fn builds_with(more: &str, file: &[u8]) -> bool {
    scratch("file", file);
    build(&format!("{MINIMAL}{more}"), None).is_some()
}

pub const SPEC: Reader = Reader {
    name: "spec",
    seeds: || {
        let rules = include_str!("../../tests/cli/rules.txt")
            .lines()
            .filter_map(|line| line.splitn(3, ' ').nth(2));
        let mut all: Vec<Vec<u8>> = rules
            .map(|toml| format!("{MINIMAL}{}", toml.replace("; ", "\n")).into())
            .collect();
        for pattern in ["bundles/*/*.toml", "tests/cases/*.toml"] {
            let paths = glob::glob(&format!("{}/{pattern}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            all.extend(paths.flatten().map(|path| std::fs::read(path).unwrap()));
        }
        all
    },
    read: |bytes| build(&text(bytes), None).is_some(),
};

pub const LOCK: Reader = Reader {
    name: "lock",
    seeds: || vec![sample().1.to_text().unwrap().into_bytes()],
    read: |bytes| Lock::parse(&text(bytes)).is_ok_and(|lock| build(MINIMAL, Some(lock)).is_some()),
};

pub const SECRET: Reader = Reader {
    name: "secret",
    seeds: || vec![format!("# note\n{}\n", "ab".repeat(32)).into_bytes()],
    read: |bytes| Secrets::parse(text(bytes)).is_ok(),
};

/// Each key that names a file, with a file that it takes. `None` is a CA with its key.
const ATTACHMENTS: [(&str, Option<&str>); 10] = [
    (
        "[bootstrap.manifests]\na = 'file'",
        Some(
            "apiVersion: v1\nkind: Pod\nmetadata: &m {name: a}\nspec: {containers: [{image: a.example/b, args: [--image=a.example/c:1]}]}\n",
        ),
    ),
    (
        "[cloud]\nprovider = 'openstack'\nconfig = 'file'",
        Some(include_str!("../../bundles/openstack/cloud.conf")),
    ),
    (
        "[registries.'a.example']\nauth-file = 'file'",
        Some(r#"{"auths":{"https://a.example/v1":{"auth":"YTpi"}}}"#),
    ),
    (
        "[audit]\npolicy = 'file'",
        Some(
            "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, resources: [{group: '', resources: [secrets]}]}]",
        ),
    ),
    (
        "[audit]\nwebhook = 'file'",
        Some(
            "clusters: [{name: a, cluster: {server: 'https://a'}}]\ncontexts: [{name: a, context: {cluster: a}}]\ncurrent-context: a",
        ),
    ),
    (
        "[api-server]\nencryption-config = 'file'",
        Some(
            "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: a, secret: YWJjZGFiY2RhYmNkYWJjZA==}]}}]}]",
        ),
    ),
    (
        "[files.'/etc/a']\nsource = 'file'\nbase = true",
        Some("plain\r\n"),
    ),
    ("[pki.ca.kubernetes]\ncert = 'file'\nkey = 'file'", None),
    ("[pki.ca.kubernetes]\ncert = 'file'", None),
    (
        "[api-server.named-certs.a]\ncert = 'file'\nkey = 'file'",
        None,
    ),
];

/// The first byte chooses the key.
pub const ATTACHMENT: Reader = Reader {
    name: "attachment",
    seeds: || {
        let bundle = sample_bundle();
        let pair = ["ca.crt", "ca.key"]
            .map(|name| bundle.files[&format!("etc/kubernetes/pki/{name}")].clone())
            .concat();
        let files = ATTACHMENTS
            .iter()
            .map(|(_, file)| file.map_or(pair.clone(), Vec::from));
        files
            .zip(0_u8..)
            .map(|(file, choice)| [vec![choice], file].concat())
            .collect()
    },
    read: |bytes| {
        let Some((choice, file)) = bytes.split_first() else {
            return false;
        };
        builds_with(
            ATTACHMENTS[usize::from(*choice) % ATTACHMENTS.len()].0,
            file,
        )
    },
};

pub const TEMPLATE: Reader = Reader {
    name: "template",
    seeds: || {
        seeds(&[
            "apiVersion: v1\nkind: Pod\nmetadata: {name: {{ node.name | tojson }}}\nspec:\n  containers:\n\
            {% for own in control_plane %}{% if loop.first %}  - {name: a, image: {{ images.pause | tojson }}, args: [{{ (own.name ~ 'a' * 2) | shell_word }}]}\n\
            {% else %}{% set a = [1, 2] | join(',') %}{% endif %}{% endfor %}",
        ])
    },
    read: |bytes| builds_with("[static-pods.own]\nsource = 'file'", bytes),
};

pub const IMAGE_ARCHIVE: Reader = Reader {
    name: "image-archive",
    seeds: || {
        let layer = "layer".to_owned();
        let blob = |text: &String| (format!("blobs/sha256/{}", sha256(text)), text.clone());
        let named = |text: &String| json!({ "digest": format!("sha256:{}", sha256(text)), "size": text.len() });
        let rootfs = json!({ "diff_ids": [named(&layer)["digest"]] });
        let config =
            json!({ "architecture": "amd64", "os": "linux", "rootfs": rootfs }).to_string();
        let manifest = json!({ "config": named(&config), "layers": [named(&layer)] }).to_string();
        let mut image = named(&manifest);
        image["annotations"] = json!({ "io.containerd.image.name": "a.example/b:1" });
        let record = json!([{ "Config": blob(&config).0, "RepoTags": ["a.example/b:1"], "Layers": [blob(&layer).0] }]);
        let index = (
            "index.json".to_owned(),
            json!({ "manifests": [image] }).to_string(),
        );
        vec![
            tar(&[
                blob(&layer),
                blob(&config),
                ("manifest.json".into(), record.to_string()),
            ]),
            tar(&[
                blob(&layer),
                blob(&config),
                blob(&manifest),
                index,
                ("oci-layout".into(), "{}".into()),
            ]),
        ]
    },
    read: |bytes| builds_with("[payload.images]\na = 'file'", bytes),
};

fn tar(files: &[(String, String)]) -> Vec<u8> {
    let mut archive = Vec::new();
    for (name, text) in files {
        let size = text.len() as u64;
        archive.extend(
            [
                &file_header(name, 0o644, size),
                text.as_bytes(),
                padding(size),
            ]
            .concat(),
        );
    }
    [archive, END.into()].concat()
}

pub const KUBEADM: Reader = Reader {
    name: "kubeadm",
    seeds: || {
        let config = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: 10.0.0.11, bindPort: 6443}\n\
        nodeRegistration: {name: a, taints: [{key: a, effect: NoSchedule}], kubeletExtraArgs: [{name: v, value: \"2\"}]}\n---\n\
        apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\nimageRepository: a.example/b\n\
        controlPlaneEndpoint: \"a.example:1\"\nnetworking: {podSubnet: 10.244.0.0/16, dnsDomain: a}\netcd: {local: {dataDir: /a, imageTag: 3.5.16-0}}\n\
        apiServer: {certSANs: [a], extraArgs: [{name: encryption-provider-config, value: /a/b}], extraEnvs: [{name: A, value: b}],\n  \
        extraVolumes: [{name: a, hostPath: /a, mountPath: /a, readOnly: true}]}\n---\n\
        apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 9\nevictionHard: {a: b}\n";
        let older = config
            .replace("v1beta4", "v1beta3")
            .replace("Args: [{name: v, value: \"2\"}]", "Args: {v: \"2\"}");
        seeds(&[config, &older])
    },
    read: |bytes| {
        let adoption =
            crate::adopt::translate(&text(bytes), &crate::adopt::Known::default(), &|_| true);
        adoption.map(|adoption| build(&adoption.spec, None)).is_ok()
    },
};
