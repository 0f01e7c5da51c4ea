//! The processes on this node that matter to a scan, as `/proc` describes them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{Gid, Uid},
    thread::CapabilitySet,
};

use super::{
    static_pods::SIDECAR,
    view::{self, User, View},
};
use crate::process::{Process, command_line::CommandLine, container::Container, mounts, table};

/// The facts about a process that any user can read.
pub(crate) struct Running {
    pub(crate) process: Process,
    pub(crate) command_line: CommandLine,
    parent: u32,
    /// The process's PID in each of its PID namespaces.
    pub(crate) pids: Vec<u32>,
    /// `None` if these facts could not be read, for example without root.
    pub(crate) private: Option<Private>,
}

/// The facts about a process that only root or the process's own user can read.
pub(crate) struct Private {
    pub(crate) user: User,
    pub(crate) variables: BTreeMap<String, String>,
    /// The path as seen from the process's root directory.
    pub(crate) working_directory: PathBuf,
    pub(crate) container: Option<Container>,
}

#[derive(Default)]
pub(crate) struct Census {
    pub(crate) programs: Vec<Running>,
    pub(crate) sidecars: Vec<Running>,
}

/// Lists the running sidecars, and the programs whose command line `matters` accepts.
pub(crate) fn census(matters: fn(&CommandLine) -> bool) -> io::Result<Census> {
    // A downloaded binary may have a version or a platform in its name.
    let is_sidecar = |line: &CommandLine| line.program().contains(SIDECAR);
    let mut census = Census::default();
    for process in table::all()? {
        match Running::read(process, |line| is_sidecar(line) || matters(line)) {
            Ok(Some(running)) if is_sidecar(&running.command_line) => census.sidecars.push(running),
            Ok(Some(running)) => census.programs.push(running),
            Err(error) if !is_gone_or_hidden(&error) => return Err(error),
            _ => {}
        }
    }
    drop_wrappers(&mut census.programs);
    Ok(census)
}

fn is_gone_or_hidden(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
        || Errno::from_io_error(error) == Some(Errno::SRCH)
}

/// Removes wrappers such as `go-runner` or `timeout`. A wrapper's command line ends with the
/// arguments of its child.
fn drop_wrappers(candidates: &mut Vec<Running>) {
    let lines: BTreeMap<_, _> = candidates
        .iter()
        .map(|running| (running.process.pid, running.command_line.words()))
        .collect();
    let wrapper_of = |child: &Running| {
        let arguments = child.command_line.words().get(1..).filter(|words| !words.is_empty())?;
        lines.get(&child.parent)?.ends_with(arguments).then_some(child.parent)
    };
    let wrappers: BTreeSet<_> = candidates.iter().filter_map(wrapper_of).collect();
    candidates.retain(|candidate| !wrappers.contains(&candidate.process.pid));
}

impl Running {
    /// Returns `None` if the process is of no interest, or has exited.
    fn read(process: Process, matters: impl Fn(&CommandLine) -> bool) -> io::Result<Option<Self>> {
        let (pid, command_line) = (process.pid, process.command_line()?);
        if !matters(&command_line) {
            return Ok(None);
        }
        let status = String::from_utf8_lossy(&read(pid, "status")?).into_owned();
        let private = match Private::read(pid, &status) {
            Ok(None) => return Ok(None),
            Ok(private) => private,
            // A process can provoke many kinds of error, and none of them may abort the census.
            Err(_) => None,
        };
        let parent = numbers(&status, "PPid").next().unwrap_or_default();
        let running = Self {
            process,
            command_line,
            parent,
            pids: numbers(&status, "NSpid").collect(),
            private,
        };
        // If the process has called `exec` meanwhile, the user that we read may belong to another
        // command line.
        Ok(running.is_unchanged().then_some(running))
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        self.process.is_alive().unwrap_or(true)
            && self.process.command_line().map_or(true, |now| now == self.command_line)
    }

    pub(crate) fn runs_as_root(&self) -> bool {
        self.private.as_ref().is_some_and(|private| private.user.uid.is_root())
    }

    pub(crate) fn container(&self) -> Option<&Container> {
        self.private.as_ref()?.container.as_ref()
    }

    pub(crate) fn mount_table(&self) -> Vec<u8> {
        mounts::table(self.process.pid).unwrap_or_default()
    }

    /// Returns the process's view of the files. Fails if our user is not allowed to enter that
    /// view.
    pub(crate) fn view(&self) -> io::Result<View> {
        let private = self.private.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
        let pid = self.process.pid;
        let has_our_root = shares(pid, "ns/mnt")? && shares(pid, "root")?;
        let open =
            || rustix::fs::open(path(pid, "root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let root = (!has_our_root).then(open).transpose()?;
        let Private { user, variables, working_directory, .. } = private;
        let view =
            View::of_process(root, user.clone(), variables.clone(), working_directory.clone());
        view.enter(|| ())?;
        Ok(view)
    }
}

impl Private {
    /// Returns `None` if the process is in another network namespace, or runs a set-user-ID program
    /// such as `sudo`. Such a program has root's IDs, but any user may have chosen its command
    /// line.
    fn read(pid: u32, status: &str) -> io::Result<Option<Self>> {
        if !shares(pid, "ns/net")? || fs::metadata(path(pid, "exe"))?.mode() & 0o6000 != 0 {
            return Ok(None);
        }
        // The first ID is the real one, which does not change when a set-user-ID program starts.
        let (Some(uid), Some(gid)) = (numbers(status, "Uid").next(), numbers(status, "Gid").next())
        else {
            return Ok(None);
        };
        // In a user namespace of their own, any user has all capabilities and can make any mounts.
        let in_our_user_namespace = shares(pid, "ns/user")?;
        let capabilities = field(status, "CapEff").filter(|_| in_our_user_namespace && uid == 0);
        let capabilities = capabilities.and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let user = User {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: numbers(status, "Groups").map(Gid::from_raw).collect(),
            capabilities: CapabilitySet::from_bits_truncate(capabilities.unwrap_or(0)),
        };
        let (root, working) = (fs::read_link(path(pid, "root"))?, fs::read_link(path(pid, "cwd"))?);
        Ok(Some(Self {
            user,
            variables: view::variables(pid)?,
            working_directory: Path::new("/").join(working.strip_prefix(root).unwrap_or(&working)),
            container: in_our_user_namespace.then(|| Container::of(pid)).flatten(),
        }))
    }
}

fn path(pid: u32, name: &str) -> String {
    format!("/proc/{pid}/{name}")
}

/// Reads at most 1 MiB, because a process controls how long its files in `/proc` are.
fn read(pid: u32, name: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path(pid, name))?.take(1 << 20).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether a link in `/proc` has the same target for process `pid` as for us. If the kernel lacks a
/// kind of namespace, there is no link, and the namespace counts as shared.
fn shares(pid: u32, link: &str) -> io::Result<bool> {
    match fs::read_link(format!("/proc/self/{link}")) {
        Ok(own) => Ok(fs::read_link(path(pid, link))? == own),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

/// The kernel escapes a line break in the process's name, so the name cannot forge a field.
fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

fn numbers(status: &str, name: &str) -> impl Iterator<Item = u32> {
    field(status, name).unwrap_or_default().split_whitespace().filter_map(|word| word.parse().ok())
}
