//! Renders the secret outputs: the files of a node or a pool, and those of the administrators.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::static_pod;
use crate::compile::issue::Issuer;
use crate::compile::plan::{Content, Files, MachinePlan};
use crate::format::{Template, YamlCache, yaml};
use crate::model::{Component, FileTree, layout};

pub fn machine(
    plan: &MachinePlan<'_>,
    issuer: &mut Issuer<'_>,
    cache: &YamlCache,
) -> Result<FileTree> {
    let mut tree = files(&plan.files, issuer)?;
    let mut generated = FileTree::default();
    for (&component, process) in &plan.processes {
        if let Some(name) = component.pod() {
            let pod = static_pod::pod(plan, component, process, &tree, issuer.keyring)?;
            generated.put(
                layout::static_pod(name),
                0o600,
                yaml::write(&[pod])?.as_bytes(),
            );
        }
    }
    generated.put(
        layout::KUBELET_CONFIG,
        0o600,
        cache.write(plan.kubelet_config.to_json())?.as_bytes(),
    );
    generated.put(layout::KUBELET_DROP_IN, 0o600, kubelet_drop_in(plan)?);
    // A planned file at one of these paths is the user's, who has waived `file-collision`.
    generated.0.append(&mut tree.0);
    Ok(generated)
}

pub fn admin(planned: &Files, issuer: &mut Issuer<'_>) -> Result<FileTree> {
    files(planned, issuer)
}

fn files(planned: &Files, issuer: &mut Issuer<'_>) -> Result<FileTree> {
    let mut tree = FileTree::default();
    for (path, file) in planned {
        match &file.content {
            Content::Bytes(bytes) => tree.put(path, file.mode, bytes.clone()),
            Content::Key(key) => tree.put(path, file.mode, issuer.issue(key)?),
            Content::Template(template, variables) => {
                tree.put(path, file.mode, template.render(variables)?)
            }
            Content::UserTemplate(template, variables) => {
                let text = template.render(variables).map_err(anyhow::Error::msg)?;
                tree.put(path, file.mode, text.into_bytes())
            }
            Content::Withheld if issuer.keyring.is_for_review => tree.put(path, file.mode, []),
            Content::Withheld => anyhow::bail!("{path} comes from a file that was not read"),
            Content::Toml(table) => tree.put(path, file.mode, toml::to_string(table)?.as_bytes()),
            Content::Document(document) => tree.put(
                path,
                file.mode,
                yaml::write(&[document.to_json()])?.as_bytes(),
            ),
            Content::Objects(objects, fills) => {
                let mut objects = Json::from(objects.clone());
                for fill in fills {
                    let bytes = issuer.issue(&fill.key)?;
                    let text = if fill.base64 {
                        BASE64_STANDARD.encode(bytes)
                    } else {
                        String::from_utf8(bytes)?
                    };
                    let (parent, field) = fill
                        .pointer
                        .rsplit_once('/')
                        .context("a key without a place")?;
                    let parent = objects.pointer_mut(parent).and_then(Json::as_object_mut);
                    let parent =
                        parent.with_context(|| format!("{path} has no place {}", fill.pointer))?;
                    parent.insert(field.replace("~1", "/"), text.into());
                }
                tree.put(
                    path,
                    file.mode,
                    yaml::write(yaml::items(&objects))?.as_bytes(),
                );
            }
        }
    }
    Ok(tree)
}

fn kubelet_drop_in(plan: &MachinePlan<'_>) -> Result<Vec<u8>> {
    let kubelet = plan
        .get(Component::Kubelet)
        .context("a machine without a kubelet")?;
    Template(include_str!("10-kubebale.conf")).render(&json!({
        "program": format!("{}/kubelet", plan.context.cluster.host.bin_dir),
        "arguments": kubelet.arguments(),
        "environment": kubelet.env.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
        "settings": plan.kubelet_unit,
    }))
}
