//! What the sidecar costs in a crowded process table, and over bad files.

use std::{fs, process::Stdio, thread::sleep, time::Instant};

use crate::{
    lab::{Lab, binary, command},
    measure::{Goals, cpu, header, mib, row},
    support::{
        hostile,
        process::{Running, finish, isolated, memory},
        secs,
    },
};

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
    let found = each_second();
    println!(
        "With 5,000 processes in view, a second costs {absent:.0} ms of CPU while the target is \
         absent, and {found:.2} ms once it is found."
    );
    for mut process in crowd {
        process.kill().and_then(|()| process.wait()).unwrap();
    }
}

pub(crate) fn limits(lab: &mut Lab, goals: &mut Goals) {
    header(&["Kubeconfig", "Size", "Time", "Peak"]);
    let print = |name: &str, [megabytes, seconds, peak]: [f64; 3]| {
        row(
            name,
            [format!("{megabytes:.1} MB"), format!("{seconds:.2} s"), format!("{peak:.0} MiB")],
        );
    };
    for (name, count) in [("250 clusters", 250), ("2,000 clusters", 2000)] {
        let text = hostile::many_clusters(lab.config().server("https://127.0.0.1:1"), count);
        print(name, check(name, &text, "unreachable", goals));
    }
    let files = hostile::files();
    let refusals = files.iter().map(|(name, text, words)| check(name, text, words, goals));
    let worst = refusals.reduce(|one, other| [0, 1, 2].map(|at| one[at].max(other[at])));
    print(&format!("Worst of {} hostile files, all refused", files.len()), worst.unwrap());
}

/// The file's megabytes, the seconds that `check` takes over it, and its peak MiB.
fn check(name: &'static str, text: &str, words: &str, goals: &mut Goals) -> [f64; 3] {
    fs::write("large.conf", text).unwrap();
    let start = Instant::now();
    let capped = "ulimit -d 131072 && exec \"$0\" check --kubeconfig large.conf";
    let ended = finish(isolated("sh").args(["-c", capped]).arg(binary()));
    let seconds = start.elapsed().as_secs_f64();
    goals.expect(name, ended.stdout.contains(words) && seconds < 2.0);
    // A check that waits stays, so that its peak can be read.
    let waiting =
        Running::start(isolated(binary()).args(["check", "--kubeconfig=large.conf", "--wait=1m"]));
    waiting.wait_for_log("waiting");
    [text.len() as f64 / 1e6, seconds, mib(memory(waiting.child.id(), "VmHWM"))]
}
