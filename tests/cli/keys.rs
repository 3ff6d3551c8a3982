//! Each key of the spec is set to a sample value, and must have the effect that keys.txt names.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use regex::Regex;

use crate::common::payload::{containerd_release, images, plugins_release};
use crate::common::*;

struct Line {
    sample: &'static str,
    effect: &'static str,
    context: &'static str,
}

fn lines() -> Vec<Line> {
    let parse = |line: &'static str| {
        let (sample, rest) = line.split_once(" => ").expect(line);
        let (effect, context) = rest.split_once(" | ").unwrap_or((rest, ""));
        Line {
            sample,
            effect,
            context,
        }
    };
    include_str!("keys.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(parse)
        .collect()
}

/// The files that samples name.
fn fixtures() -> Project {
    let project = Project::empty();
    let mut catalog: Json =
        serde_json::from_str(include_str!("../../schema/catalog/1.34.json")).unwrap();
    catalog["minor"] = json!(40);
    catalog["images"]["etcd"] = json!("3.6.99-0");
    let key = json!({ "name": "own-key", "secret": format!("{}=", "A".repeat(43)) });
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{ "resources": ["secrets"], "providers": [{ "aescbc": { "keys": [key] } }] }],
    });
    project
        .certificate("ca", &[], 2999)
        .certificate("leaf", &["a.example.org", "b.example.org"], 2999)
        .write("minimal.toml", MINIMAL)
        .write("layer.toml", "api-server.args.event-ttl = '3h'")
        .write("catalog.json", catalog.to_string())
        .write("encryption.yaml", encryption.to_string())
        .write("cloud.conf", include_str!("../../bundles/openstack/cloud.conf"))
        .write("auth.json", r#"{"auths": {"r.example": {"auth": "dTpw"}}}"#)
        .write("objects.json", r#"[{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}}]"#)
        .write("signers", format!("me ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAA{}", "A".repeat(40)))
        .write("tool", "#!/bin/sh\n")
        .write("containerd-2.2.1.tar.gz", containerd_release("amd64"))
        .write("plugins.tgz", plugins_release("amd64"))
        .write("app.tar", images("amd64", &["example.com/app:1"]))
        .write(
            "pod.yaml",
            "apiVersion: v1\nkind: Pod\nmetadata: {name: own}\n\
             spec: {containers: [{name: a, image: 'example.com/app:1'}]}",
        )
        .write(
            "policy.yaml",
            "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [own-user]}]",
        )
        .write(
            "webhook.conf",
            "clusters: [{name: c, cluster: {server: 'https://audit.example'}}]\n\
             contexts: [{name: x, context: {cluster: c}}]\ncurrent-context: x",
        );
    project
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

struct Build {
    project: Project,
    done: Done,
}

impl Build {
    fn new(fixtures: &Project, context: &str, sample: &str) -> Self {
        let project = fixtures.copy();
        let context = format!("imports = 'minimal.toml'\n{}", context.replace("; ", "\n"));
        let spec = if sample.starts_with("imports =") {
            sample.to_owned()
        } else {
            format!("imports = 'context.toml'\n{sample}")
        };
        let done = project
            .write("context.toml", context)
            .write("cluster.toml", spec)
            .run("build --init --at 2026-01-01");
        Self { project, done }
    }

    fn text_at(&self, place: &str) -> String {
        if place == "inspect" {
            return self.project.run("inspect result --json").ok();
        }
        let (output, path_end) = match place.split_once(':') {
            None => ("node-cp-1", place),
            Some(("base", path_end)) => ("base-control-plane-amd64", path_end),
            Some(named) => named,
        };
        let tree = self.project.output(output);
        let paths = tree.0.keys().filter(|path| path.ends_with(path_end));
        paths
            .map(|path| format!("mode {:04o} {} ", tree.mode(path), tree.text(path)))
            .collect()
    }

    fn shows(&self, effect: &str) -> bool {
        let [place, verb, text] = effect.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{effect:?} is no effect");
        };
        let text = match text.strip_prefix('@') {
            Some(file) => words(&self.project.read(file)),
            None => text.to_owned(),
        };
        let is_there = || words(&self.text_at(place)).contains(&text);
        match (place, verb) {
            ("refused", "with") => self.done.code == Some(1) && self.done.err.contains(&text),
            (_, "has") => self.done.passed() && is_there(),
            (_, "lacks") => self.done.passed() && !is_there(),
            _ => panic!("{effect:?} is no effect"),
        }
    }
}

fn fault(line: &Line, with: &Build, without: &Build) -> Option<String> {
    let Line { sample, effect, .. } = line;
    if !with.shows(effect) {
        Some(format!("{sample}: not so: {effect}\n{}", with.done.err))
    } else if without.shows(effect) {
        Some(format!("{sample}: so without it too: {effect}"))
    } else if effect.contains(" lacks ") && !without.done.passed() {
        Some(format!(
            "{sample}: its context must build\n{}",
            without.done.err
        ))
    } else {
        None
    }
}

#[test]
fn each_sample_has_its_effect() {
    let fixtures = fixtures();
    let lines = lines();
    let contexts: BTreeSet<&str> = lines.iter().map(|line| line.context).collect();
    let without: BTreeMap<&str, Build> = contexts
        .into_par_iter()
        .map(|context| (context, Build::new(&fixtures, context, "")))
        .collect();
    let try_line = |line: &Line| {
        let with = Build::new(&fixtures, line.context, line.sample);
        fault(line, &with, &without[line.context])
    };
    let faults: Vec<String> = lines.par_iter().filter_map(try_line).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The dotted keys below a schema that hold a value, with `NAME` for a name that the user chooses.
fn keys_below(schema: &Json) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for (name, child) in schema["properties"].as_object().into_iter().flatten() {
        let below = keys_below(child);
        if below.is_empty() {
            keys.insert(name.clone());
        }
        keys.extend(below.iter().map(|key| format!("{name}.{key}")));
    }
    if let Some(entry) = schema.get("additionalProperties") {
        keys.extend(keys_below(entry).iter().map(|key| format!("NAME.{key}")));
    }
    for choice in schema["anyOf"].as_array().into_iter().flatten() {
        keys.extend(keys_below(choice));
    }
    keys
}

#[test]
fn every_key_has_a_sample() {
    let keys = keys_below(&Project::empty().run("schema").json());
    assert!(
        keys.contains("api-server.volumes.NAME.host-path"),
        "{keys:?}"
    );
    let lines = lines();
    let has_sample = |key: &str| {
        let pattern = regex::escape(key).replace("NAME", r#"(?:"[^"]+"|[a-z0-9-]+)"#);
        let start = Regex::new(&format!("^{pattern}[. ]")).unwrap();
        lines.iter().any(|line| start.is_match(line.sample))
    };
    // An overlay repeats other tables, whose keys are tried there.
    let is_repeat = |key: &str| {
        let inner = key.strip_prefix("overlays.NAME.");
        inner.is_some_and(|inner| keys.contains(inner))
    };
    let missing: Vec<&String> = keys
        .iter()
        .filter(|key| !is_repeat(key) && !has_sample(key))
        .collect();
    assert!(
        missing.is_empty(),
        "add a line to tests/cli/keys.txt for {missing:?}"
    );
}
