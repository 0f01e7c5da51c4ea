//! One scheduler and one sidecar, and the steps from which incidents are made.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    guards::{COPY, Guard, Watch, has_ended, kubectl_works},
    readme::{self, Changes},
};
use crate::{
    lab::{Lab, NODE_IP, SLOW},
    pod::{self, HOST_FILE, LIVEZ, MOUNTED},
    support::{
        config::{Config, replace},
        ms,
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
    sidecars: Vec<Running>,
    pub(super) changes: Changes,
    /// The scheduler that was started last.
    scheduler_pid: Option<u32>,
    /// Its process, unless kubelet runs it.
    scheduler: Option<Running>,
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
        if guards == [Guard::Readme] && !lab.running.contains_key("kubelet") {
            readme::start_kubelet(lab);
        }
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
            changes: Changes { sidecar_flags, ..Changes::default() },
            scheduler_pid: None,
            scheduler: None,
            period,
            window,
            afterwards: |_| (),
            serving: fs::read_to_string("serving.pem").unwrap(),
        }
    }

    fn is_under_kubelet(&self) -> bool {
        self.guards == [Guard::Readme]
    }

    pub(super) fn scheduler_has_ended(&self) -> bool {
        has_ended(self.scheduler_pid.unwrap())
    }

    pub(super) fn freeze_scheduler(&self) {
        if self.is_under_kubelet() {
            readme::wait_for_startup_probe();
        }
        let pid = Pid::from_raw(self.scheduler_pid.unwrap().cast_signed()).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
    }

    /// Starts the sidecar, in place of any that runs.
    pub(super) fn start_sidecar(&mut self) {
        if self.is_under_kubelet() {
            // Until the scheduler starts there is no pod. kubelet then starts both containers.
            if self.scheduler_pid.is_some() {
                readme::restart_sidecar();
            }
            return;
        }
        self.sidecars.clear();
        let mut flags =
            vec!["--require=create pods/binding".into(), format!("--target-health={LIVEZ}")];
        if self.guards == [Guard::Signal] {
            flags.extend(["--restart-by=signal".into(), "--restart-on=curable".into()]);
        }
        self.launch_sidecar(pod::start_sidecar, flags);
        if self.guards.contains(&Guard::Socket) {
            self.launch_sidecar(pod::start_sidecar_apart, readme::flags());
        }
    }

    fn launch_sidecar(&mut self, start: fn(&[&str]) -> Running, mut flags: Vec<String>) {
        readme::change_flags(&mut flags, &self.changes.sidecar_flags);
        self.sidecars.push(start(&flags.iter().map(String::as_str).collect::<Vec<_>>()));
    }

    /// Stops the sidecar for good.
    pub(super) fn lose_sidecar(&mut self) {
        if self.is_under_kubelet() {
            readme::lose_sidecar();
        }
        self.sidecars.clear();
    }

    /// The log of each guard that has a sidecar. Those guards come first.
    pub(super) fn sidecar_logs(&self) -> Vec<String> {
        match self.is_under_kubelet() {
            true => vec![readme::sidecar_log()],
            false => self.sidecars.iter().map(Running::log).collect(),
        }
    }

    /// Starts the scheduler, in place of any that runs.
    pub(super) fn start_scheduler(&mut self) {
        self.watches.clear();
        let pid = match self.scheduler_pid {
            _ if !self.is_under_kubelet() => self.launch_scheduler(),
            None => readme::start_pod(self.lab, &self.changes),
            Some(old) if has_ended(old) => readme::wait_for_scheduler(Some(old)),
            Some(_) => readme::restart_scheduler(),
        };
        self.scheduler_pid = Some(pid);
        self.watches = self.guards.iter().map(|guard| guard.watch(pid, self.period)).collect();
    }

    /// A scheduler that is signalled while it starts is started again, as kubelet would do.
    fn launch_scheduler(&mut self) -> u32 {
        self.scheduler = None;
        let wrapper = self.changes.wrapper.as_deref().unwrap_or("true");
        let wrapper = format!("{wrapper} && cp {MOUNTED} {COPY}");
        let flag = self.changes.scheduler_flag.unwrap_or_default();
        wait_up_to(SLOW, || {
            self.scheduler.take_if(|scheduler| has_ended(scheduler.child.id()));
            let scheduler =
                self.scheduler.get_or_insert_with(|| pod::launch_scheduler(&wrapper, flag));
            pod::scheduler_answers().map(|()| scheduler.child.id())
        })
    }

    /// Lets a fault last long enough for each guard to act on it, or until one has stopped the scheduler.
    pub(super) fn linger(&self) {
        let end = Instant::now() + 8 * self.period;
        while Instant::now() < end && !self.scheduler_has_ended() {
            thread::sleep(ms(100));
        }
    }

    /// The sidecar comes first, as a native sidecar does.
    pub(super) fn start(&mut self, config: Config) {
        config.write(HOST_FILE);
        self.start_sidecar();
        self.start_scheduler();
        pod::sidecar_port().wait_status("/target/tracked", true);
        // With a wrong `--target-health`, the other sidecar never finds the socket.
        let flags = &self.changes.sidecar_flags;
        let has_wrong_port = flags.iter().any(|flag| flag.starts_with("--target-health"));
        if self.guards.contains(&Guard::Socket) && !has_wrong_port {
            pod::apart_port().wait_status("/target/tracked", true);
        }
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
        // The pod must start, and its scheduler bind a pod, within this many seconds.
        let life: u32 = if self.is_under_kubelet() { 60 } else { 25 };
        let expiry = Instant::now() + secs(life.into());
        self.start(self.lab.config_for(Template::client(SCHEDULER).dates(-60, life.into())));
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

    /// Keeps the guards that this program runs from acting on the checks that follow an incident.
    pub(super) fn stop_guards(&mut self) {
        self.sidecars.clear();
    }

    /// Leaves the lab as the next incident expects it.
    pub(super) fn clear(mut self) {
        self.stop_guards();
        self.scheduler = None;
        if self.is_under_kubelet() {
            readme::remove_pod(self.lab);
        }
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
