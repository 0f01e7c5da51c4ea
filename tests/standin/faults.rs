//! None of these may give a restart or cost `/healthz` its answer, and each must heal by itself.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use rustix::process::{Resource, Rlimit, prlimit};

use crate::{
    Scene,
    support::{
        http::{Listener, Request, response},
        ms,
        pki::Pair,
        process::{Port, Running, Sidecar, Signal, descriptors},
        proxy::relay,
        secs,
        standin::{Fault, Stage, StandIn},
        throughout, wait_until,
    },
};

/// One wrong round would fail `/healthz`.
const TOUCHY: &str = "--failure-threshold=1";

#[track_caller]
fn heals(sidecar: &Sidecar) {
    sidecar.wait_ready();
    assert!(!sidecar.process.log().contains("asking for a restart"));
}

#[test]
fn resets_stalls_and_bad_answers_at_each_stage() {
    let stages = [Stage::Accept, Stage::Handshake].into_iter();
    let stages = stages.chain(["/readyz", "subjectreviews", "accessreviews"].map(Stage::Request));
    std::thread::scope(|threads| {
        for stage in stages {
            threads.spawn(move || {
                let scene = Scene::new();
                let (sidecar, _target) = scene.pod(&[TOUCHY, "--timeout=1s", "--require=get pods"]);
                let more: &[_] = match stage {
                    Stage::Accept => &[(Fault::NoTls, "does not speak TLS")],
                    Stage::Handshake => &[],
                    Stage::Request(_) => &[
                        (Fault::Trickle, "within 1s"),
                        (Fault::Endless, "limit"),
                        (Fault::Status(429), "not-ready"),
                    ],
                };
                for (fault, words) in
                    [(Fault::Reset, "unreachable"), (Fault::Stall, "within 1s")].iter().chain(more)
                {
                    scene.api.state().fault = Some((stage, *fault));
                    sidecar.wait("/readyz", 503, &[words]);
                    scene.api.state().fault = None;
                    heals(&sidecar);
                }
            });
        }
    });
}

#[test]
fn a_load_balancer_with_one_bad_back_end() {
    let scene = Scene::new();
    let untrusted = StandIn::start();
    let refusing = StandIn::with_ca("127.0.0.1:0", scene.api.ca.clone());
    refusing.state().client_ca = Pair::new_ca("other");
    for bad in [untrusted, refusing] {
        let (good, bad, turn) =
            (scene.api.listener.address, bad.listener.address, AtomicUsize::new(0));
        // Long runs of the bad one, so that the threshold alone would not save the target.
        let balancer = Listener::new(move |stream| {
            relay(
                stream,
                if turn.fetch_add(1, Ordering::SeqCst).is_multiple_of(6) { good } else { bad },
            )
        });
        let sidecar = scene
            .sidecar(&["--target-process=none", &format!("--server=https://{}", balancer.address)]);
        sidecar.only_explains(&["at risk"]);
        heals(&sidecar);
    }
}

#[test]
fn a_sidecar_that_is_stopped_and_continued_in_mid_round() {
    let scene = Scene::new();
    let (sidecar, _target) =
        scene.pod(&["--timeout=1s", "--restart-on=broken,unavailable", TOUCHY]);
    // The stand-in itself stops the sidecar, so that this happens in mid-round, and then fails it.
    let (pid, stopped) = (sidecar.process.pid(), Arc::new(AtomicBool::new(false)));
    let once = stopped.clone();
    scene.api.state().hook = Some(Box::new(move |request| {
        (request.path == "/readyz" && !once.swap(true, Ordering::SeqCst)).then(|| {
            rustix::process::kill_process(pid, Signal::STOP).unwrap();
            (500, String::new())
        })
    }));
    wait_until("it has been stopped", || stopped.load(Ordering::SeqCst));
    let asked = scene.api.count("/readyz");
    // Longer than it takes to count as stalled.
    throughout(secs(7), || assert_eq!(scene.api.count("/readyz"), asked));
    sidecar.process.signal(Signal::CONT);
    sidecar.stays(200);
    sidecar.wait("/livez", 200, &[]);
    heals(&sidecar);
}

#[test]
fn a_log_pipe_that_is_full_or_closed() {
    let scene = Scene::new();
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(b"\n").is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    // The log cannot tell the port. No other test uses this address.
    let port = Port(TcpListener::bind("127.0.0.77:0").unwrap().local_addr().unwrap());
    let mut command =
        scene.sidecar_command(&["--log-level=trace", &format!("--listen={}", port.0)]);
    let mut sidecar = Running::quiet(command.stderr(Stdio::from(writer)));
    drop(command);
    port.wait_status("/held/result", "ok");
    // Each of these is a line at this level, and together they are more than the queue takes.
    for _ in 0..400 {
        TcpStream::connect(port.0).unwrap().write_all(b"\0").unwrap();
        port.get("/livez");
    }
    port.stays(200);

    let mut log = Vec::new();
    wait_until("the loss is reported", || {
        let mut buffer = [0; 65536];
        let length = reader.read(&mut buffer).unwrap();
        log.extend(&buffer[..length]);
        String::from_utf8_lossy(&log).contains("lines were dropped")
    });
    drop(reader);
    port.stays(200);
    sidecar.signal(Signal::TERM);
    assert_eq!(sidecar.exit_code(), Some(0));
}

#[test]
fn a_kubeconfig_that_is_rewritten_in_a_tight_loop() {
    let scene = Scene::new();
    let text = scene.read("config");
    let (sidecar, _target) = scene.pod(&[TOUCHY, "--restart-on=broken,renewed"]);
    let done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            for _ in (0..200_000).take_while(|_| !done.load(Ordering::SeqCst)) {
                let mut file = fs::File::create(scene.path("config")).unwrap();
                text.split_inclusive('\n')
                    .for_each(|line| file.write_all(line.as_bytes()).unwrap());
            }
        });
        (0..4).for_each(|_| sidecar.stays(200));
        done.store(true, Ordering::SeqCst);
    });
    heals(&sidecar);
}

fn limit_descriptors(sidecar: &Sidecar, limit: usize) {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    prlimit(
        Some(sidecar.process.pid()),
        Resource::Nofile,
        Rlimit { current: Some(limit as u64), maximum },
    )
    .unwrap();
}

#[test]
fn idle_connections_are_shed_and_leave_descriptors_for_the_rounds() {
    let scene = Scene::new();
    let (sidecar, _target) = scene.pod(&[TOUCHY, "--restart-on=unavailable"]);
    limit_descriptors(&sidecar, 64);
    let idle: Vec<_> = (0..400).map(|_| TcpStream::connect(sidecar.0).unwrap()).collect();
    idle.iter().step_by(2).for_each(|mut stream| drop(stream.write(b"GET /hea")));
    sidecar.stays(200);
    assert!(descriptors(sidecar.process.child.id()) < 50);
    assert!(!sidecar.process.log().contains("the probe fails"));
}

#[test]
fn with_no_descriptor_left_it_still_answers_and_blames_nobody() {
    let scene = Scene::new();
    let health = Listener::new(|mut stream| {
        Request::read(&mut stream).and_then(|_| stream.write_all(&response(200, "", "")))
    });
    let url = format!("--target-health=http://{}/", health.address);
    scene.set(&scene.api.config().server("https://127.0.0.1:1"));
    let (sidecar, _target) = scene.pod(&[TOUCHY, &url]);
    let restarts = sidecar.status()["target"]["restarts"].clone();
    // With nothing to connect to, the fewest that it ever has open are those that it keeps for good.
    let mut fewest = usize::MAX;
    throughout(ms(500), || fewest = fewest.min(descriptors(sidecar.process.child.id())));
    // The limit applies to a descriptor's number. If the numbers in use have a gap, `fewest` leaves
    // one descriptor free, so a lower limit makes sure that a round has failed.
    limit_descriptors(&sidecar, 3);
    sidecar.process.wait_for_log("too many open files");
    limit_descriptors(&sidecar, fewest);
    (0..3).for_each(|_| sidecar.stays(200));

    limit_descriptors(&sidecar, 1024);
    scene.set(&scene.api.config());
    sidecar.wait_status("/disk/result", "ok");
    assert!(!sidecar.process.log().contains("reason=\"target"));
    assert_eq!(sidecar.status()["target"]["restarts"], restarts);
}
