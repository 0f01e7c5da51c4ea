//! The ways to get a scheduler restarted, and kubelet's part in them.

use std::{
    fs,
    sync::{Arc, Mutex},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use crate::{
    lab::{command, status_of},
    pod::{self, LIVEZ, MOUNTED},
    support::{
        http, ms,
        process::{Port, finish},
    },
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
    /// The README's manifest, under a real kubelet.
    Readme,
    /// The sidecar of that manifest, without `shareProcessNamespace`.
    Socket,
    Livez,
    Readyz,
    Kubectl,
    Script,
}

impl Guard {
    pub(super) const ALL: [Self; 8] = [
        Self::Signal,
        Self::Probe,
        Self::Socket,
        Self::Livez,
        Self::Readyz,
        Self::Kubectl,
        Self::Script,
        Self::Readme,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Probe => "Probe",
            Self::Signal => "Signal",
            Self::Readme => "README",
            Self::Socket => "Socket",
            Self::Livez => "`/livez`",
            Self::Readyz => "`/readyz`",
            Self::Kubectl => "kubectl",
            Self::Script => "Script",
        }
    }

    /// Probes the scheduler as kubelet does, from half a period on and until the watch is dropped.
    pub(super) fn watch(self, scheduler: u32, period: Duration) -> Watch {
        let watch = Watch { scheduler, probes: Arc::default() };
        let probes = Arc::downgrade(&watch.probes);
        thread::spawn(move || {
            sleep(period / 2);
            let mut failures = 0;
            while let Some(probes) = probes.upgrade() {
                let began = Instant::now();
                failures =
                    if self.passes(scheduler) { 0 } else { failures % FAILURE_THRESHOLD + 1 };
                probes.lock().unwrap().push((began, failures == FAILURE_THRESHOLD));
                sleep(period.saturating_sub(began.elapsed()));
            }
        });
        watch
    }

    fn passes(self, scheduler: u32) -> bool {
        let healthz = |port: Port| matches!(http::try_get(port.0, "/healthz"), Ok((200, _)));
        match self {
            Self::Probe => healthz(pod::sidecar_port()),
            // kubelet makes the real probes, and these only count the periods.
            Self::Readme => true,
            Self::Socket => healthz(pod::apart_port()),
            Self::Signal | Self::Livez => status_of(LIVEZ) == 200,
            Self::Readyz => status_of("https://127.0.0.1:10259/readyz") == 200,
            Self::Kubectl => kubectl_works(&format!("/proc/{scheduler}/root{MOUNTED}")),
            Self::Script => finish(command("sh -c").arg(script())).code == Some(0),
        }
    }
}

/// One guard's probes of one scheduler.
pub(super) struct Watch {
    scheduler: u32,
    /// When each began, and whether kubelet would have restarted the scheduler after it.
    probes: Arc<Mutex<Vec<(Instant, bool)>>>,
}

impl Watch {
    /// Whether the scheduler is restarted from `since` on. It waits for a `window` of probes after
    /// `staged`, so a slow guard gets as many tries as a quick one.
    pub(super) fn restarts(&self, since: Instant, staged: Instant, window: usize) -> bool {
        loop {
            let probes = self.probes.lock().unwrap().clone();
            let (before, after) =
                probes.split_at(probes.partition_point(|(began, _)| *began < staged));
            let mut counted = before.iter().chain(after.iter().take(window));
            if has_ended(self.scheduler)
                || counted.any(|&(began, restarts)| began >= since && restarts)
            {
                return true;
            } else if after.len() >= window {
                return false;
            }
            sleep(ms(50));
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

/// A process that has ended stays a zombie until its parent collects it.
pub(super) fn has_ended(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}
