//! Finds each program: first in `--programs`, then among the payload's binaries, then in its images.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::job::{Layer, NeededVersion, Program, Source, Supply};
use crate::compile::payload::{Contents, Payloads, binary};
use crate::model::{Arch, ImageRef, Part};
use crate::spec::{Cluster, Image};

pub const SUPPLY: &str = "name a folder that holds the right one with `--programs DIR`, or add it to [payload] \
    and run `kubebale fetch`";

pub struct ProgramFinder<'a> {
    folders: &'a [PathBuf],
    cluster: &'a Cluster,
    /// The payload's contents, with those for this machine's architecture first.
    bases: Vec<(Arch, &'a Contents)>,
}

impl<'a> ProgramFinder<'a> {
    pub fn new(
        folders: &'a [PathBuf],
        cluster: &'a Cluster,
        payload: &'a Payloads,
    ) -> Result<Self> {
        for folder in folders {
            ensure!(
                folder.is_dir(),
                "--programs takes a folder, and {} is none",
                folder.display()
            );
        }
        let mut bases: Vec<_> = payload
            .all()
            .map(|(output, contents)| (output.arch(), contents))
            .collect();
        bases.sort_by_key(|(arch, _)| arch.to_string() != host_architecture());
        Ok(Self {
            folders,
            cluster,
            bases,
        })
    }

    pub fn cluster(&self) -> &'a Cluster {
        self.cluster
    }

    pub fn need(&self, program: Program, version: NeededVersion) -> Result<Supply> {
        let supply = self.find(program, version)?;
        supply.with_context(|| format!("there is no {program} {version} to run: {SUPPLY}"))
    }

    pub fn find(&self, program: Program, version: NeededVersion) -> Result<Option<Supply>> {
        Ok(self
            .source(program)?
            .map(|source| Supply { source, version }))
    }

    fn source(&self, program: Program) -> Result<Option<Source>> {
        let name = program.to_string();
        let mut given = self.folders.iter().map(|folder| folder.join(&name));
        if let Some(path) = given.find(|path| path.symlink_metadata().is_ok()) {
            return file(program, &path).map(Some);
        }
        for (arch, contents) in &self.bases {
            if let Some(path) = contents.binary(&name) {
                return file(program, path).map(Some);
            }
            if let Some(image) = self.image_of(program, contents) {
                ensure!(
                    arch.to_string() == host_architecture(),
                    "the image {image} is for the architecture {arch}, and this machine is {}: {SUPPLY}",
                    host_architecture()
                );
                let layers = contents
                    .layers(image, *arch)?
                    .iter()
                    .map(layer)
                    .collect::<Result<_>>()?;
                return Ok(Some(Source::Image(image.clone(), layers)));
            }
        }
        Ok(None)
    }

    /// Finds the image that nodes run the program from, or else any image of the program's name.
    fn image_of<'b>(&self, program: Program, contents: &'b Contents) -> Option<&'b String> {
        let image = match program {
            Program::Etcd => Some(Image::Etcd),
            Program::ApiServer => Some(Image::ApiServer),
            Program::ControllerManager => Some(Image::ControllerManager),
            Program::Scheduler => Some(Image::Scheduler),
            Program::KubeProxy => Some(Image::KubeProxy),
            Program::Containerd | Program::Kubelet => None,
        };
        let on_node = image.map(|image| {
            self.cluster
                .images
                .names(image)
                .on_node
                .stored()
                .to_string()
        });
        let ending = format!("/{program}");
        let is_named = |name: &&String| {
            name.parse::<ImageRef>()
                .is_ok_and(|image| image.repository().ends_with(&ending))
        };
        let exact = contents
            .images
            .iter()
            .find(|name| Some(*name) == on_node.as_ref());
        exact.or_else(|| contents.images.iter().find(is_named))
    }
}

fn file(program: Program, path: &Path) -> Result<Source> {
    check_architecture(program, path, &path.display().to_string())?;
    Ok(Source::File(path.canonicalize()?))
}

fn layer(part: &Part) -> Result<Layer> {
    let Part::File { path, offset, size } = part else {
        bail!("a layer without a file")
    };
    Ok(Layer {
        path: path.canonicalize()?,
        offset: *offset,
        size: *size,
    })
}

fn host_architecture() -> &'static str {
    binary::architecture_named(std::env::consts::ARCH)
}

pub fn check_architecture(program: Program, path: &Path, shown: &str) -> Result<()> {
    let built_for =
        binary::architecture_of(path).with_context(|| format!("cannot read {shown}: {SUPPLY}"))?;
    let built_for = built_for
        .with_context(|| format!("{shown} is not a compiled {program} for Linux: {SUPPLY}"))?;
    let host = host_architecture();
    ensure!(
        built_for == host,
        "{program} from {shown} is for the architecture {built_for}, and this machine is {host}: {SUPPLY}"
    );
    Ok(())
}
