//! From the facts about a client to its state, and to the action that it needs. There is no I/O here.

use std::{sync::Arc, time::Duration};

use crate::{
    apiserver::{Expiry, Outcome, renewal::Renewal},
    base::finding::{Class, Finding, ProbeResult},
    manifest::Mode,
};

/// One row of the report. Its texts are safe to print.
pub(crate) struct Client {
    /// `None` if it does not run.
    pub(crate) pid: Option<u32>,
    pub(crate) name: String,
    pub(crate) kubeconfig: Option<String>,
    /// Its sidecar's mode.
    pub(crate) guarded: Option<Mode>,
    pub(crate) restart: Restart,
    /// Known only where the file is kubeadm's.
    pub(crate) renewal: Option<Renewal>,
    pub(crate) facts: Facts,
}

/// How a client gets restarted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Restart {
    /// kubelet starts a static pod's container again once this process has ended.
    Container(u32),
    /// It is a static pod's client that does not run, and kubelet keeps trying.
    ByKubelet,
    /// It is kubelet, which kubeadm runs as a service.
    Kubelet,
    Unknown,
}

pub(crate) struct Facts {
    pub(crate) runs: bool,
    pub(crate) answer: Option<Finding>,
    /// `None` unless it is known what the client holds.
    pub(crate) held: Option<Arc<Probed>>,
    pub(crate) disk: Arc<Probed>,
    /// Which file has changed since the client started, in words.
    pub(crate) change: Option<String>,
}

pub(crate) struct Probed {
    pub(crate) outcome: Outcome,
    pub(crate) expiry: Option<Expiry>,
}

/// The worse one sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Broken,
    Stale,
    Unknown,
    Ok,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Restart,
    FixFile,
    None,
}

impl State {
    pub(crate) const ALL: [Self; 4] = [Self::Broken, Self::Stale, Self::Unknown, Self::Ok];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Broken => "broken",
            Self::Stale => "stale",
            Self::Unknown => "unknown",
            Self::Ok => "ok",
        }
    }
}

impl Action {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Restart => "restart",
            Self::FixFile => "fix-file",
            Self::None => "none",
        }
    }
}

impl Facts {
    /// Hold this and [`Self::action`] against the table of states in `docs/renewing.md`.
    pub(crate) fn state(&self) -> State {
        if !self.runs || self.failure().is_some() {
            State::Broken
        } else if self.change.is_some() {
            State::Stale
        } else if self.disk().result != ProbeResult::Ok {
            State::Unknown
        } else {
            State::Ok
        }
    }

    pub(crate) fn action(&self) -> Action {
        match self.state() {
            State::Broken | State::Stale if self.runs && self.disk().result == ProbeResult::Ok => {
                Action::Restart
            }
            _ if self.disk_is_at_fault() => Action::FixFile,
            _ => Action::None,
        }
    }

    pub(crate) fn disk(&self) -> &Finding {
        &self.disk.outcome.finding
    }

    /// The evidence that the running client's credentials do not work.
    fn failure(&self) -> Option<&Finding> {
        let answer = self.answer.as_ref().filter(|answer| answer.result != ProbeResult::Ok);
        let held = self.held.as_ref().map(|held| &held.outcome.finding);
        // The probe comes first, as it can say why.
        held.filter(|held| matches!(held.result.class(), Class::Broken | Class::Denied)).or(answer)
    }

    fn disk_is_at_fault(&self) -> bool {
        match self.disk().result.class() {
            Class::Ok => false,
            Class::Broken | Class::Denied => true,
            Class::Unavailable => !self.disk.outcome.evidence.file_faults.is_empty(),
            Class::Unknown => self.disk().result != ProbeResult::Unsupported,
        }
    }

    /// The finding that the state rests on.
    pub(crate) fn result(&self) -> &Finding {
        self.failure().unwrap_or(self.disk())
    }

    pub(crate) fn detail(&self) -> String {
        let (result, disk) = (self.result(), self.disk());
        let mut parts = Vec::new();
        parts.extend((!self.runs).then(|| "it does not run".to_owned()));
        parts.extend(self.failure().map(|failure| failure.detail.to_string()));
        parts.extend(self.change.clone());
        if parts.is_empty() {
            return disk.detail.to_string();
        }
        if disk.result == ProbeResult::Ok {
            parts.push("the file on disk works".into());
        } else if self.failure().is_none() || result != disk {
            parts.push(format!("with the file on disk: {}", disk.detail));
        }
        parts.join("; ")
    }

    pub(crate) fn cure(&self) -> Option<&str> {
        match (self.state(), self.action()) {
            (State::Ok, _) => None,
            (_, Action::Restart) => Some("restart it, so that it loads the file on disk"),
            _ if self.disk().result == ProbeResult::Ok => {
                Some("read its last log, under /var/log/pods")
            }
            _ => Some(&self.disk().cure),
        }
    }

    pub(crate) fn held_expiry(&self) -> Option<Expiry> {
        self.held.as_ref()?.expiry
    }

    /// The first expiry of what it holds or would load, if `--expires-within` covers it.
    pub(crate) fn expiring(&self, limit: Option<Duration>) -> Option<Expiry> {
        self.held_expiry()
            .into_iter()
            .chain(self.disk.expiry)
            .min()
            .filter(|it| it.is_within(limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::finding::Step;

    #[test]
    fn the_first_row_that_fits_gives_the_state_and_the_action() {
        use ProbeResult::{CredentialsRejected as Refused, Ok, Unreachable as Down, Unsupported};
        let finding = |kind: ProbeResult| kind.at(Step::File, "");
        let probed = |kind| Probed { outcome: finding(kind).into(), expiry: None };
        // It runs, its answer, held, disk, its files changed, disk shows a fault.
        for (case, expected) in [
            ((true, Some(Ok), Some(Ok), Ok, false, false), "ok none"),
            ((true, None, Some(Ok), Ok, false, true), "ok none"),
            ((true, Some(Refused), None, Ok, true, false), "broken restart"),
            ((true, Some(Down), Some(Ok), Ok, false, false), "broken restart"),
            ((true, None, Some(Refused), Ok, true, false), "broken restart"),
            ((true, None, Some(Refused), Refused, false, false), "broken fix-file"),
            ((true, Some(Refused), None, Down, true, false), "broken none"),
            ((false, None, None, Ok, false, false), "broken none"),
            ((false, None, None, Down, false, true), "broken fix-file"),
            ((true, Some(Ok), None, Ok, true, false), "stale restart"),
            ((true, Some(Ok), None, Refused, true, false), "stale fix-file"),
            ((true, None, None, ProbeResult::KubeconfigInvalid, true, false), "stale fix-file"),
            ((true, None, None, Down, true, false), "stale none"),
            ((true, None, Some(Down), Down, false, false), "unknown none"),
            ((true, None, Some(Down), Down, false, true), "unknown fix-file"),
            ((true, None, None, Unsupported, false, false), "unknown none"),
        ] {
            let (runs, answer, held, disk, changed, has_fault) = case;
            let mut disk = probed(disk);
            disk.outcome.evidence.file_faults.extend(has_fault.then(|| finding(Refused)));
            let facts = Facts {
                runs,
                answer: answer.map(finding),
                held: held.map(|kind| probed(kind).into()),
                disk: disk.into(),
                change: changed.then(String::new),
            };
            let got = format!("{} {}", facts.state().name(), facts.action().name());
            assert_eq!(got, expected, "{case:?}");
        }
    }
}
