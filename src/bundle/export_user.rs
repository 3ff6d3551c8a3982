//! `export --user`: takes one user's kubeconfig out of the admin archive, which holds everyone's.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::Bundle;
use super::result::{open_listed, read_index};
use super::validity::{Credential, Validity};
use crate::model::limits;
use crate::pki::seal::Identities;
use crate::store::gitignore;
use crate::sys::{disk, staging};

pub struct UserExport<'a> {
    pub result: &'a Path,
    pub name: &'a str,
    pub out: Option<&'a Path>,
    pub identities: Identities,
    /// The time decides only whether the export is refused, and changes no byte of it.
    pub now: Timestamp,
}

#[derive(Serialize)]
pub struct ExportedUser {
    pub user: String,
    pub expires: Option<Timestamp>,
    #[serde(flatten)]
    pub delivery: UserDelivery,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum UserDelivery {
    Kubeconfig(String),
    /// The path of the file that was written.
    File(String),
}

pub fn export_user(options: &UserExport<'_>) -> Result<ExportedUser> {
    let UserExport {
        result, name, now, ..
    } = *options;
    let folder = result.display();
    let index = read_index(result)?;
    let listing = index.outputs.get("admin").with_context(|| {
        format!("{folder} has no admin archive, which holds the users: build without --public and --only")
    })?;
    let admin = open_listed(result, listing, &options.identities)?;
    let path = format!("users/{name}.conf");
    let Some(bytes) = admin.files.get(&path) else {
        bail!("{folder} holds no user {name:?}: {}", advice(&admin));
    };
    let credentials = Credential::shown_from(&admin, &path);
    if let Some(fault) = credentials
        .iter()
        .flat_map(|credential| credential.faults(now, now))
        .next()
    {
        bail!(
            "the API server would refuse this kubeconfig. {}",
            fault.message
        );
    }
    let kubeconfig =
        String::from_utf8(bytes.clone()).with_context(|| format!("{path} is no text"))?;
    let delivery = match options.out {
        Some(out) => {
            write(out, &kubeconfig).with_context(|| format!("cannot write {}", out.display()))?;
            UserDelivery::File(out.display().to_string())
        }
        None => UserDelivery::Kubeconfig(kubeconfig),
    };
    Ok(ExportedUser {
        user: name.to_owned(),
        expires: Validity::of(&credentials).expires,
        delivery,
    })
}

fn advice(admin: &Bundle) -> String {
    const ADD: &str =
        "one who is new or was revoked needs a table in the spec's `[users]`, and a build";
    let paths = admin.files.keys();
    let names = paths.filter_map(|path| path.strip_prefix("users/")?.strip_suffix(".conf"));
    let known = Vec::from_iter(names.take(20).map(|name| format!("{name:?}")));
    if known.is_empty() {
        ADD.to_owned()
    } else {
        format!("name one such as {}; {ADD}", known.join(", "))
    }
}

/// Replaces only an earlier export for the same user and cluster, and so never a kubeconfig with other contexts.
fn write(out: &Path, kubeconfig: &str) -> Result<()> {
    if staging::start_of_earlier(out)?.is_some() {
        let earlier = disk::read(out, limits::FILE_BYTES)?;
        ensure!(
            without_keys(&String::from_utf8_lossy(&earlier)).eq(without_keys(kubeconfig)),
            "it is no earlier export for this user, and would be lost: name another file"
        );
    }
    gitignore::ignore_file(out)?;
    disk::write_atomic(out, kubeconfig.as_bytes(), 0o600)
}

fn without_keys(kubeconfig: &str) -> impl Iterator<Item = &str> {
    let lines = kubeconfig.lines();
    lines.map(|line| line.split_once("-data: ").map_or(line, |(field, _)| field))
}
