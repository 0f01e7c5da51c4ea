//! What the sidecar costs on its own: in a day, in a crowded process table, and over bad files.

use std::{fs, process::Stdio, thread::sleep, time::Instant};

use serde_json::json;

use crate::{
    lab::{Lab, SCHEDULER_HEALTH, binary, command},
    measure::{Goals, cpu, mib},
    support::{
        dns, hostile,
        process::{Running, Sidecar, finish, isolated, memory},
        secs,
    },
};

pub(crate) fn day(lab: &mut Lab, _: &mut Goals) {
    let rule = json!({"level": "Metadata", "omitStages": ["RequestReceived"]});
    fs::write(
        "audit.json",
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}).to_string(),
    )
    .unwrap();
    lab.start_apiserver(&["--audit-policy-file=audit.json", "--audit-log-path=audit.log"]);
    fs::copy("/etc/kubernetes/scheduler.conf", "scheduler.conf").unwrap();
    lab.start_scheduler();
    let name_server = dns::Server::start(|query, _| vec![dns::reply(query, 0, 1)]);
    let flags = [
        ("Default flags", vec![]),
        (
            "The scheduler's patch",
            vec![
                "--require=create pods/binding".into(),
                format!("--target-health={SCHEDULER_HEALTH}"),
            ],
        ),
        ("With --dns", vec![format!("--dns={}/a.test", name_server.address)]),
    ];
    // A path prefix would not reach the apiserver, so each is told apart by its address.
    let sidecars: Vec<_> = (1..)
        .zip(&flags)
        .map(|(number, (_, flags))| {
            let server =
                ["https://127.0.0.1:6443", "https://[::1]:6443", crate::lab::SERVER][number - 1];
            let mut sidecar = isolated(binary());
            (
                Sidecar::start(
                    sidecar.args(["--kubeconfig=scheduler.conf", "--server", server]).args(flags),
                ),
                server,
            )
        })
        .collect();
    let sample = |(sidecar, server): &(Sidecar, &str)| {
        let source =
            format!("\"sourceIPs\":[\"{}\"]", server[8..server.len() - 5].trim_matches(['[', ']']));
        let log = fs::read_to_string("audit.log").unwrap();
        let events: Vec<_> = log
            .lines()
            .filter(|line| line.contains("kube-authprobe/") && line.contains(&source))
            .collect();
        let reviews = events.iter().filter(|line| line.contains("reviews")).count();
        [cpu(sidecar.process.child.id()) / 1000.0, events.len() as f64, reviews as f64]
    };
    // Between two rounds, and then for two whole cycles of twelve.
    sleep(secs(7));
    let before: Vec<_> = sidecars.iter().map(sample).collect();
    sleep(secs(120));
    println!("| A day | CPU | Requests | Of them reviews | Resident |\n|---|---|---|---|---|");
    for ((sidecar, before), (name, _)) in sidecars.iter().zip(before).zip(&flags) {
        let after = sample(sidecar);
        let [cpu, requests, reviews] = [0, 1, 2].map(|at| (after[at] - before[at]) * 720.0);
        let resident = mib(memory(sidecar.0.process.child.id(), "VmRSS"));
        println!("| {name} | {cpu:.0} s | {requests} | {reviews} | {resident:.1} MiB |");
        sidecar.0.wait_ready();
    }
    lab.stop("kube-scheduler");
}

pub(crate) fn search(lab: &mut Lab, _: &mut Goals) {
    lab.start_apiserver(&[]);
    lab.config().write("scheduler.conf");
    let crowd: Vec<_> =
        (0..5000).map(|_| command("sleep 300").stdin(Stdio::null()).spawn().unwrap()).collect();
    let sidecar = lab.sidecar(&["--interval=1h"]);
    let each_second = || {
        sleep(secs(5));
        let before = cpu(sidecar.process.child.id());
        sleep(secs(10));
        (cpu(sidecar.process.child.id()) - before) / 10.0
    };
    let absent = each_second();
    let target = Running::named("kube-scheduler");
    sidecar.wait_status("/target/pid", target.child.id());
    println!(
        "CPU a second with 5,000 processes in view: {absent:.1} ms while the target is absent, {:.2} ms once it is found",
        each_second()
    );
    for mut process in crowd {
        process.kill().and_then(|()| process.wait()).unwrap();
    }
}

pub(crate) fn limits(lab: &mut Lab, goals: &mut Goals) {
    let nowhere = || lab.config().server("https://127.0.0.1:1");
    let sized = [
        ("250 clusters", 250),
        ("500 clusters", 500),
        ("1,000 clusters", 1000),
        ("2,000 clusters", 2000),
    ];
    let sized =
        sized.map(|(name, count)| (name, hostile::many_clusters(nowhere(), count), "unreachable"));
    println!("| Kubeconfig | Size | Time | Peak |\n|---|---|---|---|");
    for (name, text, words) in sized.into_iter().chain(hostile::files()) {
        fs::write("large.conf", &text).unwrap();
        let start = Instant::now();
        let capped = "ulimit -d 131072 && exec \"$0\" check --kubeconfig large.conf";
        let ended = finish(isolated("sh").args(["-c", capped]).arg(binary()));
        let seconds = start.elapsed().as_secs_f64();
        // A check that waits stays, so that its peak can be read.
        let waiting = Running::start(isolated(binary()).args([
            "check",
            "--kubeconfig=large.conf",
            "--wait=1m",
        ]));
        waiting.wait_for_log("waiting");
        let peak = mib(memory(waiting.child.id(), "VmHWM"));
        println!("| {name} | {:.1} MB | {seconds:.2} s | {peak:.0} MiB |", text.len() as f64 / 1e6);
        goals.expect(name, ended.stdout.contains(words) && seconds < 2.0);
    }
}
