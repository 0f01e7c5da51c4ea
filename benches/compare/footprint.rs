//! The same mutual-TLS `/readyz` probe, with kubeadm's RSA 2048 credentials, by three tools.

use std::{
    fs,
    io::Write,
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    thread::sleep,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::{
    lab::{CURRENT, Lab, SERVER, binary, command, tools},
    measure::{Goals, children_cpu, cpu, mib, slowest, wrk},
    support::{
        assert_has, ms,
        process::{Port, Running, Signal, logged_address, memory},
        secs,
    },
};

const KUBECONFIG: &str = "/etc/kubernetes/scheduler.conf";
const BLACKBOX: &str = "prometheus-blackbox-exporter";
const TURNS: u32 = 10;
/// In each turn.
const PROBES: u32 = 30;

struct Figures {
    cpu: f64,
    resident: f64,
    size: f64,
    load: (f64, f64),
    crowded: (f64, f64),
}

fn megabytes(path: PathBuf) -> f64 {
    fs::metadata(path).unwrap().len() as f64 / 1e6
}

/// Peak MiB, and the slowest new request, beside 2,000 connections of which half sent half a request.
fn crowded(pid: u32, address: SocketAddr, path: &str) -> (f64, f64) {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
    let idle: Vec<_> = (0..2000).map(|_| TcpStream::connect(address).unwrap()).collect();
    idle.iter()
        .step_by(2)
        .for_each(|mut stream| drop(stream.write(b"GET /healthz HTTP/1.1\r\nHo")));
    let slowest = slowest(address, path, secs(3));
    (mib(memory(pid, "VmHWM")), slowest)
}

/// CPU for one probe, and resident MiB. Each probes ten times a second. They take short turns, so
/// that neither slows the other, and a change in the machine's speed falls on both.
fn in_turns(lab: &Lab) -> [(f64, f64); 2] {
    let sidecar = lab.sidecar(&["--interval=100ms"]);
    let pids = [sidecar.process.child.id(), lab.running[BLACKBOX].child.id()];
    let rounds = || sidecar.status()["rounds"].as_f64().unwrap();
    let turn = || {
        sleep(ms(100) * PROBES);
        sidecar.process.signal(Signal::STOP);
        for _ in 0..PROBES {
            let path = format!("/probe?module=mtls&target={SERVER}/readyz");
            assert_has(Port::local(9115).get(&path).1, &["\nprobe_success 1"]);
            sleep(ms(90));
        }
        sidecar.process.signal(Signal::CONT);
    };
    turn();
    let (first, before) = (rounds(), pids.map(cpu));
    (0..TURNS).for_each(|_| turn());
    let after = pids.map(cpu);
    let probes = [rounds() - first, (TURNS * PROBES).into()];
    assert!(!sidecar.process.log().contains("the probe fails"));
    [0, 1].map(|at| ((after[at] - before[at]) / probes[at], mib(memory(pids[at], "VmRSS"))))
}

fn sidecar(lab: &Lab, (cpu, resident): (f64, f64), goals: &mut Goals) -> Figures {
    let sidecar = lab.sidecar(&["--interval=100ms", "--metrics-listen=127.0.0.1:0"]);
    let (pid, rounds) =
        (sidecar.process.child.id(), || sidecar.status()["rounds"].as_f64().unwrap());
    let before = rounds();
    let load = wrk(&format!("http://{}/healthz", sidecar.0));
    let paced = rounds() - before;
    println!("Rounds in the 10 s under wrk, of 100 that were due: {paced}");
    goals.expect("rounds keep their pace", paced >= 95.0);
    let crowded = crowded(pid, sidecar.0, "/healthz");

    let metrics = logged_address(&sidecar.process.log(), "metrics_listen");
    let flood =
        Running::start(&mut command(&format!("wrk -t1 -c320 -d6s http://{metrics}/metrics")));
    let flooded = slowest(sidecar.0, "/healthz", secs(5));
    drop(flood);
    println!("Slowest /healthz during a flood on the metrics port: {flooded:.1} ms\n");
    goals.expect("a flood on the metrics port does not delay /healthz", flooded < 100.0);
    assert!(!sidecar.process.log().contains("the probe fails"));
    Figures { cpu, resident, size: megabytes(binary()), load, crowded }
}

fn start_blackbox(lab: &mut Lab) {
    for (field, file) in
        [("client-certificate-data: ", "client.crt"), ("client-key-data: ", "client.key")]
    {
        let text = fs::read_to_string(KUBECONFIG).unwrap();
        let data = text.split(field).nth(1).unwrap().lines().next().unwrap();
        fs::write(file, BASE64_STANDARD.decode(data).unwrap()).unwrap();
    }
    let tls = json!({"ca_file": "/etc/kubernetes/pki/ca.crt", "cert_file": "client.crt", "key_file": "client.key"});
    let module =
        json!({"prober": "http", "http": {"preferred_ip_protocol": "ip4", "tls_config": tls}});
    fs::write("blackbox.json", json!({"modules": {"mtls": module}}).to_string()).unwrap();
    lab.start(BLACKBOX, "--config.file=blackbox.json --web.listen-address=127.0.0.1:9115");
    Port::local(9115).wait("/-/healthy", 200, &[]);
}

fn blackbox(lab: &mut Lab, (cpu, resident): (f64, f64)) -> Figures {
    let load = wrk("http://127.0.0.1:9115/-/healthy");
    let crowded = crowded(lab.running[BLACKBOX].child.id(), Port::local(9115).0, "/-/healthy");
    lab.stop(BLACKBOX);
    Figures {
        cpu,
        resident,
        size: megabytes(tools().join("debian/usr/bin").join(BLACKBOX)),
        load,
        crowded,
    }
}

/// CPU for one run, and peak MiB.
fn kubectl() -> (f64, f64) {
    const RUNS: u32 = 40;
    let (before, mut peak) = (children_cpu(), 0);
    for _ in 0..RUNS {
        let mut kubectl = Running::start(&mut command(&format!(
            "kubectl --kubeconfig {KUBECONFIG} get --raw /readyz"
        )));
        while kubectl.is_running() {
            let status = fs::read_to_string(format!("/proc/{}/status", kubectl.child.id()))
                .unwrap_or_default();
            let high = status
                .split("VmHWM:")
                .nth(1)
                .and_then(|rest| rest.split_whitespace().next()?.parse().ok());
            peak = peak.max(high.unwrap_or(0));
            sleep(ms(2));
        }
        assert_eq!(kubectl.log(), "ok");
    }
    ((children_cpu() - before) / f64::from(RUNS), mib(peak))
}

pub(crate) fn run(lab: &mut Lab, goals: &mut Goals) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    lab.start_apiserver(&[]);
    fs::copy(KUBECONFIG, "scheduler.conf").unwrap();
    let _target = Running::named("kube-scheduler");
    start_blackbox(lab);
    let [ours, theirs] = in_turns(lab);
    let (ours, theirs, kubectl) = (sidecar(lab, ours, goals), blackbox(lab, theirs), kubectl());
    let kubectl_size = megabytes(tools().join(format!("kubernetes-{CURRENT}/bin/kubectl")));

    let row = |name: &str, cell: fn(&Figures) -> String, last: String| {
        println!("| {name} | {} | {} | {last} |", cell(&ours), cell(&theirs));
    };
    println!("| | kube-authprobe | blackbox_exporter | kubectl |\n|---|---|---|---|");
    row("CPU per probe", |it| format!("{:.2} ms", it.cpu), format!("{:.0} ms", kubectl.0));
    row("Resident memory", |it| format!("{:.1} MiB", it.resident), format!("{:.0} MiB", kubectl.1));
    row("Binary", |it| format!("{:.2} MB", it.size), format!("{kubectl_size:.0} MB"));
    row(
        "Health route under wrk",
        |it| format!("{:.0} requests/s, p99 {:.1} ms", it.load.0, it.load.1),
        String::new(),
    );
    row(
        "Beside 2,000 connections",
        |it| format!("{:.1} MiB, slowest answer {:.1} ms", it.crowded.0, it.crowded.1),
        String::new(),
    );

    goals.expect("a third of the CPU", ours.cpu * 3.0 <= theirs.cpu);
    goals.expect(
        "a quarter of the memory, and under 5.2 MiB",
        ours.resident * 4.0 <= theirs.resident && ours.resident < 5.2,
    );
    goals.expect(
        "2.5 times smaller, and under 5.5 MB",
        ours.size * 2.5 <= theirs.size && ours.size < 5.5,
    );
    goals.expect(
        "more requests, with a lower p99",
        ours.load.0 > theirs.load.0 && ours.load.1 < theirs.load.1,
    );
    goals.expect(
        "under 12 MiB and 1 s in a crowd",
        ours.crowded.0 < 12.0 && ours.crowded.1 < 1000.0,
    );
}
