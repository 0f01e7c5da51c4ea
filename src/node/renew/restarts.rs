//! Restarts what holds old credentials, one program at a time, and waits until the node is well.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{
    replace,
    request::{Report, Request},
    rules::Deadline,
    stale,
};
use crate::{
    base::finding::ProbeResult,
    node::{
        clients::Presence,
        folder::Folder,
        host::run,
        programs::{APISERVER, KUBELET, Restart, Supervisor},
        progress::{Failure, say},
        restart::{RestartProof, SETTLE},
        static_pods::StaticPod,
        survey::Survey,
    },
    process::{container::Member, signal::Handle},
};

/// For the node to take up a change. It outlasts the 90 s after which a port counts as stale.
const PATIENCE: Duration = Duration::from_secs(95);
/// For one restart. An apiserver can take a minute to stop, and kubelet delays repeated starts.
const RESTART: Duration = Duration::from_secs(180);

pub(super) struct Restarts<'a> {
    pub(super) request: &'a Request<'a>,
    pub(super) folder: &'a Folder,
    pub(super) deadline: Deadline,
    /// Something that was just renewed had expired, so static pods may have been crashing.
    pub(super) had_expired: bool,
}

fn kubelet_runs(survey: &Survey) -> bool {
    survey.clients.iter().any(|it| it.name == KUBELET && it.pid().is_some())
}

impl Restarts<'_> {
    /// Gives the last survey, and the names of the programs that it has reported as left running.
    pub(super) async fn run(
        &self,
        mut survey: Survey,
        report: &mut Report,
    ) -> (Survey, Vec<String>) {
        let (mut tried, mut spared) = (Vec::new(), Vec::new());
        let mut until = report.changed.then(|| Instant::now() + PATIENCE);
        let mut last_reason = None;
        loop {
            let is_patient = until.is_some_and(|until| Instant::now() < until);
            let pending = stale::pending(&survey).filter(|_| is_patient);
            // kubelet starts all the others, so it waits for none of them.
            let may_go = |it: &Restart| pending.is_none() || it.name == KUBELET;
            let due = self.idle_kubelet(&survey).into_iter().chain(stale::holders(
                &survey,
                self.deadline,
                self.had_expired,
            ));
            if let Some(next) = due.filter(may_go).find(|it| !tried.contains(&it.name)) {
                // An upgrade may have begun since the last look, and restarts the same programs.
                if let Err(why) = Folder::check_no_kubeadm_runs().await {
                    report.fail(&why);
                    return (survey, spared);
                }
                tried.push(next.name.clone());
                match self.check(&next, &survey) {
                    Err(why) => {
                        let name = next.name;
                        report.fail(&Failure(format!("{name} keeps its old credentials: {why}")));
                        spared.push(name);
                        continue;
                    }
                    Ok(_) if self.request.dry_run => {
                        report.restarted(&next.name);
                        continue;
                    }
                    Ok(target) => {
                        say(format_args!("{}: restarting", next.name));
                        let is_pod = target.is_some();
                        match restart(target, &survey).await {
                            Ok(()) => report.restarted(&next.name),
                            Err(why) => {
                                report
                                    .fail(&Failure(format!("{} was to restart: {why}", next.name)));
                                if is_pod {
                                    return (self.request.survey().await, spared);
                                }
                            }
                        }
                        // Wait anew after each restart, unless a whole wait has already been in vain.
                        if is_patient || until.is_none() {
                            until = Some(Instant::now() + PATIENCE);
                        }
                    }
                }
            } else if let Some(reason) = &pending {
                if pending != last_reason {
                    say(format_args!("waiting: {reason}"));
                }
                last_reason = pending;
                tokio::time::sleep(Duration::from_secs(1)).await;
            } else {
                return (survey, spared);
            }
            survey = self.request.survey().await;
        }
    }

    /// kubelet, if an expiry has stopped it or one of the static pods. A running kubelet would wait
    /// up to 5 minutes before it starts a crashed pod again, and a new one does not.
    fn idle_kubelet(&self, survey: &Survey) -> Option<Restart> {
        let kubelet = survey.clients.iter().find(|it| it.name == KUBELET)?;
        let is_idle = match kubelet.presence {
            Presence::Absent => self.had_expired || replace::kubelet_pair_is_new(),
            _ => {
                let is_absent = |pod: &StaticPod| is_control_plane(pod) && pod.target().is_none();
                self.had_expired && self.folder.pods.iter().any(is_absent)
            }
        };
        let result = kubelet.disk().result;
        let can_start = !result.prevents_start() && result != ProbeResult::CredentialsRejected;
        kubelet.restart.clone().filter(|_| is_idle && can_start)
    }

    /// Whether it can start again. It gives the static pod with its process, and `None` for kubelet.
    fn check(&self, it: &Restart, survey: &Survey) -> Result<Option<(&StaticPod, Member)>, String> {
        if let Some(why) = stale::reason_to_spare(it, survey, self.had_expired) {
            return Err(why);
        }
        if it.by == Supervisor::Service(KUBELET) {
            return Ok(None);
        }
        if !kubelet_runs(survey) {
            return Err("kubelet does not run, so nothing would start it again".into());
        }
        let mut running = self.folder.pods.iter().filter_map(|pod| Some((pod, pod.target()?)));
        // Its sidecar may have restarted it since the survey.
        let found = running.find(|(pod, _)| pod.command_line.program() == it.name);
        let (pod, mut target) = found.ok_or("it does not run in a static pod")?;
        let held = survey.clients.iter().find(|client| client.restart.as_ref() == Some(it));
        if let Some(Presence::Running(process)) = held.map(|client| client.presence) {
            target.process = process;
        }
        Ok(Some((pod, target)))
    }
}

fn is_control_plane(pod: &StaticPod) -> bool {
    pod.component.is_some() || pod.command_line.program() == APISERVER
}

async fn restart(target: Option<(&StaticPod, Member)>, survey: &Survey) -> Result<(), Failure> {
    let Some((pod, Member { process, .. })) = target else {
        return run("systemctl", &["restart", KUBELET]).await.map(drop);
    };
    if let Ok(handle) = Handle::open(process) {
        handle.send(Signal::TERM).or_else(|why| match handle.has_ended() {
            true => Ok(()),
            false => Err(Failure(why.to_string())),
        })?;
    } else if process.is_alive().unwrap_or(true) {
        return Err(Failure("it cannot be signalled, which needs Linux 5.3 or later".into()));
    }
    // Without an apiserver, a component that is well may exit again.
    let is_served = survey.clients.iter().any(|it| it.disk().result == ProbeResult::Ok);
    let settle = if is_served { SETTLE } else { Duration::ZERO };
    RestartProof::new(pod, Some(process), RESTART).lasting(settle).prove(async |_| Ok(())).await
}
