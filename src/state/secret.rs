//! The secret file: one 256-bit root secret a line, in hexadecimal.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use zeroize::Zeroizing;

use crate::issue::derive;

/// The public name of a root secret.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(transparent)]
pub struct RootId(pub String);

impl std::fmt::Display for RootId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

/// It has no `Debug` or `Display`, so that it cannot reach a message.
pub struct RootSecret(Zeroizing<[u8; 32]>);

impl RootSecret {
    pub fn random() -> Result<Self> {
        let mut bytes = Zeroizing::new([0; 32]);
        getrandom::fill(bytes.as_mut())
            .map_err(|error| anyhow::anyhow!("the system gave no random bytes: {error}"))?;
        Ok(Self(bytes))
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn id(&self) -> RootId {
        derive::root_id(self)
    }
}

#[derive(Default)]
pub struct Secrets {
    /// As the user keeps it, comments included.
    text: Zeroizing<String>,
    roots: BTreeMap<RootId, RootSecret>,
}

impl Secrets {
    pub fn parse(text: String) -> Result<Self> {
        let text = Zeroizing::new(text);
        let mut roots = BTreeMap::new();
        for (number, line) in (1_usize..).zip(text.lines()) {
            let digits = line.split('#').next().unwrap_or_default().trim();
            let mut bytes = Zeroizing::new([0; 32]);
            if digits.is_empty() {
                continue;
            } else if hex::decode_to_slice(digits, bytes.as_mut()).is_err() {
                bail!(
                    "line {number} is not 64 hexadecimal digits: restore the file from its backup, or decrypt it first"
                );
            }
            let secret = RootSecret(bytes);
            roots.insert(secret.id(), secret);
        }
        Ok(Self { text, roots })
    }

    pub fn add(&mut self, secret: RootSecret) -> RootId {
        let id = secret.id();
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text
            .push_str(&Zeroizing::new(hex::encode(secret.bytes())));
        self.text.push('\n');
        self.roots.insert(id.clone(), secret);
        id
    }

    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn get(&self, id: &RootId) -> Result<&RootSecret> {
        self.roots.get(id).with_context(|| {
            let held: Vec<&str> = self.roots.keys().map(|id| id.0.as_str()).collect();
            format!(
                "the secret is not this cluster's: the lock needs the root {id}, and the secret holds [{}]. \
                 Restore the right secret, or name it with --secret-file",
                held.join(", ")
            )
        })
    }
}
