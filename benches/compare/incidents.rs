//! Who decides rightly. Every probe watches the same real scheduler through each incident, and
//! "restarts" it as kubelet would, after four failures in a row. Time runs ten times as fast as
//! in the manifests: a probe every second, and a round every half.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    lab::{Lab, NODE_IP, SCHEDULER_HEALTH, SLOW, binary, command, status_of},
    measure::Goals,
    support::{
        config::Config,
        pki::{Pair, SCHEDULER, Template},
        process::{Port, Running, Signal, finish, isolated},
        secs, wait_up_to,
    },
};

const FILE: &str = "scheduler.conf";

/// The best that an exec probe can do: it tests a copy made at the scheduler's start, fails only
/// on words that blame the credentials, and passes the scheduler's own health through.
const SCRIPT: &str = "curl -fsk -m 2 https://127.0.0.1:10259/livez || exit 1
kubectl --kubeconfig held.conf --request-timeout 2s get --raw /api 2>&1 </dev/null |
  grep -qE 'x509|logged in|Unauthorized|system:anonymous|EOF' && exit 1
exit 0";

type Probe = (&'static str, fn() -> bool);

const PROBES: [Probe; 5] = [
    ("kube-authprobe", || status_of("http://127.0.0.1:10279/healthz") == 200),
    ("own /livez", || status_of("https://127.0.0.1:10259/livez") == 200),
    ("own /readyz", || status_of("https://127.0.0.1:10259/readyz") == 200),
    ("kubectl", || {
        finish(&mut command(
            "kubectl --kubeconfig scheduler.conf --request-timeout 2s get --raw /readyz",
        ))
        .code
            == Some(0)
    }),
    ("kubectl in a script", || finish(command("sh -c").arg(SCRIPT)).code == Some(0)),
];

struct Stage<'a> {
    lab: &'a mut Lab,
    sidecar: Option<Running>,
    window: Duration,
    /// For the test of whether the scheduler works, which needs the apiserver.
    afterwards: fn(&mut Lab),
}

impl Stage<'_> {
    fn start_sidecar(&mut self) {
        self.sidecar = None;
        let mut sidecar = isolated(binary());
        sidecar.args([
            "--kubeconfig",
            FILE,
            "--listen=127.0.0.1:10279",
            "--interval=500ms",
            "--timeout=2s",
        ]);
        sidecar.args([
            "--restart-on=broken,renewed",
            "--require=create pods/binding",
            "--target-health",
            SCHEDULER_HEALTH,
        ]);
        self.sidecar = Some(Running::start(&mut sidecar));
        Port::local(10279).wait("/status", 200, &["\"result\": \""]);
    }

    fn start(&mut self, config: Config) {
        config.write(FILE);
        config.write("held.conf");
        self.start_sidecar();
        Port::local(10279).wait_status("/target/pid", self.lab.start_scheduler());
        sleep(secs(2));
    }

    fn start_well(&mut self) {
        self.start(self.lab.config());
        self.lab.assert_schedules();
    }

    fn start_badly_and_correct(&mut self, spoil: impl Fn(Config, &Lab) -> Config) {
        self.start(spoil(self.lab.config(), self.lab));
        self.lab.config().write(FILE);
    }

    fn swap_serving_ca(&mut self) -> Pair {
        let ca = Pair::new_ca("next-ca");
        self.lab.serve_with(&Template::server(&[NODE_IP]).signed_by(&ca));
        Port::local(10279).wait_status("/held/at_risk", true);
        ca
    }

    fn restarts(&self) -> [bool; 5] {
        let end = Instant::now() + self.window;
        let watch = |passes: fn() -> bool| {
            let mut failures = 0;
            while failures < 4 && Instant::now() < end {
                failures = if passes() { 0 } else { failures + 1 };
                sleep(secs(1));
            }
            failures == 4
        };
        std::thread::scope(|threads| {
            PROBES
                .map(|(_, passes)| threads.spawn(move || watch(passes)))
                .map(|it| it.join().unwrap())
        })
    }
}

type Incident = (&'static str, fn(&mut Stage<'_>));

const NEED_A_RESTART: [Incident; 8] = [
    ("Started with a wrong CA; file corrected", |it| {
        it.start_badly_and_correct(|config, _| config.ca(&Pair::new_ca("other").cert))
    }),
    ("Started with a wrong address; file corrected", |it| {
        it.start_badly_and_correct(|config, _| config.server("https://127.0.0.1:1"))
    }),
    ("Started with no credentials; file corrected", |it| {
        it.start_badly_and_correct(|config, _| config.only(json!({})))
    }),
    ("Started as a user without rights; file corrected", |it| {
        it.start_badly_and_correct(|_, lab| lab.config_for(Template::client("nobody")))
    }),
    ("Certificate expires; file renewed", |it| {
        it.start(it.lab.config_for(Template::client(SCHEDULER).dates(-60, 8)));
        Port::local(10279).wait_status("/held/result", "credentials-rejected");
        it.lab.config().write(FILE);
    }),
    ("Client CA rotated; file reissued", |it| {
        it.start_well();
        let ca = Pair::new_ca("next-ca");
        it.lab.trust_clients_of(&ca.cert);
        it.lab.config().client(&Template::client(SCHEDULER).signed_by(&ca)).write(FILE);
    }),
    ("Serving CA rotated, apiserver restarted; file updated", |it| {
        it.start_well();
        let ca = it.swap_serving_ca();
        it.lab.start_apiserver(&[]);
        it.lab.config().ca(&ca.cert).write(FILE);
    }),
    ("Scheduler frozen", |it| {
        it.start_well();
        it.lab.running["kube-scheduler"].signal(Signal::STOP);
        // The sidecar's 15 s time-out for this does not scale.
        it.window = secs(60);
    }),
];

const MUST_NOT_GET_ONE: [Incident; 8] = [
    ("Apiserver down", |it| {
        it.start_well();
        it.lab.stop("kube-apiserver");
        it.afterwards = |lab| lab.start_apiserver(&[]);
    }),
    ("Started while the apiserver is down", |it| {
        it.lab.stop("kube-apiserver");
        it.start(it.lab.config());
        it.afterwards = |lab| lab.start_apiserver(&[]);
    }),
    ("etcd frozen", |it| {
        it.start_well();
        it.lab.running["etcd"].signal(Signal::STOP);
        it.afterwards = |lab| lab.running["etcd"].signal(Signal::CONT);
    }),
    ("File truncated", |it| {
        it.start_well();
        fs::write(FILE, "clusters: [").unwrap();
    }),
    ("File given a wrong CA", |it| {
        it.start_well();
        it.lab.config().ca(&Pair::new_ca("other").cert).write(FILE);
    }),
    ("Serving CA swapped; old connection lives", |it| {
        it.start_well();
        it.swap_serving_ca();
    }),
    ("The same, and the sidecar crashes", |it| {
        it.start_well();
        it.swap_serving_ca();
        it.start_sidecar();
    }),
    ("The sidecar stays down", |it| {
        it.start_well();
        it.sidecar = None;
    }),
];

pub(crate) fn run(lab: &mut Lab, _: &mut Goals) {
    let serving = fs::read_to_string("serving.pem").unwrap();
    lab.start_apiserver(&[]);
    lab.add_node("worker", "True");
    println!(
        "| Incident | {} |\n|---|---|---|---|---|---|",
        PROBES.map(|(name, _)| name).join(" | ")
    );
    let mut scores = [0; 5];
    for (needed, incidents) in [(true, NEED_A_RESTART), (false, MUST_NOT_GET_ONE)] {
        println!(
            "| **{}** | | | | | |",
            if needed { "Needs a restart" } else { "Must not get one" }
        );
        for (name, play) in incidents {
            let mut stage = Stage { lab, sidecar: None, window: secs(16), afterwards: |_| () };
            play(&mut stage);
            let right = stage.restarts().map(|restarts| restarts == needed);
            let wrong = if needed { "missed" } else { "restarts" };
            println!(
                "| {name} | {} |",
                right.map(|right| if right { "right" } else { wrong }).join(" | ")
            );
            scores.iter_mut().zip(right).for_each(|(score, right)| *score += u32::from(right));

            // The list's own claim is tested too: it works without a restart, or only with one.
            let afterwards = stage.afterwards;
            drop(stage);
            afterwards(lab);
            if needed {
                assert!(!lab.binds_a_pod("default-scheduler", secs(3)), "{name}: it works");
                lab.start_scheduler();
            }
            lab.assert_schedules();
            lab.stop("kube-scheduler");

            crate::support::config::replace("serving.pem", &serving);
            lab.trust_clients_of(&lab.ca.cert);
            lab.config().write(FILE);
            wait_up_to(SLOW, || {
                PROBES[3].1().then_some(()).ok_or("the apiserver has not recovered".into())
            });
        }
    }
    println!("| **Right, of 16** | {} |", scores.map(|score| format!("**{score}**")).join(" | "));
}
