//! The secret file: one 256-bit root secret a line, in hexadecimal.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use zeroize::Zeroizing;

use crate::pki::derive;
use crate::pki::{RootId, RootSecret};

#[derive(Default)]
pub struct Secrets {
    /// The file's text as the user keeps it, comments included.
    text: Zeroizing<String>,
    roots: BTreeMap<RootId, RootSecret>,
    /// The id of the root on the last line.
    newest: Option<RootId>,
}

impl Secrets {
    pub fn parse(text: String) -> Result<Self> {
        let text = Zeroizing::new(text);
        let mut roots = BTreeMap::new();
        let mut newest = None;
        for (number, line) in (1_usize..).zip(text.lines()) {
            let digits = line.split('#').next().unwrap_or_default().trim();
            if digits.is_empty() {
                continue;
            }
            if ["<<<<<<<", "=======", ">>>>>>>"]
                .iter()
                .any(|mark| digits.starts_with(mark))
            {
                bail!(
                    "line {number} marks a merge conflict: delete the marks, and keep the lines of both sides"
                );
            }
            let Some(secret) = RootSecret::from_hex(digits) else {
                bail!(
                    "line {number} is not 64 hexadecimal digits: restore the file from its backup, or decrypt it first"
                );
            };
            roots.insert(newest.insert(derive::root_id(&secret)).clone(), secret);
        }
        Ok(Self {
            text,
            roots,
            newest,
        })
    }

    /// Makes a secret that has a root derived from `seed` for each of `ids`. It has no text, so it cannot be saved.
    pub fn stand_in<'a>(seed: &RootSecret, ids: impl Iterator<Item = &'a RootId>) -> Self {
        let root = |id: &RootId| {
            let label = derive::Label {
                purpose: "stand-in",
                name: &id.0,
                ..derive::Label::default()
            };
            let secret = RootSecret::from_bytes(derive::bytes(seed, label, 0));
            (id.clone(), secret)
        };
        Self {
            text: Zeroizing::default(),
            roots: ids.map(root).collect(),
            newest: None,
        }
    }

    pub fn add(&mut self, secret: RootSecret) -> RootId {
        let id = derive::root_id(&secret);
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text
            .push_str(&Zeroizing::new(hex::encode(secret.bytes())));
        self.text.push('\n');
        self.roots.insert(id.clone(), secret);
        self.newest = Some(id.clone());
        id
    }

    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = &RootId> {
        self.roots.keys()
    }

    pub fn newest(&self) -> Option<&RootId> {
        self.newest.as_ref()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn get(&self, id: &RootId) -> Result<&RootSecret> {
        self.roots.get(id).with_context(|| {
            let present: Vec<&str> = self.roots.keys().map(|id| id.0.as_str()).collect();
            format!(
                "the secret is not this cluster's: the lock needs the root {id}, and the secret holds [{}]. \
                 Restore the right secret, or name it with --secret-file",
                present.join(", ")
            )
        })
    }
}
