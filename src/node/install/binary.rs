//! This program's own executable, which `install` copies to the node for the sidecar to run.

use std::{
    fs::{self, DirBuilder, Metadata, Permissions},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{SHA256, digest};
use rustix::fs::{FsWord, StatVfsMountFlags, statfs, statvfs};

use crate::node::host::{
    progress::{Failure, say},
    static_pods::SIDECAR,
    swap::{self, Access, Swap},
};

const TMPFS: FsWord = 0x0102_1994;

pub(super) struct Binary(Vec<u8>);

impl Binary {
    pub(super) fn own() -> Result<Self, Failure> {
        let path = Path::new("/proc/self/exe");
        fs::read(path).map(Self).map_err(Failure::to("read", path))
    }

    pub(super) fn sha256(&self) -> String {
        digest(&SHA256, &self.0).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        fs::read(path).is_ok_and(|bytes| bytes == self.0)
    }

    /// A symbolic link does not count, because it would resolve differently in the sidecar's
    /// container.
    pub(super) fn is_installed_in(&self, folder: &Path) -> bool {
        let path = path_in(folder);
        fs::symlink_metadata(&path).is_ok_and(|file| file.is_file() && file.mode() & 1 != 0)
            && self.is_at(&path)
    }

    /// Fails if the sidecar could not run from this folder, or if a user other than root could
    /// replace it there.
    pub(super) fn check_fits(folder: &Path, manifests: &Path) -> Result<(), Failure> {
        if !is_static()? {
            return Err(Failure(
                "this binary is not static, so it cannot run in a component's image: \
                 use a release's binary, or the one that scripts/build-static makes"
                    .into(),
            ));
        }
        let refuse = |why: &str| {
            Err(Failure(format!("{} {why}: choose another --bin-dir", folder.display())))
        };
        if fs::canonicalize(folder).ok() == fs::canonicalize(manifests).ok() {
            return refuse("is where kubelet takes every file for a manifest");
        }
        let nearest_mount = folder.ancestors().find_map(|path| statvfs(path).ok());
        if nearest_mount.is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
            return refuse("is mounted noexec");
        }
        let file_system = folder.ancestors().find_map(|path| statfs(path).ok());
        if file_system.is_some_and(|file_system| file_system.f_type == TMPFS) {
            say(format_args!(
                "warning: {} is in memory, so a reboot takes the sidecar's binary away",
                folder.display()
            ));
        }
        match fs::metadata(folder) {
            Ok(found) if others_can_write(&found) => {
                refuse("can be written by other users than root, who could replace the sidecar")
            }
            _ => Ok(()),
        }
    }

    /// Stages this binary in the folder, or returns `None` if it is already installed there.
    pub(super) fn prepare_in(&self, folder: &Path) -> Result<Option<Swap>, Failure> {
        let path = path_in(folder);
        if self.is_installed_in(folder) {
            swap::remove_leftovers(&path);
            return Ok(None);
        }
        let old = swap::read_if_there(&path).map_err(Failure::to("read", &path))?;
        if !folder.is_dir() {
            // Whatever the umask, a sidecar that is not root must be able to enter it.
            DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(folder)
                .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
                .map_err(Failure::to("create --bin-dir", folder))?;
        }
        Swap::prepare(&path, old, self.0.clone(), Access::Program).map(Some)
    }
}

fn others_can_write(folder: &Metadata) -> bool {
    let others = if folder.gid() == 0 { 0o002 } else { 0o022 };
    folder.uid() != 0 || folder.mode() & others != 0
}

pub(super) fn path_in(folder: &Path) -> PathBuf {
    folder.join(SIDECAR)
}

/// The kernel tells a program where it has mapped the dynamic loader. For a static binary, that
/// address is 0.
fn is_static() -> Result<bool, Failure> {
    const AT_BASE: usize = 7;
    let path = Path::new("/proc/self/auxv");
    let bytes = fs::read(path).map_err(Failure::to("read", path))?;
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect();
    Ok(words.chunks(2).any(|entry| entry == [AT_BASE, 0]))
}
