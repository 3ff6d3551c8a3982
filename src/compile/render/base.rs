//! Renders the files of a base.

use std::sync::Arc;

use anyhow::Result;

use crate::compile::plan::{BasePlan, Public};
use crate::model::FileTree;

/// Adds the base's files to `payload`, which holds the programs and images.
pub fn base(plan: &BasePlan<'_>, payload: FileTree) -> Result<FileTree> {
    let mut tree = payload;
    for (path, file) in plan.generated.iter().chain(&plan.user_files) {
        let bytes: Arc<[u8]> = match &file.content {
            Public::Bytes(bytes) => bytes.clone(),
            Public::Template(template, variables) => template.render(variables)?.into(),
            Public::Toml(table) => toml::to_string(table)?.as_bytes().into(),
        };
        tree.put(path, file.mode, bytes);
    }
    tree.0.extend(plan.baked.0.clone());
    Ok(tree)
}
