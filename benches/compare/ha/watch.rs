//! The load and the instruments. Each runs in a thread of its own until it is told to stop.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{
    Stop,
    api::{Client, etcd_has_quorum},
    cluster::FIRST_VERSION,
    note,
};
use crate::{
    lab::{SLOW, node::PAUSE},
    support::{ms, secs, wait_up_to},
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const EVERY: Duration = secs(2);
/// A cluster that binds no pod for this long is dead, and its run ends.
const DEAD_AFTER: Duration = secs(120);

/// Pods are bound to a Node object with no kubelet behind it, so that none of them runs.
pub(super) fn add_node_for_pods(client: &Client) {
    let room = json!({"cpu": "64", "memory": "64Gi", "pods": "2000"});
    let info = json!({"kubeletVersion": format!("v{FIRST_VERSION}")});
    let node = json!({
        "metadata": {"name": "sink", "labels": {"role": "sink"}},
        "status": {"capacity": room, "allocatable": room, "nodeInfo": info},
    });
    wait_up_to(SLOW, || match client.send("POST /api/v1/nodes", &node.to_string()) {
        (201 | 409, _) => Ok(()),
        other => Err(format!("{other:?}")),
    });
}

/// Whether it exists now. An earlier try may have got through without an answer.
pub(super) fn create_pod(client: &Client, name: &str) -> bool {
    let pod = json!({"metadata": {"name": name}, "spec": {
        "nodeSelector": {"role": "sink"}, "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": false, "containers": [{"name": "pause", "image": PAUSE}],
    }});
    matches!(client.send(&format!("POST {PODS}"), &pod.to_string()).0, 201 | 409)
}

pub(super) fn bound_pods(client: &Client) -> Vec<String> {
    let (_, list) = client.send(&format!("GET {PODS}?fieldSelector=spec.nodeName%3Dsink"), "");
    let pods = list["items"].as_array().into_iter().flatten();
    pods.map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect()
}

#[derive(Default)]
pub(super) struct Load {
    /// When each pod was due, and the time from then until it was seen bound.
    pub(super) waits: Vec<(Instant, Duration)>,
    /// When each pod that was never bound was due.
    pub(super) unbound: Vec<Instant>,
}

/// A pod is due every 2 s. If its creation fails it is tried again, and that counts as waiting.
pub(super) fn create_pods(client: &Client, stop: &Stop) -> Load {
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
                waits.push((due, seen - due));
            }
            client.send(&format!("DELETE {PODS}/{name}?gracePeriodSeconds=0"), "");
        }
        match waiting.values().next() {
            Some((due, _)) if due.elapsed() > DEAD_AFTER => break,
            Some(_) => sleep(ms(150)),
            None => sleep(next.saturating_duration_since(Instant::now())),
        }
    }
    stop.set();
    Load { waits, unbound: waiting.into_values().map(|(due, _)| due).collect() }
}

/// Asks the members in turn, once a second. It gives the time in which none had a quorum.
pub(super) fn time_without_quorum(ips: &[String], stop: &Stop) -> Duration {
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
pub(super) fn count_restarts(stop: &Stop) -> [usize; 4] {
    let running = || {
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
            let name = fs::read_to_string(entry.path().join("comm")).ok()?;
            Some((PROGRAMS.iter().position(|it| *it == name.trim())?, entry.file_name()))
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
