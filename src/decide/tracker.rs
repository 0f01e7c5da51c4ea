//! Pure: from successive looks at the files and the process, what is on disk and what the target
//! holds.

use std::time::Duration;

use crate::{
    base::finding::{Finding, Kind, Step},
    process::Process,
};

/// Credentials, as far as deciding needs them. `==` compares everything.
pub(crate) trait Loaded: Clone + PartialEq {
    /// In something that a running client does not reread.
    fn differs(&self, other: &Self) -> bool;
    /// In the server or the proxy.
    fn routes_differ(&self, other: &Self) -> bool;
}

pub(crate) type Reading<C> = Result<C, Finding>;

pub(crate) struct Look<C> {
    /// What the files gave, just before the look for the target.
    pub(crate) disk: Reading<C>,
    /// Held, with what a running client rereads read again.
    pub(crate) held: Option<C>,
    /// `disk` is the error that says so.
    pub(crate) detached: bool,
    pub(crate) target: Option<Process>,
    /// For a new target: a further read, just after it was found, gave something else.
    pub(crate) disturbed: bool,
    /// For a target that was there before the sidecar: a file changed after its start.
    pub(crate) late: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Presence {
    /// No target has been seen.
    #[default]
    Untracked,
    Running(Process),
    Gone,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Situation {
    pub(crate) presence: Presence,
    pub(crate) differs: bool,
    pub(crate) routes_differ: bool,
    pub(crate) unseen: bool,
    pub(crate) late: bool,
    /// Why disk does not load.
    pub(crate) disk_problem: Option<Kind>,
    pub(crate) detached_for: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Change {
    pub(crate) disk: bool,
    pub(crate) held: bool,
    pub(crate) new_target: bool,
    pub(crate) target_gone: bool,
    /// The host's file is known to exist, so a new container would get it.
    pub(crate) remount: bool,
}

pub(crate) struct Tracker<C> {
    disk: Reading<C>,
    last_read: Reading<C>,
    held: Option<C>,
    last_reread: Option<C>,
    presence: Presence,
    unseen: bool,
    late: bool,
    detached_since: Option<Duration>,
    looked: bool,
}

impl<C: Loaded> Tracker<C> {
    /// `first` is the read before the first look, which then makes two.
    pub(crate) fn new(first: Reading<C>) -> Self {
        Self {
            disk: Err(Kind::Unreadable.at(Step::File, "no two reads of the files have agreed yet")),
            last_read: first,
            held: None,
            last_reread: None,
            presence: Presence::Untracked,
            unseen: false,
            late: false,
            detached_since: None,
            looked: false,
        }
    }

    pub(crate) fn look(&mut self, look: Look<C>, now: Duration) -> Change {
        let mut change = Change::default();
        let held_before = self.held.clone();

        // Half a file can load, so a change counts once two reads agree. The mount table needs
        // no second opinion.
        let steady = look.disk == self.last_read;
        if (steady || look.detached) && look.disk != self.disk {
            self.disk = look.disk.clone();
            change.disk = true;
        }
        self.last_read = look.disk;
        self.detached_since = look.detached.then(|| self.detached_since.unwrap_or(now));
        if look.held.is_some() && look.held == self.last_reread {
            self.held.clone_from(&look.held);
        }
        self.last_reread = look.held;

        match look.target {
            Some(process) if self.presence != Presence::Running(process) => {
                change.new_target = true;
                change.remount = look.detached && self.looked;
                self.presence = Presence::Running(process);
                self.late = look.late;
                self.unseen = look.late || look.disturbed || !steady || self.disk.is_err();
                self.held = None;
            }
            None if matches!(self.presence, Presence::Running(_)) => {
                change.target_gone = true;
                self.presence = Presence::Gone;
            }
            _ => {}
        }

        let untracked = self.presence == Presence::Untracked;
        match &self.disk {
            Ok(disk) if untracked || self.held.is_none() => self.held = Some(disk.clone()),
            // An untracked target may have restarted, and loaded a file that we cannot see or use.
            Err(problem) if untracked && (look.detached || problem.kind == Kind::Unsupported) => {
                self.held = None;
            }
            _ => {}
        }
        self.looked = true;
        change.held = self.held != held_before;
        change
    }

    pub(crate) fn disk(&self) -> &Reading<C> {
        &self.disk
    }

    /// `None` only while disk does not load.
    pub(crate) fn held(&self) -> Option<&C> {
        self.held.as_ref()
    }

    pub(crate) fn situation(&self, now: Duration) -> Situation {
        let both = self.held.as_ref().zip(self.disk.as_ref().ok());
        Situation {
            presence: self.presence,
            differs: both.is_some_and(|(held, disk)| held.differs(disk)),
            routes_differ: both.is_some_and(|(held, disk)| held.routes_differ(disk)),
            unseen: self.unseen,
            late: self.late,
            disk_problem: self.disk.as_ref().err().map(|problem| problem.kind),
            detached_for: self.detached_since.map(|since| now.saturating_sub(since)),
        }
    }
}
