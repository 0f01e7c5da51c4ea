//! A node that is not as kubeadm makes it by default, on which `renew` is killed at each step.

use super::*;
use crate::{
    lab::{
        CURRENT, in_empty_lab,
        whole::{kubelet_certificate, rotate},
    },
    support::pki::{Pair, Template},
};

const OTHER_PKI: &str = "/var/lib/other-pki";

/// Each is the system call at which strace kills `renew`, and which call of that kind it is.
const STEPS: [(&str, &str); 5] = [
    ("while the backup is written", "fsync:when=3"),
    ("between a key and its certificate", "pwrite64:when=2"),
    ("among the kubeconfigs", "pwrite64:when=8"),
    ("before the first restart", "pidfd_send_signal:when=1"),
    ("between the restarts", "pidfd_send_signal:when=2"),
];

mod long {
    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn with_ecdsa_external_etcd_and_another_folder_a_second_run_finishes_a_killed_one() {
        super::kill_at_each_step();
    }
}

fn kill_at_each_step() {
    in_empty_lab(CURRENT, |lab| {
        lab.start_over_with(json!({
            "encryptionAlgorithm": "ECDSA-P256", "certificatesDir": OTHER_PKI,
            "etcd": {"external": {"endpoints": ["http://127.0.0.1:2379"]}},
        }));
        lab.boot_whole_node(|_| {});
        assert_works(lab);
        // An external etcd's files: a chain of two CAs, and a certificate that only its owner renews.
        let (root, issuer) = (Pair::new_ca("root"), Pair::new_ca("issuer"));
        let client = Template::client("apiserver").signed_by(&issuer);
        fs::create_dir(format!("{OTHER_PKI}/etcd")).unwrap();
        fs::write(format!("{OTHER_PKI}/etcd/ca.crt"), root.cert + &issuer.cert).unwrap();
        make_due();
        fs::write(format!("{OTHER_PKI}/apiserver-etcd-client.crt"), client.cert).unwrap();
        fs::write(format!("{OTHER_PKI}/apiserver-etcd-client.key"), client.key).unwrap();
        let report = renew(lab, &format!("--kubeadm-config {}", settings_with_life("2400h")));
        assert_eq!(report["renewed"].as_array().unwrap().len(), 7);
        assert_has(lab.succeed("kube-authprobe scan"), &[" 99d"]);
        lab.succeed(&format!("rm -r {OTHER_PKI}/etcd {OTHER_PKI}/apiserver-etcd-client.*"));
        lab.kubectl("delete configmap -n kube-system kubeadm-config");

        let assert_finishes = |lab: &mut Lab, step: &str, first: &str| {
            make_due();
            let servers = &pids()[..2];
            let ended = lab.shell(&format!("{first} kube-authprobe renew || echo ended with $?"));
            assert_has(format!("{step}: {ended}"), &["ended with 137", "cannot be read"]);
            assert_eq!(renew(lab, "")["changed"], true, "{step}");
            assert_nothing_is_left(lab);
            assert_eq!(&pids()[..2], servers, "{step}");
        };
        for (step, call) in STEPS {
            assert_finishes(lab, step, &format!("strace -o /dev/null --inject={call}:signal=KILL"));
        }
        let expired = kubelet_certificate().expired().signed_by(&lab.ca);
        rotate("kubelet-client-2021-01-01-00-00-00", &expired);
        lab.stop("kubelet");
        shadow("killer", "test $1 != restart || kill -KILL $PPID");
        lab.succeed("mkdir killer; mv bin/killer killer/systemctl");
        assert_finishes(lab, "before kubelet's restart", "PATH=$PWD/killer:$PATH");

        // If kubelet does not come back, nothing would start a pod again.
        make_due();
        rotate("kubelet-client-2021-01-01-00-00-01", &expired);
        let (before, kubelet) = (pids(), pid_of("kubelet").unwrap());
        fs::write("killer/systemctl", format!("#!/bin/sh\ntest $1 != restart || kill {kubelet}\n"))
            .unwrap();
        let ended = lab.shell("PATH=$PWD/killer:$PATH kube-authprobe renew");
        assert_has(ended, &["exit Some(1)", "the restart of kubelet failed"]);
        assert_eq!(restarted_since(before), ["kubelet"]);
        renew(lab, "");
        assert_nothing_is_left(lab);

        let key =
            lab.succeed(&format!("openssl x509 -noout -text -in '{OTHER_PKI}/apiserver.crt'"));
        assert_has(key, &["prime256v1"]);
        let state = "/var/lib/kube-authprobe";
        assert_eq!(lab.succeed(&format!("ls {state}")).lines().count(), 3);
        assert_eq!(lab.succeed(&format!("find {state} -perm /077 -o ! -user root")), "");
    });
}
