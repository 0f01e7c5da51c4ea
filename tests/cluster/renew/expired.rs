//! A node on which every certificate but the CAs' has expired, kubelet's too.

use super::*;
use crate::lab::{
    node,
    whole::{ROTATED, in_whole_node_of, kubelet_certificate, rotate},
};

/// The programs start on certificates that are valid, and then run out.
fn recover(has_sidecars: bool, is_rebooted: bool) {
    in_whole_node(
        |_| {},
        |lab| {
            assert_works(lab);
            if has_sidecars {
                lab.succeed("kube-authprobe install");
            }
            let life = if is_rebooted { 1 } else { 40 };
            renew_by_hand(lab, &format!("{life}s"));
            let brief = kubelet_certificate().dates(-365 * DAY, life).signed_by(&lab.ca);
            rotate("kubelet-client-2021-01-01-00-00-00", &brief);
            lab.stop("kubelet");
            let ended = if is_rebooted { &PROGRAMS[..4] } else { &CLIENTS[..] };
            ended.iter().for_each(|name| node::crash(name));
            if is_rebooted {
                node::crash("kube-authprobe");
            } else {
                lab.restart_kubelet();
            }
            wait_up_to(SLOW, || {
                let ended = lab.shell(&format!("openssl x509 -checkend 0 -in {ROTATED}"));
                (ended.code == Some(1)).then_some(()).ok_or("it is still valid".into())
            });
            if is_rebooted {
                lab.restart_kubelet();
                lab.running.get_mut("kubelet").unwrap().exit_code();
            }
            // Its programs still run on their old connections, and are refused.
            assert!(is_rebooted || !lab.binds_a_pod("default-scheduler", secs(5)));
            assert_has(
                lab.shell("kube-authprobe scan"),
                &["exit Some(1)", "kube-authprobe renew\n"],
            );

            let start = Instant::now();
            let report = renew(lab, "");
            assert_eq!(report["renewed"].as_array().unwrap().len(), 12, "{report}");
            lab.assert_schedules();
            eprintln!("a pod was bound after {:.0?}", start.elapsed());
            assert_nothing_is_left(lab);
        },
    );
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_rebooted_node_comes_back() {
    recover(false, true);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_running_node_with_sidecars_comes_back() {
    recover(true, false);
}

/// An older kubeadm cannot make short certificates, so these are signed again with past dates.
pub(crate) fn recover_an_older_release(version: &'static str) {
    in_whole_node_of(
        version,
        |_| {},
        |lab| {
            lab.assert_schedules();
            lab.stop("kubelet");
            PROGRAMS[..4].iter().for_each(|name| node::crash(name));
            redate_leaves(366, 365);
            rotate(
                "kubelet-client-2021-01-01-00-00-00",
                &kubelet_certificate().expired().signed_by(&lab.ca),
            );
            lab.restart_kubelet();
            lab.running.get_mut("kubelet").unwrap().exit_code();

            let start = Instant::now();
            assert_eq!(renew(lab, "")["renewed"].as_array().unwrap().len(), 11);
            lab.assert_schedules();
            eprintln!("a pod was bound after {:.0?}", start.elapsed());
            lab.succeed("kube-authprobe scan --expires-within 30d");
        },
    );
}

mod long {
    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_rebooted_node_with_sidecars_comes_back() {
        super::recover(true, true);
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_running_node_comes_back() {
        super::recover(false, false);
    }
}
