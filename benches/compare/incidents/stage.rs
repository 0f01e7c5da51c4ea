//! One scheduler and one sidecar, and the steps from which incidents are made.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use super::guards::{COPY, Guard, Watch, has_ended, kubectl_works};
use crate::{
    lab::{Lab, NODE_IP, SLOW},
    pod::{self, HOST_FILE, LIVEZ, MOUNTED},
    support::{
        config::{Config, replace},
        pki::{Pair, SCHEDULER, Template},
        process::Running,
        secs, wait_up_to,
    },
};

#[derive(Clone, Copy)]
pub(super) enum Pace {
    /// The sidecar's default interval, and the shipped probe's period.
    Real,
    TenTimesAsFast,
}

pub(super) struct Stage<'a> {
    pub(super) lab: &'a mut Lab,
    guards: &'a [Guard],
    /// The guards watch each scheduler from its start.
    watches: Vec<Watch>,
    began: Instant,
    /// The one that sees the scheduler's process, and then any that sees only its socket.
    pub(super) sidecars: Vec<Running>,
    pub(super) sidecar_flags: Vec<&'static str>,
    pub(super) target_health: &'static str,
    scheduler: Option<Running>,
    pub(super) wrapper: String,
    pub(super) scheduler_flags: &'static str,
    period: Duration,
    /// For how many periods the guards watch after the incident.
    pub(super) window: usize,
    /// Ends an outage, as no pod can be bound during one.
    pub(super) afterwards: fn(&mut Lab),
    /// The apiserver's own certificate and key, to be put back.
    serving: String,
}

impl<'a> Stage<'a> {
    pub(super) fn new(lab: &'a mut Lab, guards: &'a [Guard], pace: Pace) -> Self {
        let (period, window, sidecar_flags) = match pace {
            Pace::Real => (secs(10), 9, vec![]),
            Pace::TenTimesAsFast => (secs(1), 15, vec!["--interval=500ms", "--timeout=2s"]),
        };
        Self {
            lab,
            guards,
            watches: Vec::new(),
            began: Instant::now(),
            sidecars: Vec::new(),
            sidecar_flags,
            target_health: LIVEZ,
            scheduler: None,
            wrapper: "true".into(),
            scheduler_flags: "",
            period,
            window,
            afterwards: |_| (),
            serving: fs::read_to_string("serving.pem").unwrap(),
        }
    }

    pub(super) fn scheduler(&self) -> &Running {
        self.scheduler.as_ref().unwrap()
    }

    pub(super) fn scheduler_has_ended(&self) -> bool {
        has_ended(self.scheduler().child.id())
    }

    /// In place of any that runs.
    pub(super) fn start_sidecar(&mut self) {
        self.sidecars.clear();
        let (own, health) = (&self.sidecar_flags[..], ["--target-health", self.target_health]);
        let mode: &[_] = match self.guards {
            [Guard::Signal] => &["--restart-by=signal", "--restart-on=curable"],
            _ => &[],
        };
        let rights = ["--require=create pods/binding"];
        self.sidecars.push(pod::start_sidecar(&[mode, &rights, &health, own].concat()));
        if self.guards.contains(&Guard::Simplest) {
            self.sidecars.push(pod::start_sidecar_apart(&[&health, own].concat()));
        }
    }

    /// In place of any that runs. One that is signalled while it starts is started again, as
    /// kubelet would do.
    pub(super) fn start_scheduler(&mut self) {
        (self.scheduler, self.watches) = (None, Vec::new());
        let wrapper = format!("{} && cp {MOUNTED} {COPY}", self.wrapper);
        wait_up_to(SLOW, || {
            if self.scheduler.is_none() || self.scheduler_has_ended() {
                self.scheduler = Some(pod::launch_scheduler(&wrapper, self.scheduler_flags));
            }
            pod::scheduler_answers()
        });
        let pid = self.scheduler().child.id();
        self.watches = self.guards.iter().map(|guard| guard.watch(pid, self.period)).collect();
    }

    /// Lets a fault last long enough for each guard to act on it.
    pub(super) fn linger(&self) {
        thread::sleep(8 * self.period);
    }

    /// The sidecar comes first, as a native sidecar does.
    pub(super) fn start(&mut self, config: Config) {
        config.write(HOST_FILE);
        self.start_sidecar();
        self.start_scheduler();
        pod::sidecar_port().wait_status("/target/tracked", true);
    }

    pub(super) fn start_well(&mut self) {
        self.start(self.lab.config());
        self.lab.assert_schedules();
    }

    pub(super) fn write_good_file(&self) {
        self.lab.config().write(HOST_FILE);
    }

    pub(super) fn start_badly_and_fix(&mut self, spoil: fn(&Lab) -> Config) {
        self.start(spoil(self.lab));
        self.write_good_file();
    }

    pub(super) fn start_sidecar_after_fix(&mut self, spoil: fn(&Lab) -> Config) {
        spoil(self.lab).write(HOST_FILE);
        self.start_scheduler();
        self.write_good_file();
        self.start_sidecar();
    }

    /// Returns when the working scheduler's certificate has just expired and the file is renewed.
    pub(super) fn expire_and_renew(&mut self) {
        const LIFE: u32 = 25;
        let expiry = Instant::now() + secs(LIFE.into());
        self.start(self.lab.config_for(Template::client(SCHEDULER).dates(-60, LIFE.into())));
        self.lab.assert_schedules();
        thread::sleep(expiry - Instant::now());
        self.write_good_file();
    }

    /// Gives a kubeconfig that fits the new CA.
    pub(super) fn swap_serving_ca(&mut self) -> Config {
        let ca = Pair::new_ca("next-ca");
        self.lab.serve_with(&Template::server(&[NODE_IP]).signed_by(&ca));
        wait_for_apiserver_to_take(self.lab.config().ca(&ca.cert))
    }

    /// Gives a kubeconfig that fits the new CA.
    pub(super) fn swap_client_ca(&mut self) -> Config {
        let ca = Pair::new_ca("next-ca");
        self.lab.trust_clients_of(&ca.cert);
        let client = Template::client(SCHEDULER).signed_by(&ca);
        wait_for_apiserver_to_take(self.lab.config().client(&client))
    }

    /// Breaks both the scheduler and its file, and makes the one restart that `broken` asks for.
    /// Gives the kubeconfig that would help.
    pub(super) fn restart_in_vain(&mut self) -> Config {
        self.start_well();
        let reissued = self.swap_client_ca();
        self.linger();
        self.start_scheduler();
        reissued
    }

    /// Whether each guard gets the scheduler restarted: at any time if it `works`, and otherwise once
    /// the incident is staged. None of the probes disturbs the others.
    pub(super) fn restarts(&mut self, works: bool) -> Vec<bool> {
        let staged = Instant::now();
        let since = if works { self.began } else { staged };
        let watches = std::mem::take(&mut self.watches);
        watches.iter().map(|watch| watch.restarts(since, staged, self.window)).collect()
    }

    /// A scheduler that works needs far less than this time.
    pub(super) fn binds_a_pod(&self) -> bool {
        self.lab.binds_a_pod("default-scheduler", secs(4))
    }

    /// Leaves the lab as the next incident expects it.
    pub(super) fn clear(mut self) {
        (self.sidecars, self.scheduler) = (Vec::new(), None);
        replace("serving.pem", &self.serving);
        self.lab.trust_clients_of(&self.lab.ca.cert);
        wait_for_apiserver_to_take(self.lab.config());
    }
}

/// The apiserver needs a moment to reload its certificates.
fn wait_for_apiserver_to_take(config: Config) -> Config {
    config.write("trial.conf");
    wait_up_to(SLOW, || kubectl_works("trial.conf").then_some(()).ok_or("kubectl fails".into()));
    config
}
