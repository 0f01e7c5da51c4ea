//! A real kubelet runs kubeadm's scheduler pod with the shipped patch or with `inject`'s.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use crate::{
    dns::shell_block,
    lab::{
        Lab, SLOW, binary, in_lab,
        node::{self, restarts, wait_for_restarts},
        run, shipped,
    },
    support::{
        assert_has,
        config::replace,
        http,
        pki::{SCHEDULER, Template},
        process::Port,
        secs, throughout, wait_up_to,
    },
};

pub(crate) const SCHEDULER_POD: &str = "kube-scheduler-cp1 -n kube-system";
pub(crate) const FILE: &str = "/etc/kubernetes/scheduler.conf";
/// Longer than 3 rounds and 4 of kubelet's probes, so a wrong restart would show.
pub(crate) const QUIET: Duration = secs(65);

/// A leader outside the pod, so that the pod's scheduler will be a standby.
pub(crate) fn prepare_standby(lab: &mut Lab, patches: &Path) {
    lab.config().write("leader.conf");
    lab.start("kube-scheduler", "--kubeconfig=leader.conf --secure-port=0");
    lab.running["kube-scheduler"].wait_for_log("acquired lease");
    lab.start_containerd(&["kube-scheduler"]);
    node::import_sidecar_image();
    lab.write_static_pod("scheduler", patches);
}

/// Once the sidecar on this port has its target, and all is well.
#[track_caller]
pub(crate) fn settled(port: u16) -> Port {
    let port = Port::local(port);
    port.wait_within(SLOW, "/readyz", 200, &[]);
    port
}

#[track_caller]
pub(crate) fn stays_at(container: &str, count: u32, window: Duration) {
    throughout(window, || assert_eq!(restarts(container), Some(count), "restarts of {container}"));
}

/// Waits until `kubectl describe` shows an Event of the sidecar's with all these parts.
#[track_caller]
pub(crate) fn describes(lab: &Lab, pod: &str, parts: &[&str]) {
    wait_up_to(SLOW, || {
        let described = lab.try_kubectl(&format!("describe pod {pod}"));
        let fits = |line: &str| parts.iter().all(|part| line.contains(part));
        described.stdout.lines().any(fits).then_some(()).ok_or(described.to_string())
    });
}

pub(crate) fn takes_over(lab: &mut Lab) {
    assert!(!node::log("kube-scheduler").contains("acquired lease"), "it was no standby");
    lab.stop("kube-scheduler");
    lab.assert_schedules();
    assert_eq!(restarts("kube-scheduler"), Some(1));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_pod_is_ready_through_a_restart_of_the_apiserver_and_not_while_its_credentials_fail() {
    in_lab(|lab| {
        fs::create_dir("patches").unwrap();
        lab.write_static_pod("scheduler", Path::new("patches"));
        let inject =
            format!("{} inject /etc/kubernetes/manifests/kube-scheduler.yaml", binary().display());
        let patch =
            run(&format!("{inject} --image {} --output patch -- --interval=1s", node::IMAGE));
        fs::write("patches/kube-scheduler-authprobe+json.yaml", patch).unwrap();
        prepare_standby(lab, Path::new("patches"));
        lab.start_kubelet();
        let sidecar = settled(10279);
        shows(lab, "2/2");

        // kubectl sees nothing during the outage, so this asks what kubelet asks, more often.
        let mut passes = || assert_eq!(sidecar.get("/readyz/credentials"), (200, "ok".into()));
        lab.stop("kube-apiserver");
        throughout(secs(20), &mut passes);
        lab.launch_apiserver(&[]);
        wait_up_to(SLOW, || {
            passes();
            (sidecar.get("/readyz").0 == 200).then_some(()).ok_or("still an outage".into())
        });
        throughout(secs(10), passes);
        shows(lab, "2/2");

        lab.kubectl("delete clusterrolebinding system:kube-scheduler");
        shows(lab, "1/2");
        assert_eq!(["kube-scheduler", "kube-authprobe"].map(restarts), [Some(0); 2]);
    });
}

/// Waits until the manual's view of the cluster has this count of ready containers for the pod.
#[track_caller]
fn shows(lab: &Lab, ready: &str) {
    let view = shell_block("monitoring.md", "get pods");
    wait_up_to(SLOW, || {
        let table = lab.try_kubectl(view.trim_start_matches("kubectl")).to_string();
        let has = |row: &str| row.contains(ready) && row.contains("signal");
        table.lines().any(has).then_some(()).ok_or(table.clone())
    });
}

mod long {
    use super::*;
    use crate::{
        lab::{DELEGATING, command, status_of},
        support::process::{Running, Signal},
    };

    /// The shipped `--target-health` asks `/healthz`, which also fails for a deadlocked leader.
    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_schedulers_healthz_never_fails_in_an_outage_as_leader_or_standby() {
        in_lab(|lab| {
            lab.config().write("scheduler.conf");
            let health = |port: u16| status_of(&format!("https://127.0.0.1:{port}/healthz"));
            let start = |port: u16| {
                let flags =
                    format!("--kubeconfig=scheduler.conf {DELEGATING} --secure-port={port}");
                let running = Running::start(&mut command(&format!("kube-scheduler {flags}")));
                wait_up_to(SLOW, || (health(port) == 200).then_some(()).ok_or("not up".into()));
                running
            };
            for outage in [Signal::STOP, Signal::KILL] {
                let mut leader = start(10259);
                leader.wait_for_log("acquired lease");
                let _standby = start(10260);
                lab.running["kube-apiserver"].signal(outage);
                throughout(QUIET, || {
                    // The leader passes until it exits by itself.
                    assert!([200, 0].contains(&health(10259)));
                    assert_eq!(health(10260), 200);
                });
                assert_eq!(leader.exit_code(), Some(1));
                lab.start_apiserver(&[]);
            }
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_standby_whose_file_was_replaced_by_a_rename_is_restarted_once_as_it_expires() {
        in_lab(|lab| {
            prepare_standby(lab, &shipped("kubeadm"));
            let expiry = Instant::now() + secs(180);
            lab.config_for(Template::client(SCHEDULER).dates(-60, 180)).write(FILE);
            lab.start_kubelet();
            let sidecar = settled(10279);
            let old = sidecar.status()["target"]["pid"].clone();

            replace(FILE, lab.config().yaml());
            sidecar.wait("/readyz?verbose", 200, &["[+]kubeconfig ok: the mount is detached"]);
            let left = expiry - Instant::now();
            assert!(left > secs(120), "the pod took too long to start for this test");
            // It is left alone until the last tenth of the certificate's life.
            stays_at("kube-scheduler", 0, left - secs(24));

            wait_up_to(secs(90), || match http::try_get(sidecar.0, "/status") {
                Ok((_, status)) if status.contains(&format!("\"pid\": {old},")) => Err(status),
                _ => Ok(()),
            });
            wait_for_restarts("kube-scheduler", 1, SLOW);
            wait_for_restarts("kube-authprobe", 1, SLOW);
            assert_eq!(settled(10279).status()["disk"]["result"], "ok");
            assert_has(node::log("kube-authprobe"), &["curable: ", "expires in", "exiting"]);
            describes(lab, SCHEDULER_POD, &["RestartRequested", "curable: ", "cure: "]);
            stays_at("kube-scheduler", 1, QUIET);
            takes_over(lab);
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_renewal_a_kubelet_restart_a_sidecar_crash_and_an_outage_restart_nothing() {
        in_lab(|lab| {
            prepare_standby(lab, &shipped("kubeadm"));
            lab.start_kubelet();
            let sidecar = settled(10279);

            lab.start_kubelet();
            stays_at("kube-scheduler", 0, secs(15));
            node::crash("kube-authprobe");
            wait_for_restarts("kube-authprobe", 1, SLOW);
            assert_eq!(settled(10279).status()["held"]["unseen"], false);
            run("kubeadm certs renew scheduler.conf --config kubeadm.yaml");
            sidecar.wait_status("/disk/differs", true);
            stays_at("kube-scheduler", 0, secs(20));

            lab.stop("kube-apiserver");
            stays_at("kube-scheduler", 0, QUIET);
            sidecar.wait("/readyz", 503, &["unreachable"]);
            lab.start_apiserver(&[]);
            lab.assert_schedules();
            assert_eq!(restarts("kube-scheduler"), Some(0));
            assert!(!node::log("kube-authprobe").contains("asking for a restart"));
        });
    }
}
