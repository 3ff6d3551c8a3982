use anyhow::Result;
use serde_json::{Value as Json, json};

use super::console::{Console, table};
use super::spec::{Spec, SpecArgs};
use crate::model::ImageRef;
use crate::pki::RootId;
use crate::spec::Audience;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let spec = Spec::load(&args.spec, Audience::Private, console)?;
    let locks = spec.locks(spec.project.read_lock()?, RootId::default());
    let context = spec.context(&locks);
    let in_use = spec.plan(&context).images();
    spec.judge(false)?;

    let mut rows: Vec<[String; 2]> = in_use
        .iter()
        .map(|image| [&image.names.upstream, &image.names.on_node].map(ToString::to_string))
        .collect();
    for (reference, platform) in spec
        .cluster
        .payload
        .references
        .iter()
        .flat_map(|reference| {
            spec.cluster
                .platforms()
                .into_iter()
                .map(move |platform| (reference, platform))
        })
    {
        let name = reference
            .expand(platform.arch, *spec.cluster.version)
            .parse::<ImageRef>()?
            .to_string();
        if !rows.iter().any(|[_, on_node]| *on_node == name) {
            rows.push([name.clone(), name]);
        }
    }
    let images: Json = rows
        .iter()
        .map(|[upstream, on_node]| json!({ "upstream": upstream, "name": on_node }))
        .collect();
    console.verdict(true, &table(rows), json!({ "images": images }))
}
