//! `install --timer`, with a real systemd as process 1.

mod long {
    use super::super::*;
    use crate::lab::{binary, systemd::in_lab_with_systemd};

    const RENEW: &str = "kube-authprobe-renew.service";
    const INSTALL: &str = "kube-authprobe-install.service";

    /// The kernel's flag belongs to the whole machine, so a script answers for it.
    fn set_clock(lab: &mut Lab, synchronised: &str) {
        shadow("timedatectl", &format!("echo {synchronised}"));
        lab.succeed("cp bin/timedatectl /usr/local/sbin");
    }

    /// As `kubeadm upgrade` does.
    fn drop_the_sidecar(lab: &mut Lab) {
        let old = pid_of("kube-scheduler");
        lab.succeed("kubeadm init phase control-plane scheduler --config kubeadm.yaml");
        let is_new = |pid: &u32| Some(*pid) != old;
        wait_up_to(SLOW, || pid_of("kube-scheduler").filter(is_new).ok_or("it stays".into()));
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn the_timer_renews_and_restores_by_itself_and_shows_a_failure() {
        in_lab_with_systemd(|lab| {
            lab.stop("etcd");
            lab.boot_whole_node(|_| {});
            assert_works(lab);
            set_clock(lab, "no");
            lab.succeed("ln -sf /bin/systemctl bin/systemctl");
            lab.succeed(&blocks("The timer")[0]);
            assert_eq!(lab.succeed("systemd-analyze verify kube-authprobe.timer 2>&1"), "");
            let again = lab.shell("kube-authprobe install --timer --output json");
            assert_eq!(again.json()["changed"], false, "{again}");

            // It fires by itself after 2 minutes, and then waits for the clock.
            drop_the_sidecar(lab);
            make_due();
            let state = |lab: &mut Lab, unit: &str| {
                lab.succeed(&format!("systemctl show --value --property=SubState {unit}"))
            };
            wait_up_to(SLOW, || match state(lab, RENEW) {
                state if state == "start-pre\n" => Ok(()),
                state => Err(state),
            });
            assert!(!fs::exists("/var/lib/kube-authprobe").unwrap());
            set_clock(lab, "yes");
            let is_done = |lab: &mut Lab| lab.succeed("systemctl list-jobs --no-legend").is_empty();
            wait_up_to(2 * SLOW, || is_done(lab).then_some(()).ok_or("it is at work".into()));
            assert_eq!(lab.succeed("systemctl --failed --no-legend"), "");
            assert_nothing_is_left(lab);

            // A failure of renew is listed, and install still runs.
            drop_the_sidecar(lab);
            make_due();
            lab.succeed("mv /etc/kubernetes/pki/ca.key .");
            lab.succeed(&format!("systemctl start {INSTALL}"));
            assert_has(lab.succeed("systemctl --failed"), &[RENEW, "1 loaded units"]);
            let manifest = fs::read_to_string("/etc/kubernetes/manifests/kube-scheduler.yaml");
            assert_has(manifest.unwrap(), &["name: kube-authprobe"]);

            lab.succeed("mv ca.key /etc/kubernetes/pki");
            renew(lab, "");
            lab.succeed(&format!("{} uninstall", binary().display()));
            assert_eq!(lab.succeed("systemctl list-units --all --no-legend 'kube-*'"), "");
            assert_eq!(lab.succeed("find /etc/systemd/system -name 'kube-*'"), "");
        });
    }
}
