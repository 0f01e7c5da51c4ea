//! Nodes whose certificates have run out.

use std::fs;

use super::*;
use crate::{
    lab::{NODE_IP, SERVER, in_empty_lab, in_lab, node, run, whole::kubelet_certificate},
    support::{
        assert_has,
        pki::{SCHEDULER, Template},
        process::Running,
        secs, throughout,
    },
};

fn manager_is_down(report: &Value) -> bool {
    client(report, "kube-controller-manager")["pid"].is_null()
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_scheduler_on_an_expired_certificate_and_a_crash_looping_controller_manager_are_broken() {
    in_lab(|lab| {
        lab.config_for(Template::client(SCHEDULER).expired()).write(SCHEDULER_CONF);
        // Both components keep running on an expired certificate, but exit over half a file.
        let whole = fs::read(MANAGER_CONF).unwrap();
        fs::write(MANAGER_CONF, &whole[..whole.len() - 3]).unwrap();
        start_node(lab, &["kube-scheduler", "kube-controller-manager"]);
        lab.start_kubelet();
        node::wait_for_restarts("kube-controller-manager", 1, SLOW);
        let at_fault = [
            "kube-controller-manager broken fix-file",
            "kube-scheduler broken fix-file",
            ALL_OK[2],
        ];
        let is_so = |report: &Value| {
            manager_is_down(report)
                && client(report, "kube-scheduler")["answer"] == "credentials-rejected"
        };
        let report = wait_for(1, &at_fault, is_so);
        assert_has(
            client(&report, "kube-controller-manager"),
            &["does not run", "client-key-data"],
        );
        assert_has(
            &report["steps"],
            &[
                "kube-authprobe renew",
                "Fix /etc/kubernetes/controller-manager.conf",
                "kubeadm init phase",
            ],
        );

        // A process that only has the component's name and flags does not stand in for it.
        let flag = format!("--kubeconfig={MANAGER_CONF}");
        let impostor = Running::start(&mut pretender("kube-controller-manager", &[&flag]));
        let pretending = "kube-controller-manager unknown fix-file";
        wait_for(1, &[at_fault[0], pretending, at_fault[1], at_fault[2]], manager_is_down);
        drop(impostor);

        throughout(secs(2), || drop(wait_for(1, &at_fault, is_so)));
        lab.config().write(SCHEDULER_CONF);
        let report = wait_for(1, &[at_fault[0], "kube-scheduler broken restart", ALL_OK[2]], is_so);
        let scheduler = client(&report, "kube-scheduler");
        assert_eq!(scheduler["result"], "credentials-rejected");
        fs::write(MANAGER_CONF, whole).unwrap();
        take_steps(lab, &scan(&[]).stdout);
        wait_until_well();
        assert_eq!(node::restarts("kube-scheduler"), Some(1));
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn on_the_day_that_everything_has_expired_one_plan_brings_the_node_back() {
    in_empty_lab(crate::lab::CURRENT, |lab| {
        // The apiserver is a static pod here, with kubeadm's files. Only etcd stays the lab's.
        start_node(lab, &["kube-apiserver", "kube-scheduler", "kube-controller-manager"]);
        let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
        let plain = fs::read_to_string(manifest)
            .unwrap()
            .replace("https://127.0.0.1:2379", "http://127.0.0.1:2379");
        fs::write(manifest, plain).unwrap();
        lab.config_for(Template::client(SCHEDULER).expired()).write(SCHEDULER_CONF);
        lab.config_for(Template::client(MANAGER).expired()).write(MANAGER_CONF);
        lab.config_for(kubelet_certificate().expired()).write(KUBELET_CONF);
        let admin = lab.config_for(Template::client("kubernetes-admin").expired());
        admin.write("/etc/kubernetes/admin.conf");
        let serving = Template::server(&[NODE_IP, "127.0.0.1"]).expired().signed_by(&lab.ca);
        fs::write("/etc/kubernetes/pki/apiserver.crt", serving.cert).unwrap();
        fs::write("/etc/kubernetes/pki/apiserver.key", serving.key).unwrap();
        fs::create_dir_all("/var/lib/kubelet/pki").unwrap();

        // After a reboot nothing runs, not even kubelet.
        let names = ["kube-controller-manager", "kube-scheduler", "kubelet"];
        let down = names.map(|name| format!("{name} broken fix-file"));
        let report = assert_rows(1, &down.each_ref().map(String::as_str));
        for name in names {
            assert_has(client(&report, name), &["unreachable", "does not run", "expired at"]);
        }
        assert_has(&report["steps"], &["kube-authprobe renew"]);

        lab.start_kubelet();
        let running = names.map(|name| format!("{name} broken fix-file"));
        let report = wait_for(1, &running.each_ref().map(String::as_str), |report| {
            client(report, "kubelet")["result"] == "server-certificate-expired"
        });
        for name in names {
            assert_has(
                client(&report, name),
                &["the server's certificate expired", "the client certificate"],
            );
        }
        // A program with another changed file is left to a person.
        run("touch /etc/kubernetes/pki/sa.key");
        let text = scan(&[]).stdout;
        assert_has(&text, &["sa.key"]);
        let manager = node::pid_of("kube-controller-manager").unwrap();
        assert_eq!(commands(&text), ["kube-authprobe renew", &format!("kill {manager}")], "{text}");
        assert_has(
            lab.shell("kube-authprobe renew"),
            &["exit Some(1)", "Restarted kubelet, kube-scheduler."],
        );
        take_steps(lab, &scan(&[]).stdout);
        lab.wait_for_apiserver(SERVER);
        wait_until_well();
        assert_has(scan(&[]), &["exit Some(0)"]);
    });
}
