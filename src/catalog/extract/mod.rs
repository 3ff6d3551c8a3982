//! Makes a catalog from a release's binaries.

pub mod elf;
mod fields;
mod flags;
mod gates;
mod map_keys;
mod program;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use super::{Catalog, DefaultImages};
use program::{API_SERVER, KUBE_PROXY, KUBELET, PROGRAMS, Release};
pub use text::to_text;

pub fn extract(folder: &Path) -> Result<Catalog> {
    let release = Release::new(folder)?;
    let (minor, patch) = version(&release, API_SERVER)?;
    let mut catalog = Catalog {
        format: Catalog::FORMAT,
        minor,
        verified: true,
        ..Catalog::default()
    };
    let mut helps = BTreeMap::new();
    for program in PROGRAMS {
        let (program_minor, _) = version(&release, program)?;
        ensure!(
            program_minor == minor,
            "{program} is of 1.{program_minor} and {API_SERVER} of 1.{minor}: use the binaries of one release"
        );
        let help = release.run(program, &["--help"])?;
        catalog
            .flags
            .insert(program.into(), flags::read(&release, program, &help)?);
        if program == API_SERVER {
            catalog.admission_plugins = admission_plugins(&help)?;
        }
        helps.insert(program, help);
    }
    catalog.gates = gates::read(&release, &helps, minor)?;
    catalog.kubelet_fields = fields::read(&release.path(KUBELET), "staticPodPath")?;
    catalog.kube_proxy_fields = fields::read(&release.path(KUBE_PROXY), "bindAddressHardFail")?;
    if release.path("kubeadm").exists() {
        catalog.images = Some(images(&release, &format!("v1.{minor}.{patch}"))?);
    }
    Ok(catalog)
}

fn version(release: &Release, program: &str) -> Result<(u16, u16)> {
    let output = release.run(program, &["--version"])?;
    let found = Regex::new(r"Kubernetes v1\.([0-9]{1,4})\.([0-9]{1,4})")?.captures(&output);
    let (_, [minor, patch]) = found
        .with_context(|| format!("{program} --version names no Kubernetes release"))?
        .extract();
    Ok((minor.parse()?, patch.parse()?))
}

fn admission_plugins(help: &str) -> Result<BTreeSet<String>> {
    let found = Regex::new(r"list of admission plugins: ([A-Za-z0-9,\s]+)\.")?.captures(help);
    let (_, [names]) = found
        .context("kube-apiserver --help lists no admission plugins")?
        .extract();
    Ok(names.split(',').map(|name| name.trim().into()).collect())
}

fn images(release: &Release, version: &str) -> Result<DefaultImages> {
    // Without an exact version, kubeadm would ask the internet for the latest.
    let output = release.run(
        "kubeadm",
        &["config", "images", "list", "--kubernetes-version", version],
    )?;
    let tag = |name: &str| {
        let found = output
            .lines()
            .find_map(|line| line.split_once(&format!("/{name}:")));
        found
            .map(|(_, tag)| tag.to_owned())
            .with_context(|| format!("kubeadm lists no {name} image"))
    };
    Ok(DefaultImages {
        etcd: tag("etcd")?,
        pause: tag("pause")?,
        coredns: tag("coredns")?,
    })
}
