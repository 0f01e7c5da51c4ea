//! Reads regular files up to a size limit, and explains why a file cannot be read.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::{
    fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat2},
    io::Errno,
};

use super::finding::{Finding, ProbeResult, Step};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("no such file")]
    Missing,
    #[error("permission denied")]
    Denied,
    #[error(
        "is a directory, as a single-file mount becomes when a container starts while the host's file is absent"
    )]
    EmptyDirectory,
    #[error("is a directory, not a file")]
    Directory,
    #[error("is {0}, not a regular file")]
    Special(&'static str),
    #[error("is over the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("{0}")]
    Other(String),
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            io::ErrorKind::PermissionDenied => Self::Denied,
            _ => Self::Other(cause(&error)),
        }
    }
}

/// Describes why a file operation failed, in words that fit into a sentence. The OS error number is
/// left out.
pub(crate) fn cause(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::NOTDIR) => "a part of its path is a file, not a directory".into(),
        Some(Errno::LOOP) => "its symbolic links form a loop, or one may not be followed".into(),
        Some(_) => error.to_string().split(" (os error").next().unwrap_or_default().to_lowercase(),
        None => error.to_string(),
    }
}

impl Unreadable {
    pub(crate) fn at(&self, step: Step, name: &str) -> Finding {
        let finding = ProbeResult::Unreadable.at(step, format!("{name}: {self}"));
        match self {
            Self::EmptyDirectory => finding.with_cure(
                "on the host, rmdir that path and put the file there; then recreate the pod",
            ),
            Self::Directory => finding.with_cure("give the path of the file, not of its directory"),
            Self::Denied => finding.with_cure(
                "run as a user who may read the file and enter the directories above it",
            ),
            _ => finding,
        }
    }
}

pub(crate) type Content = Result<Arc<Vec<u8>>, Unreadable>;

fn require_regular_file(path: &Path, metadata: &fs::Metadata) -> Result<(), Unreadable> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => match fs::read_dir(path).map(|mut entries| entries.next()) {
            Ok(None) => Err(Unreadable::EmptyDirectory),
            _ => Err(Unreadable::Directory),
        },
        kind if kind.is_fifo() => Err(Unreadable::Special("a pipe")),
        kind if kind.is_socket() => Err(Unreadable::Special("a socket")),
        _ => Err(Unreadable::Special("a device")),
    }
}

const OPEN_FLAGS: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(OPEN_FLAGS.bits().cast_signed()).open(path)
}

pub(crate) fn read(path: &Path, limit: u64) -> Content {
    read_with(open, path, limit)
}

/// Which symbolic links [`read_foreign`] follows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Links {
    /// Follow ordinary links, but not magic links such as `/proc/self/cwd`. Those can lead to
    /// places that only this process may reach.
    Ordinary,
    None,
}

/// Reads a path that another user or process chose. Files in `/proc` are refused, because they
/// would describe this process and not the other one.
pub(crate) fn read_foreign(path: &Path, limit: u64, links: Links) -> Content {
    let resolve = match links {
        Links::Ordinary => ResolveFlags::NO_MAGICLINKS,
        Links::None => ResolveFlags::NO_SYMLINKS,
    };
    let open_foreign = |path: &Path| {
        let file = match openat2(CWD, path, OPEN_FLAGS, Mode::empty(), resolve) {
            // Linux before 5.6 has no `openat2`. The closest substitute is to resolve each link by
            // its text, which `canonicalize` does.
            Err(Errno::NOSYS) if links == Links::Ordinary => open(&fs::canonicalize(path)?)?,
            opened => opened?.into(),
        };
        if fstatfs(&file)?.f_type == PROC_SUPER_MAGIC {
            return Err(io::Error::other("is in /proc, which is not read for another process"));
        }
        Ok(file)
    };
    read_with(open_foreign, path, limit)
}

fn read_with(open: impl Fn(&Path) -> io::Result<File>, path: &Path, limit: u64) -> Content {
    // Check the file type before opening, because opening a device can have side effects. Check it
    // again afterwards, because the path may have been replaced in between.
    require_regular_file(path, &fs::metadata(path)?)?;
    let file = open(path)?;
    let metadata = file.metadata()?;
    require_regular_file(path, &metadata)?;
    if metadata.len() > limit {
        return Err(Unreadable::TooLarge(limit));
    }
    let mut bytes = Vec::with_capacity(usize::try_from(metadata.len()).unwrap_or_default());
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(Unreadable::TooLarge(limit));
    }
    Ok(Arc::new(bytes))
}

/// Reads everything that is written to a pipe within `timeout`. Returns `None` if the path is not a
/// pipe.
pub(crate) fn drain_pipe(path: &Path, limit: u64, timeout: Duration) -> Option<Content> {
    fs::metadata(path).ok().filter(|found| found.file_type().is_fifo())?;
    let drain = || {
        let deadline = Instant::now() + timeout;
        let mut pipe = open(path)?.take(limit + 1);
        let mut bytes = Vec::new();
        while Instant::now() < deadline {
            match pipe.read_to_end(&mut bytes) {
                Ok(_) if pipe.limit() == 0 => return Err(Unreadable::TooLarge(limit)),
                Ok(_) if !bytes.is_empty() => return Ok(Arc::new(bytes)),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
                // A named pipe reports end of file until its writer has opened it.
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Err(Unreadable::Other("is a pipe that gave no whole file within --timeout".into()))
    };
    Some(drain())
}
