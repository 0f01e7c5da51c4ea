//! The ways to get a scheduler restarted, and kubelet's part in them.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    lab::{command, status_of},
    pod::{self, LIVEZ, MOUNTED},
    support::{http, ms, process::finish},
};

/// The copy of its kubeconfig that the scheduler's container makes at its start, for the script.
pub(super) const COPY: &str = "held.conf";
/// As in the shipped patches.
const FAILURE_THRESHOLD: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guard {
    /// The liveness probe points at the sidecar.
    Probe,
    /// The sidecar ends the scheduler itself, and the liveness probe stays on `/livez`.
    Signal,
    Livez,
    Readyz,
    Kubectl,
    Script,
}

impl Guard {
    pub(super) const ALL: [Self; 6] =
        [Self::Signal, Self::Probe, Self::Livez, Self::Readyz, Self::Kubectl, Self::Script];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Probe => "Probe",
            Self::Signal => "Signal",
            Self::Livez => "`/livez`",
            Self::Readyz => "`/readyz`",
            Self::Kubectl => "kubectl",
            Self::Script => "Script",
        }
    }

    /// Probes the scheduler as kubelet does, from half a period on. Returns true as soon as kubelet
    /// would start it again. The window is counted in probes, so a slow guard gets as many tries as
    /// a quick one.
    pub(super) fn restarts(self, scheduler: u32, period: Duration, probes: u32) -> bool {
        let (mut due, mut failures) = (Instant::now() + period / 2, 0);
        for _ in 0..probes {
            while Instant::now() < due && !has_ended(scheduler) {
                sleep(ms(50));
            }
            due = Instant::now() + period;
            if has_ended(scheduler) {
                return true;
            }
            failures = if self.passes(scheduler) { 0 } else { failures + 1 };
            if failures == FAILURE_THRESHOLD {
                return true;
            }
        }
        false
    }

    fn passes(self, scheduler: u32) -> bool {
        match self {
            Self::Probe => matches!(http::try_get(pod::sidecar_port().0, "/healthz"), Ok((200, _))),
            Self::Signal | Self::Livez => status_of(LIVEZ) == 200,
            Self::Readyz => status_of("https://127.0.0.1:10259/readyz") == 200,
            Self::Kubectl => kubectl_works(&format!("/proc/{scheduler}/root{MOUNTED}")),
            Self::Script => finish(command("sh -c").arg(script())).code == Some(0),
        }
    }
}

pub(super) fn kubectl_works(kubeconfig: &str) -> bool {
    let line = format!("kubectl --kubeconfig {kubeconfig} --request-timeout 2s get --raw /readyz");
    finish(&mut command(&line)).code == Some(0)
}

/// A careful exec probe. It tests the copy, fails only on words that blame the credentials, and
/// passes the scheduler's own health through.
fn script() -> String {
    format!(
        "curl -fsk -m 2 {LIVEZ} || exit 1
        kubectl --kubeconfig {COPY} --request-timeout 2s get --raw /api 2>&1 </dev/null |
          grep -qE 'x509|logged in|Unauthorized|system:anonymous|EOF' && exit 1
        exit 0"
    )
}

/// A child that has ended stays a zombie until it is dropped.
pub(super) fn has_ended(child: u32) -> bool {
    fs::read_to_string(format!("/proc/{child}/stat")).unwrap().contains(") Z ")
}
