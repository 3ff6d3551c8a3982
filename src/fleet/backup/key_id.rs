//! The ids by which manifests and backups name encryption keys.

/// A key's id is `provider/name`. One that the user gave has a digest of its secret after that.
pub fn digest<'a>(id: &'a str, key: &str) -> Option<&'a str> {
    let rest = id.strip_prefix(key)?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

pub fn is_id_of(id: &str, key: &str) -> bool {
    digest(id, key).is_some()
}
