//! The same mutual-TLS `/readyz` probe, with kubeadm's RSA 2048 credentials, by three tools and by
//! the least code that can make it.

use std::{
    env, fs,
    io::Write,
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    thread::sleep,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, setrlimit};
use serde_json::json;

use crate::{
    lab::{CURRENT, Lab, NODE_IP, SERVER, command, tools},
    measure::{Goals, children_cpu, cpu, header, mib, row, slowest, thousands, wrk},
    pod::{self, HOST_FILE, sidecar_port},
    support::{
        assert_has, ms,
        process::{Port, Running, Signal, isolated, memory},
        secs,
    },
};

const BLACKBOX: &str = "prometheus-blackbox-exporter";
const BLACKBOX_PORT: u16 = 9115;
const METRICS: &str = "127.0.0.1:10280";
const CA: &str = "/etc/kubernetes/pki/ca.crt";
const PACE: Duration = ms(100);
const TURNS: u32 = 12;
/// In each turn.
const PROBES: u32 = 24;

/// Milliseconds of CPU for one probe, MiB of private and of all resident memory, and the binary's MB.
type Costs = [f64; 4];

/// The rows of [`Costs`]: name, unit, decimals, and how many times less than blackbox_exporter's
/// the sidecar's must be.
const COST_ROWS: [(&str, &str, usize, Option<f64>); 4] = [
    ("CPU per probe", "ms", 2, None),
    ("Private memory (`RssAnon`)", "MiB", 1, Some(7.0)),
    ("Resident memory", "MiB", 1, Some(2.5)),
    ("Binary", "MB", 1, None),
];

/// The most CPU that a probe may take, as a multiple of the floor's in the same run. Some machines miss
/// this goal, as docs/benchmarks.md shows.
const CPU_GOAL: f64 = 1.3;

pub(crate) fn run(lab: &mut Lab, goals: &mut Goals) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    lab.start_apiserver(&[]);
    pod::use_kubeadms_kubeconfig();
    write_key_pair();
    let _scheduler = pod::start_scheduler();
    let blackbox = start_blackbox();

    let [ours, by_socket, theirs, floor] = in_turns(&blackbox);
    let kubectl = kubectl();
    header(&["", "kube-authprobe", "By socket", "blackbox_exporter", "Ratios", "kubectl", "Floor"]);
    for (at, (name, unit, decimals, goal)) in COST_ROWS.into_iter().enumerate() {
        let cell = |costs: Costs| format!("{:.decimals$} {unit}", costs[at]);
        let ratio = format!("{:.1}, {:.1}", theirs[at] / ours[at], theirs[at] / by_socket[at]);
        row(name, [cell(ours), cell(by_socket), cell(theirs), ratio, cell(kubectl), cell(floor)]);
        if let Some(goal) = goal {
            goals.expect(name, ours[at].max(by_socket[at]) * goal <= theirs[at]);
        }
    }
    under_load(&blackbox, goals);
    let [ratio, ratio_by_socket] = [ours, by_socket].map(|costs| costs[0] / floor[0]);
    println!("A probe costs {ratio:.2} times the floor's CPU, or {ratio_by_socket:.2} by socket.");
    goals.expect("a probe costs at most 1.3 times the floor's CPU", ratio <= CPU_GOAL);
}

/// blackbox_exporter and the floor read no kubeconfig.
fn write_key_pair() {
    let text = fs::read_to_string(HOST_FILE).unwrap();
    for (field, file) in
        [("client-certificate-data: ", "client.crt"), ("client-key-data: ", "client.key")]
    {
        let data = text.split(field).nth(1).unwrap().lines().next().unwrap();
        fs::write(file, BASE64_STANDARD.decode(data).unwrap()).unwrap();
    }
}

fn start_blackbox() -> Running {
    let tls = json!({"ca_file": CA, "cert_file": "client.crt", "key_file": "client.key"});
    let module =
        json!({"prober": "http", "http": {"preferred_ip_protocol": "ip4", "tls_config": tls}});
    fs::write("blackbox.json", json!({"modules": {"mtls": module}}).to_string()).unwrap();
    let blackbox = Running::start(&mut command(&format!(
        "{BLACKBOX} --config.file=blackbox.json --web.listen-address=127.0.0.1:{BLACKBOX_PORT}"
    )));
    Port::local(BLACKBOX_PORT).wait("/-/healthy", 200, &[]);
    blackbox
}

fn megabytes(path: impl Into<PathBuf>) -> f64 {
    fs::metadata(path.into()).unwrap().len() as f64 / 1e6
}

fn rounds(port: Port) -> f64 {
    port.status()["rounds"].as_f64().unwrap()
}

/// The costs of the sidecar, of one that follows the socket, of blackbox_exporter and of the floor.
/// They take short turns, so that none slows another, and a change in the machine's speed falls on all.
fn in_turns(blackbox: &Running) -> [Costs; 4] {
    // A probe may be stopped halfway, for the others' turns.
    let flags = ["--interval=100ms", "--timeout=30s"];
    let (sidecar, parent) = (pod::start_sidecar(&flags), pod::start_sidecar_apart(&flags));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", parent.child.id()));
    let apart: u32 = children.unwrap().trim().parse().unwrap();
    let signal_apart =
        |signal| kill_process(Pid::from_raw(apart.cast_signed()).unwrap(), signal).unwrap();
    let program = env::var_os("AUTHPROBE_TEST_FLOOR").expect("run scripts/benchmark");
    let server = format!("{NODE_IP}:6443");
    let floor = Running::start(isolated(program).args([&server, CA, "client.crt", "client.key"]));
    let turn = || {
        signal_apart(Signal::STOP);
        sleep(PACE * PROBES);
        sidecar.signal(Signal::STOP);
        signal_apart(Signal::CONT);
        sleep(PACE * PROBES);
        signal_apart(Signal::STOP);
        paced(|| {
            let path = format!("/probe?module=mtls&target={SERVER}/readyz");
            assert_has(Port::local(BLACKBOX_PORT).get(&path).1, &["\nprobe_success 1"]);
        });
        paced(|| floor.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap());
        sidecar.signal(Signal::CONT);
        signal_apart(Signal::CONT);
    };
    turn();
    let pids = [sidecar.child.id(), apart, blackbox.child.id(), floor.child.id()];
    let both_rounds = || [sidecar_port(), pod::apart_port()].map(rounds);
    let (first, before) = (both_rounds(), pids.map(cpu));
    (0..TURNS).for_each(|_| turn());
    let after = pids.map(cpu);
    let (last, asked) = (both_rounds(), f64::from(TURNS * PROBES));
    let probes = [last[0] - first[0], last[1] - first[1], asked, asked];
    let costs = [0, 1, 2, 3].map(|at| {
        let [private, resident] = ["RssAnon", "VmRSS"].map(|field| mib(memory(pids[at], field)));
        let size = megabytes(format!("/proc/{}/exe", pids[at]));
        [(after[at] - before[at]) / probes[at], private, resident, size]
    });
    floor.wait_for_log(&"ok\n".repeat(((TURNS + 1) * PROBES) as usize));
    sidecar_port().wait_status("/target/answer", "ok");
    pod::apart_port().wait_status("/target/socket", "127.0.0.1:10259");
    assert!(!sidecar.log().contains("the probe fails"), "{}", sidecar.log());
    costs
}

fn paced(probe: impl Fn()) {
    for _ in 0..PROBES {
        let next = Instant::now() + PACE;
        probe();
        sleep(next - Instant::now());
    }
}

/// Its memory is the most that was seen while it ran.
fn kubectl() -> Costs {
    const RUNS: u32 = 40;
    let (before, mut peaks) = (children_cpu(), [0; 2]);
    for _ in 0..RUNS {
        let line = format!("kubectl --kubeconfig {HOST_FILE} get --raw /readyz");
        let mut kubectl = Running::start(&mut command(&line));
        while kubectl.is_running() {
            let status =
                fs::read_to_string(format!("/proc/{}/status", kubectl.child.id())).unwrap();
            for (peak, field) in peaks.iter_mut().zip(["RssAnon:", "VmHWM:"]) {
                // A process that has just ended has no such field.
                let kib =
                    status.split(field).nth(1).and_then(|rest| rest.split_whitespace().next());
                *peak = kib.map_or(0, |kib| kib.parse().unwrap()).max(*peak);
            }
            sleep(ms(2));
        }
        assert_eq!(kubectl.log(), "ok");
    }
    let size = megabytes(tools().join(format!("kubernetes-{CURRENT}/bin/kubectl")));
    [(children_cpu() - before) / f64::from(RUNS), mib(peaks[0]), mib(peaks[1]), size]
}

/// Prints the rows about the health routes, and the sentence below the table.
fn under_load(blackbox: &Running, goals: &mut Goals) {
    let their_load = wrk(&format!("http://127.0.0.1:{BLACKBOX_PORT}/-/healthy"));
    let their_crowd = crowded(blackbox, Port::local(BLACKBOX_PORT).0, "/-/healthy");

    let sidecar = pod::start_sidecar(&["--interval=100ms", "--metrics-listen", METRICS]);
    let (address, before) = (sidecar_port().0, rounds(sidecar_port()));
    let load = wrk(&format!("http://{address}/healthz"));
    let kept_pace = rounds(sidecar_port()) - before >= 95.0;
    let crowd = crowded(&sidecar, address, "/healthz");
    let flood =
        Running::start(&mut command(&format!("wrk -t1 -c320 -d6s http://{METRICS}/metrics")));
    let flooded = slowest(address, "/healthz", secs(5));
    drop(flood);
    assert!(!sidecar.log().contains("the probe fails"), "{}", sidecar.log());

    let load_cell = |(rate, p99): (f64, f64)| {
        format!("{}/s, p99 {p99:.1} ms", thousands((rate / 1000.0).round() * 1000.0))
    };
    row("Health route under load", [load, their_load].map(load_cell));
    let crowd_cell =
        |(peak, slowest): (f64, f64)| format!("{peak:.1} MiB, slowest {slowest:.0} ms");
    row("Beside 2,000 connections", [crowd, their_crowd].map(crowd_cell));
    println!(
        "\nDuring a flood on `--metrics-listen`, the slowest `/healthz` takes {flooded:.0} ms."
    );

    goals.expect("rounds keep their pace under load", kept_pace);
    goals.expect("more requests, with a lower p99", load.0 > their_load.0 && load.1 < their_load.1);
    goals.expect("under 12 MiB and 1 s in a crowd", crowd.0 < 12.0 && crowd.1 < 1000.0);
    goals.expect("a flood on the metrics port does not delay /healthz", flooded < 100.0);
}

/// Peak MiB, and the slowest new request, beside 2,000 connections of which half sent half a request.
fn crowded(server: &Running, address: SocketAddr, path: &str) -> (f64, f64) {
    let pid = server.child.id();
    fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
    let idle: Vec<_> = (0..2000).map(|_| TcpStream::connect(address).unwrap()).collect();
    idle.iter()
        .step_by(2)
        .for_each(|mut stream| drop(stream.write(b"GET /healthz HTTP/1.1\r\nHo")));
    let slowest = slowest(address, path, secs(3));
    (mib(memory(pid, "VmHWM")), slowest)
}
