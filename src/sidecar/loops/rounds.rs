//! Runs a round in each interval, and at once when the files or the target change.

use std::{future::pending, rc::Rc, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    apiserver::Prober,
    base::finding::ProbeResult,
    decide::{
        decider::{Plan, PortTrust, RECHECKS, RoundTiming},
        round::Round,
        situation::Target,
        tracker::Reading,
    },
    kubeconfig::Credentials,
    process::answer::{SecurePort, TargetReply},
    sidecar::{
        settings::AskTarget,
        shared::{Shared, ticker},
        snapshot::{Answer, Probed},
    },
};

/// The target closes the connection for its reviews after 90 s without use. Asking more often keeps
/// it as old as the target's other connections, so that it fails when they do.
const ASK_EVERY: Duration = Duration::from_secs(60);
/// A timer that fires later than this shows that the sidecar itself was paused.
const SLACK: Duration = Duration::from_secs(1);

struct Rounds {
    shared: Rc<Shared>,
    held: Prober,
    disk: Prober,
    last_asked: Instant,
}

pub(crate) async fn run(shared: Rc<Shared>) {
    shared.until(|| shared.has_polled.get()).await;
    let mut rounds = Rounds {
        shared: shared.clone(),
        held: Prober::new(shared.settings.probe.clone(), true),
        disk: Prober::new(shared.settings.probe.clone(), false),
        last_asked: Instant::now(),
    };
    let mut ticker = ticker(shared.settings.interval);
    let (mut generation, mut timed) = (0, true);
    ticker.tick().await;
    loop {
        let plan = shared.decider.borrow_mut().begin(shared.now());
        if std::mem::replace(&mut generation, plan.generation) != generation {
            rounds.held.reset();
        }
        tokio::select! {
            () = rounds.round(&plan, timed) => {}
            () = shared.until(|| shared.generation() != generation) => {}
        }
        timed = tokio::select! {
            biased;
            _ = ticker.tick() => true,
            () = shared.until(|| shared.decider.borrow().changed()) => false,
            () = rounds.question_overdue() => false,
        };
    }
}

impl Rounds {
    async fn round(&mut self, plan: &Plan<Credentials>, timed: bool) {
        let (mut held, mut disk) = self.probe_both(plan).await;
        let round = Round::of(&held.outcome, &disk.outcome);
        let disk_reading = plan.disk.as_ref().unwrap_or(&plan.held);
        let reply = self.ask(plan, &round, held.outcome.evidence.identified).await;
        let shared = self.shared.clone();
        let answer = reply.as_ref().and_then(|(reply, port)| {
            let answer = reply.answer(disk_reading.as_ref().ok().zip(Some(&disk.outcome.evidence)));
            let decider = shared.decider.borrow();
            answer.filter(|answer| {
                decider.accepts_answer(answer.result, *port, round.probe, shared.now())
            })
        });

        let unconfirmed = answer.is_none() && matches!(reply, Some((_, PortTrust::Guessed)));
        let with = |held: &Probed, disk: &Probed| Round {
            answer: answer.as_ref().map(|answer| answer.result),
            unconfirmed,
            ..Round::of(&held.outcome, &disk.outcome)
        };
        for _ in 0..RECHECKS {
            if shared.decider.borrow().rechecks_disk(plan, &with(&held, &disk)) {
                self.disk.ask_as_much_as(&self.held);
                disk = probe(&mut self.disk, disk_reading).await;
            }
        }
        for _ in 0..RECHECKS {
            if shared.decider.borrow().rechecks_held(plan, &with(&held, &disk)) {
                held = probe(&mut self.held, &plan.held).await;
                disk = if plan.disk.is_some() { disk } else { held.clone() };
            }
        }
        let round = with(&held, &disk);
        let paused = held.took > shared.settings.probe.timeout + SLACK;
        let timing = RoundTiming { timed: timed && !paused, asked: reply.is_some() };
        if !shared.decider.borrow_mut().end(plan, round, timing, shared.now()) {
            return;
        }
        let already_tried = shared.decider.borrow().answer_restart_failed();
        shared.publish(|snapshot| {
            let answer = answer.map(|finding| Answer { finding, already_tried });
            snapshot.record_round(&round, held, disk, answer);
            if let Some((reply, _)) = reply {
                snapshot.target.answer = round.answer;
                snapshot.target.certificate =
                    reply.certificate.or(snapshot.target.certificate.take());
            } else if round.probe != ProbeResult::Ok {
                snapshot.target.answer = None;
            }
        });
    }

    async fn probe_both(&mut self, plan: &Plan<Credentials>) -> (Probed, Probed) {
        let Some(disk) = &plan.disk else {
            self.disk.reset();
            let both = probe(&mut self.held, &plan.held).await;
            return (both.clone(), both);
        };
        self.disk.ask_as_much_as(&self.held);
        tokio::join!(probe(&mut self.held, &plan.held), probe(&mut self.disk, disk))
    }

    /// Asks the target about its credentials. Returns `None` if it is not asked in this round.
    async fn ask(
        &mut self,
        plan: &Plan<Credentials>,
        round: &Round,
        reviewed: bool,
    ) -> Option<(TargetReply, PortTrust)> {
        let ((port, trust), settings) = (self.secure_port()?, &self.shared.settings);
        let next_is_too_late = self.last_asked.elapsed() + settings.interval > ASK_EVERY + SLACK;
        let routine = reviewed || next_is_too_late;
        // The reply from a guessed port can only confirm a probe that fails.
        let is_pointless =
            trust == PortTrust::Guessed && round.probe == ProbeResult::Ok && !routine;
        if is_pointless || !self.shared.decider.borrow().wants_answer(plan, round, routine) {
            return None;
        }
        self.last_asked = Instant::now();
        let reply = port.ask(settings.probe.timeout).await;
        // If the target has exited meanwhile, the reply may have come from its successor.
        let has_ended = self.shared.snapshot().target.has_ended();
        Some((if has_ended { TargetReply::default() } else { reply }, trust))
    }

    fn secure_port(&self) -> Option<(SecurePort, PortTrust)> {
        match (&self.shared.settings.ask, self.shared.snapshot().situation.target) {
            (_, Target::Gone(_)) => None,
            (AskTarget::At(port), _) => Some((port.clone(), PortTrust::Known)),
            _ => self.shared.secure_port.borrow().clone(),
        }
    }

    /// Completes after 60 s if the interval is longer than that. Otherwise it never completes.
    async fn question_overdue(&self) {
        if self.shared.settings.interval <= ASK_EVERY || self.secure_port().is_none() {
            return pending().await;
        }
        sleep(ASK_EVERY).await;
    }
}

async fn probe(prober: &mut Prober, reading: &Reading<Credentials>) -> Probed {
    let start = Instant::now();
    let outcome = match reading {
        Ok(credentials) => prober.probe(credentials).await,
        Err(problem) => {
            prober.reset();
            problem.clone().into()
        }
    };
    Probed { outcome: Arc::new(outcome), took: start.elapsed() }
}
