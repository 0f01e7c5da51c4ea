//! The main job, after an `install` without any flag.

use std::time::Instant;

use super::*;
use crate::{
    lab::{in_lab, node},
    support::{
        pki::{self, Pair, Template},
        process::Port,
        secs, throughout,
    },
};

/// Twice the three rounds that a restart takes.
const QUIET: std::time::Duration = secs(30);

#[track_caller]
fn nothing_restarts() {
    let before = pid_of(SCHEDULER).unwrap();
    throughout(QUIET, || assert_eq!(pid_of(SCHEDULER), Some(before)));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_scheduler_is_restarted_only_when_that_saves_it() {
    in_lab(|lab| {
        start_node(lab, &[SCHEDULER]);
        let sidecar = Port::local(10279);
        let wrong_ca = lab.config().ca(&Pair::new_ca("other").cert).yaml();

        // The last tenth of this certificate's life begins 45 s from now.
        let expiry = Instant::now() + secs(150);
        lab.config_for(Template::client(pki::SCHEDULER).dates(-900, 150)).write(KUBECONFIG);
        ends(&mut authprobe("install"), 0, &["protected (mode signal"]);
        let old = pid_of(SCHEDULER);
        lab.config().write(KUBECONFIG);
        while Instant::now() < expiry + secs(10) {
            let asked = Instant::now();
            assert!(lab.binds_a_pod("default-scheduler", secs(60)));
            let left = expiry.saturating_duration_since(asked);
            eprintln!(
                "{left:.0?} left: bound in {:.1?} by {:?}",
                asked.elapsed(),
                pid_of(SCHEDULER)
            );
            assert!(!left.is_zero() || pid_of(SCHEDULER) != old);
            lab.kubectl("delete pods --all --force");
            std::thread::sleep(secs(8));
        }
        assert_eq!(node::restarts(SCHEDULER), Some(1));
        assert!(!node::log(SCHEDULER).contains("Unauthorized"));

        fs::write(KUBECONFIG, &wrong_ca).unwrap();
        sidecar.wait_status("/disk/result", "server-untrusted");
        nothing_restarts();
        lab.assert_schedules();

        // A new pod starts on the wrong file, as after a reboot. It elects no leader, as a leader
        // would exit by itself in the outage below.
        edit_scheduler(|text| text.replace("--leader-elect=true", "--leader-elect=false"));
        sidecar.wait_within(SLOW, "/readyz", 503, &["server-untrusted"]);
        nothing_restarts();
        let (old, fixed) = (pid_of(SCHEDULER), Instant::now());
        lab.config().write(KUBECONFIG);
        wait_up_to(SLOW, || (pid_of(SCHEDULER) != old).then_some(()).ok_or("it runs on".into()));
        eprintln!("ended {:.1?} after the fix", fixed.elapsed());
        lab.assert_schedules();
        eprintln!("bound a pod {:.1?} after the fix", fixed.elapsed());

        let cured = pid_of(SCHEDULER);
        lab.stop("kube-apiserver");
        sidecar.wait("/readyz", 503, &["unreachable"]);
        nothing_restarts();
        lab.start_apiserver(&[]);

        // Longer than the eight failures that kubeadm's liveness probe allows.
        fs::remove_file(INSTALLED).unwrap();
        node::crash("kube-authprobe");
        throughout(secs(95), || assert_eq!(pid_of(SCHEDULER), cured));
        // By now kubelet's back-off is far longer than this wait.
        ends(&mut authprobe("install --wait=1s"), 0, &[&format!("wrote {INSTALLED}"), "protected"]);
        assert_eq!(pid_of(SCHEDULER), cured);
        lab.assert_schedules();
    });
}
