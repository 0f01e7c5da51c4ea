//! The kubeconfigs that no command line names: the network plugin's, the admin's, and those of
//! k3s and RKE2. All of it blocks.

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
const MOST_FILES: usize = 64;
const NOBODY: u32 = 65_534;

/// The files, and whether some were left out.
pub(crate) fn list() -> (Vec<PathBuf>, bool) {
    let inside =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let mut found: Vec<PathBuf> =
        ["/etc/kubernetes/admin.conf", "/etc/kubernetes/super-admin.conf"].map(Into::into).into();
    // Multus and others keep theirs in a folder of their own.
    let mut folders: Vec<_> =
        inside(NETWORK_PLUGINS.into()).chain([NETWORK_PLUGINS.into()]).collect();
    for (folder, ..) in DISTRIBUTIONS {
        folders
            .extend(["agent", "server/cred"].map(|part| format!("/var/lib{folder}{part}").into()));
        let name = folder.trim_start_matches("/rancher/").trim_end_matches('/');
        found.push(format!("/etc{folder}{name}.yaml").into());
    }
    // A copy with a suffix, such as `.bak`, is in nobody's use.
    let is_kubeconfig = |path: &PathBuf| path.to_string_lossy().ends_with("kubeconfig");
    found.extend(folders.into_iter().flat_map(inside).filter(is_kubeconfig));
    found.retain(|path| path.is_file());
    let is_cut = found.len() > MOST_FILES;
    found.truncate(MOST_FILES);
    (found, is_cut)
}

/// Whoever may write a kubeconfig chooses what it makes scan read and reach. So the view that
/// comes with it has only that user's rights. `None` if the file is gone, or is not for this user.
pub(super) fn load(path: &Path) -> Option<(Loaded, View)> {
    // The file is held open, so that the owner is that of the very bytes that are read.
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
