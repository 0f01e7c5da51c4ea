//! Reads mount tables, and notices that a single-file mount no longer shows the host's file.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fmt::Display,
    fs::{self, File},
    io::{self, Read},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// The mount table is expensive to read, so it is cached for this long. A change to a watched file
/// shows in its ctime and invalidates the cache. Only the rename of a parent directory is noticed
/// late.
const TABLE_CACHE_TIME: Duration = Duration::from_secs(5);

const MAX_TABLE: u64 = 16 << 20;

#[derive(Clone, Default)]
pub(crate) struct Mounts {
    /// The files of the last call, each with its ctime.
    files: Vec<(PathBuf, Option<(i64, i64)>)>,
    /// For each file that is a mount point itself: its canonical path, and the root that the mount
    /// had when we first saw it.
    first: BTreeMap<PathBuf, (PathBuf, Vec<u8>)>,
    detached: Option<PathBuf>,
    read_at: Option<Instant>,
}

impl Mounts {
    /// Returns one of `files` whose mount is detached, because the file was replaced, moved or
    /// removed on the host.
    pub(crate) fn detached<'a>(&mut self, files: impl Iterator<Item = &'a Path>) -> Option<&Path> {
        let changed = |file| {
            fs::metadata(file).ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
        };
        let files: Vec<_> = files.map(|file| (file.to_owned(), changed(file))).collect();
        // A container's mounts are set up before it starts. So unless a file is a mount point
        // itself, there is no need to reread the table periodically.
        let watched = files.iter().any(|(file, _)| self.first.contains_key(file));
        let is_due = watched && self.read_at.is_none_or(|time| time.elapsed() >= TABLE_CACHE_TIME);
        if (is_due || files != self.files)
            && let Ok(table) = table("self")
        {
            let paths = files.iter().map(|(file, _)| file);
            self.detached = paths.filter(|file| self.is_detached(file, &table)).last().cloned();
            self.files = files;
            self.read_at = Some(Instant::now());
        }
        self.detached.as_deref()
    }

    /// Makes the next call of [`Self::detached`] reread the table, even if it was read recently.
    pub(crate) fn expire(&mut self) {
        self.read_at = None;
    }

    fn is_detached(&mut self, file: &Path, table: &[u8]) -> bool {
        if !self.first.contains_key(file)
            && let Ok(point) = fs::canonicalize(file)
            && let Some(root) = root_of(&point, table)
        {
            self.first.insert(file.into(), (point, root.into()));
        }
        self.first.get(file).is_some_and(|(point, first)| {
            root_of(point, table).is_some_and(|root| root != first || root.ends_with(DELETED))
        })
    }
}

/// One line of `/proc/PID/mountinfo`.
struct Mount<'a> {
    device: &'a [u8],
    /// The mounted file or directory, as a path on that device. It changes when the file is
    /// renamed.
    root: &'a [u8],
    point: PathBuf,
}

/// The kernel adds this to the root of a mount whose file was removed or replaced.
const DELETED: &[u8] = b"//deleted";

/// Reads the mount table of a pid, or of `"self"`. A table over the size limit is an error, because
/// a mount in the unread part could hide any of the earlier ones.
pub(crate) fn table(process: impl Display) -> io::Result<Vec<u8>> {
    let mut table = Vec::new();
    File::open(format!("/proc/{process}/mountinfo"))?
        .take(MAX_TABLE + 1)
        .read_to_end(&mut table)?;
    (table.len() as u64 <= MAX_TABLE).then_some(table).ok_or(io::ErrorKind::FileTooLarge.into())
}

/// The source of each mount, as a path on its device.
pub(super) fn roots(table: &[u8]) -> impl Iterator<Item = &[u8]> {
    parse(table).map(|mount| mount.root)
}

/// The mounts in the order in which they were made.
fn parse(table: &[u8]) -> impl DoubleEndedIterator<Item = Mount<'_>> {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').skip(2);
        Some(Mount {
            device: fields.next()?,
            root: fields.next()?,
            point: unescape(fields.next()?),
        })
    })
}

/// The root of the topmost mount at `point`.
pub(crate) fn root_of<'a>(point: &Path, table: &'a [u8]) -> Option<&'a [u8]> {
    parse(table).rfind(|mount| mount.point == point).map(|mount| mount.root)
}

/// If another process's mount of `file` is detached, returns the host path that a restart would
/// mount in its place. `table` is that process's mount table. `file` must not contain symbolic
/// links.
///
/// The kernel does not remember a file's name from before a rename. So we recognise a rename only
/// if the file is mounted at the same path as on the host, and was given a suffix such as `.bak`.
pub(crate) fn replacement(file: &Path, table: &[u8], host_table: &[u8]) -> Option<PathBuf> {
    let (mount, on_device) = locate(file, table)?;
    let showing = parse(host_table).filter(|host| {
        let is_whole = host.device == mount.device && !host.root.ends_with(DELETED);
        is_whole && on_device.starts_with(unescape(host.root))
    });
    // `max_by_key` picks the last of several equal roots, so reverse to get the earliest mount.
    let host = showing.rev().max_by_key(|host| host.root.len())?;
    let on_host = replace_prefix(&on_device, &unescape(host.root), &host.point)?;
    if mount.root.ends_with(DELETED) {
        return Some(on_host);
    }
    let suffix = on_host.as_os_str().as_bytes().strip_prefix(file.as_os_str().as_bytes())?;
    (!suffix.is_empty() && !suffix.contains(&b'/')).then(|| file.into())
}

/// Whether the path `theirs` in another process is the same file as the path `own` in this one.
pub(crate) fn is_same_file(pid: u32, theirs: &Path, own: &Path) -> bool {
    let source = |process: &str, file| {
        let table = table(process).ok()?;
        locate(file, &table).map(|(mount, on_device)| (mount.device.to_vec(), on_device))
    };
    source(&pid.to_string(), theirs)
        .is_some_and(|their_source| Some(their_source) == source("self", own))
}

/// The mount that holds `file`, and the file's path on that mount's device.
fn locate<'a>(file: &Path, table: &'a [u8]) -> Option<(Mount<'a>, PathBuf)> {
    let holding = parse(table).filter(|mount| file.starts_with(&mount.point));
    let mount = holding.max_by_key(|mount| mount.point.as_os_str().len())?;
    let root = unescape(mount.root.strip_suffix(DELETED).unwrap_or(mount.root));
    let on_device = replace_prefix(file, &mount.point, &root)?;
    Some((mount, on_device))
}

/// Replaces the prefix `from` of `path` with `to`.
fn replace_prefix(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

/// Decodes a path in a mount table. The kernel writes spaces, tabs, line breaks and backslashes as
/// octal escapes.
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

/// Whether the file is in a projected volume with a token. kubelet rewrites such a volume with each
/// new token, so the file's timestamps mean nothing. A ConfigMap or Secret volume has the same
/// layout, but is rewritten only when its content changes.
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

    #[test]
    fn a_detached_mount_leads_to_the_hosts_file_across_file_systems() {
        let host = b"1 0 8:1 / / rw\n2 1 8:2 /@etc /etc rw\n3 1 8:2 /@etc/a//deleted /subpath rw\n";
        for (mount, file, expected) in [
            ("8:2 /@etc/a//deleted /config", "/config", Some("/etc/a")),
            ("8:1 /srv/k\\040s//deleted /in", "/in/a", Some("/srv/k s/a")),
            ("8:2 /@etc/a.bak /etc/a", "/etc/a", Some("/etc/a")),
            ("8:2 /@etc/a /etc/a", "/etc/a", None),
            ("8:2 /@etc/b /etc/a", "/etc/a", None),
            ("8:2 /@etc/a//deleted /config", "/configs", None),
        ] {
            let table = format!("7 0 0:9 / / rw\n8 7 {mount} rw\n");
            let found = replacement(Path::new(file), table.as_bytes(), host);
            assert_eq!(found, expected.map(PathBuf::from), "{mount}");
        }
    }
}
