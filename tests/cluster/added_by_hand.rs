//! The README's manifest, and the real scheduler when only its socket is in view.

use std::{fs, time::Instant};

use crate::{
    kubelet::{FILE, QUIET, settled, stays_at},
    lab::{
        Lab, SLOW, binary, in_lab,
        node::{self, restarts, wait_for_restarts},
        run,
    },
    support::{
        assert_has,
        config::Config,
        pki::{DAY, Pair, SCHEDULER, Template},
        process::{Sidecar, isolated},
        secs,
    },
};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";

fn wrong_ca(lab: &Lab) -> Config {
    lab.config().ca(&Pair::new_ca("other").cert)
}

/// In a process namespace of its own.
fn launch_sidecar_apart() -> Sidecar {
    let mut unshare = isolated("unshare");
    unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(binary());
    Sidecar::start(unshare.args(["--kubeconfig=scheduler.conf", "--interval=250ms"]))
}

/// The same, once it has found the scheduler's socket.
fn sidecar_apart() -> Sidecar {
    let sidecar = launch_sidecar_apart();
    sidecar.wait("/status", 200, &["\"socket\": \""]);
    sidecar
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn under_kubelet_only_the_coming_expiry_restarts_the_scheduler() {
    only_the_coming_expiry_restarts(readme_manifest(), "pid");
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn the_manifest_also_works_without_shared_processes() {
        let manifest = readme_manifest().replace("  shareProcessNamespace: true\n", "");
        only_the_coming_expiry_restarts(&manifest, "socket");
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn another_programs_socket_is_given_up_once_it_has_outlived_the_restart() {
        in_lab(|lab| {
            lab.config().write("other.conf");
            lab.config().write("scheduler.conf");
            lab.start_scheduler_with("--kubeconfig=other.conf");
            let sidecar = sidecar_apart();
            sidecar.wait_ready();
            lab.trust_clients_of(&Pair::new_ca("other").cert);
            sidecar.asks_for_restart(&["broken: credentials-rejected"]);
            sidecar.wait_within(SLOW, "/healthz", 200, &[]);
            assert_eq!(sidecar.status()["target"]["tracked"], false);
            sidecar.process.wait_for_log("it is not the target's");
        });
    }
}

fn readme_manifest() -> &'static str {
    let readme = include_str!("../../README.md");
    readme.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap()
}

/// `tracked_by` is the field of `/status` that must identify the scheduler.
fn only_the_coming_expiry_restarts(patch: &str, tracked_by: &str) {
    in_lab(|lab| {
        fs::create_dir("patches").unwrap();
        fs::write("patches/kube-scheduler+strategic.yaml", patch).unwrap();
        lab.start_containerd(&["kube-scheduler"]);
        node::import_sidecar_image();
        lab.write_static_pod("scheduler", "patches".as_ref());
        // A leader would exit by itself in the outage.
        let manifest = fs::read_to_string(MANIFEST).unwrap();
        fs::write(MANIFEST, manifest.replace("--leader-elect=true", "--leader-elect=false"))
            .unwrap();
        let expiry = Instant::now() + secs(590);
        lab.config_for(Template::client(SCHEDULER).dates(-DAY, 590)).write(FILE);
        lab.start_kubelet();
        let sidecar = settled(10279);
        let status = sidecar.status();
        assert!(!status["target"][tracked_by].is_null(), "{status}");

        wrong_ca(lab).write(FILE);
        stays_at("kube-scheduler", 0, QUIET);
        lab.assert_schedules();
        lab.stop("kube-apiserver");
        stays_at("kube-scheduler", 0, QUIET);
        lab.start_apiserver(&[]);
        lab.assert_schedules();

        lab.config().write(FILE);
        let renewed = Instant::now();
        lab.assert_schedules();
        wait_for_restarts("kube-scheduler", 1, SLOW);
        eprintln!("restarted {:.0?} after the renewal", renewed.elapsed());
        assert!(Instant::now() < expiry, "the certificate expired first");
        assert_has(node::log("kube-authprobe"), &["curable: the target's certificate"]);
        lab.assert_schedules();
        sidecar.wait_status("/held/at_risk", false);
        stays_at("kube-scheduler", 1, QUIET);
        assert_eq!(restarts("kube-authprobe"), Some(0));
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_schedulers_answer_tells_a_wrong_file_that_it_holds_from_one_that_it_does_not() {
    in_lab(|lab| {
        // It answers on 127.0.0.1 all the same.
        run("sysctl -qw net.ipv6.conf.lo.disable_ipv6=1");
        let flags = "--authorization-kubeconfig=scheduler.conf --bind-address=::";
        lab.config().write("scheduler.conf");
        lab.start_scheduler_with(flags);
        lab.sidecar(&[]).wait_status("/target/answer", "ok");
        wrong_ca(lab).write("scheduler.conf");
        sidecar_apart().only_explains(&["server-untrusted"]);

        lab.start_scheduler_with(flags);
        let sidecar = sidecar_apart();
        sidecar.asks_for_restart(&["broken: server-untrusted"]);
        lab.config().write("scheduler.conf");
        sidecar.asks_for_restart(&["curable: server-untrusted"]);
        lab.start_scheduler_with(flags);
        sidecar.wait_ready();
        sidecar.stays(200);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_wrong_file_given_to_the_sidecar_does_not_restart_a_working_scheduler() {
    in_lab(|lab| {
        lab.add_node("worker", "True");
        lab.config().write("other.conf");
        wrong_ca(lab).write("scheduler.conf");
        let sidecar = launch_sidecar_apart();
        sidecar.wait("/readyz", 503, &["server-untrusted"]);
        lab.start_scheduler_with("--kubeconfig=other.conf --authorization-kubeconfig=other.conf");
        sidecar.wait("/readyz", 503, &["has never worked"]);
        assert_eq!(sidecar.status()["held"]["unseen"], false);
        sidecar.only_explains(&["Either the target loaded another file", "Or this file is broken"]);
        lab.assert_schedules();
    });
}
