//! Takes one [`Look`] at the files and the processes. Every read that may hang is made on another
//! thread.

use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::Arc, time::Duration};

use crate::{
    base::{
        blocking::Blocking,
        file,
        finding::{ProbeResult, Step},
        text,
    },
    decide::{
        situation::Provenance,
        tracker::{Loaded, Look},
    },
    kubeconfig::{Credentials, Loader},
    process::{
        Process,
        command_line::{CommandLine, Kubeconfig},
        container,
        mounts::{self, Mounts},
        signal::Handle,
        table,
    },
};

/// For one read of all files, or one search of `/proc`.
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
}

pub(super) struct Watcher {
    loader: Loader,
    mounts: Mounts,
    name: Option<String>,
    target: Option<(Process, Provenance)>,
    /// The target's. A kernel before 5.3 gives none.
    handle: Option<Arc<Handle>>,
    files: Blocking,
    processes: Blocking,
}

/// A target that was found in this look.
pub(super) struct NewTarget {
    pub(super) handle: Option<Arc<Handle>>,
    pub(super) started_after_sidecar: bool,
    pub(super) command_line: CommandLine,
    /// The kubeconfig that it loads, if that is not the sidecar's.
    pub(super) other_kubeconfig: Option<String>,
}

impl Watcher {
    pub(super) fn new(loader: Loader, name: Option<String>) -> Self {
        let (files, processes) = Default::default();
        Self {
            loader,
            mounts: Mounts::default(),
            name,
            target: None,
            handle: None,
            files,
            processes,
        }
    }

    pub(super) async fn look(
        &mut self,
        held: Option<Credentials>,
    ) -> (Look<Credentials>, Option<NewTarget>) {
        self.target = self.target.filter(|(process, _)| self.still_runs(*process));
        if self.target.is_none() {
            // What a new target has loaded depends on whether the mount is detached right now.
            self.mounts.expire();
        }
        let look = self.read(held).await;
        let mut new_target = None;
        if self.target.is_none()
            && let Some((process, command_line)) = self.find().await
        {
            let (mut provenance, other_kubeconfig) = self.examine(process, &command_line).await;
            if provenance == Provenance::Observed && self.read(None).await.disk != look.disk {
                provenance = Provenance::Assumed;
            }
            self.target = Some((process, provenance));
            self.handle = Handle::open(process).ok().map(Arc::new);
            new_target = Some(NewTarget {
                handle: self.handle.clone(),
                started_after_sidecar: Process::own().is_some_and(|own| process > own),
                command_line,
                other_kubeconfig,
            });
        }
        (Look { target: self.target, ..look }, new_target)
    }

    /// If that cannot be told, it is taken to.
    fn still_runs(&self, target: Process) -> bool {
        match &self.handle {
            Some(handle) => !handle.has_ended(),
            None => target.is_alive().unwrap_or(true),
        }
    }

    /// A look at the files alone.
    pub(super) async fn read(&mut self, held: Option<Credentials>) -> Look<Credentials> {
        // The read works on copies, so that one that hangs takes nothing with it.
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
            let look = Look { disk, held, detached: detached.is_some(), target: None };
            (loader, mounts, look)
        };
        match self.files.run(TIME_LIMIT, read).await {
            Ok((loader, mounts, look)) => {
                (self.loader, self.mounts) = (loader, mounts);
                look
            }
            Err(why) => Look {
                disk: Err(self.loader.lost(&why)),
                held: None,
                detached: false,
                target: None,
            },
        }
    }

    async fn find(&self) -> Option<(Process, CommandLine)> {
        let name = self.name.clone()?;
        let search = move || {
            let process = container::oldest_in_own_pod(&name).ok()??;
            Some((process, process.command_line().ok()?))
        };
        self.processes.run(TIME_LIMIT, search).await.ok()?
    }

    async fn examine(
        &self,
        target: Process,
        command_line: &CommandLine,
    ) -> (Provenance, Option<String>) {
        let (loader, command_line) = (self.loader.clone(), command_line.clone());
        let examine = move || {
            (
                by_file_times(target, &loader),
                other_kubeconfig(&command_line, loader.source().file()),
            )
        };
        self.files.run(TIME_LIMIT, examine).await.unwrap_or((Provenance::Assumed, None))
    }

    pub(super) async fn visible_processes(&self) -> String {
        self.processes.run(TIME_LIMIT, table::visible).await.unwrap_or_else(|why| why.to_string())
    }
}

/// What the times of the files that a client reads once say about the target's start.
///
/// Only a change from before the sidecar's own start makes it late. A later one may be the work of
/// a wrapper that writes the file and then becomes the target, and would do so after each restart.
fn by_file_times(target: Process, loader: &Loader) -> Provenance {
    let read_once = loader.files().filter(|(_, reread)| !reread).map(|(file, _)| file);
    let changed: Vec<_> = read_once
        .filter(|file| target.predates(file) && !mounts::is_projected(file, loader.token_file()))
        .collect();
    let before_sidecar = |file: &&Path| Process::own().is_some_and(|own| own.postdates(file));
    match changed.iter().any(before_sidecar) {
        true => Provenance::Late,
        false if changed.is_empty() => Provenance::Observed,
        false => Provenance::Assumed,
    }
}

fn other_kubeconfig(command_line: &CommandLine, own: Option<&Path>) -> Option<String> {
    let read = |path: &Path| file::read(path, CONFIG_LIMIT).ok().map(|bytes| bytes.to_vec());
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    match (command_line.kubeconfig(read), own) {
        (Kubeconfig::File(theirs), Some(own))
            if theirs == own || identity(&theirs).is_some_and(|it| Some(it) == identity(own)) =>
        {
            None
        }
        (Kubeconfig::File(theirs), _) => Some(text::sanitize(&theirs.to_string_lossy())),
        (Kubeconfig::Unnamed, Some(_)) if command_line.flag("config").is_some() => {
            Some("its pod's service account".into())
        }
        _ => None,
    }
}
