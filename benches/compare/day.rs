//! What a sidecar costs in a day at the default interval, on its node and at the apiserver.

use std::{fs, thread::sleep};

use serde_json::{Value, json};

use crate::{
    lab::Lab,
    labs::Jobs,
    measure::{Goals, cpu, header, row, thousands},
    pod,
    support::secs,
};

const SETUPS: [(&str, &[&str]); 3] = [
    ("Default", &[]),
    (
        "`--require`, `--target-health`",
        &["--require=create pods/binding", "--target-health", pod::LIVEZ],
    ),
    (
        "`--require`, `--restart-by signal`",
        &["--require=create pods/binding", "--restart-by=signal"],
    ),
];

/// Two whole cycles of twelve rounds.
const WINDOW: u64 = 120;

pub(crate) const DAYS: Jobs = Jobs { name: "days", prepare, job: measure };

pub(crate) fn run(_: &mut Goals) {
    header(&["Flags", "CPU", "Requests", "Of them reviews"]);
    for ((name, _), day) in SETUPS.iter().zip(DAYS.side_by_side(0..SETUPS.len(), SETUPS.len())) {
        let [cpu, requests, reviews] = [0, 1, 2].map(|at| day[at].as_f64().unwrap());
        row(name, [format!("{cpu:.0} s"), thousands(requests), thousands(reviews)]);
    }
}

fn prepare(lab: &mut Lab) {
    let rule = json!({"level": "Metadata", "omitStages": ["RequestReceived"]});
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]});
    fs::write("audit.json", policy.to_string()).unwrap();
    lab.start_apiserver(&["--audit-policy-file=audit.json", "--audit-log-path=audit.log"]);
    pod::use_kubeadms_kubeconfig();
}

/// Seconds of CPU, requests and reviews.
fn measure(_: &mut Lab, setup: usize) -> Value {
    let _scheduler = pod::start_scheduler();
    let sidecar = pod::start_sidecar(SETUPS[setup].1);
    let sample = || {
        let log = fs::read_to_string("audit.log").unwrap();
        // The scheduler sends a SubjectAccessReview only when the sidecar asks it.
        let caused = |line: &&str| {
            line.contains("kube-authprobe/") || line.contains("/v1/subjectaccessreviews")
        };
        let events: Vec<_> = log.lines().filter(caused).collect();
        let reviews = events.iter().filter(|line| line.contains("reviews")).count();
        [cpu(sidecar.child.id()) / 1000.0, events.len() as f64, reviews as f64]
    };
    // The window starts between two rounds, once the other labs have started too.
    sleep(secs(12));
    let before = sample();
    sleep(secs(WINDOW));
    let after = sample();
    pod::sidecar_port().wait_ready();
    pod::sidecar_port().wait_status("/target/answer", "ok");
    json!([0, 1, 2].map(|at| (after[at] - before[at]) * (86_400 / WINDOW) as f64))
}
