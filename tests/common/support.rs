//! Secrets in each place from which they can reach a log, and the search for them in a support bundle.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::{Project, Tree};

/// None has digits or a telling name beside it, so only knowing them can hide them.
pub const IN_SPEC: &str = "marked-in-the-spec";
pub const IN_FILE: &str = "marked in a file";
pub const IN_SECRET: &str = "marked & \"quoted\" in/a Secret";
pub const IN_CHART: &str = "marked-in-chart-values";
pub const MARKS: [&str; 4] = [IN_SPEC, IN_FILE, IN_SECRET, IN_CHART];

impl Project {
    /// Adds the marks to the spec. The Secret `marked` and the chart's ConfigMap `charted` have theirs as `word`.
    /// `template` gives the chart's: the real helm finds it as `.Values.w`.
    pub fn mark_secrets(&self, template: &str) -> &Self {
        let secret = super::json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "marked", "namespace": "default" },
            "stringData": { "word": IN_SECRET },
        });
        let map = format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: charted, namespace: default}}\ndata:\n  word: {template}\n"
        );
        self.write("marked.yaml", secret.to_string())
            .write("chart/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\n")
            .write("chart/templates/map.yaml", map)
            .append(&format!(
                "[kubelet.env]\nWORD = '{IN_SPEC}'\n[files.'/etc/marked']\ncontent = 'word = {IN_FILE}'\n\
                 [bootstrap.manifests]\nmarked = ['marked.yaml']\n[charts.app]\nsource = 'chart'\nvalues.w = '{IN_CHART}'"
            ))
    }
}

impl Tree {
    /// The files of a bundle whose paths hold `part`, joined.
    pub fn texts(&self, part: &str) -> String {
        let paths = self.0.keys().filter(|path| path.contains(part));
        paths.map(|path| self.text(path)).collect()
    }

    #[track_caller]
    pub fn assert_lacks(&self, secrets: &[&str]) {
        for secret in secrets {
            let mut encoded = BASE64_STANDARD_NO_PAD.encode(secret);
            encoded.pop();
            let quoted = format!("{secret:?}");
            for spelling in [
                secret,
                &*encoded,
                quoted.trim_matches('"'),
                &hex::encode(secret),
            ] {
                let holder = self
                    .0
                    .keys()
                    .find(|path| self.text(path).contains(spelling));
                assert_eq!(holder, None, "{secret} as {spelling}");
            }
        }
    }
}
