//! Replaces a file atomically, in a way that can be undone even on a full disk.
//!
//! The new content and a hard link to the old file are staged in the same folder. Their names start
//! with a dot, because kubelet treats every other file in its folder as a manifest.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr},
    io::Errno,
};

use super::progress::Failure;

/// The replacement of one file. Dropping it removes the staged files.
pub(crate) struct Swap {
    path: PathBuf,
    /// `None` if there was no file.
    old: Option<Vec<u8>>,
    new: Vec<u8>,
    applied: bool,
}

/// Who owns the new file, and who may use it.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// The new file gets the old file's owner, mode and extended attributes, which include its ACL.
    AsBefore,
    /// Only root may read it.
    Private,
    /// Anyone may read it.
    Public,
    /// Root owns the file. Anyone may execute it, because the sidecar runs as its target's user.
    Program,
}

impl Swap {
    /// Stages the new content, which is the only step that needs disk space. The file itself is not
    /// changed yet.
    pub(crate) fn prepare(
        path: &Path,
        old: Option<Vec<u8>>,
        new: Vec<u8>,
        access: Access,
    ) -> Result<Self, Failure> {
        remove_leftovers(path);
        let swap = Self { path: path.into(), old, new, applied: false };
        swap.write_beside(access).map_err(Failure::to("write beside", path))?;
        Ok(swap)
    }

    fn write_beside(&self, access: Access) -> io::Result<()> {
        let mut options = File::options();
        let mut file =
            options.write(true).create_new(true).mode(0o600).open(beside(&self.path, NEW))?;
        file.write_all(&self.new)?;
        match access {
            Access::Program => file.set_permissions(Permissions::from_mode(0o755))?,
            Access::Public => file.set_permissions(Permissions::from_mode(0o644))?,
            Access::Private => {}
            Access::AsBefore => {
                let before = fs::metadata(&self.path)?;
                fchown(&file, Some(before.uid()), Some(before.gid()))?;
                copy_attributes(&self.path, &file)?;
                file.set_permissions(before.permissions())?;
            }
        }
        file.sync_all()?;
        match self.old {
            Some(_) => fs::hard_link(&self.path, beside(&self.path, OLD)),
            None => Ok(()),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn apply(&mut self) -> Result<(), Failure> {
        self.move_in(NEW, self.old.as_deref()).map_err(Failure::to("replace", &self.path))?;
        self.applied = true;
        Ok(())
    }

    pub(crate) fn is_applied(&self) -> bool {
        self.applied
    }

    /// A newly created file stays, because an installed manifest may already name it.
    pub(crate) fn can_be_undone(&self) -> bool {
        self.applied && self.old.is_some()
    }

    pub(crate) fn undo(&self) -> Result<(), Failure> {
        self.move_in(OLD, Some(&self.new)).map_err(Failure::to("put back", &self.path))
    }

    /// Renames a staged file into place. Fails unless the file still has the `expected` content, so
    /// that we do not overwrite what kubeadm or an editor wrote in the meantime.
    fn move_in(&self, suffix: &str, expected: Option<&[u8]>) -> io::Result<()> {
        if read_if_there(&self.path)?.as_deref() != expected {
            return Err(io::Error::other("another program has changed it meanwhile"));
        }
        fs::rename(beside(&self.path, suffix), &self.path)?;
        // The rename has already happened, so a failure to sync the folder is not an error.
        let _ = self.path.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        remove_leftovers(&self.path);
    }
}

fn copy_attributes(from: &Path, to: &File) -> io::Result<()> {
    /// The kernel's limit for a value, and for the list of names.
    const MAX_BYTES: usize = 64 << 10;
    // The new file may have inherited an ACL from its folder.
    let _ = fremovexattr(to, "system.posix_acl_access");
    let mut names = vec![0; MAX_BYTES];
    let mut value = vec![0; MAX_BYTES];
    let length = match listxattr(from, &mut *names) {
        Err(Errno::NOTSUP) => 0,
        listed => listed?,
    };
    names.truncate(length);
    // The kernel computes the IMA and EVM attributes from the content, so they are not copied.
    let is_copied = |name: &&[u8]| ![&b""[..], b"security.ima", b"security.evm"].contains(name);
    for name in names.split(|byte| *byte == 0).filter(is_copied) {
        let length = getxattr(from, name, &mut *value)?;
        fsetxattr(to, name, value.get(..length).unwrap_or_default(), XattrFlags::empty())?;
    }
    Ok(())
}

const NEW: &str = ".authprobe-new";
const OLD: &str = ".authprobe-old";

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let name = [".".as_ref(), path.file_name().unwrap_or_default(), suffix.as_ref()];
    path.with_file_name(OsString::from_iter(name))
}

/// Returns the path at which this file's new content is staged until the swap is applied.
pub(crate) fn waiting(path: &Path) -> PathBuf {
    beside(path, NEW)
}

/// Removes the files that were staged for this path. A run that is killed leaves them behind.
pub(crate) fn remove_leftovers(path: &Path) {
    for suffix in [NEW, OLD] {
        let _ = fs::remove_file(beside(path, suffix));
    }
}

pub(crate) fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared() -> (tempfile::TempDir, Swap) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pod.yaml");
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        let swap = Swap::prepare(&path, Some("old".into()), "new".into(), Access::AsBefore);
        (folder, swap.unwrap())
    }

    fn names(folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    fn kubelet_sees_one_file_with_one_mode_throughout() {
        let (folder, mut swap) = prepared();
        let path = swap.path().to_owned();
        let assert_only = |content: &str| {
            let mut visible = names(folder.path());
            visible.retain(|name| !name.starts_with('.'));
            assert_eq!(visible, ["pod.yaml"]);
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
            assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o640);
        };
        assert_only("old");
        swap.apply().unwrap();
        assert_only("new");
        swap.undo().unwrap();
        assert_only("old");
        drop(swap);
        assert_eq!(names(folder.path()), ["pod.yaml"]);
    }

    #[test]
    fn an_access_list_is_neither_lost_nor_gained() {
        // An ACL is a version, followed by entries of a tag, permissions and an ID. These entries
        // are for the owner, user 1234, the group, the mask and others.
        let entries = [(1_u16, 6_u16, !0), (2, 6, 1234_u32), (4, 0, !0), (16, 6, !0), (32, 0, !0)];
        let mut list = 2_u32.to_le_bytes().to_vec();
        for (tag, rights, id) in entries {
            list.extend(
                [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat(),
            );
        }
        let set = |path: &Path, name| rustix::fs::setxattr(path, name, &list, XattrFlags::empty());
        let access = |path: &Path| {
            let mut value = [0; 100];
            let length = getxattr(path, "system.posix_acl_access", &mut value);
            (length.map(|length| value[..length].to_vec()), fs::metadata(path).unwrap().mode())
        };
        let folder = tempfile::tempdir().unwrap();
        let [with, without] = ["with", "without"].map(|name| folder.path().join(name));
        fs::write(&with, "old").unwrap();
        fs::write(&without, "old").unwrap();
        set(&with, "system.posix_acl_access").unwrap();
        set(folder.path(), "system.posix_acl_default").unwrap();
        for path in [with, without] {
            let before = access(&path);
            let swap = Swap::prepare(&path, Some("old".into()), "new".into(), Access::AsBefore);
            swap.unwrap().apply().unwrap();
            assert_eq!(access(&path), before);
        }
    }

    #[test]
    fn what_another_program_wrote_is_neither_replaced_nor_undone() {
        for applied in [false, true] {
            let (_folder, mut swap) = prepared();
            if applied {
                swap.apply().unwrap();
            }
            fs::write(swap.path(), "theirs").unwrap();
            let refused = if applied { swap.undo() } else { swap.apply() };
            assert!(refused.unwrap_err().to_string().contains("another program has changed it"));
            assert_eq!(fs::read_to_string(swap.path()).unwrap(), "theirs");
        }
    }
}
