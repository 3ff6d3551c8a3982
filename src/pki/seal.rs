//! Encryption with age: the recipients that a file is sealed to, and the identities that open it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use age::armor::ArmoredReader;
use age::{DecryptError, Decryptor, Encryptor};
use anyhow::{Context, Result, bail, ensure};
use zeroize::Zeroizing;

use crate::model::limits;
use crate::report::Invalid;
use crate::sys::disk;

/// The ending of a sealed copy's name.
pub const ENDING: &str = ".age";
/// These are the kinds of SSH host key that age takes.
const HOST_KEYS: [&str; 2] = ["etc/ssh/ssh_host_ed25519_key", "etc/ssh/ssh_host_rsa_key"];
const BEGINNINGS: [&[u8]; 2] = [
    b"age-encryption.org/",
    b"-----BEGIN AGE ENCRYPTED FILE-----",
];

#[derive(Clone)]
#[expect(
    deprecated,
    reason = "no SSH host key is post-quantum, and few age keys are"
)]
pub enum Recipient {
    PostQuantum(Box<age::pq::Recipient>),
    Age(age::x25519::Recipient),
    Ssh(age::ssh::Recipient),
}

impl std::str::FromStr for Recipient {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let words: Vec<&str> = text.split_whitespace().collect();
        // A line of known_hosts or of ssh-keyscan starts with the host, and a .pub file ends with a comment.
        let ssh = words
            .windows(2)
            .find_map(|pair| pair.join(" ").parse().ok());
        let plain = text.trim().to_lowercase();
        let post_quantum = || plain.parse().ok().map(Box::new).map(Self::PostQuantum);
        let native = || plain.parse().ok().map(Self::Age).or_else(post_quantum);
        // The error does not repeat the text, which may be a private key.
        ssh.map(Self::Ssh).or_else(native).ok_or_else(|| {
            Invalid::new(
                "this is no public key that age takes",
                "give one that starts with `age1`, `ssh-ed25519` or `ssh-rsa`, as in a host's /etc/ssh/ssh_host_ed25519_key.pub",
            )
        })
    }
}

impl std::fmt::Display for Recipient {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::PostQuantum(recipient) => recipient.fmt(out),
            Self::Age(recipient) => recipient.fmt(out),
            Self::Ssh(recipient) => recipient.fmt(out),
        }
    }
}

/// Copies `input` to `out`, sealed to each of the recipients. Without recipients, the copy is plain.
pub fn copy(input: &mut dyn Read, mut out: impl Write, recipients: &[Recipient]) -> Result<()> {
    if recipients.is_empty() {
        io::copy(input, &mut out)?;
        return Ok(out.flush()?);
    }
    let all = recipients.iter().map(|recipient| match recipient {
        Recipient::Age(recipient) => recipient as &dyn age::Recipient,
        Recipient::Ssh(recipient) => recipient,
        Recipient::PostQuantum(recipient) => &**recipient,
    });
    let mut sealing = Encryptor::with_recipients(all)?.wrap_output(out)?;
    io::copy(input, &mut sealing)?;
    Ok(sealing.finish()?.flush()?)
}

/// Returns the most that sealing adds to `size` bytes.
pub fn overhead(size: u64, recipients: &[Recipient]) -> u64 {
    const CHUNK: u64 = 64 << 10;
    const TAG: u64 = 16;
    /// This is enough for a recipient of any kind of key, and also for the header's fixed lines.
    const STANZA: u64 = 2048;
    match recipients.len() as u64 {
        0 => 0,
        count => (count + 1) * STANZA + (size / CHUNK + 1) * TAG,
    }
}

pub fn is_sealed(start: &[u8]) -> bool {
    BEGINNINGS
        .iter()
        .any(|beginning| start.starts_with(beginning))
}

pub fn is_sealed_file(path: &Path) -> bool {
    let start = |file| BufReader::new(file).fill_buf().map(is_sealed);
    disk::open(path).and_then(start).unwrap_or(false)
}

/// Trims each line. A pasted key or armoured file may have spaces around its lines, which age refuses.
pub fn trim_lines(text: &str) -> Zeroizing<String> {
    let mut trimmed = Zeroizing::new(String::with_capacity(text.len() + 1));
    for line in text.trim().split(['\n', '\r']) {
        trimmed.extend([line.trim(), "\n"]);
    }
    trimmed
}

/// The error for a sealed file that none of the identities opens.
#[derive(Debug)]
pub struct Locked {
    had_identities: bool,
}

impl std::fmt::Display for Locked {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(if self.had_identities {
            "it is sealed to other keys: name the private key of one of its recipients with --identity"
        } else {
            "it is sealed: name a private key that opens it with --identity, or use `age -d`"
        })
    }
}

impl std::error::Error for Locked {}

#[derive(Clone, Default)]
pub struct Identities(Vec<Arc<dyn age::Identity + Send + Sync>>);

impl Identities {
    /// Reads files that each hold age identities, or one SSH key.
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        for file in files {
            all.add(file)
                .with_context(|| format!("cannot use the identity {}", file.display()))?;
        }
        Ok(all)
    }

    /// Adds those of a host's SSH keys that age can use. It is no error if there are none.
    pub fn with_host_keys(mut self, root: &Path) -> Self {
        for key in HOST_KEYS {
            drop(self.add(&root.join(key)));
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, file: &Path) -> Result<()> {
        let text = Zeroizing::new(disk::read_piped_text(file, limits::FILE_BYTES)?);
        let text = trim_lines(&text);
        if let Ok(key) = age::ssh::Identity::from_buffer(text.as_bytes(), None) {
            match key {
                age::ssh::Identity::Unencrypted(_) => self.0.push(Arc::new(key)),
                age::ssh::Identity::Encrypted(_) => bail!(
                    "it has a passphrase, and kubebale asks for none: pipe in a copy without one"
                ),
                age::ssh::Identity::Unsupported(_) => bail!("age takes only Ed25519 and RSA keys"),
            }
            return Ok(());
        }
        let file = age::IdentityFile::from_buffer(text.as_bytes()).ok();
        let keys = file
            .and_then(|file| file.into_identities().ok())
            .unwrap_or_default();
        ensure!(
            !keys.is_empty(),
            "it is no private key: name a file from `age-keygen` or `ssh-keygen`, and not its public half"
        );
        self.0.extend(keys.into_iter().map(Arc::from));
        Ok(())
    }

    /// Returns the content of `input`, whether it is sealed or not. Fails with [`Locked`] if no identity opens it.
    pub fn open<'a>(&self, input: impl Read + Send + 'a) -> Result<Box<dyn Read + Send + 'a>> {
        let mut input = BufReader::with_capacity(64 << 10, input);
        let mut start = Vec::new();
        input
            .by_ref()
            .take(BEGINNINGS[1].len() as u64)
            .read_to_end(&mut start)?;
        let is_sealed = is_sealed(&start);
        let whole = io::Cursor::new(start).chain(input);
        if !is_sealed {
            return Ok(Box::new(whole));
        }
        let identities = self
            .0
            .iter()
            .map(|identity| &**identity as &dyn age::Identity);
        match Decryptor::new_buffered(ArmoredReader::new(whole))
            .and_then(|file| file.decrypt(identities))
        {
            Ok(content) => Ok(Box::new(content)),
            Err(DecryptError::NoMatchingKeys) => bail!(Locked {
                had_identities: !self.is_empty()
            }),
            Err(error) => bail!("its seal is damaged ({error})"),
        }
    }
}
