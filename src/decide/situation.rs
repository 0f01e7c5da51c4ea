//! What is known of the target and its files at one moment.

use std::time::Duration;

use crate::{
    base::finding::ProbeResult,
    process::{Process, socket::Listener},
};

/// After this long, a detached file has most likely been replaced, not just removed.
const DETACHED_GRACE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Situation {
    pub(crate) target: Target,
    pub(crate) disk: Disk,
    /// A probe of the loaded credentials has passed since this target was found.
    pub(crate) held_has_worked: bool,
    /// The target's command line names another kubeconfig than the one that is probed.
    pub(crate) other_kubeconfig: bool,
    /// A token or key pair that the target rereads may be newer than the one that it uses.
    pub(crate) about_to_reread: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Target {
    /// No target has been seen. The last kubeconfig that could be loaded is taken for the target's.
    #[default]
    Untracked,
    Running(Instance, Provenance),
    /// The target has exited, and no successor has appeared yet.
    Gone(Provenance),
}

/// Identifies one run of the target, so that a restart can be noticed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Instance {
    Process(Process),
    /// The target's listening socket, if its process is not visible.
    Socket(Listener),
}

/// How sure the sidecar is about which credentials the target has loaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Provenance {
    /// The files did not change while the target started, so it has loaded exactly those.
    Observed,
    /// The files may have changed since the target read them. The first stable kubeconfig after the
    /// target was found is assumed to be the one that it loaded.
    Assumed,
    /// The files were written after the target started, but before the sidecar did. The same
    /// assumption is made as for `Assumed`, although the target has most likely loaded something
    /// older.
    Late,
}

/// How the files on disk compare with the credentials that the target has loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Disk {
    /// A restart would load the same credentials again.
    #[default]
    AsHeld,
    OtherCredentials,
    /// Another server or proxy, and perhaps other credentials too.
    OtherRoute,
    Unloadable(ProbeResult),
    /// The host's file was replaced or removed this long ago, and a single-file mount still shows
    /// the old one.
    Detached(Duration),
}

impl Situation {
    /// The kubeconfig has changed since the target loaded it.
    pub(super) fn target_is_stale(&self) -> bool {
        self.disk.differs() || self.target.is_late()
    }
}

impl Target {
    pub(crate) fn instance(self) -> Option<Instance> {
        match self {
            Self::Running(instance, _) => Some(instance),
            Self::Untracked | Self::Gone(_) => None,
        }
    }

    pub(crate) fn process(self) -> Option<Process> {
        match self.instance()? {
            Instance::Process(process) => Some(process),
            Instance::Socket(_) => None,
        }
    }

    pub(crate) fn socket(self) -> Option<Listener> {
        match self.instance()? {
            Instance::Socket(listener) => Some(listener),
            Instance::Process(_) => None,
        }
    }

    pub(crate) fn provenance(self) -> Option<Provenance> {
        match self {
            Self::Running(_, provenance) | Self::Gone(provenance) => Some(provenance),
            Self::Untracked => None,
        }
    }

    pub(crate) fn is_tracked(self) -> bool {
        self != Self::Untracked
    }

    pub(crate) fn is_running(self) -> bool {
        self.instance().is_some()
    }

    pub(crate) fn held_is_assumed(self) -> bool {
        matches!(self.provenance(), Some(Provenance::Assumed | Provenance::Late))
    }

    pub(crate) fn is_late(self) -> bool {
        self.provenance() == Some(Provenance::Late)
    }
}

impl Disk {
    pub(crate) fn differs(self) -> bool {
        matches!(self, Self::OtherCredentials | Self::OtherRoute)
    }

    pub(crate) fn is_detached(self) -> bool {
        matches!(self, Self::Detached(_))
    }

    pub(super) fn was_probably_replaced(self) -> bool {
        matches!(self, Self::Detached(time) if time >= DETACHED_GRACE)
    }
}
