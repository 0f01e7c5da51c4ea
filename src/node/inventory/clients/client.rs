//! One row of a scan: the facts about a client, and the verdict of the sidecar's rules on them.
//! There is no I/O here.

use std::{path::PathBuf, sync::Arc};

use crate::{
    apiserver::{Expiring, Expiry, Outcome},
    base::finding::{Class, Finding, ProbeResult},
    decide::{
        round::Round,
        situation::{Disk, Instance, Provenance, Situation, Target},
        verdict::{Action, State, Verdict, judge},
    },
    manifest::Mode,
    node::{host::programs::Restart, inventory::certificate_row::is_overdue},
    process::Process,
};

/// One client of the apiserver. The strings are safe to print.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) name: String,
    pub(crate) kubeconfig: Option<String>,
    /// The kubeconfig's path on the host. It is known only if root chose the path.
    pub(crate) file: Option<PathBuf>,
    /// The credential files on the host that the client reads only when it starts.
    pub(crate) read_once: Vec<PathBuf>,
    /// The credential files on the host that the client rereads while it runs.
    pub(crate) reread: Vec<PathBuf>,
    pub(crate) presence: Presence,
    pub(crate) answer: Option<Finding>,
    /// The probe of the loaded credentials, or `None` if they are unknown.
    pub(crate) held: Option<Arc<Probed>>,
    pub(crate) disk: Arc<Probed>,
    /// The kubeconfig's own server is unreachable, but this node's apiserver accepts the file.
    pub(crate) works_locally: bool,
    /// Explains why the kubeconfig on disk differs from the loaded credentials.
    pub(crate) change: Option<String>,
    /// Evidence that the client is not doing its work, even if its credentials are good.
    pub(crate) trouble: Option<String>,
    pub(crate) sidecar: Sidecar,
    /// How to restart the client, or `None` if no program keeps this kubeconfig in memory.
    pub(crate) restart: Option<Restart>,
    pub(crate) renewer: Renewer,
    /// Whether this is a kubelet that rotates its own certificate.
    pub(crate) rotates: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    Running(Process),
    /// The client should be running, but is not.
    Absent,
    /// No command line names this kubeconfig.
    OnlyAFile,
}

/// What can give the kubeconfig new credentials.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Renewer {
    /// `renew` can, because the file is one of the node's own.
    Node,
    /// The service of k3s or RKE2 renews the credentials when it starts.
    Service(&'static str),
    /// The network plugin's pod on this node writes the file, and replaces the token before it
    /// expires.
    NetworkPlugin,
    Unknown,
}

pub(crate) struct Probed {
    pub(crate) outcome: Outcome,
    pub(crate) expiry: Option<Expiry>,
}

/// What is known of a client's sidecar.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sidecar {
    pub(crate) guard: Option<Guard>,
    /// The mode is known only while the sidecar is running.
    pub(crate) mode: Option<Mode>,
    /// The sidecar has an old connection that still works with the loaded credentials.
    pub(crate) kept_works: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Guard {
    /// `install` has recorded a sidecar, but the manifest no longer has it.
    Lost,
    /// The manifest has a sidecar, but the sidecar does not answer.
    Down,
    Ok,
}

impl Guard {
    pub(crate) const ALL: [Self; 3] = [Self::Lost, Self::Down, Self::Ok];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lost => "lost",
            Self::Down => "down",
            Self::Ok => "ok",
        }
    }
}

impl Client {
    pub(crate) fn pid(&self) -> Option<u32> {
        let Presence::Running(process) = self.presence else { return None };
        Some(process.pid)
    }

    /// Applies the sidecar's rules, and then downgrades the verdict for problems that only a scan
    /// can see.
    pub(crate) fn verdict(&self) -> Verdict {
        let held = self.held.as_ref().unwrap_or(&self.disk);
        let mut round = Round::of(&held.outcome, &self.disk.outcome);
        round.answer = self.answer.as_ref().map(|answer| answer.result);
        round.kept_works |= self.sidecar.kept_works;
        let (provenance, disk) = match (&self.change, &self.held) {
            (None, _) => (Provenance::Observed, Disk::AsHeld),
            (Some(_), Some(_)) => (Provenance::Observed, Disk::OtherCredentials),
            (Some(_), None) => (Provenance::Late, Disk::AsHeld),
        };
        let target = match self.presence {
            Presence::Running(process) => Target::Running(Instance::Process(process), provenance),
            Presence::Absent => Target::Gone(provenance),
            Presence::OnlyAFile => Target::Untracked,
        };
        let mut verdict = judge(&round, &Situation { target, disk, ..Situation::default() });
        if self.presence == Presence::Absent {
            verdict.state = State::Broken;
        } else if self.trouble.is_some()
            && round.answer.is_some_and(|answer| answer != ProbeResult::Ok)
        {
            // The client reports that its credentials fail and that it is not ready, so no old
            // connection is keeping it working.
            verdict.state = State::Broken;
            verdict.at_risk = false;
        } else if self.trouble.is_some() || self.rotation_is_stuck() {
            verdict.state = verdict.state.min(State::Unknown);
        }
        verdict
    }

    pub(crate) fn disk(&self) -> &Finding {
        &self.disk.outcome.finding
    }

    /// Whether no apiserver has judged the kubeconfig on disk.
    pub(crate) fn is_unanswered(&self) -> bool {
        self.disk().result.class() == Class::Unavailable
    }

    pub(crate) fn has_lost_its_guard(&self) -> bool {
        matches!(self.sidecar.guard, Some(Guard::Down | Guard::Lost))
    }

    pub(crate) fn rotation_is_stuck(&self) -> bool {
        let evidence =
            self.held.as_ref().filter(|_| self.rotates).map(|held| &held.outcome.evidence);
        let Some(evidence) = evidence else { return false };
        let now = evidence.time;
        evidence.client.as_ref().is_some_and(|leaf| !leaf.has_expired(now) && is_overdue(leaf, now))
    }

    /// Returns the evidence that the loaded credentials do not work, or would not work on a new
    /// connection.
    fn failure(&self) -> Option<&Finding> {
        let answer = self.answer.as_ref().filter(|answer| answer.result != ProbeResult::Ok);
        let held = self.held.as_ref().map(|held| &held.outcome.finding);
        // Prefer our own probe to the client's answer, because the probe can name the cause.
        held.filter(|held| matches!(held.result.class(), Class::Broken | Class::Denied)).or(answer)
    }

    /// The finding that the state rests on.
    pub(crate) fn result(&self) -> &Finding {
        self.failure().unwrap_or(self.disk())
    }

    pub(crate) fn detail(&self) -> String {
        let (failure, disk) = (self.failure(), self.disk());
        let mut parts = Vec::new();
        parts.extend((self.presence == Presence::Absent).then(|| "it does not run".to_owned()));
        parts.extend(failure.map(|failure| failure.detail.to_string()));
        parts.extend(self.change.clone());
        if parts.is_empty() {
            parts.push(disk.detail.to_string());
        } else if disk.result == ProbeResult::Ok {
            parts.push("the file on disk works".into());
        } else if failure != Some(disk) {
            parts.push(format!("with the file on disk: {}", disk.detail));
        }
        let verdict = self.verdict();
        let more = [
            (verdict.at_risk && failure.is_some()).then_some("it still works on an old connection"),
            self.trouble.as_deref(),
            (self.rotation_is_stuck())
                .then_some("its certificate is past 90 % of its life, so its rotation is stuck"),
            self.sidecar.guard.and_then(|guard| match guard {
                Guard::Lost => Some("its sidecar was installed, and is gone from the manifest"),
                Guard::Down => Some("its sidecar does not answer"),
                Guard::Ok => None,
            }),
        ];
        parts.extend(more.into_iter().flatten().map(String::from));
        parts.join("; ")
    }

    pub(crate) fn cure(&self) -> Option<String> {
        let (verdict, disk) = (self.verdict(), self.disk());
        let cure = match (&self.renewer, verdict.action) {
            _ if verdict.state == State::Ok => return None,
            (Renewer::Service(name), Action::Restart | Action::FixFile) => {
                return Some(format!("restart the service {name}, which renews its certificates"));
            }
            (Renewer::NetworkPlugin, Action::FixFile) => {
                "delete the network plugin's pod on this node, so that its successor writes the \
                 file anew; if that plugin is gone, remove the file"
            }
            (_, Action::Restart) => "restart it, so that it loads the file on disk",
            _ if disk.result != ProbeResult::Ok => &disk.cure,
            _ if self.presence == Presence::Absent => "read its last log",
            _ if self.change.is_some() => {
                "the file on disk is another user's; if that is meant, restart it"
            }
            _ if self.rotation_is_stuck() => "look at its signing requests, with kubectl get csr",
            _ if self.trouble.is_some() => {
                "read its log; if that shows no cause outside it, restart it"
            }
            _ => "renew its credentials, then restart it",
        };
        Some(cure.into())
    }

    pub(crate) fn held_expiry(&self) -> Option<Expiry> {
        self.held.as_ref()?.expiry
    }

    /// Returns the expiry of these credentials, if they expire by `horizon` and nothing renews them
    /// in time.
    pub(crate) fn ends_by(&self, probed: &Probed, horizon: i64) -> Option<Expiry> {
        let first = probed.expiry.filter(|expiry| expiry.at <= horizon)?;
        let gets_renewed = match first.what {
            Expiring::ClientCertificate => {
                self.rotates && self.pid().is_some() && !self.rotation_is_stuck()
            }
            Expiring::Token => self.renewer == Renewer::NetworkPlugin,
            _ => false,
        };
        if !gets_renewed || first.has_passed() {
            return Some(first);
        }
        let evidence = &probed.outcome.evidence;
        let at = evidence.authority.as_ref()?.not_after;
        (at <= horizon).then_some(Expiry {
            at,
            left: at - evidence.time,
            what: Expiring::Authority,
        })
    }

    /// Returns the earliest such expiry of the loaded credentials and the kubeconfig on disk.
    pub(crate) fn expiring(&self, horizon: i64) -> Option<Expiry> {
        let both = self.held.iter().chain([&self.disk]);
        both.filter_map(|probed| self.ends_by(probed, horizon)).min()
    }
}
