//! Works out what is on disk and what the target has loaded, from successive polls of the files and
//! the process.

use std::time::Duration;

use super::situation::{Disk, Instance, Provenance, Situation, Target};
use crate::base::finding::{Finding, ProbeResult, Step};

/// A client rereads its token file about once a minute. This period gives it time to do so.
const REREAD_WITHIN: Duration = Duration::from_secs(90);

/// What the decider needs to know about credentials. `==` compares all their parts.
pub(crate) trait Loaded: Clone + PartialEq {
    /// Whether they differ in a part that a running client does not reread.
    fn differs(&self, other: &Self) -> bool;
    /// Whether they differ in the server or the proxy.
    fn routes_differ(&self, other: &Self) -> bool;
    /// Whether a running client reads a part of them again by itself.
    fn rereads(&self) -> bool;
}

/// Credentials, or why the files give none.
pub(crate) type Reading<C> = Result<C, Finding>;

pub(crate) struct Poll<C> {
    /// What the files contained just before the search for the target.
    pub(crate) disk: Reading<C>,
    /// A mount is detached. `disk` is then the error that says so.
    pub(crate) detached: bool,
    /// The loaded credentials, updated from the files that a running client rereads.
    pub(crate) held: Option<C>,
    pub(crate) target: Option<FoundTarget>,
}

/// A running target, with what was learnt when it was first found.
#[derive(Clone, Copy)]
pub(crate) struct FoundTarget {
    pub(crate) instance: Instance,
    pub(crate) provenance: Provenance,
    /// The files had the same content just before and just after the target was found.
    pub(crate) reads_agree: bool,
    pub(crate) other_kubeconfig: bool,
}

/// What one poll changed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Change {
    pub(crate) disk: bool,
    pub(crate) held: bool,
    pub(crate) new_target: bool,
    pub(crate) target_gone: bool,
}

pub(super) struct Tracker<C> {
    disk: Reading<C>,
    held: Option<C>,
    target: Target,
    held_has_worked: bool,
    other_kubeconfig: bool,
    /// What the last poll read. A half-written file may still parse, so a change counts only once
    /// two reads agree.
    last_disk: Option<Reading<C>>,
    last_held: Option<C>,
    detached_since: Option<Duration>,
    reread_at: Option<Duration>,
}

impl<C: Loaded> Tracker<C> {
    pub(super) fn new() -> Self {
        Self {
            disk: Err(
                ProbeResult::Unreadable.at(Step::File, "no two reads of the files have agreed yet")
            ),
            held: None,
            target: Target::Untracked,
            held_has_worked: false,
            other_kubeconfig: false,
            last_disk: None,
            last_held: None,
            detached_since: None,
            reread_at: None,
        }
    }

    pub(super) fn poll(&mut self, poll: Poll<C>, now: Duration) -> Change {
        let (held_before, running_before) = (self.held.clone(), self.target.instance());
        let steady = self.last_disk.as_ref() == Some(&poll.disk);
        // The mount table is never half written, so one read of it is enough.
        let disk_changed = (steady || poll.detached) && poll.disk != self.disk;
        if disk_changed {
            self.disk = poll.disk.clone();
        }
        self.last_disk = Some(poll.disk);
        self.detached_since = poll.detached.then(|| self.detached_since.unwrap_or(now));
        self.follow_rereads(poll.held, now);

        let new_target = poll.target.filter(|found| Some(found.instance) != running_before);
        match (new_target, poll.target, self.target) {
            (Some(found), ..) => self.start_tracking(found, steady, now),
            (_, None, Target::Running(_, provenance)) => self.target = Target::Gone(provenance),
            (.., Target::Untracked) => self.follow_disk(),
            _ if steady && self.held.is_none() => self.held = self.disk.clone().ok(),
            _ => {}
        }
        Change {
            disk: disk_changed,
            held: self.held != held_before,
            new_target: new_target.is_some(),
            target_gone: running_before.is_some() && poll.target.is_none(),
        }
    }

    fn follow_rereads(&mut self, held: Option<C>, now: Duration) {
        if held.is_some() && held == self.last_held && held != self.held {
            self.held.clone_from(&held);
            self.reread_at = Some(now);
        }
        self.last_held = held;
    }

    /// Starts tracking a new target. If the files are still changing, `held` stays empty until a
    /// later poll.
    fn start_tracking(&mut self, found: FoundTarget, steady: bool, now: Duration) {
        self.held = self.disk.clone().ok().filter(|_| steady && found.reads_agree);
        let provenance = match found.provenance {
            Provenance::Observed if self.held.is_none() => Provenance::Assumed,
            provenance => provenance,
        };
        self.target = Target::Running(found.instance, provenance);

        self.held_has_worked = false;
        self.other_kubeconfig = found.other_kubeconfig;
        // The target's token may have been replaced just before this poll.
        self.last_held = None;
        self.reread_at = Some(now);
    }

    pub(super) fn stop_tracking(&mut self) {
        self.target = Target::Untracked;
    }

    pub(super) fn note_held_works(&mut self) {
        self.held_has_worked = true;
    }

    fn follow_disk(&mut self) {
        match &self.disk {
            Ok(disk) => self.held = Some(disk.clone()),
            // The target may have restarted unnoticed, with a file that we cannot see or use.
            Err(problem)
                if self.detached_since.is_some() || problem.result == ProbeResult::Unsupported =>
            {
                self.held = None;
            }
            Err(_) => {}
        }
    }

    pub(super) fn disk(&self) -> &Reading<C> {
        &self.disk
    }

    /// The credentials that the target has loaded, or `None` while they are unknown.
    pub(super) fn held(&self) -> Option<&C> {
        self.held.as_ref()
    }

    pub(super) fn situation(&self, now: Duration) -> Situation {
        let disk = match (self.detached_since, &self.disk, &self.held) {
            (Some(since), ..) => Disk::Detached(now.saturating_sub(since)),
            (_, Err(problem), _) => Disk::Unloadable(problem.result),
            (_, Ok(disk), Some(held)) if held.routes_differ(disk) => Disk::OtherRoute,
            (_, Ok(disk), Some(held)) if held.differs(disk) => Disk::OtherCredentials,
            _ => Disk::AsHeld,
        };
        let has_just_changed = self.reread_at.is_some_and(|time| now < time + REREAD_WITHIN);
        Situation {
            target: self.target,
            disk,
            held_has_worked: self.held_has_worked,
            other_kubeconfig: self.other_kubeconfig,
            // While the loaded credentials are unknown, a change of their token would go unnoticed.
            about_to_reread: self
                .held
                .as_ref()
                .is_none_or(|held| held.rereads() && has_just_changed),
        }
    }
}
