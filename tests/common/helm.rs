//! A shell script in helm's place. Its templates are plain YAML, in which `VALUES` and `RANDOM` are replaced.
//! A line that ends in `#if API` or `#unless API` depends on whether helm is told of that API.

use std::collections::BTreeSet;

use super::{Done, Project};

/// A repository serves the project's folder `served`. Without a Chart.yaml there, it has whichever name and version are asked for.
const MOCK: &str = r#"#!/bin/sh
set -e
here=$(dirname "$0")
echo "$* KUBECONFIG=$KUBECONFIG TOKEN=${HELM_KUBETOKEN-}" >> "$here/calls"
unpacked() {
  if [ -d "$1" ]; then echo "$1"; else mkdir -p "$1.d"; tar -xf "$1" -C "$1.d"; echo "$1.d"; fi
}
case $1 in
  version) cat "$here/version" ;;
  pull)
    served=$here/../served
    if [ ! -e "$served/Chart.yaml" ]; then
      served=$(mktemp -d "$here/chart.XXXXXX"); cp -r "$here/../served/." "$served"
      printf 'name: %s\nversion: %s\n' "$(basename "${7-$5}")" "${4#--version=}" > "$served/Chart.yaml"
    fi
    tar -cf "$3/chart.tgz" --sort=name --mtime=@0 -C "$served" . ;;
  show) cat "$(unpacked "$3")/Chart.yaml" ;;
  template)
    chart=$(unpacked "$3")
    values=$(for word; do case $word in */values-*) cat "$word" ;; esac; done | tr -dc 'a-zA-Z0-9-')
    if [ -e "$here/signal" ]; then kill -s "$(cat "$here/signal")" $PPID; exit 1; fi
    if [ -s "$chart/fail" ]; then cat "$chart/fail" >&2; exit 1; fi
    if [ -e "$chart/fail" ]; then echo "Error: cannot use $values" >&2; exit 1; fi
    told=$(for word; do case $word in --api-versions=*) echo "s|#if ${word#*=}\$||; \\|#unless ${word#*=}\$|d" ;; esac; done)
    [ ! -e "$here/deaf" ] || told=
    for file in "$chart"/templates/*; do
      printf '\n---\n'
      sed "s/VALUES/$values/; s/RANDOM/r$$/; s/HELM/$(cat "$here/version")/" "$file" | sed -e "$told" -e '/#if /d'
    done ;;
esac
"#;

impl Project {
    pub fn with_mock_helm(&self) -> &Self {
        self.write("mock/script", MOCK)
            .write("mock/version", "v4.0.0");
        // Copied by another process: a file that any thread has open for writing cannot be run.
        self.sh("install mock/script mock/helm").ok();
        self
    }

    /// The API versions that helm is told of when a chart is rendered for this project.
    pub fn apis_told_to_helm(&self) -> BTreeSet<String> {
        let spec = self.read("cluster.toml") + "\n[charts.app]\nsource = 'chart'\n";
        self.with_mock_helm()
            .write("cluster.toml", spec)
            .write("chart/Chart.yaml", "name: app\nversion: 1.0.0\n")
            .write("chart/templates/all.yaml", "")
            .run("init")
            .ok();
        self.fetch_charts("").ok();
        let calls = self.read("mock/calls");
        let words = calls.split_whitespace();
        let apis = words.filter_map(|word| word.strip_prefix("--api-versions="));
        apis.map(str::to_owned).collect()
    }

    pub fn fetch_charts(&self, flags: &str) -> Done {
        self.sh(&format!(
            "PATH=$PWD/mock:$PATH KUBECONFIG=/own/config HELM_KUBETOKEN=own kubebale fetch {flags}"
        ))
    }
}
