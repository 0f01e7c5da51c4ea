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

/// The mount table is costly to read, so it is cached for this long. A change to a watched file shows
/// in its ctime and ends the caching; only the rename of a folder above it is noticed late.
const TABLE_CACHE_TIME: Duration = Duration::from_secs(5);

const MAX_TABLE: u64 = 16 << 20;

#[derive(Clone, Default)]
pub(crate) struct Mounts {
    /// The files last asked about, each with the time of its last change.
    files: Vec<(PathBuf, Option<(i64, i64)>)>,
    /// For each that is a mount of its own: its mount point, and the root that it first had.
    first: BTreeMap<PathBuf, (PathBuf, Vec<u8>)>,
    detached: Option<PathBuf>,
    read_at: Option<Instant>,
}

impl Mounts {
    /// One of `files` that was replaced, moved or removed on the host.
    pub(crate) fn detached<'a>(&mut self, files: impl Iterator<Item = &'a Path>) -> Option<&Path> {
        let changed = |file| fs::metadata(file).ok().map(|it| (it.ctime(), it.ctime_nsec()));
        let files: Vec<_> = files.map(|file| (file.to_owned(), changed(file))).collect();
        // A container's mounts are made before it starts, so most clients never need a second look.
        let watched = files.iter().any(|(file, _)| self.first.contains_key(file));
        let is_due = watched && self.read_at.is_none_or(|time| time.elapsed() >= TABLE_CACHE_TIME);
        if (is_due || files != self.files)
            && let Ok(table) = table("self")
        {
            let paths = files.iter().map(|(file, _)| file);
            self.detached = paths.filter(|file| self.is_detached(file, &table)).last().cloned();
            (self.files, self.read_at) = (files, Some(Instant::now()));
        }
        self.detached.as_deref()
    }

    /// Makes the next call of [`Self::detached`] read the table, however lately it was read.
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
    /// What is mounted, as a path on that device. It follows the file through a rename.
    root: &'a [u8],
    point: PathBuf,
}

/// The kernel adds this to the root of a mount whose file was removed or replaced.
const DELETED: &[u8] = b"//deleted";

/// The mount table of a pid, or of `"self"`. A table over the limit is an error, as the missing
/// part could cover any of the rest.
pub(crate) fn table(process: impl Display) -> io::Result<Vec<u8>> {
    let mut table = Vec::new();
    File::open(format!("/proc/{process}/mountinfo"))?
        .take(MAX_TABLE + 1)
        .read_to_end(&mut table)?;
    (table.len() as u64 <= MAX_TABLE).then_some(table).ok_or(io::ErrorKind::FileTooLarge.into())
}

/// What each mount shows, as a path on its device.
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

/// Where on the host a restart would find `file`, if another process's mount of it is detached.
/// `table` is that process's, and `file` has no links in it.
///
/// The kernel does not keep the name that a file had before a rename. So a rename is recognised only
/// where the file is mounted under its own name and was given a suffix, such as `.bak`.
pub(crate) fn replacement(file: &Path, table: &[u8], host_table: &[u8]) -> Option<PathBuf> {
    let (mount, on_device) = locate(file, table)?;
    let showing = parse(host_table).filter(|host| {
        let is_whole = host.device == mount.device && !host.root.ends_with(DELETED);
        is_whole && on_device.starts_with(unescape(host.root))
    });
    // Of equal roots the last is chosen, so reversing gives the first that was mounted.
    let host = showing.rev().max_by_key(|host| host.root.len())?;
    let on_host = moved(&on_device, &unescape(host.root), &host.point)?;
    if mount.root.ends_with(DELETED) {
        return Some(on_host);
    }
    let suffix = on_host.as_os_str().as_bytes().strip_prefix(file.as_os_str().as_bytes())?;
    (!suffix.is_empty() && !suffix.contains(&b'/')).then(|| file.into())
}

/// Whether another process sees at `theirs` the file that this one sees at `own`.
pub(crate) fn is_same_file(pid: u32, theirs: &Path, own: &Path) -> bool {
    let source = |process: &str, file| {
        let table = table(process).ok()?;
        locate(file, &table).map(|(mount, on_device)| (mount.device.to_vec(), on_device))
    };
    source(&pid.to_string(), theirs).is_some_and(|it| Some(it) == source("self", own))
}

/// The mount that holds `file`, and the file's path on that mount's device.
fn locate<'a>(file: &Path, table: &'a [u8]) -> Option<(Mount<'a>, PathBuf)> {
    let holding = parse(table).filter(|mount| file.starts_with(&mount.point));
    let mount = holding.max_by_key(|mount| mount.point.as_os_str().len())?;
    let root = unescape(mount.root.strip_suffix(DELETED).unwrap_or(mount.root));
    let on_device = moved(file, &mount.point, &root)?;
    Some((mount, on_device))
}

/// `path` with its start `from` exchanged for `to`.
fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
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
