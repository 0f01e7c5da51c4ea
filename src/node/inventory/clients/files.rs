//! The kubeconfigs that no command line names: the network plugin's, the admin's, and those of k3s
//! and RKE2. Every function here blocks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use super::loaded::Loaded;
use crate::{
    kubeconfig::Loader,
    node::host::{programs::DISTRIBUTIONS, view::View},
    process::command_line::CommandLine,
};

pub(super) const NETWORK_PLUGINS: &str = "/etc/cni/net.d";
const MAX_FILES: usize = 64;
const NOBODY: u32 = 65_534;

/// Returns the files, and whether the list was truncated.
pub(crate) fn list() -> (Vec<PathBuf>, bool) {
    let entries_of = |folder: PathBuf| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut found: Vec<PathBuf> =
        ["/etc/kubernetes/admin.conf", "/etc/kubernetes/super-admin.conf"].map(Into::into).into();
    // Multus and some other plugins keep their kubeconfig in a subfolder.
    let mut folders: Vec<_> =
        entries_of(NETWORK_PLUGINS.into()).chain([NETWORK_PLUGINS.into()]).collect();
    for (folder, ..) in DISTRIBUTIONS {
        folders
            .extend(["agent", "server/cred"].map(|part| format!("/var/lib{folder}{part}").into()));
        let name = folder.trim_start_matches("/rancher/").trim_end_matches('/');
        found.push(format!("/etc{folder}{name}.yaml").into());
    }
    // Nothing uses a copy with a suffix such as `.bak`.
    let is_kubeconfig = |path: &PathBuf| path.to_string_lossy().ends_with("kubeconfig");
    found.extend(folders.into_iter().flat_map(entries_of).filter(is_kubeconfig));
    found.retain(|path| path.is_file());
    let is_truncated = found.len() > MAX_FILES;
    found.truncate(MAX_FILES);
    (found, is_truncated)
}

/// Loads a kubeconfig. Whoever can write that file chooses which files and servers a scan accesses,
/// so the returned view has only that user's permissions. Returns `None` if the file is gone, or
/// our user may not read it.
pub(super) fn load(path: &Path) -> Option<(Loaded, View)> {
    // Keep the file open, so that the owner and the content come from the same file.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let found = file.metadata().ok()?;
    let (uid, gid) = match (found.uid(), found.gid(), found.mode() & 0o022) {
        (_, _, 0o002 | 0o022) => (NOBODY, NOBODY),
        (_, gid @ 1.., 0o020) => (NOBODY, gid),
        (uid, gid, _) => (uid, gid),
    };
    let view = View::of_user(uid, gid)?;
    let held_open = (path.into(), format!("/proc/self/fd/{}", file.as_raw_fd()).into());
    let reader = view.with_replaced(BTreeMap::from([held_open]), View::host());
    let loader = Loader::new(reader.source(&CommandLine::default(), path));
    Some((Loaded::of_file(path, loader), view))
}
