//! Reads the files and searches for the target, to make one [`Poll`]. Every read that may hang runs
//! on another thread.

use std::{fs, net::IpAddr, os::unix::fs::MetadataExt, path::Path, sync::Arc, time::Duration};

use crate::{
    base::{
        blocking::Blocking,
        file,
        finding::{ProbeResult, Step},
        text,
    },
    decide::{
        situation::{Instance, Provenance},
        tracker::{FoundTarget, Loaded, Poll},
    },
    kubeconfig::{Credentials, Loader},
    process::{
        Process,
        command_line::{CommandLine, Kubeconfig},
        container,
        mounts::{self, Mounts},
        signal::Handle,
        socket::Listener,
        table,
    },
};

/// The time limit for one read of all the files, or for one search of `/proc`.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const CONFIG_LIMIT: u64 = 4 << 20;

impl Loaded for Credentials {
    fn differs(&self, other: &Self) -> bool {
        !self.same_fixed(other)
    }

    fn routes_differ(&self, other: &Self) -> bool {
        let (own, other) = (&self.fixed.route, &other.fixed.route);
        own.server != other.server || own.proxy != other.proxy
    }

    fn rereads(&self) -> bool {
        Credentials::rereads(self)
    }
}

pub(super) struct Watcher {
    loader: Loader,
    mounts: Mounts,
    name: Option<String>,
    /// The address and port on which the target would listen. `None` once its process has been
    /// seen.
    socket: Option<(Option<IpAddr>, u16)>,
    /// An earlier poll found no socket on that port, or a different one. So a socket that is found
    /// now has only just been opened.
    port_was_watched: bool,
    target: Option<FoundTarget>,
    /// A pidfd for the target. Kernels before 5.3 have none.
    handle: Option<Arc<Handle>>,
    files: Blocking,
    processes: Blocking,
}

enum Found {
    Process(Process, CommandLine),
    Socket(Listener),
}

/// A target that was found in this poll.
#[derive(Default)]
pub(super) struct NewTarget {
    pub(super) handle: Option<Arc<Handle>>,
    pub(super) started_after_sidecar: bool,
    /// `None` if only the target's socket is visible.
    pub(super) command_line: Option<CommandLine>,
    /// The kubeconfig that the target loads, if that is not the sidecar's.
    pub(super) other_kubeconfig: Option<String>,
}

impl Watcher {
    pub(super) fn new(
        loader: Loader,
        name: Option<String>,
        socket: Option<(Option<IpAddr>, u16)>,
    ) -> Self {
        let (files, processes) = Default::default();
        Self {
            loader,
            mounts: Mounts::default(),
            name,
            socket,
            port_was_watched: false,
            target: None,
            handle: None,
            files,
            processes,
        }
    }

    pub(super) async fn poll(
        &mut self,
        held: Option<Credentials>,
    ) -> (Poll<Credentials>, Option<NewTarget>) {
        self.target = self.target.filter(|target| self.still_runs(target.instance));
        if self.target.is_none() {
            // What a new target has loaded depends on whether the mount is detached right now.
            self.mounts.expire();
        }
        let poll = self.read(held).await;
        let mut new_target = None;
        // As process 1, the sidecar has a process namespace of its own, where no target will appear.
        let may_find_process = self.socket.is_some() && std::process::id() != 1;
        if (self.target.is_none() || may_find_process)
            && let Some(found) = self.find().await
        {
            let (instance, provenance, new) = match found {
                Found::Process(process, line) => self.examine_process(process, line).await,
                Found::Socket(listener) => self.examine_socket(listener),
            };
            let reads_agree = self.read(None).await.disk == poll.disk;
            let other_kubeconfig = new.other_kubeconfig.is_some();
            self.target = Some(FoundTarget { instance, provenance, reads_agree, other_kubeconfig });
            self.handle.clone_from(&new.handle);
            new_target = Some(new);
        }

        (Poll { target: self.target, ..poll }, new_target)
    }

    pub(super) fn ignore_sockets(&mut self) {
        self.socket = None;
        self.target = None;
    }

    /// Whether the target still runs. If the check fails, the answer is yes.
    fn still_runs(&self, target: Instance) -> bool {
        match (target, &self.handle) {
            (_, Some(handle)) => !handle.has_ended(),
            (Instance::Process(process), None) => process.is_alive().unwrap_or(true),
            (Instance::Socket(listener), None) => listener.is_open().unwrap_or(true),
        }
    }

    /// Reads the files, without searching for the target.
    pub(super) async fn read(&mut self, held: Option<Credentials>) -> Poll<Credentials> {
        // The read works on copies, so that the originals are not lost if it hangs.
        let (mut loader, mut mounts) = (self.loader.clone(), self.mounts.clone());
        let read = move || {
            let mut disk = loader.load();
            let held = held.map(|held| loader.reread(&held));
            let detached = mounts.detached(loader.files().map(|(path, _)| path));
            if let Some(path) = detached {
                let path = text::sanitize(&path.to_string_lossy());
                let why = "was replaced or removed on the host, and this detached mount still shows the old file";
                let cure = "none is needed if it was replaced: the mount is renewed when the target restarts";
                disk =
                    Err(ProbeResult::Unreadable.at(Step::File, why).within(path).with_cure(cure));
            }
            let poll = Poll { disk, held, detached: detached.is_some(), target: None };
            (loader, mounts, poll)
        };
        match self.files.run(TIME_LIMIT, read).await {
            Ok((loader, mounts, poll)) => {
                self.loader = loader;
                self.mounts = mounts;
                poll
            }
            Err(why) => Poll {
                disk: Err(self.loader.failed(&why)),
                held: None,
                detached: false,
                target: None,
            },
        }
    }

    async fn find(&mut self) -> Option<Found> {
        let name = self.name.clone()?;
        // Search for the socket first. If one is found, its process already exists, and the search
        // for processes cannot miss it.
        let socket = self.socket.filter(|_| self.target.is_none());
        let listener = socket.and_then(|(address, port)| Listener::find(address, port).ok());
        self.port_was_watched |= listener == Some(None);
        let search = move || {
            let named = table::all_named(&name).ok()?;
            match container::oldest_in_own_pod(&named) {
                Some(process) => Some(Found::Process(process, process.command_line().ok()?)),
                // If another pod's process is visible, the socket most likely belongs to that
                // process.
                None => listener?.filter(|_| named.is_empty()).map(Found::Socket),
            }
        };
        self.processes.run(TIME_LIMIT, search).await.ok()?
    }

    async fn examine_process(
        &mut self,
        process: Process,
        command_line: CommandLine,
    ) -> (Instance, Provenance, NewTarget) {
        self.socket = None;
        let (loader, line) = (self.loader.clone(), command_line.clone());
        let examine = move || {
            (
                provenance_from_file_times(process, &loader),
                other_kubeconfig(process, &line, loader.source().file()),
            )
        };
        let examined = self.files.run(TIME_LIMIT, examine).await;
        let (provenance, other_kubeconfig) = examined.unwrap_or((Provenance::Assumed, None));
        let new = NewTarget {
            handle: Handle::open(process).ok().map(Arc::new),
            started_after_sidecar: Process::own().is_some_and(|own| process > own),
            command_line: Some(command_line),
            other_kubeconfig,
        };
        (Instance::Process(process), provenance, new)
    }

    /// A component opens its port just after it has read its kubeconfig. So if we saw the socket
    /// appear, we know what the component loaded.
    fn examine_socket(&mut self, listener: Listener) -> (Instance, Provenance, NewTarget) {
        let has_appeared = std::mem::replace(&mut self.port_was_watched, true);
        let provenance = if has_appeared { Provenance::Observed } else { Provenance::Assumed };
        let new = NewTarget { started_after_sidecar: has_appeared, ..NewTarget::default() };
        (Instance::Socket(listener), provenance, new)
    }

    pub(super) async fn visible_processes(&self) -> String {
        self.processes.run(TIME_LIMIT, table::visible).await.unwrap_or_else(|why| why.to_string())
    }
}

/// Compares the target's start time with the timestamps of the files that a client reads only once.
///
/// The result is `Late` only for a write from before the sidecar's own start. A later write may
/// come from a wrapper script that writes the file and then executes the target, as it would after
/// each restart.
fn provenance_from_file_times(target: Process, loader: &Loader) -> Provenance {
    let read_once = loader.files().filter(|(_, reread)| !reread).map(|(file, _)| file);
    let changed: Vec<_> = read_once
        .filter(|file| !target.postdates(file) && !mounts::is_projected(file, loader.token_file()))
        .collect();
    let is_late = |file: &&Path| {
        target.predates(file) && Process::own().is_some_and(|own| own.postdates(file))
    };
    match changed.iter().any(is_late) {
        true => Provenance::Late,
        false if changed.is_empty() => Provenance::Observed,
        false => Provenance::Assumed,
    }
}

/// Reads the target's `--config` file, which is often mounted only in the target's container. If
/// the kernel denies access to that container's files, the sidecar's own mount is the next best.
fn read_config(target: Process, path: &Path) -> Option<Vec<u8>> {
    let in_target = match path.strip_prefix("/") {
        Ok(below_root) => Path::new(&format!("/proc/{}/root", target.pid)).join(below_root),
        Err(_) => Path::new(&format!("/proc/{}/cwd", target.pid)).join(path),
    };
    let bytes = file::read(&in_target, CONFIG_LIMIT).or_else(|_| file::read(path, CONFIG_LIMIT));
    bytes.ok().map(|bytes| bytes.to_vec())
}

/// The kubeconfig that the target loads, if that is known not to be `own`.
fn other_kubeconfig(
    target: Process,
    command_line: &CommandLine,
    own: Option<&Path>,
) -> Option<String> {
    let read = |path: &Path| read_config(target, path);
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    // The target's working directory may be unreadable, so a relative path is compared by its end.
    let may_be_same = |theirs: &Path, own: &Path| {
        theirs == own
            || (theirs.is_relative() && theirs.file_name() == own.file_name())
            || identity(theirs).is_some_and(|file| Some(file) == identity(own))
            || mounts::is_same_file(target.pid, theirs, own)
    };
    match (command_line.kubeconfig(read), own) {
        (Kubeconfig::File(theirs), Some(own)) if may_be_same(&theirs, own) => None,
        (Kubeconfig::File(theirs), _) => Some(text::sanitize(&theirs.to_string_lossy())),
        (Kubeconfig::Unnamed, Some(_)) if command_line.flag("config").is_some() => {
            Some("its pod's service account".into())
        }
        _ => None,
    }
}
