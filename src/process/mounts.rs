//! Notices that a single-file mount no longer shows the host's file.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

#[derive(Clone, Default)]
pub(crate) struct Mounts {
    /// The files last asked about.
    files: Vec<PathBuf>,
    /// For each that is a mount of its own: its mount point, and the root that it first had.
    first: BTreeMap<PathBuf, (PathBuf, Vec<u8>)>,
    detached: Option<PathBuf>,
}

impl Mounts {
    /// One of `files` that was replaced, moved or removed on the host.
    pub(crate) fn detached<'a>(&mut self, files: impl Iterator<Item = &'a Path>) -> Option<&Path> {
        let files: Vec<_> = files.map(Path::to_owned).collect();
        let watched = files.iter().any(|file| self.first.contains_key(file));
        // A container's mounts are made before it starts, so most clients never need a second look.
        if (watched || files != self.files)
            && let Ok(table) = fs::read("/proc/self/mountinfo")
        {
            self.detached =
                files.iter().filter(|file| self.is_detached(file, &table)).last().cloned();
            self.files = files;
        }
        self.detached.as_deref()
    }

    fn is_detached(&mut self, file: &Path, table: &[u8]) -> bool {
        if !self.first.contains_key(file)
            && let Ok(point) = fs::canonicalize(file)
            && let Some(root) = root_of(&point, table)
        {
            self.first.insert(file.into(), (point, root.into()));
        }
        self.first.get(file).is_some_and(|(point, first)| {
            root_of(point, table).is_some_and(|root| root != first || root.ends_with(b"//deleted"))
        })
    }
}

/// The fourth field of the topmost mount at `point`, which is the fifth.
pub(crate) fn root_of<'a>(point: &Path, table: &'a [u8]) -> Option<&'a [u8]> {
    table.rsplit(|&byte| byte == b'\n').find_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').skip(3);
        let root = fields.next()?;
        (unescape(fields.next()?) == point).then_some(root)
    })
}

/// The kernel writes a space, a tab, a line break and a backslash in octal.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let byte;
        (byte, field) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | (c & 7), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(bytes).into(),
        };
        bytes.push(byte);
    }
}

/// Whether kubelet rewrites this file with each new token, so that its times mean nothing.
/// A ConfigMap or a Secret has the same layout, but is rewritten only when it changes.
pub(crate) fn is_projected(file: &Path, token: Option<&Path>) -> bool {
    let volume = |file: &Path| {
        let real = fs::canonicalize(file).ok()?;
        let stamped = |folder: &&Path| {
            folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".."))
        };
        real.ancestors().find(stamped).map(Path::to_owned)
    };
    volume(file)
        .is_some_and(|own| own.join("token").exists() || token.and_then(volume) == Some(own))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_topmost_mount_counts_and_spaces_are_decoded() {
        let table = b"1 0 8:1 /old /etc/a\\040b rw - ext4 /dev/a rw\n2 1 8:1 /new//deleted /etc/a\\040b rw - ext4 /dev/a rw\n";
        assert_eq!(root_of(Path::new("/etc/a b"), table), Some(&b"/new//deleted"[..]));
        assert_eq!(root_of(Path::new("/etc/a"), table), None);
    }
}
