//! Which registries a result's nodes ask in place of an image's own.

use anyhow::{Context, Result, ensure};

use crate::bundle::Bundle;
use crate::bundle::result::{ResultFolder, locate};
use crate::model::{INDEX, Mirrors, below, layout};
use crate::pki::seal::{Identities, Locked};

/// An earlier release's index does not list the mirrors, but each of its machines has them in containerd's files.
/// Returns `None` if they are needed from there and no machine's archive can be opened.
pub fn read(result: &ResultFolder, identities: &Identities) -> Result<Option<Mirrors>> {
    if let Some(mirrors) = &result.index.mirrors {
        return Ok(Some(mirrors.clone()));
    }
    for listing in result.index.outputs.values().filter(|it| it.base.is_some()) {
        let path = locate(&result.path, &listing.file);
        match Bundle::open_with(&path, identities) {
            Err(error) if error.is::<Locked>() => {}
            opened => {
                let bundle = opened?;
                ensure!(
                    bundle.sha256 == listing.sha256,
                    "{} has another hash than {INDEX} lists: copy or build it again",
                    path.display()
                );
                return in_files(&bundle).map(Some);
            }
        }
    }
    Ok(None)
}

fn in_files(machine: &Bundle) -> Result<Mirrors> {
    let mut mirrors = Mirrors::new();
    for (path, bytes) in &machine.files {
        let path = format!("/{path}");
        let folder = below(&path, layout::REGISTRY_HOSTS);
        let Some(upstream) =
            folder.and_then(|it| it.strip_prefix('/')?.strip_suffix("/hosts.toml"))
        else {
            continue;
        };
        // The parser's message could quote a login.
        let settings = toml::from_slice::<toml::Table>(bytes).ok();
        let settings = settings
            .with_context(|| format!("{path} in {} is not TOML", machine.manifest.output))?;
        let hosts = settings.get("host").and_then(toml::Value::as_table);
        for url in hosts.into_iter().flat_map(toml::Table::keys) {
            if let Some((host, path)) = url
                .strip_prefix("https://")
                .and_then(|it| it.split_once("/v2"))
            {
                mirrors
                    .entry(upstream.to_owned())
                    .or_default()
                    .insert(format!("{host}{path}"));
            }
        }
    }
    Ok(mirrors)
}
