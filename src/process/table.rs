//! Finds processes in `/proc`, and compares their start times with the times of files.

use std::{
    collections::BTreeSet,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustix::{
    io::Errno,
    time::{ClockId, clock_gettime},
};

use super::command_line::CommandLine;
use crate::base::text;

const MAX_LINKS: u8 = 8;
/// A start time is rounded down to a clock tick.
const TICK: Duration = Duration::from_millis(10);
/// A file that changes this soon after a process has started counts as loaded by that process,
/// because the process may be a wrapper script that writes the file and then runs the program
/// with `exec`.
pub(crate) const START_UP: Duration = Duration::from_secs(1);

/// Identifies a process by its pid and its start time, because a pid alone can be reused. Older
/// processes sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Process {
    /// The start time, in clock ticks since boot.
    pub(crate) started: u64,
    pub(crate) pid: u32,
}

impl Process {
    /// An error means that we cannot tell, for example because no file descriptor is left.
    pub(crate) fn is_alive(self) -> io::Result<bool> {
        Ok(Self::running(self.pid)? == Some(self))
    }

    pub(crate) fn running(pid: u32) -> io::Result<Option<Self>> {
        let stat = read(pid, "stat", &mut [0; 1024], start_ticks)?;
        Ok(stat.flatten().map(|started| Self { started, pid }))
    }

    pub(crate) fn own() -> Option<Self> {
        Self::running(std::process::id()).ok()?
    }

    pub(crate) fn command_line(self) -> io::Result<CommandLine> {
        Ok(CommandLine::from_proc(&fs::read(format!("/proc/{}/cmdline", self.pid))?))
    }

    /// Whether root started the process. A set-user-ID or set-group-ID program does not count,
    /// because any user can start one under any name.
    pub(crate) fn is_roots(self) -> bool {
        let about = |name| fs::metadata(format!("/proc/{}/{name}", self.pid));
        about(".").is_ok_and(|directory| directory.uid() == 0)
            && about("exe").is_ok_and(|program| program.mode() & 0o6000 == 0)
    }

    /// The path through which a file of this process can be reached from outside its container.
    pub(crate) fn path_to(self, file: &Path) -> PathBuf {
        Path::new(&format!("/proc/{}/root", self.pid)).join(file.strip_prefix("/").unwrap_or(file))
    }

    /// Whether the process started more than [`START_UP`] before `time`.
    pub(crate) fn started_before(self, time: SystemTime) -> bool {
        self.start_time().is_some_and(|start| time > start + START_UP)
    }

    /// Whether the file, or a symbolic link that leads to it, was written after this process
    /// started.
    pub(crate) fn predates(self, file: &Path) -> bool {
        // After the clock was set back, a file would seem newer than every process.
        latest(file, written, MAX_LINKS).is_some_and(|written| {
            self.started_before(written) && written <= SystemTime::now() + START_UP
        })
    }

    /// Whether the file is certain not to have changed since this process started. A new ctime may
    /// come from a `chmod`, but also from a `cp -p`.
    pub(crate) fn postdates(self, file: &Path) -> bool {
        let both = self.start_time().zip(latest(file, ctime, MAX_LINKS));
        both.is_none_or(|(start, change)| change < start + TICK)
    }

    pub(crate) fn start_time(self) -> Option<SystemTime> {
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        let ticks_per_second = rustix::param::clock_ticks_per_second();
        let since_boot = self.started.checked_mul(1000)?.checked_div(ticks_per_second)?;
        SystemTime::now().checked_sub(uptime.saturating_sub(Duration::from_millis(since_boot)))
    }
}

/// The latest `time` among a file and the symbolic links that lead to it. Directories are left out,
/// because their times change whenever a file is added or removed.
fn latest(file: &Path, time: fn(&Metadata) -> Option<SystemTime>, links: u8) -> Option<SystemTime> {
    let own =
        |path: &Path| time(&fs::symlink_metadata(path).ok().filter(|metadata| !metadata.is_dir())?);
    let behind =
        || latest(&file.parent()?.join(fs::read_link(file).ok()?), time, links.checked_sub(1)?);
    file.ancestors().filter_map(own).chain(behind()).max()
}

/// When the file was written. `renew` dates its files [`START_UP`] ahead. An mtime that is much
/// further ahead of the ctime comes from another machine's clock or from `touch`, so the ctime is
/// used then.
fn written(file: &Metadata) -> Option<SystemTime> {
    let (modified, changed) = (file.modified().ok()?, ctime(file)?);
    Some(if modified < changed + 2 * START_UP { modified } else { changed })
}

fn ctime(file: &Metadata) -> Option<SystemTime> {
    let seconds = file.ctime().try_into();
    let nanos = file.ctime_nsec().try_into();
    UNIX_EPOCH.checked_add(Duration::new(seconds.ok()?, nanos.ok()?))
}

/// Lists every visible process except this one.
pub(crate) fn all() -> io::Result<Vec<Process>> {
    others()?.into_iter().filter_map(|pid| Process::running(pid).transpose()).collect()
}

/// Lists the processes whose `argv[0]` has this base name. We cannot use `comm`, because the kernel
/// truncates it to 15 bytes.
pub(crate) fn all_named(name: &str) -> io::Result<Vec<Process>> {
    let mut found = Vec::new();
    let mut buffer = [0; 4096];
    for pid in others()? {
        let matches = read(pid, "cmdline", &mut buffer, |line| base_name(line) == name.as_bytes())?;
        if matches == Some(true) {
            found.extend(Process::running(pid)?);
        }
    }
    Ok(found)
}

/// Lists the names of the visible processes, for a warning. Arguments are left out, because they
/// may hold secrets.
pub(crate) fn visible() -> String {
    let name = |pid| {
        let first_word = |line: &[u8]| {
            let word = line.split(u8::is_ascii_whitespace).next().unwrap_or_default();
            text::sanitize(&String::from_utf8_lossy(base_name(word)))
        };
        read(pid, "cmdline", &mut [0; 4096], first_word).ok()?.filter(|name| !name.is_empty())
    };
    let names: BTreeSet<_> = others().into_iter().flatten().filter_map(name).collect();
    text::list(names, 20)
}

fn others() -> io::Result<Vec<u32>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        pids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    let own = std::process::id();
    pids.retain(|&pid| pid != own);
    Ok(pids)
}

/// Reads and parses `/proc/PID/FILE`. Returns `None` if the process is gone, or hidden from us.
fn read<T>(
    pid: u32,
    file: &str,
    buffer: &mut [u8],
    parse: impl FnOnce(&[u8]) -> T,
) -> io::Result<Option<T>> {
    match File::open(format!("/proc/{pid}/{file}")).and_then(|mut file| file.read(buffer)) {
        Ok(length) => Ok(buffer.get(..length).map(parse)),
        Err(error) => match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(None),
            _ => Err(error),
        },
    }
}

pub(crate) fn base_name(command_line: &[u8]) -> &[u8] {
    let program = command_line.split(|&byte| byte == 0).next().unwrap_or_default();
    program.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// Extracts the start time from `/proc/PID/stat`, or returns `None` for a zombie. The second field
/// is the process's name, which may itself contain spaces and parentheses.
pub(crate) fn start_ticks(stat: &[u8]) -> Option<u64> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(18)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let stat =
            |state| format!("7 (a) Z (b) {state} 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 9");
        assert_eq!(start_ticks(stat("S").as_bytes()), Some(4242));
        assert_eq!(start_ticks(stat("T").as_bytes()), Some(4242));
        assert_eq!(start_ticks(stat("Z").as_bytes()), None);
    }

    #[test]
    fn a_pid_with_another_start_is_another_process() {
        let own = Process::running(std::process::id()).unwrap().unwrap();
        assert!(own.is_alive().unwrap());
        assert!(!Process { started: own.started + 1, ..own }.is_alive().unwrap());
    }
}
