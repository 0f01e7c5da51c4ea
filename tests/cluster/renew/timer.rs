//! `install --timer`, with a real systemd as process 1.

mod long {
    use super::super::*;
    use crate::lab::{binary, systemd::in_lab_with_systemd};

    const RENEW: &str = "kube-authprobe-renew.service";
    const INSTALL: &str = "kube-authprobe-install.service";
    const REPORT: &str = "kube-authprobe-report.service";
    const STATUS: &str = "kube-authprobe status --kubeconfig admin.conf";

    /// The kernel's flag belongs to the whole machine, so a script answers for it.
    fn set_clock(lab: &mut Lab, synchronised: &str) {
        shadow("timedatectl", &format!("echo System clock synchronized: {synchronised}"));
        lab.succeed("cp bin/timedatectl /usr/local/sbin");
    }

    /// The units that release 0.3.0 wrote, but for their wait for the clock.
    fn write_old_timer(lab: &mut Lab) {
        let service = |order: &str, command: &str| {
            format!(
                "[Unit]\n{order}\n[Service]\nType=oneshot\nExecStart=\"/opt/kube-authprobe/kube-authprobe\" \
                 {command} \"--manifests=/etc/kubernetes/manifests\"\n"
            )
        };
        let timer = format!(
            "[Timer]\nUnit={INSTALL}\nOnCalendar=01:05\nOnActiveSec=2min\n[Install]\nWantedBy=timers.target\n"
        );
        for (name, text) in [
            (RENEW, service("", "renew")),
            (INSTALL, service(&format!("Wants={RENEW}\nAfter={RENEW}\n"), "install --recorded")),
            ("kube-authprobe.timer", timer),
        ] {
            fs::write(format!("/etc/systemd/system/{name}"), text).unwrap();
        }
        lab.succeed("systemctl daemon-reload; systemctl enable --now kube-authprobe.timer");
    }

    fn start_of_apiservers_certificate(lab: &mut Lab) -> String {
        lab.succeed(&format!("openssl x509 -noout -startdate -in {PKI}/apiserver.crt"))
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
            lab.succeed("kube-authprobe install");
            write_old_timer(lab);
            make_due();
            lab.succeed(&format!("systemctl start {INSTALL}"));
            assert_nothing_is_left(lab);

            lab.succeed(&blocks("Renew automatically")[0]);
            assert_eq!(lab.succeed("systemd-analyze verify kube-authprobe.timer 2>&1"), "");
            assert_has(
                lab.succeed("systemctl show kube-authprobe.timer"),
                &[REPORT, "OnCalendar=*-*-* *:"],
            );
            let again = lab.shell("kube-authprobe install --timer --output json");
            assert_eq!(again.json()["changed"], false, "{again}");

            // It fires by itself after 2 minutes. Without a synchronised clock, it keeps the start.
            drop_the_sidecar(lab);
            make_due();
            let start = start_of_apiservers_certificate(lab);
            wait_up_to(4 * SLOW, || {
                let status = lab.shell(STATUS);
                (status.code == Some(0)).then_some(()).ok_or(status.to_string())
            });
            assert_eq!(lab.succeed("systemctl --failed --no-legend"), "");
            assert_eq!(start_of_apiservers_certificate(lab), start);
            assert_nothing_is_left(lab);

            set_clock(lab, "yes");
            make_due();
            let start = start_of_apiservers_certificate(lab);
            lab.succeed(&format!("systemctl start {REPORT}"));
            assert_ne!(start_of_apiservers_certificate(lab), start);

            // A failure of renew is listed and reported, and install still runs.
            drop_the_sidecar(lab);
            make_due();
            lab.succeed("mv /etc/kubernetes/pki/etcd/ca.key .");
            lab.shell(&format!("systemctl start {REPORT}"));
            assert_has(lab.succeed("systemctl --failed"), &[RENEW]);
            assert_has(lab.shell(STATUS), &["exit Some(1)", "etcd-server"]);
            let manifest = fs::read_to_string("/etc/kubernetes/manifests/kube-scheduler.yaml");
            assert_has(manifest.unwrap(), &["name: kube-authprobe"]);

            lab.succeed("mv ca.key /etc/kubernetes/pki/etcd");
            renew(lab, "");
            lab.succeed(&format!("{} uninstall", binary().display()));
            assert_eq!(lab.succeed("systemctl list-units --all --no-legend 'kube-*'"), "");
            assert_eq!(lab.succeed("find /etc/systemd/system -name 'kube-*'"), "");
        });
    }
}
