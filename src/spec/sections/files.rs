//! `[files]`.

use std::path::PathBuf;
use std::sync::Arc;

use super::reader::At;
use crate::format::{UserTemplate, script};
use crate::model::NodePath;
use crate::report::{Invalid, Sourced, holds_private_key};
use crate::spec::tree::shape::Shape::{Bool, File, Named, Table, Text};
use crate::spec::tree::shape::{Key, Scope, default, optional};
use crate::spec::tree::{Attachment, Audience, Data, Private, Value};
use crate::sys::disk;

pub const SECTION: Key = optional(
    "files",
    Named(&Table(&[FILE])),
    "More files for the nodes, by absolute path.",
);

const FILE: &[Key] = &[
    optional("content", Text, "The file's text.").sensitive(),
    optional("source", File, "A file to copy, instead of `content`.").in_base(),
    default("template", Bool, "false", "Whether the file is rendered as a template.").in_base(),
    default(
        "mode",
        Text,
        r#""0644""#,
        "The file's permissions, in octal. A file that holds a private key gets `0600` by default, and so does an appliance's template that uses `vars`.",
    )
    .in_base(),
    default(
        "base",
        Bool,
        "false",
        "Puts the file into the public base, and not into each node's archive. Its template then has no `node` variable.",
    )
    .scope(Scope::Role)
    .in_base(),
];

pub enum Body {
    Bytes(Arc<[u8]>),
    Template(Sourced<UserTemplate>),
}

impl Body {
    /// Returns the content as the user wrote it, before any rendering.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Template(text) => text.as_bytes(),
        }
    }
}

pub struct UserFile {
    pub path: Sourced<NodePath>,
    pub body: Private<Body>,
    pub mode: u32,
    pub base: bool,
    /// A file that is given by `content` has no source.
    pub source: Option<PathBuf>,
}

pub(super) fn user_files(at: At<'_>, is_appliance: bool) -> Vec<UserFile> {
    let file = |(path, at): (Sourced<&str>, At<'_>)| {
        let base = at.get("base").truth();
        let path = at.accept(path.origin, path.parse());
        let body = body(at, base);
        let given = body.as_ref().and_then(Private::given);
        // An appliance's `vars` are where its customer's passwords go.
        let takes_vars = matches!(given, Some(Body::Template(text)) if text.contains("vars"));
        let is_secret = (is_appliance && takes_vars && !base)
            || given.is_some_and(|it| holds_private_key(it.bytes()));
        let mode = mode(at.get("mode"), is_secret);
        let source = match at.get("source").value().map(|value| &value.data) {
            Some(Data::Path(typed, folder)) => Some(folder.join(typed)),
            _ => None,
        };
        Some(UserFile {
            path: path?,
            body: body?,
            mode: mode?,
            base,
            source,
        })
    };
    at.entries().filter_map(file).collect()
}

fn body(at: At<'_>, base: bool) -> Option<Private<Body>> {
    let content = at.get("content");
    let source = at.get("source");
    let file = match (content.text(), source.value()) {
        _ if content.is_rejected() || source.is_rejected() => return None,
        (Some(_), Some(_)) | (None, None) => {
            at.report.invalid(
                at.key(),
                Invalid::new(
                    "a file needs either `content` or `source`",
                    "give one of the two",
                ),
            );
            return None;
        }
        _ if !base && at.files.audience() == Audience::Public => {
            return Some(Private::Withheld);
        }
        (None, Some(source)) if !base && is_passed_over(at, source) => {
            return Some(Private::Withheld);
        }
        (Some(text), None) => Attachment {
            name: "content".into(),
            bytes: text.as_bytes().into(),
            origin: text.origin,
            path: None,
        },
        (None, Some(source)) if base => at.files.public(source)?,
        (None, Some(source)) => at.files.private(source)?,
    };
    let body = if at.get("template").truth() {
        Body::Template(at.accept(file.origin, file.text())?.map(UserTemplate::new))
    } else if script::is_misencoded(&file.bytes) {
        let mended = script::mend(&file.bytes, &file.name);
        Body::Bytes(at.accept(file.origin, mended)?.value.into())
    } else if let Some(text) = source.value().and_then(|_| disk::without_crlf(&file.bytes)) {
        Body::Bytes(text.as_bytes().into())
    } else {
        Body::Bytes(file.bytes)
    };
    Some(Private::Given(body))
}

/// Whether a review skips this file. A file counts as secret if its mode keeps others from reading it, or if git
/// ignores it.
fn is_passed_over(at: At<'_>, source: &Value) -> bool {
    const OTHERS_READ: u32 = 0o004;
    let is_private = mode(at.get("mode"), false).is_some_and(|mode| mode & OTHERS_READ == 0);
    if is_private {
        at.files.passes_over(source)
    } else {
        at.files.passes_over_ignored(source)
    }
}

fn mode(at: At<'_>, is_secret: bool) -> Option<u32> {
    let text = at.text()?;
    let is_default = text.origin.span().is_none();
    if is_default && is_secret {
        return Some(0o600);
    }
    let mode = u32::from_str_radix(text.trim().trim_start_matches("0o"), 8)
        .ok()
        .filter(|mode| *mode <= 0o777);
    if mode.is_none() {
        at.refuse(
            format!("{:?} is not a file mode", *text),
            "write octal from \"0000\" to \"0777\", as in \"0644\"",
        );
    }
    mode
}
