//! `inspect`: lists names, sizes and dates, and never shows a file's content.

use std::path::Path;

use serde::{Serialize, Serializer};

use super::graph;
use super::inspected::{InspectedOutput, describe};
use super::integrity::examine;
use crate::pki::seal::Identities;

#[derive(Serialize)]
pub struct Inspection {
    #[serde(serialize_with = "by_name")]
    pub outputs: Vec<InspectedOutput>,
    pub faults: Vec<String>,
    /// The archives that no identity opens, and that `outputs` therefore lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sealed: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<String>,
}

/// `path` is an output folder, or one archive.
pub fn inspect(path: &Path, identities: &Identities, with_graph: bool) -> Inspection {
    let mut outputs = Vec::new();
    let examined = examine(path, identities, &mut |bundle| {
        outputs.push(describe(bundle))
    });
    Inspection {
        graph: with_graph.then(|| graph::draw(&outputs)),
        outputs,
        faults: examined.messages(),
        sealed: examined.sealed,
    }
}

fn by_name<S: Serializer>(outputs: &[InspectedOutput], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(outputs.iter().map(|output| (&output.name, output)))
}
