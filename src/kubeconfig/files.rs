//! Records the files that one load of a kubeconfig reads.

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

/// How the client uses a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileRole {
    Kubeconfig,
    /// The client reads it only when it starts.
    Once,
    /// The client rereads it while it runs.
    Reread,
}

impl FileRole {
    pub(super) fn limit(self) -> u64 {
        if self == Self::Kubeconfig { 16 << 20 } else { 4 << 20 }
    }
}

/// The files and environment variables of another process, such as a client in a container.
pub(crate) struct Surroundings {
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) read: Box<Read>,
}

/// Reads a file, given its path and a size limit in bytes.
type Read = dyn Fn(&Path, u64) -> Content + Send + Sync;

/// The files that one load has read. While none of them changes, the load need not be repeated.
#[derive(Clone)]
pub(super) struct Files {
    /// `None` means this process's own files and environment.
    surroundings: Option<Arc<Surroundings>>,
    contents: Vec<(PathBuf, FileRole, Content)>,
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// The system's root CAs. They are loaded at most once, however many contexts need them.
    pub(super) system_roots: Option<Bundle>,
    /// The file that `$SSL_CERT_FILE` names, if the system's roots were needed.
    pub(super) named_roots: Option<PathBuf>,
}

/// A file's inode, size and ctime (seconds and nanoseconds).
type Stamp = (u64, u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    let found = fs::metadata(path).ok()?;
    Some((found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
}

impl Files {
    pub(super) fn new(surroundings: Option<Arc<Surroundings>>) -> Self {
        let contents = Vec::new();
        let stamps = Vec::new();
        Self { surroundings, contents, stamps, system_roots: None, named_roots: None }
    }

    pub(super) fn are_own(&self) -> bool {
        self.surroundings.is_none()
    }

    /// Looks up an environment variable. As in Go, an empty one counts as unset.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let value = match &self.surroundings {
            Some(surroundings) => surroundings.variables.get(name).cloned(),
            None => env::var(name).ok(),
        };
        value.filter(|value| !value.is_empty())
    }

    /// Reads a file without recording it.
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

    /// Reads a file and records it. A file that is named twice is read only once. kubelet keeps its
    /// certificate and its key in one file, and a rotation must not fall between two reads of it.
    pub(super) fn read(&mut self, path: &Path, role: FileRole) -> Content {
        let known = self.contents.iter().find(|(known, ..)| known == path);
        let content =
            known.map_or_else(|| self.peek(path, role.limit()), |(.., content)| content.clone());
        self.contents.push((path.into(), role, content.clone()));
        content
    }

    /// Records a file's metadata in place of its content, for files that are too numerous to reread
    /// every second. Call this before reading the file.
    pub(super) fn watch(&mut self, path: &Path) {
        self.stamps.push((path.into(), stamp(path)));
    }

    pub(super) fn unchanged(&self) -> bool {
        let same = |(path, role, content): &(PathBuf, FileRole, Content)| {
            self.peek(path, role.limit()) == *content
        };
        self.contents.iter().all(same) && self.stamps.iter().all(|(path, old)| stamp(path) == *old)
    }

    /// The files that were read. The root CAs that come with an image are left out, because their
    /// timestamps say when the image was unpacked and would make a working client look stale.
    pub(super) fn paths(&self) -> impl Iterator<Item = (&Path, FileRole)> {
        let read = self.contents.iter().map(|(path, role, _)| (path.as_path(), *role));
        read.chain(self.named_roots.as_deref().map(|path| (path, FileRole::Once)))
    }
}
