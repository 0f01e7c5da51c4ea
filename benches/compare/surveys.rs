//! How long the commands take that try many clients: `scan` and `check --all-contexts`.

use std::{fs, net::TcpListener, time::Instant};

use serde_json::json;

use crate::{
    lab::{Lab, binary, command},
    measure::Goals,
    support::{
        pki::Template,
        process::{Ended, Running, finish, isolated},
    },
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

/// `scan` with 800 names in a certificate, 200 manifests and 50 kubeconfigs.
pub(crate) fn crowded_node(lab: &mut Lab, goals: &mut Goals) {
    lab.start_apiserver(&[]);
    let names: Vec<_> = (0..800).map(|number| format!("name-{number}.lab.test")).collect();
    let serving =
        Template::server(&names.iter().map(String::as_str).collect::<Vec<_>>()).signed_by(&lab.ca);
    fs::write("/etc/kubernetes/pki/apiserver.crt", serving.cert).unwrap();
    fs::write("/etc/kubernetes/pki/apiserver.key", serving.key).unwrap();
    for number in 0..200 {
        let kubeconfig = format!("/etc/kubernetes/client-{}.conf", number % 50);
        fs::copy("/etc/kubernetes/scheduler.conf", &kubeconfig).unwrap();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("pod-{number}")}, "spec": {
            "containers": [{"name": "main", "image": "a", "volumeMounts": [{"name": "a", "mountPath": "/a"}]}],
            "volumes": [{"name": "a", "hostPath": {"path": kubeconfig}}],
        }});
        fs::write(format!("/etc/kubernetes/manifests/{number}.json"), pod.to_string()).unwrap();
    }
    let start_client = |number| {
        let flag = format!("--kubeconfig=/etc/kubernetes/client-{number}.conf");
        Running::start(command("sh -c").args(["read line", "-", &flag]))
    };
    let _clients: Vec<_> = (0..50).map(start_client).collect();
    let (seconds, ended) = timed(&["scan"]);
    let peak = finish(command("time -f %M").arg(binary()).arg("scan")).stderr;
    let megabytes = peak.trim().parse::<f64>().unwrap() * 1024.0 / 1e6;
    println!("800 names, 200 manifests and 50 kubeconfigs: {seconds:.2} s, {megabytes:.0} MB");
    let found = ended.code == Some(0) && ended.json()["clients"].as_array().unwrap().len() == 52;
    goals.expect(
        "a crowded node is scanned in under 2 s and 30 MB",
        found && seconds < 2.0 && megabytes < 30.0,
    );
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
