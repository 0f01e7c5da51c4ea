//! Three control-plane nodes go through several lifetimes of their certificates, an upgrade, and a
//! power cut that outlasts the certificates, with nobody's help. What happens is noted on stderr.

mod api;
mod cluster;
mod host;
mod timer;
mod watch;

use std::{
    env,
    fmt::Display,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use api::{Client, etcd_has_quorum};
use cluster::Cluster;
use host::Host;
pub(crate) use timer::Timer;
use watch::Load;

use crate::{
    lab::{Lab, binary},
    measure::{Goals, header, row, thousands},
    support::{ms, process::finish, secs},
};

const LONGEST_WAIT: Duration = secs(20);
/// What is left of the certificates when the power is cut.
const LAST_LIFETIME: Duration = secs(20);
/// As in the timer that `install --timer` writes.
const TIMER_AFTER_BOOT: Duration = secs(120);
const RETURN_WITHIN: Duration = secs(360);

pub(crate) fn run(timer: Timer, lab: &mut Lab, goals: &mut Goals) {
    let setting = |name, default: &str| env::var(name).unwrap_or(default.into());
    let lifetime = humantime::parse_duration(&setting("AUTHPROBE_TEST_LIFETIME", "15m")).unwrap();
    let lifetimes: u32 = setting("AUTHPROBE_TEST_LIFETIMES", "4").parse().unwrap();
    note(format!("{lifetimes} lifetimes of {lifetime:?}"));

    let mut cluster = Cluster::new(lab, lifetime);
    let client = Client::new(&cluster.ca);
    let ips: Vec<_> = cluster.hosts.iter().map(|host| host.ip.clone()).collect();
    let _balancer = api::start_load_balancer(&client, &ips);
    let birth = Instant::now();
    cluster.init_and_join();
    watch::add_node_for_pods(&client);
    cluster.hosts.iter().for_each(|host| timer.install(host));

    let trial = Trial { timer, lifetime, client, ips };
    header(&["", "Result"]);
    let life = trial.live(&cluster, birth, lifetime * lifetimes);
    life.print();
    let guarded = cluster.hosts.iter().filter(|host| is_well_and_guarded(host)).count();
    row("Nodes that end well and guarded", [guarded]);
    let [bound, whole] = trial.cut_power(&mut cluster);
    let after = |time: Option<_>| [time.map_or("never".into(), seconds)];
    row("From power on to a bound pod", after(bound));
    row("To three working nodes", after(whole));

    if timer == Timer::Product {
        let is_quick = life.load.waits.iter().all(|(_, wait)| *wait <= LONGEST_WAIT);
        goals.expect("no pod waits over 20 s", is_quick && life.load.unbound.is_empty());
        goals.expect("etcd keeps its quorum", life.without_quorum.is_zero());
        goals.expect("each node is upgraded", life.upgrades.len() == 3);
        goals.expect("each node ends guarded", guarded == 3);
        let is_back = whole.is_some() && cluster.hosts.iter().all(is_well_and_guarded);
        goals.expect("the cluster comes back, guarded", is_back);
    }
}

struct Trial {
    timer: Timer,
    lifetime: Duration,
    client: Client,
    ips: Vec<String>,
}

/// What was measured until the power cut.
struct Life {
    start: Instant,
    load: Load,
    without_quorum: Duration,
    restarts: [usize; 4],
    /// From the start of each node's upgrade until kubelet had been restarted.
    upgrades: Vec<std::ops::Range<Instant>>,
    failed_commands: usize,
}

impl Trial {
    /// The time between two runs of one node's timer, which stands for a day.
    fn day(&self) -> Duration {
        self.lifetime / 10
    }

    /// Until the cluster, whose `kubeadm init` was at `start`, is `length` old. The upgrade begins
    /// halfway through.
    fn live(&self, cluster: &Cluster, start: Instant, length: Duration) -> Life {
        let (stop, turn) = (Stop::default(), Mutex::new(()));
        note("the load starts");
        thread::scope(|scope| {
            let load = scope.spawn(|| watch::create_pods(&self.client, &stop));
            let quorum = scope.spawn(|| watch::time_without_quorum(&self.ips, &stop));
            let restarts = scope.spawn(|| watch::count_restarts(&stop));
            // The nodes take turns, as timers at random hours of a real day would hardly ever meet.
            let timers = scope.spawn(|| {
                let hosts = cluster.hosts.iter().cycle().take_while(|_| stop.sleep(self.day() / 3));
                let fire = |host| {
                    // The product has to cope with an upgrade under way. The script is spared that.
                    let _turn = (self.timer == Timer::RestartAll).then(|| turn.lock());
                    self.timer.fire(host, self.lifetime)
                };
                hosts.map(fire).sum()
            });
            let mut upgrades = Vec::new();
            stop.sleep((length / 2).saturating_sub(start.elapsed()));
            for host in cluster.hosts.iter().take_while(|_| !stop.is_set()) {
                // kubeadm loads admin.conf once, and an upgrade lasts a quarter of a lifetime here.
                while !host.has_certificates_for(self.lifetime * 2 / 5) && stop.sleep(secs(5)) {}
                let (turn, began) = (turn.lock(), Instant::now());
                note(format!("{}'s upgrade starts", host.name));
                if !cluster.upgrade(host) {
                    break;
                }
                upgrades.push(began..Instant::now());
                drop(turn);
                stop.sleep(self.day());
            }
            stop.sleep(length.saturating_sub(start.elapsed()).max(self.day()));
            stop.set();
            Life {
                start,
                load: load.join().unwrap(),
                without_quorum: quorum.join().unwrap(),
                restarts: restarts.join().unwrap(),
                upgrades,
                failed_commands: timers.join().unwrap(),
            }
        })
    }

    /// Each node's timer fires once after the boot, all at the same moment. It gives the times from
    /// power on until a pod is bound, and until all three nodes work as well.
    fn cut_power(&self, cluster: &mut Cluster) -> [Option<Duration>; 2] {
        cluster.power_off_before_expiry(LAST_LIFETIME);
        note("the power is off");
        sleep(LAST_LIFETIME + secs(2));
        let start = Instant::now();
        cluster.power_on();
        for host in &cluster.hosts {
            let current = "/var/lib/kubelet/pki/kubelet-client-current.pem";
            for file in ["/etc/kubernetes/pki/etcd/peer.crt", current] {
                let said = host.try_run(&format!("openssl x509 -checkend 0 -in {file}")).stdout;
                assert_eq!(said, "Certificate will expire\n", "{file} on {}", host.name);
            }
        }
        note("the power is on");
        let when = |condition: &dyn Fn() -> bool| {
            while start.elapsed() < RETURN_WITHIN {
                if condition() {
                    return Some(start.elapsed());
                }
                sleep(ms(500));
            }
            None
        };
        thread::scope(|scope| {
            for host in &cluster.hosts {
                scope.spawn(|| {
                    sleep(TIMER_AFTER_BOOT.saturating_sub(start.elapsed()));
                    self.timer.fire(host, self.lifetime);
                });
            }
            let bound = when(&|| {
                watch::create_pod(&self.client, "after")
                    && watch::bound_pods(&self.client).contains(&"after".into())
            });
            [bound, when(&|| cluster.hosts.iter().all(|host| self.works(host, start)))]
        })
    }

    /// Its etcd member and apiserver are ready, and its kubelet has renewed its lease since `boot`.
    fn works(&self, host: &Host, boot: Instant) -> bool {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let (_, lease) = self.client.send(&format!("GET {leases}/{}", host.name), "");
        let renewed = lease["spec"]["renewTime"].as_str().map(humantime::parse_rfc3339);
        let age = renewed.map(|time| time.unwrap().elapsed().unwrap_or_default());
        age.is_some_and(|age| age < boot.elapsed())
            && etcd_has_quorum(&host.ip)
            && self.client.is_ready(&host.ip)
    }
}

impl Life {
    fn print(&self) {
        let Load { waits, unbound } = &self.load;
        let mut sorted: Vec<_> = waits.iter().map(|(_, wait)| *wait).collect();
        sorted.sort();
        let longest = |in_upgrade: bool| {
            let chosen = waits.iter().filter(|(due, wait)| {
                in_upgrade
                    == self.upgrades.iter().any(|it| *due < it.end && it.start < *due + *wait)
            });
            [chosen.map(|(_, wait)| *wait).max().map_or("none".into(), seconds)]
        };
        row("Pods bound", [thousands(waits.len() as f64)]);
        let death = unbound.first().map(|due| seconds(*due - self.start));
        row("Binds no more pods after", [death.unwrap_or("never".into())]);
        row("Median wait", [format!("{:.2} s", sorted[sorted.len() / 2].as_secs_f64())]);
        row("Longest wait, outside the upgrade", longest(false));
        row("Longest wait, in the upgrade", longest(true));
        row("Pods that waited over 5 s", [sorted.iter().filter(|it| **it > secs(5)).count()]);
        row("Over 20 s", [sorted.iter().filter(|it| **it > LONGEST_WAIT).count() + unbound.len()]);
        row("etcd without a quorum", [seconds(self.without_quorum)]);
        let restarts = self.restarts.map(|count| count.to_string()).join(", ");
        row("Restarts of etcd, apiserver, controller-manager, scheduler", [restarts]);
        row("Nodes upgraded", [self.upgrades.len()]);
        row("Commands of the timer that failed", [self.failed_commands]);
    }
}

/// `scan` exits 0, and has found a working sidecar beside both components.
fn is_well_and_guarded(host: &Host) -> bool {
    let ended = finish(host.command("").arg(binary()).args(["scan", "--output=json"]));
    let report = ended.json();
    let guards = report["clients"].as_array().unwrap().iter().filter(|it| it["guard"] == "ok");
    if ended.code != Some(0) {
        note(format!(
            "scan on {}: {}",
            host.name,
            finish(host.command("").arg(binary()).arg("scan"))
        ));
    }
    ended.code == Some(0) && guards.count() == 2
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}

fn note(what: impl Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("{:7.1} {what}", START.elapsed().as_secs_f64());
}

/// Ends the threads of a run.
#[derive(Default)]
struct Stop(AtomicBool);

impl Stop {
    fn set(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Returns whether the run goes on.
    fn sleep(&self, time: Duration) -> bool {
        let end = Instant::now() + time;
        while !self.is_set() && Instant::now() < end {
            sleep(end.saturating_duration_since(Instant::now()).min(secs(1)));
        }
        !self.is_set()
    }
}
