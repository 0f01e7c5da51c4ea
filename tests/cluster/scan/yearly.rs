//! Renewals under programs that keep running.

use std::fs;

use serde_json::json;

use super::*;
use crate::{
    lab::{
        in_lab, run,
        whole::{self, ROTATED, kubelet_certificate},
    },
    support::{
        assert_has,
        config::replace,
        pki::{DAY, SCHEDULER, Template},
        secs, throughout,
    },
};

fn rotate(lab: &Lab, name: &str, days: i64) {
    whole::rotate(name, &kubelet_certificate().dates(-DAY, days * DAY + 3600).signed_by(&lab.ca));
}

/// It also lets the second of grace pass, within which a change counts as part of a start.
fn stays_well() {
    wait_until_well();
    throughout(secs(2), || drop(assert_rows(0, &ALL_OK)));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn after_a_renewal_or_a_rename_the_right_programs_are_stale_and_the_steps_clear_them() {
    in_lab(|lab| {
        lab.kubectl("create clusterrolebinding admins --clusterrole=cluster-admin --group=kubeadm:cluster-admins");
        run(
            "kubeadm init phase upload-config kubeadm --config kubeadm.yaml --kubeconfig /etc/kubernetes/super-admin.conf",
        );
        lab.config_for(Template::client(SCHEDULER).dates(-DAY, 10 * DAY + 3600))
            .write(SCHEDULER_CONF);
        rotate(lab, "first", 100);
        lab.config()
            .only(json!({"client-certificate": ROTATED, "client-key": ROTATED}))
            .write(KUBELET_CONF);
        start_node(lab, &["kube-scheduler", "kube-controller-manager"]);
        lab.start_kubelet();
        stays_well();

        rotate(lab, "second", 200);
        let text = scan(&[]);
        assert_has(&text, &["exit Some(0)", "200d     200d"]);
        assert_eq!(text.stdout.lines().count(), 8, "{text}");

        assert_has(
            scan(&["--expires-within=30d"]),
            &["exit Some(1)", "certificate expires in 10 days"],
        );
        run("kubeadm certs renew all");
        let report = assert_rows(
            1,
            &[
                "kube-controller-manager stale restart",
                "kube-scheduler stale restart",
                "kubelet ok none",
            ],
        );
        let scheduler = client(&report, "kube-scheduler");
        assert!(scheduler["expires"].is_null() && scheduler["disk_expires"].is_string());
        let metrics = scan(&["--output=prometheus"]).stdout;
        assert_passes_promtool(&metrics);
        let labels = format!("name=\"kube-scheduler\",kubeconfig=\"{SCHEDULER_CONF}\"");
        assert_has(
            &metrics,
            &[
                &format!("authprobe_scan_state{{{labels},state=\"stale\"}} 1"),
                &format!("authprobe_scan_state{{{labels},state=\"ok\"}} 0"),
                &format!(
                    "authprobe_scan_expiry_timestamp_seconds{{{labels},credentials=\"disk\"}} "
                ),
            ],
        );
        let text = scan(&[]).stdout;
        assert!(text.lines().all(|line| line.len() <= 80) && !text.contains('\x1b'), "{text}");
        let on_a_terminal = format!("{} scan", binary().display());
        let shown = succeed(command("script -q /dev/null -c").arg(on_a_terminal));
        assert_has(shown, &["\x1b[33mstale\x1b[0m", "processes tried"]);
        take_steps(lab, &text);
        stays_well();
        assert_has(scan(&["--expires-within=30d"]), &["exit Some(0)"]);

        // One file is replaced by a rename, and the other is moved away first.
        let before = wait_until_well();
        let shorter = |name| lab.config_for(Template::client(name).dates(-DAY, 50 * DAY + 3600));
        replace(SCHEDULER_CONF, shorter(SCHEDULER).yaml());
        assert_rows(1, &[ALL_OK[0], "kube-scheduler stale restart", ALL_OK[2]]);
        fs::rename(MANAGER_CONF, "/etc/kubernetes/pki/saved").unwrap();
        assert_rows(
            1,
            &["kube-controller-manager stale fix-file", "kube-scheduler stale restart", ALL_OK[2]],
        );
        shorter(MANAGER).write(MANAGER_CONF);
        let report = assert_rows(
            1,
            &["kube-controller-manager stale restart", "kube-scheduler stale restart", ALL_OK[2]],
        );
        for name in ["kube-scheduler", "kube-controller-manager"] {
            assert_eq!(client(&report, name)["expires"], client(&before, name)["expires"]);
        }
        let text = scan(&[]).stdout;
        assert_eq!(text.matches("364d     50d").count(), 2, "{text}");
        take_steps(lab, &text);
        wait_until_well();
        assert_eq!(scan(&[]).stdout.matches("50d      50d").count(), 2);
    });
}
