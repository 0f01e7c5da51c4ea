//! How long the commands take that try many clients: `scan` and `check --all-contexts`.

use std::{fs, net::TcpListener, time::Instant};

use serde_json::json;

use crate::{
    lab::{Lab, binary, command},
    measure::Goals,
    support::process::{Ended, finish, isolated},
};

/// The median of five runs in seconds, with its report.
fn timed(arguments: &[&str]) -> (f64, Ended) {
    let mut runs = [(); 5].map(|()| {
        let start = Instant::now();
        let ended = finish(isolated(binary()).args(arguments).arg("--output=json"));
        (start.elapsed().as_secs_f64(), ended)
    });
    runs.sort_by(|one, other| one.0.total_cmp(&other.0));
    runs.into_iter().nth(2).unwrap()
}

pub(crate) fn scan(lab: &mut Lab, goals: &mut Goals) {
    lab.start_apiserver(&[]);
    lab.config().write("scheduler.conf");
    lab.start_scheduler();
    println!("| Other processes | `scan` |\n|---|---|");
    let mut crowd = Vec::new();
    for count in [0, 1000, 5000] {
        crowd.resize_with(count, || command("sleep 300").spawn().unwrap());
        let (seconds, ended) = timed(&["scan"]);
        println!("| {count} | {seconds:.2} s |");
        let found = ended.code == Some(0) && ended.json()["clients"][0]["name"] == "kube-scheduler";
        goals.expect("a scan takes under 2 s", found && seconds < 2.0);
    }
    for mut process in crowd {
        process.kill().and_then(|()| process.wait()).unwrap();
    }
    lab.stop("kube-scheduler");
}

pub(crate) fn contexts(lab: &mut Lab, goals: &mut Goals) {
    const TIMEOUT: f64 = 5.0;
    lab.start_apiserver(&[]);
    // A server that never answers costs a whole time-out, where one that refuses costs nothing.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config = lab.config().top(json!({"contexts": []}));
    let mut dead = config.0["clusters"][0].clone();
    dead["name"] = "dead".into();
    dead["cluster"]["server"] = format!("https://{}", silent.local_addr().unwrap()).into();
    config = config.add("clusters", dead);
    for number in 0..200 {
        let context = json!({"cluster": (["kubernetes", "dead"][number % 2]), "user": "client"});
        config = config.add("contexts", json!({"name": format!("c{number}"), "context": context}));
    }
    fs::write("contexts.conf", config.yaml()).unwrap();
    let (seconds, ended) = timed(&["check", "--all-contexts", "--kubeconfig=contexts.conf"]);
    let report = ended.json();
    let count = |result: &str| {
        report["contexts"].as_array().unwrap().iter().filter(|it| it["result"] == result).count()
    };
    let (passed, silent) = (count("ok"), count("unreachable"));
    println!(
        "200 contexts, {passed} ok and {silent} silent: {seconds:.2} s, with a time-out of {TIMEOUT} s"
    );
    let met = (passed, silent) == (100, 100) && seconds < 3.0 * TIMEOUT;
    goals.expect("200 contexts take under three time-outs", met);
}
