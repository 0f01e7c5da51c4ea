//! Takes one [`Look`] at the files and the processes, off the runtime's thread.

use std::time::Duration;

use crate::{
    base::{
        blocking::Blocking,
        finding::{Kind, Step},
        text,
    },
    decide::tracker::{Loaded, Look, Reading},
    kubeconfig::{Credentials, Loader},
    process::{Process, mounts, table},
};

/// For one read of all files, or one search of `/proc`.
const PATIENCE: Duration = Duration::from_secs(5);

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
    /// Each read works on a copy, so one that hangs takes nothing with it.
    state: (Loader, mounts::Mounts),
    name: Option<String>,
    target: Option<Process>,
    searched: bool,
    files: Blocking,
    processes: Blocking,
}

pub(super) struct Read {
    pub(super) disk: Reading<Credentials>,
    held: Option<Credentials>,
    detached: bool,
}

impl Watcher {
    pub(super) fn new(loader: Loader, name: Option<String>) -> Self {
        Self {
            state: (loader, mounts::Mounts::default()),
            name,
            target: None,
            searched: false,
            files: Blocking::default(),
            processes: Blocking::default(),
        }
    }

    pub(super) async fn look(&mut self, held: Option<Credentials>) -> Look<Credentials> {
        let Read { disk, held, detached } = self.read(held).await;
        let (before, first_search) = (self.target, !self.searched);
        self.find().await;
        let (mut disturbed, mut late) = (false, false);
        if let Some(new) = self.target.filter(|_| self.target != before) {
            late = first_search && self.came_late(new).await;
            disturbed = self.read(None).await.disk != disk;
        }
        Look { disk, held, detached, target: self.target, disturbed, late }
    }

    pub(super) async fn read(&mut self, held: Option<Credentials>) -> Read {
        let (mut loader, mut mounts) = self.state.clone();
        let job = move || {
            let mut disk = loader.load();
            let held = held.map(|held| loader.reread(&held));
            let detached = mounts.detached(loader.files().map(|(path, _)| path));
            if let Some(path) = detached {
                let path = text::foreign(&path.to_string_lossy());
                let why = "was replaced or removed on the host, and this detached mount still shows the old file";
                let cure = "none is needed if it was replaced: the mount is renewed when the target restarts";
                disk = Err(Kind::Unreadable.at(Step::File, why).within(path).with_cure(cure));
            }
            let read = Read { disk, held, detached: detached.is_some() };
            ((loader, mounts), read)
        };
        match self.files.run(PATIENCE, job).await {
            Ok((state, read)) => {
                self.state = state;
                read
            }
            Err(why) => Read { disk: Err(self.state.0.lost(&why)), held: None, detached: false },
        }
    }

    /// What cannot be told leaves the target as it was.
    async fn find(&mut self) {
        let Some(name) = self.name.clone() else {
            return;
        };
        if self.target.is_some_and(|target| target.is_alive().unwrap_or(true)) {
            return;
        }
        let found = self.processes.run(PATIENCE, move || table::find(&name)).await;
        self.searched |= matches!(found, Ok(Ok(_)));
        self.target = found.ok().and_then(Result::ok).flatten();
    }

    async fn came_late(&self, target: Process) -> bool {
        let loader = self.state.0.clone();
        let job = move || {
            let mut once = loader.files().filter(|file| !file.1).map(|file| file.0);
            once.any(|file| {
                target.predates(file) && !mounts::is_projected(file, loader.token_file())
            })
        };
        // Without an answer, what the target holds is a guess all the same.
        self.files.run(PATIENCE, job).await.unwrap_or(true)
    }

    pub(super) async fn visible_processes(&self) -> String {
        self.processes.run(PATIENCE, table::visible).await.unwrap_or_else(|why| why.to_string())
    }
}
