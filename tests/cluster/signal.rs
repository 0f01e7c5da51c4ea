//! `--restart-by signal` and the Events, under a real kubelet, with a sidecar that has no capability.

use std::{
    fs,
    net::TcpListener,
    time::{Instant, SystemTime},
};

use serde_json::{Value, json};

use crate::{
    kubelet::{self, FILE, SCHEDULER_POD, describes, settled, stays_at, takes_over},
    lab::{
        Lab, SLOW, in_lab,
        node::{self, PAUSE, restarts, wait_for_restarts},
        run,
    },
    support::{
        assert_has,
        pki::{Pair, SCHEDULER, Template},
        process::Port,
        secs, wait_up_to,
    },
};

const EVENTS_FOR: &str = "--events-for=$(NAMESPACE)/$(NAME)/$(UID)";

fn sidecar_container(name: &str, flags: &[&str]) -> Value {
    let from = |name: &str| {
        let field = format!("metadata.{}", name.to_lowercase());
        json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}})
    };
    let kubeconfig = format!("--kubeconfig={FILE}");
    json!({
        "name": name, "image": node::IMAGE,
        "args": ([&[&*kubeconfig, "--restart-by=signal", EVENTS_FOR], flags].concat()),
        "env": (["NAMESPACE", "NAME", "UID"].map(from)),
        "securityContext": {"runAsUser": 0, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "kubeconfig", "mountPath": FILE, "readOnly": true}],
    })
}

/// kubeadm's scheduler pod with the sidecar, as a standby.
fn prepare(lab: &mut Lab, restart_on: &str) {
    let sidecar = sidecar_container("kube-authprobe", &["--listen=127.0.0.1:10279", restart_on]);
    let containers = json!([{"name": "kube-scheduler"}, sidecar]);
    let patch = json!({"spec": {"shareProcessNamespace": true, "containers": containers}});
    fs::create_dir("patches").unwrap();
    fs::write("patches/kube-scheduler.json", patch.to_string()).unwrap();
    kubelet::prepare_standby(lab, "patches".as_ref());
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn an_expired_standby_gets_one_signal_an_outage_none_and_a_stopped_target_is_killed() {
    in_lab(|lab| {
        prepare(lab, "--restart-on=curable");
        lab.config_for(Template::client(SCHEDULER).expired()).write(FILE);
        lab.start_kubelet();
        let sidecar = Port::local(10279);
        sidecar.wait_within(SLOW, "/status", 200, &["\"answer\": \"credentials-rejected\""]);
        lab.config().write(FILE);
        wait_for_restarts("kube-scheduler", 1, SLOW);
        settled(10279).wait_status("/target/answer", "ok");
        describes(
            lab,
            SCHEDULER_POD,
            &["Warning", "RestartRequested", "curable: ", "expired at", "cure: "],
        );

        lab.stop("kube-apiserver");
        sidecar.only_explains(&["unreachable"]);
        lab.start_apiserver(&[]);
        settled(10279);
        assert_eq!(restarts("kube-scheduler"), Some(1));
        assert_eq!(node::log("kube-authprobe").matches("sent SIGTERM").count(), 1);
        lab.stop("kube-scheduler");
        lab.assert_schedules();

        // What it holds is refused from now on, and it cannot react to SIGTERM.
        run(&format!("kill -STOP {}", node::pid_of("kube-scheduler").unwrap()));
        let ca = Pair::new_ca("next-ca");
        lab.trust_clients_of(&ca.cert);
        lab.config().client(&Template::client(SCHEDULER).signed_by(&ca)).write(FILE);
        wait_up_to(SLOW, || {
            let log = node::log("kube-authprobe");
            (log.matches("sent SIGTERM").count() == 2).then_some(()).ok_or(log)
        });
        stays_at("kube-scheduler", 1, secs(20));
        node::wait_for_log("kube-authprobe", "sending SIGKILL");
        wait_for_restarts("kube-scheduler", 2, SLOW);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn no_signal_is_sent_in_a_dry_run_to_one_of_two_to_another_user_or_on_the_host() {
    in_lab(|lab| {
        lab.start_containerd(&[]);
        node::import_sidecar_image();
        // Each pod's name, targets, their user, the sidecar's flag, and what its /readyz says.
        let pods = [
            ("plain", 1, 0, "--dry-run=false", None),
            ("dry", 1, 0, "--dry-run", None),
            ("two", 2, 0, "--dry-run=false", Some("2 processes have the target's name")),
            ("user", 1, 1000, "--dry-run=false", Some("runs as another user")),
            ("host", 1, 0, "--dry-run=false", Some("the host's process namespace")),
        ];
        for (port, (name, targets, user, flag, _)) in (10001..).zip(pods) {
            // In the host's namespace the other pods' targets are in view, and are there first.
            let (namespace, delay) = match name {
                "host" => ("hostPID", 10),
                _ => ("shareProcessNamespace", 0),
            };
            let script = format!("/busybox sleep {delay}; exec -a sleep /busybox {port}");
            let target = |number| {
                json!({"name": format!("{name}-{number}"), "image": PAUSE, "securityContext": {"runAsUser": user},
                    "command": ["/busybox", "sh", "-c", script]})
            };
            let listen = format!("--listen=127.0.0.1:{port}");
            let flags =
                [&*listen, "--target-process=sleep", "--restart-on=renewed", "--interval=1s", flag];
            let containers: Vec<_> =
                (0..targets).map(target).chain([sidecar_container(name, &flags)]).collect();
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
                "hostNetwork": true, namespace: true, "containers": containers,
                "volumes": [{"name": "kubeconfig", "hostPath": {"path": FILE}}],
            }});
            fs::write(format!("/etc/kubernetes/manifests/{name}.json"), pod.to_string()).unwrap();
        }
        lab.start_kubelet();
        // Each obstacle is reported while all is still well.
        for (port, (name, .., obstacle)) in (10001..).zip(pods) {
            let Some(obstacle) = obstacle else {
                settled(port);
                continue;
            };
            Port::local(port).wait_within(SLOW, "/readyz", 503, &["[+]credentials ok", obstacle]);
            node::wait_for_log(name, obstacle);
        }

        let tracked = Port::local(10005).status()["target"]["pid"].take();
        assert_has(fs::read_to_string(format!("/proc/{tracked}/cmdline")).unwrap(), &["10005"]);

        lab.config().write(FILE);
        wait_for_restarts("plain-0", 1, SLOW);
        for (port, (name, ..)) in (10001..).zip(pods).skip(1) {
            Port::local(port).wait_status("/restart", true);
            stays_at(&format!("{name}-0"), 0, secs(4));
            assert!(!node::log(name).contains("SIGTERM"), "{name}");
        }
        describes(lab, "dry-cp1", &["RestartWithheld", "this is a dry run"]);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn an_event_waits_for_credentials_that_work_and_a_refused_one_changes_nothing() {
    in_lab(|lab| {
        let flags = [
            "--restart-by=signal",
            "--cooldown=15m",
            "--restart-on=broken,renewed",
            "--events-for=default/a/1",
        ];
        let restarted = |lab: &mut Lab| {
            lab.running.get_mut("kube-scheduler").unwrap().exit_code();
            lab.start_askable_scheduler()
        };
        lab.config_for(Template::client(SCHEDULER).expired()).write("scheduler.conf");
        let sidecar = lab.sidecar(&flags);
        lab.start("kube-scheduler", "--kubeconfig=scheduler.conf --leader-elect=false");
        sidecar.wait_status("/target/pid", restarted(lab));
        sidecar.process.wait_for_log("a restart is withheld");
        let fixed = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        assert_eq!(lab.get("events --field-selector involvedObject.name=a")["items"], json!([]));

        lab.config().write("scheduler.conf");
        restarted(lab);
        let events = wait_up_to(SLOW, || {
            let events = lab.get("events --field-selector involvedObject.name=a")["items"].take();
            if events[2].is_null() { Err(events.to_string()) } else { Ok(events) }
        });
        assert_has(&events[0], &["RestartRequested", "broken: ", "kubeadm certs renew"]);
        assert!(events[0]["firstTimestamp"].as_str().unwrap() <= &*fixed);
        assert_has(&events[1], &["RestartWithheld", "cooling down"]);
        assert_has(&events[2], &["RestartRequested", "curable: "]);
        drop(sidecar);

        let nobody = || lab.config_for(Template::client("nobody"));
        let (first, second) = (nobody(), nobody());
        lab.stop("kube-scheduler");
        first.write("scheduler.conf");
        let sidecar = lab.sidecar(&flags);
        sidecar.wait_status("/target/pid", lab.start_scheduler());
        second.write("scheduler.conf");
        sidecar.wait_status("/target/pid", restarted(lab));
        sidecar.process.wait_for_log("refuses an Event");
        sidecar.wait_ready();
    });
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_renewal_takes_effect_by_signal_and_a_sidecar_that_stays_down_costs_nothing() {
        in_lab(|lab| {
            prepare(lab, "--restart-on=broken,renewed");
            lab.start_kubelet();
            let sidecar = settled(10279);
            run("kubeadm certs renew scheduler.conf --config kubeadm.yaml");
            let renewed = Instant::now();
            wait_for_restarts("kube-scheduler", 1, SLOW);
            sidecar.wait_status("/target/restarts", 1);
            sidecar.wait_status("/target/answer", "ok");
            eprintln!("by signal, the renewed file was in use after {:.0?}", renewed.elapsed());
            describes(lab, SCHEDULER_POD, &["Normal", "RestartRequested", "renewed: ", "cure: "]);
            takes_over(lab);

            // It is killed, and then cannot bind its port.
            let _taken = wait_up_to(SLOW, || {
                node::crash("kube-authprobe");
                TcpListener::bind("127.0.0.1:10279").map_err(|error| error.to_string())
            });
            stays_at("kube-scheduler", 1, secs(120));
            assert_has(node::log("kube-authprobe"), &["cannot listen"]);
            lab.assert_schedules();
        });
    }
}
