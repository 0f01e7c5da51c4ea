//! The load and the instruments. Each runs in a thread of its own until it is told to stop.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use serde_json::json;

use super::{
    Stop,
    api::{Client, etcd_has_quorum},
    cluster::Cluster,
    note, seconds,
};
use crate::{
    lab::node::PAUSE,
    measure::{Goals, row, thousands},
    support::{ms, secs},
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const EVERY: Duration = secs(2);
const LONGEST_WAIT: Duration = secs(20);
/// A cluster that binds no pod for this long is dead, and gets no more pods.
const DEAD_AFTER: Duration = secs(120);

pub(super) struct Observed {
    load: Load,
    without_quorum: Duration,
    restarts: [usize; 4],
}

/// Keeps the cluster under load and watch while `work` runs.
pub(super) fn during<T>(cluster: &Cluster, work: impl FnOnce() -> T) -> (T, Observed) {
    let stop = Stop::default();
    let ips: Vec<_> = cluster.control_plane().iter().map(|host| host.ip.clone()).collect();
    note("the load starts");
    thread::scope(|scope| {
        let load = scope.spawn(|| create_pods(&cluster.client, &stop));
        let quorum = scope.spawn(|| time_without_quorum(&ips, &stop));
        let restarts = scope.spawn(|| count_restarts(&stop));
        let outcome = stop.after(work);
        let observed = Observed {
            load: load.join().unwrap(),
            without_quorum: quorum.join().unwrap(),
            restarts: restarts.join().unwrap(),
        };
        (outcome, observed)
    })
}

impl Observed {
    pub(super) fn report(self, goals: &mut Goals) {
        let Load { mut waits, unbound } = self.load;
        waits.sort();
        let over = |limit| waits.iter().filter(|wait| **wait > limit).count() + unbound;
        row("Pods bound", [thousands(waits.len() as f64)]);
        row("Pods never bound", [unbound]);
        row("Median wait", [format!("{:.2} s", waits[waits.len() / 2].as_secs_f64())]);
        row("Longest wait", [seconds(waits[waits.len() - 1])]);
        row("Pods that waited over 5 s", [over(secs(5))]);
        row("Pods that waited over 20 s", [over(LONGEST_WAIT)]);
        row("etcd without a quorum", [seconds(self.without_quorum)]);
        let restarts = self.restarts.map(|count| count.to_string()).join(", ");
        row("Restarts of etcd, apiserver, controller-manager, scheduler", [restarts]);
        goals.expect("no pod waits over 20 s", over(LONGEST_WAIT) == 0);
        goals.expect("etcd keeps its quorum", self.without_quorum.is_zero());
    }
}

/// Whether it exists now. An earlier try may have got through without an answer.
pub(super) fn create_pod(client: &Client, name: &str) -> bool {
    // The scheduler ignores `os`, and kubelet then refuses the pod, so the load starts no container.
    let pod = json!({"metadata": {"name": name}, "spec": {
        "os": {"name": "windows"}, "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": false, "containers": [{"name": "pause", "image": PAUSE}],
    }});
    matches!(client.send(&format!("POST {PODS}"), &pod.to_string()).0, 201 | 409)
}

pub(super) fn bound_pods(client: &Client) -> Vec<String> {
    let (_, list) = client.send(&format!("GET {PODS}?fieldSelector=spec.nodeName!%3D"), "");
    let pods = list["items"].as_array().into_iter().flatten();
    pods.map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect()
}

struct Load {
    /// For each pod, the time from when it was due until it was seen bound.
    waits: Vec<Duration>,
    unbound: usize,
}

/// A pod is due every 2 s. If its creation fails it is tried again, and that counts as waiting.
fn create_pods(client: &Client, stop: &Stop) -> Load {
    let mut waits = Vec::new();
    let mut waiting = BTreeMap::<String, (Instant, bool)>::new();
    let (mut next, mut number) = (Instant::now(), 0);
    while !stop.is_set() || !waiting.is_empty() {
        while next <= Instant::now() && !stop.is_set() {
            waiting.insert(format!("pod-{number:06}"), (next, false));
            (next, number) = (next + EVERY, number + 1);
        }
        for (name, (_, exists)) in waiting.iter_mut().filter(|(_, (_, exists))| !exists) {
            *exists = create_pod(client, name);
            if !*exists {
                break;
            }
        }
        sleep(ms(50));
        let (bound, seen) = (bound_pods(client), Instant::now());
        for name in bound {
            if let Some((due, _)) = waiting.remove(&name) {
                if seen - due > secs(5) && waiting.values().all(|(other, _)| *other > due) {
                    note(format!("{name} waited {:.1?}", seen - due));
                }
                waits.push(seen - due);
            }
            client.send(&format!("DELETE {PODS}/{name}?gracePeriodSeconds=0"), "");
        }
        match waiting.values().next() {
            Some((due, _)) if due.elapsed() > DEAD_AFTER => break,
            Some(_) => sleep(ms(150)),
            None => sleep(next.saturating_duration_since(Instant::now())),
        }
    }
    Load { waits, unbound: waiting.len() }
}

/// Asks the members in turn, once a second. It gives the time in which none had a quorum.
fn time_without_quorum(ips: &[String], stop: &Stop) -> Duration {
    let mut total = Duration::ZERO;
    while !stop.is_set() {
        let start = Instant::now();
        let has_quorum = ips.iter().any(|ip| etcd_has_quorum(ip));
        sleep(secs(1));
        if !has_quorum {
            note("etcd has no quorum");
            total += start.elapsed();
        }
    }
    total
}

/// As the kernel names their processes.
const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller", "kube-scheduler"];

/// How many new processes of each of [`PROGRAMS`] appear, on all nodes together.
fn count_restarts(stop: &Stop) -> [usize; 4] {
    let running = || {
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
            let name = fs::read_to_string(entry.path().join("comm")).ok()?;
            Some((PROGRAMS.iter().position(|program| *program == name.trim())?, entry.file_name()))
        })
    };
    let mut seen: BTreeSet<_> = running().collect();
    let mut counts = [0; 4];
    while stop.sleep(secs(1)) {
        for (program, _) in running().filter(|process| seen.insert(process.clone())) {
            note(format!("a new {} runs", PROGRAMS[program]));
            counts[program] += 1;
        }
    }
    counts
}
