//! The files behind one load of a kubeconfig, and how an error names them.

use std::path::{Path, PathBuf};

use crate::base::{
    file::{self, Content},
    text,
};

/// What a file is to the client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Kubeconfig,
    /// Read at its start only.
    Once,
    /// Read again while it runs.
    Reread,
}

impl Role {
    pub(super) fn limit(self) -> u64 {
        if self == Self::Kubeconfig { 16 << 20 } else { 4 << 20 }
    }
}

/// Stands for a file's content that was given where its path belongs.
pub(super) const NOT_A_PATH: &str = "(not shown: it looks like the content, not like a path)";

pub(super) fn shown(path: &Path) -> String {
    match path.to_string_lossy() {
        name if name.contains('\n') || name.starts_with('{') => NOT_A_PATH.into(),
        name => text::foreign(&name),
    }
}

/// The files behind one load. While they all read the same, the load need not be repeated.
#[derive(Clone, Default)]
pub(super) struct Files(Vec<(PathBuf, Role, Content)>);

impl Files {
    /// A file that is named twice, as the kubelet's certificate and key are, is read once, so
    /// that a rotation cannot fall between the two.
    pub(super) fn read(&mut self, path: &Path, role: Role) -> Content {
        let known = self.0.iter().find(|(known, ..)| known == path);
        let content =
            known.map_or_else(|| file::read(path, role.limit()), |(.., content)| content.clone());
        self.0.push((path.into(), role, content.clone()));
        content
    }

    pub(super) fn unchanged(&self) -> bool {
        self.0.iter().all(|(path, role, content)| file::read(path, role.limit()) == *content)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = (&Path, Role)> {
        self.0.iter().map(|(path, role, _)| (path.as_path(), *role))
    }
}

/// Whether the value of `client-key` or `tokenFile` may be the secret itself, pasted where its
/// path belongs. Such a value is not repeated in an error.
pub(super) fn may_be_pasted(value: &str) -> bool {
    let has_extension = value.rsplit_once('.').is_some_and(|(_, end)| end.len() <= 5);
    let like_base64 = value.len() >= 20
        && value.chars().all(|c| c.is_ascii_alphanumeric() || c == '+' || c == '/')
        && value.contains(|c: char| c.is_ascii_uppercase());
    like_base64
        || value.len() > 255
        || value.contains(['\n', '='])
        || value.starts_with("LS0t")
        || (value.len() >= 12 && !value.contains('/') && !has_extension)
}
