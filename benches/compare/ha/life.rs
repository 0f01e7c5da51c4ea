//! Five nodes live through several lifetimes of their certificates by the timer alone, and through
//! the expiry of their CAs with one run of the playbook. Then the power is cut until every
//! certificate has expired, and one run of the playbook has to bring them back.

use std::{
    env, fs,
    thread::{self, sleep},
    time::{Duration, Instant, SystemTime},
};

use super::{
    RETURN_WITHIN, Stop,
    ansible::Playbook,
    cluster::{Cluster, Validity},
    duration_setting, eventually,
    host::Host,
    note, seconds, timer, watch,
};
use crate::{
    lab::{Lab, whole::ROTATED},
    measure::{Goals, header, row},
    support::secs,
};

const EXTEND: [&str; 2] = ["--extra-vars", "authprobe_extend_ca=true"];

pub(crate) fn run(lab: &mut Lab, goals: &mut Goals) {
    let lifetime = duration_setting("AUTHPROBE_TEST_LIFETIME", "15m");
    let lifetimes = env::var("AUTHPROBE_TEST_LIFETIMES").map_or(4, |count| count.parse().unwrap());
    let length = lifetime * lifetimes;
    note(format!("{lifetimes} lifetimes of {lifetime:?}"));
    let mut cluster =
        Cluster::boot(lab, 2, Validity { certificates: lifetime, cas: length * 7 / 8 });
    header(&["", "Result"]);
    live(&cluster, lifetime, length, goals);
    stage_a_fault(&cluster, goals);
    cluster.power_off();
    sleep(lifetime + secs(2));
    revive(&mut cluster, goals);
}

/// What the timers of one or more hosts have done.
#[derive(Default)]
struct Turns {
    count: usize,
    /// Those in which `scan` found the node not well.
    with_a_fault: usize,
    /// Those of them after which `status` still exited 0.
    unnoticed: usize,
}

/// Until the cluster is `length` old. The CAs are extended halfway through.
fn live(cluster: &Cluster, lifetime: Duration, length: Duration, goals: &mut Goals) {
    let stop = Stop::default();
    let sleep_until = |age: Duration| sleep(age.saturating_sub(cluster.birth.elapsed()));
    let interval = lifetime / 10;
    thread::scope(|scope| {
        let stop = &stop;
        let timers: Vec<_> = (cluster.hosts.iter().zip(0..))
            .map(|(host, index)| {
                scope.spawn(move || {
                    stop.sleep(interval * index / cluster.hosts.len() as u32);
                    take_turns(cluster, host, interval, stop)
                })
            })
            .collect();
        stop.after(|| {
            let install = Playbook::run(cluster, "install.yaml", &[]);
            assert!(install.has_succeeded());
            row("`install.yaml`", [seconds(install.time)]);
            let (extension, observed) = watch::during(cluster, || {
                sleep_until(length / 2);
                goals.expect("status warns of the CAs' expiry", cluster.status().code == Some(1));
                let extension = Playbook::run(cluster, "renew.yaml", &EXTEND);
                goals.expect("the CAs are extended in time", SystemTime::now() < cluster.ca_expiry);
                sleep_until(length);
                extension
            });
            row("`renew.yaml`, extending the CAs", [seconds(extension.time)]);
            goals.expect("the playbook extends the CAs", extension.has_succeeded());
            observed.report(goals);
        });
        let turns: Vec<_> = timers.into_iter().map(|timer| timer.join().unwrap()).collect();
        let sum = |field: fn(&Turns) -> usize| turns.iter().map(field).sum::<usize>();
        row("Runs of the timer", [sum(|turns| turns.count)]);
        row("Of them, with a fault to report", [sum(|turns| turns.with_a_fault)]);
        goals.expect("status notices each fault", sum(|turns| turns.unnoticed) == 0);
    });
}

fn take_turns(cluster: &Cluster, host: &Host, interval: Duration, stop: &Stop) -> Turns {
    let mut turns = Turns::default();
    while !stop.is_set() {
        let start = Instant::now();
        if let Some([_, _, scan]) = timer::fire(host) {
            turns.count += 1;
            if scan != Some(0) {
                turns.with_a_fault += 1;
                turns.unnoticed += usize::from(cluster.status().code == Some(0));
            }
        }
        stop.sleep(interval.saturating_sub(start.elapsed()));
    }
    turns
}

/// A node loses a key that no renewal can replace, and then gets it back.
fn stage_a_fault(cluster: &Cluster, goals: &mut Goals) {
    let host = &cluster.control_plane()[2];
    let status_after_a_turn = |hosts: &[Host]| {
        for host in hosts {
            timer::fire(host);
        }
        let status = cluster.status();
        note(&status);
        status.code
    };
    goals.expect("the cluster ends well", status_after_a_turn(&cluster.hosts) == Some(0));
    let [key, aside] = ["kubernetes/pki/sa.key", "sa.key"].map(|name| host.dir.join(name));
    fs::rename(&key, &aside).unwrap();
    let while_broken = status_after_a_turn(std::slice::from_ref(host));
    fs::rename(&aside, &key).unwrap();
    goals.expect("status notices a lost key", while_broken == Some(1));
    // The last reports before the power cut say that all is well.
    goals.expect("status recovers", status_after_a_turn(std::slice::from_ref(host)) == Some(0));
}

/// No timer runs here, so the playbook does all the work.
fn revive(cluster: &mut Cluster, goals: &mut Goals) {
    let (start, boot) = (Instant::now(), SystemTime::now());
    cluster.power_on();
    for host in &cluster.hosts {
        assert!(host.expiry_of(ROTATED) < boot, "kubelet's certificate on {}", host.name);
    }
    for host in cluster.control_plane() {
        assert!(host.expiry_of("/etc/kubernetes/pki/etcd/peer.crt") < boot, "{}", host.name);
    }
    let (cluster, stop) = (&*cluster, Stop::default());
    let (revival, working_after, false_calm) = thread::scope(|scope| {
        let working = scope.spawn(|| {
            let mut false_calm = 0;
            // `status` is asked first, as a node may recover between the two questions.
            while stop.sleep(secs(2)) {
                let is_calm = cluster.status().code == Some(0);
                if cluster.has_worked_since(boot) {
                    return (Some(start.elapsed()), false_calm);
                }
                false_calm += usize::from(is_calm);
            }
            (None, false_calm)
        });
        let revival = stop.after(|| {
            let revival = Playbook::run(cluster, "renew.yaml", &[]);
            eventually(|| working.is_finished());
            revival
        });
        let (working_after, false_calm) = working.join().unwrap();
        (revival, working_after, false_calm)
    });
    row("From power on to five working nodes", [working_after.map_or("never".into(), seconds)]);
    row("`renew.yaml`, reviving the cluster", [seconds(revival.time)]);
    goals.expect("one run revives the cluster", revival.has_succeeded() && cluster.binds_a_pod());
    goals.expect("in under 5 minutes", working_after.is_some_and(|time| time < RETURN_WITHIN));
    goals.expect("status is not 0 before all nodes work", false_calm == 0);
    goals.expect(
        "no token is shown or left",
        !revival.shows_a_token() && !cluster.has_a_lent_token(),
    );
}
