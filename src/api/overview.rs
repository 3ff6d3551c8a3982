//! What a support bundle asks of the API server.

use anyhow::Result;
use serde_json::Value as Json;
use ureq::http::Method;

use super::{Client, JSON, TIMEOUT};
use crate::format::yaml;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
const MOST_ROWS: usize = 5000;

impl Client {
    /// Lists every Secret except Helm's records of its releases, which are large and compressed.
    pub fn secrets(&self) -> Result<Vec<Json>> {
        let selector = "type!=helm.sh/release.v1";
        self.list_as(JSON, "/api/v1/secrets", selector, |it| Some(it.clone()))
    }

    /// Returns the columns of `kubectl get -A -o wide`, separated by tabs. They hold no object's spec or data.
    pub fn table(&self, path: &str) -> Result<String> {
        let path = format!("{path}?limit={MOST_ROWS}");
        let answer = self.exchange(Method::GET, &path, ("accept", TABLE), Vec::new(), TIMEOUT);
        let table = answer?.json()?;
        let cell = |cell: &Json| match cell {
            Json::String(text) => text.clone(),
            Json::Null => "-".to_owned(),
            other => other.to_string(),
        };
        let mut text = "Namespace".to_owned();
        for column in yaml::items(&table["columnDefinitions"]) {
            text += &format!("\t{}", cell(&column["name"]));
        }
        for row in yaml::items(&table["rows"]) {
            text += &format!("\n{}", cell(&row["object"]["metadata"]["namespace"]));
            text.extend(
                yaml::items(&row["cells"])
                    .iter()
                    .map(|it| format!("\t{}", cell(it))),
            );
        }
        Ok(text + "\n")
    }
}
