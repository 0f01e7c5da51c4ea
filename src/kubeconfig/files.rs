//! The files behind one load of a kubeconfig.

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    base::file::{self, Content, Unreadable},
    tls::Bundle,
};

/// What a file is to the client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileRole {
    Kubeconfig,
    /// Read at its start only.
    Once,
    /// Read again while it runs.
    Reread,
}

impl FileRole {
    pub(super) fn limit(self) -> u64 {
        if self == Self::Kubeconfig { 16 << 20 } else { 4 << 20 }
    }
}

/// The files and variables of another process, such as a client in a container.
pub(crate) struct Surroundings {
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) read: Box<Read>,
}

/// Gives a file's content, if it has at most this many bytes.
type Read = dyn Fn(&Path, u64) -> Content + Send + Sync;

/// The files behind one load. While they all read the same, the load need not be repeated.
#[derive(Clone)]
pub(super) struct Files {
    /// `None` stands for this process's own.
    surroundings: Option<Arc<Surroundings>>,
    contents: Vec<(PathBuf, FileRole, Content)>,
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// Loaded at most once, however many contexts need them.
    pub(super) system_roots: Option<Bundle>,
    /// The file in `$SSL_CERT_FILE`, if the system's roots were needed.
    pub(super) named_roots: Option<PathBuf>,
}

/// A file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    let found = fs::metadata(path).ok()?;
    Some((found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
}

impl Files {
    pub(super) fn new(surroundings: Option<Arc<Surroundings>>) -> Self {
        let (contents, stamps) = (Vec::new(), Vec::new());
        Self { surroundings, contents, stamps, system_roots: None, named_roots: None }
    }

    pub(super) fn are_own(&self) -> bool {
        self.surroundings.is_none()
    }

    /// As in Go, an empty variable is unset.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let value = match &self.surroundings {
            Some(surroundings) => surroundings.variables.get(name).cloned(),
            None => env::var(name).ok(),
        };
        value.filter(|value| !value.is_empty())
    }

    /// Reads a file without remembering it.
    pub(super) fn peek(&self, path: &Path, limit: u64) -> Content {
        match &self.surroundings {
            Some(surroundings) => (surroundings.read)(path, limit),
            None => file::read(path, limit),
        }
    }

    pub(super) fn exists(&self, path: &Path) -> bool {
        let found = self.peek(path, 0);
        !matches!(found, Err(Unreadable::Missing | Unreadable::Denied | Unreadable::Other(_)))
    }

    /// A file that is named twice, as the kubelet's certificate and key are, is read once, so
    /// that a rotation cannot fall between the two.
    pub(super) fn read(&mut self, path: &Path, role: FileRole) -> Content {
        let known = self.contents.iter().find(|(known, ..)| known == path);
        let content =
            known.map_or_else(|| self.peek(path, role.limit()), |(.., content)| content.clone());
        self.contents.push((path.into(), role, content.clone()));
        content
    }

    /// Notices a change by the file's times, for files that are too many to read every second.
    /// Call it before the file is read.
    pub(super) fn watch(&mut self, path: &Path) {
        self.stamps.push((path.into(), stamp(path)));
    }

    pub(super) fn unchanged(&self) -> bool {
        let same = |(path, role, content): &(PathBuf, FileRole, Content)| {
            self.peek(path, role.limit()) == *content
        };
        self.contents.iter().all(same) && self.stamps.iter().all(|(path, old)| stamp(path) == *old)
    }

    /// The roots that come with an image are left out. Their times tell when the image was
    /// unpacked, and would make a working client look out of date.
    pub(super) fn paths(&self) -> impl Iterator<Item = (&Path, FileRole)> {
        let read = self.contents.iter().map(|(path, role, _)| (path.as_path(), *role));
        read.chain(self.named_roots.as_deref().map(|path| (path, FileRole::Once)))
    }
}
