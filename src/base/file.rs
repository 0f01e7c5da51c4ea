//! Reads of regular files, up to a limit.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::fs::OFlags;

use super::finding::{Finding, Kind, Step};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("no such file")]
    Missing,
    #[error(
        "is a directory, as a single-file mount becomes when a container starts while the host's file is absent"
    )]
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
            _ => Self::Other(error.to_string()),
        }
    }
}

impl Unreadable {
    pub(crate) fn at(&self, step: Step, name: &str) -> Finding {
        let finding = Kind::Unreadable.at(step, format!("{name}: {self}"));
        if *self == Self::Directory {
            return finding.with_cure(
                "on the host, rmdir that path and put the file there; then recreate the pod",
            );
        }
        finding
    }
}

pub(crate) type Content = Result<Arc<Vec<u8>>, Unreadable>;

fn regular(metadata: &fs::Metadata) -> Result<(), Unreadable> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(Unreadable::Directory),
        kind if kind.is_fifo() => Err(Unreadable::Special("a pipe")),
        kind if kind.is_socket() => Err(Unreadable::Special("a socket")),
        _ => Err(Unreadable::Special("a device")),
    }
}

fn open(path: &Path) -> io::Result<File> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    File::options().read(true).custom_flags(flags).open(path)
}

pub(crate) fn read(path: &Path, limit: u64) -> Content {
    // Asked before, as opening a device can have effects, and after, as the path may have changed.
    regular(&fs::metadata(path)?)?;
    let file = open(path)?;
    let metadata = file.metadata()?;
    regular(&metadata)?;
    if metadata.len() > limit {
        return Err(Unreadable::TooLarge(limit));
    }
    let mut bytes = Vec::with_capacity(usize::try_from(metadata.len()).unwrap_or_default());
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(Unreadable::TooLarge(limit));
    }
    Ok(Arc::new(bytes))
}

/// All that is written to a pipe within `patience`; `None` if the path is no pipe.
pub(crate) fn drain_pipe(path: &Path, limit: u64, patience: Duration) -> Option<Content> {
    fs::metadata(path).ok().filter(|found| found.file_type().is_fifo())?;
    let drain = || {
        let deadline = Instant::now() + patience;
        let mut pipe = open(path)?.take(limit + 1);
        let mut bytes = Vec::new();
        while Instant::now() < deadline {
            match pipe.read_to_end(&mut bytes) {
                Ok(_) if pipe.limit() == 0 => return Err(Unreadable::TooLarge(limit)),
                Ok(_) if !bytes.is_empty() => return Ok(Arc::new(bytes)),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
                // A named pipe reads as ended until its writer has opened it.
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Err(Unreadable::Other("is a pipe that gave no whole file within --timeout".into()))
    };
    Some(drain())
}
