//! An earlier generation with the revocable users of a later one, so that going back revives nobody.

use anyhow::{Context, Result};

use crate::change::{Contract, HazardName, hazards};
use crate::model::{Manifest, ManifestEntry, layout};
use crate::node::generation::{Generation, Shipped};
use crate::pki::{Certificate, USER_CA_PREFIX};
use crate::sys::sha256;

type Content<'a> = dyn Fn(&ManifestEntry) -> Option<Vec<u8>> + 'a;

pub struct Kept {
    /// The changed manifest. It is no archive's, so `deploy` finds that the node lacks either build.
    pub manifest: Shipped,
    /// The text of [`layout::CLIENT_CA`].
    pub client_cas: String,
}

/// Gives `earlier` the revocable users of `later`. Returns `None` if `earlier` revives nobody as it is.
pub fn kept(
    earlier: &Generation,
    later: &Generation,
    content: &Content<'_>,
) -> Result<Option<Kept>> {
    let Some((earlier, later)) = earlier.node.as_ref().zip(later.node.as_ref()) else {
        return Ok(None);
    };
    let contract = |shipped: &Shipped| Contract::new(&shipped.manifest, content);
    let found = hazards(&contract(later), &contract(earlier));
    let has = |name| found.iter().any(|hazard| hazard.name == name);
    if !has(HazardName::RevivedUser) {
        return Ok(None);
    }
    let mut manifest = earlier.manifest.clone();
    let identities = manifest
        .identity
        .as_mut()
        .zip(later.manifest.identity.as_ref());
    let (identity, latest) = identities.context("a node's manifest has no identity")?;
    // With the later revision, the earlier build has the hazard `revived-user` from here too.
    identity.revision = latest.revision;
    identity.users = latest.users.clone();
    if has(HazardName::OtherCa) || has(HazardName::OtherCluster) {
        // The later build's users may be strangers to this cluster.
        identity.users.clear();
    }

    // The cluster's own CAs go back with the other files, since a step of a rotation may be what has failed.
    let mut client_cas = authorities(&earlier.manifest, content, false)?;
    if !identity.users.is_empty() {
        client_cas += &authorities(&later.manifest, content, true)?;
    }
    for file in manifest.files.iter_mut().filter(|file| is_client_cas(file)) {
        (file.size, file.sha256) = (client_cas.len() as u64, sha256(&client_cas));
    }
    if let Some(staged) = &mut manifest.staged {
        // A stage goes by its archive's hash, and this is no longer a stage of that archive.
        staged.shipped = sha256(&earlier.text);
    }
    let manifest = Shipped::try_from(serde_json::to_string_pretty(&manifest)? + "\n")?;
    Ok(Some(Kept {
        manifest,
        client_cas,
    }))
}

fn is_client_cas(file: &ManifestEntry) -> bool {
    file.path == layout::CLIENT_CA[1..]
}

/// Returns either the users' CAs among a manifest's client CAs, or the others.
fn authorities(manifest: &Manifest, content: &Content<'_>, of_users: bool) -> Result<String> {
    let bytes = manifest
        .files
        .iter()
        .find(|file| is_client_cas(file))
        .and_then(content);
    let all =
        bytes.and_then(|bytes| Certificate::all_from_pem(&String::from_utf8_lossy(&bytes)).ok());
    let all = all.with_context(|| {
        format!(
            "going back would trust a revoked user, since no good copy of {} is kept",
            layout::CLIENT_CA
        )
    })?;
    let chosen = all
        .iter()
        .filter(|ca| ca.subject.contains(USER_CA_PREFIX) == of_users);
    Ok(chosen.map(Certificate::to_pem).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use jiff::Timestamp;
    use serde_json::json;

    use super::super::switch_to;
    use super::*;
    use crate::change::Waiver;
    use crate::model::{Kind, Staged, Trust};
    use crate::node::root::Root;
    use crate::node::state::State;
    use crate::node::switch::{Begun, Switch};
    use crate::pki::{signing, stand_in};

    fn pem(cas: &[&str], users: &[&str]) -> String {
        let users = users.iter().map(|name| format!("{USER_CA_PREFIX}{name}"));
        let names = cas.iter().map(|name| (*name).to_owned()).chain(users);
        let start = Timestamp::UNIX_EPOCH;
        let pair = |name: String| signing::authority(&name, stand_in::key(&name), start, start);
        names.map(|name| pair(name).unwrap().chain_pem()).collect()
    }

    struct Build {
        manifest: Manifest,
        files: [String; 2],
    }

    /// A build of two files: the client CAs, and a setting that tells the revision.
    fn build(revision: u32, cas: &[&str], users: &[&str]) -> Build {
        let trust = |ids: &[&str]| Trust::new(ids.iter().map(|id| (*id).to_owned()).collect());
        let mut identity =
            json!({ "revision": revision, "trust": { "kubernetes": trust(cas) }, "users": {} });
        for user in users {
            identity["users"][user] = json!(trust(&[user]));
        }
        let mut manifest = Manifest::new(Kind::Node, "node-a".into(), Some("c"), "1.34.3".into());
        manifest.identity = serde_json::from_value(identity).unwrap();
        let files = [pem(cas, users), revision.to_string()];
        for (path, text) in [&layout::CLIENT_CA[1..], "etc/setting"].iter().zip(&files) {
            manifest.files.push(ManifestEntry {
                path: (*path).to_owned(),
                mode: "0644".into(),
                size: text.len() as u64,
                sha256: sha256(text),
            });
        }
        Build { manifest, files }
    }

    fn begin<'a>(root: &'a Root, build: &Build) -> Begun<'a> {
        let state = State::read(root, &Waiver::default()).unwrap();
        for text in &build.files {
            state.keep(&sha256(text), &mut text.as_bytes()).unwrap();
        }
        let target = Generation {
            image_sets: Default::default(),
            number: state.current().number + 1,
            base: None,
            node: Some(
                serde_json::to_string(&build.manifest)
                    .unwrap()
                    .try_into()
                    .unwrap(),
            ),
        };
        Switch::plan(root, state, target, &[])
            .unwrap()
            .begin()
            .unwrap()
    }

    /// Goes from `old` to `new` and back. Returns the client CAs then, and the hazards of each build from there.
    fn go_back(old: &Build, new: &Build, is_finished: bool) -> (String, [BTreeSet<HazardName>; 2]) {
        let folder = tempfile::tempdir().unwrap();
        let root = Root::at(folder.path()).unwrap();
        begin(&root, old).finish().unwrap();
        let begun = begin(&root, new);
        if is_finished {
            begun.finish().unwrap();
        }
        // The watcher starts again after an interruption at any point.
        drop(switch_to(&root, 1).unwrap().begin().unwrap());
        for _ in 0..2 {
            switch_to(&root, 1)
                .unwrap()
                .begin()
                .unwrap()
                .finish()
                .unwrap();
        }
        assert_eq!(root.text("etc/setting").as_ref(), Some(&old.files[1]));
        let installed = crate::node::installed(folder.path(), Timestamp::UNIX_EPOCH)
            .unwrap()
            .unwrap();
        assert_eq!(installed.generation, 1);
        assert!(!installed.is_unfinished);
        let node = installed.node.unwrap();
        assert_ne!(node.identity, "shipped");
        let text = root.text(layout::CLIENT_CA).unwrap();
        assert_eq!(node.contract.files[0].sha256, sha256(&text));
        let hazards_of = |build: &Build| {
            let found = hazards(&node.contract, &Contract::new(&build.manifest, &|_| None));
            found.iter().map(|hazard| hazard.name).collect()
        };
        (text, [old, new].map(hazards_of))
    }

    #[test]
    fn a_revoked_user_stays_so_and_the_earlier_build_keeps_its_hazard() {
        let mut old = build(1, &["k"], &["alice", "bob"]);
        old.manifest.staged = Some(Staged {
            shipped: "shipped".into(),
            deferred: [].into(),
        });
        for (cas, users) in [
            (&["k"][..], &["bob", "carol"][..]),
            (&["k"], &[]),
            (&["k", "next"], &["bob"]),
        ] {
            for is_finished in [true, false] {
                let (text, [of_old, of_new]) = go_back(&old, &build(2, cas, users), is_finished);
                assert_eq!(text, pem(&["k"], users));
                assert!(of_old.contains(&HazardName::RevivedUser));
                assert_eq!(of_new, [].into());
            }
        }
        let (text, _) = go_back(&old, &build(2, &["other"], &["stranger"]), true);
        assert_eq!(text, pem(&["k"], &[]));
    }

    #[test]
    fn a_change_that_revokes_nobody_is_undone_whole() {
        let old = build(2, &["k"], &["bob"]);
        // The second is an older build, from before alice was revoked and bob was added.
        for new in [
            build(3, &["k"], &["bob", "carol"]),
            build(1, &["k"], &["alice"]),
        ] {
            let (text, [of_old, _]) = go_back(&old, &new, true);
            assert_eq!((text, of_old), (old.files[0].clone(), [].into()));
        }
    }
}
