//! What makes `renew` leave every file and process as it was.

use std::os::unix::process::CommandExt;

use super::*;
use crate::{
    lab::{command, node},
    scan::differential::{redate, subject},
    support::{
        pki::{Pair, SCHEDULER, Template},
        process::Running,
        throughout,
    },
};

/// Runs `command` while the node is as `fault` makes it, and then puts the files back.
#[track_caller]
fn assert_refused(lab: &mut Lab, fault: impl FnOnce(&mut Lab), command: &str, cause: &str) {
    lab.succeed("rm -rf saved; cp -a /etc/kubernetes saved; rm -r saved/manifests");
    fault(lab);
    let list = "find /etc/kubernetes /var/lib/kubelet/pki /var/lib/kube-authprobe -type f \
                -printf '%p %s %C@\\n' 2>/dev/null | sort";
    let before = (lab.succeed(list), pids());
    for flag in ["--dry-run", ""] {
        let ended = lab.shell(&format!("{command} {flag}"));
        assert_has(ended, &["exit Some(1)", cause, "Nothing was changed."]);
    }
    assert_eq!((lab.succeed(list), pids()), before);
    lab.succeed("cp -a saved/. /etc/kubernetes; rm -f bin/timedatectl");
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_refusal_names_its_cause_and_changes_nothing() {
    in_whole_node(
        |lab| {
            // A leader would exit by itself if one of the faults lasted longer than its lease.
            lab.succeed(
                "sed -i s/leader-elect=true/leader-elect=false/ /etc/kubernetes/manifests/*",
            );
            // What the other two CAs have signed is not due, so only the cluster's CA matters here.
            for file in ["pki/apiserver.crt", "scheduler.conf", "admin.conf"] {
                redate(subject(file), 350, 365);
            }
        },
        |lab| {
            assert_works(lab);
            let renew = "kube-authprobe renew";
            let script = |script: &str| {
                let script = format!("cd {PKI}; {script}");
                move |lab: &mut Lab| drop(lab.succeed(&script))
            };
            assert_refused(lab, script("rm ca.key"), renew, "ca.crt is not on this node");
            let encrypted =
                "openssl pkey -in ca.key -aes256 -passout pass:a -out new; mv new ca.key";
            assert_refused(lab, script(encrypted), renew, "ca.key, is encrypted");
            let mismatched = |lab: &mut Lab| {
                script("cp sa.key ca.key")(lab);
                assert_has(
                    lab.shell("kube-authprobe scan"),
                    &["exit Some(1)", "ca.key is not the key"],
                );
            };
            assert_refused(lab, mismatched, renew, "ca.key is not the key of the CA");

            let read_only =
                "unshare -m sh -c 'mount -o remount,bind,ro /etc/kubernetes; exec \"$@\"' -";
            assert_refused(lab, |_| {}, &format!("{read_only} {renew}"), "read-only file system");
            let state = "/var/lib/kube-authprobe";
            let full = format!("mkdir {state}; mount -t tmpfs -o size=8k tmpfs {state}");
            assert_refused(lab, script(&full), renew, "is full");
            lab.succeed(&format!("umount {state}"));

            let expired_ca = |_: &mut Lab| redate(subject("pki/ca.crt"), 3, 1);
            assert_refused(lab, expired_ca, renew, "--extend-ca");
            fs::write("/run/next.crt", Pair::new_ca("next").cert).unwrap();
            let rotation = script("cat /run/next.crt >>ca.crt");
            assert_refused(lab, rotation, renew, "a CA rotation is under way");

            let behind = |lab: &mut Lab| {
                ["pki/apiserver.crt", "admin.conf"]
                    .iter()
                    .for_each(|file| redate(subject(file), 1, 365));
                lab.config_for(Template::client(SCHEDULER).future())
                    .write("/etc/kubernetes/scheduler.conf");
                shadow("timedatectl", "echo System clock synchronized: no");
            };
            assert_refused(lab, behind, renew, "set the clock, as it is not synchronised");
            let second = format!("flock /run/kube-authprobe.lock {renew}");
            assert_refused(lab, |_| {}, &second, "is at work");
            assert_eq!(lab.succeed("stat -c %a /run/kube-authprobe.lock"), "600\n");
            let beside = format!("(exec -a kubeadm sleep 12) & {renew}");
            assert_refused(lab, |_| {}, &beside, "kubeadm runs");

            lab.succeed(&format!("cp -p {PKI}/sa.key .; : >{PKI}/sa.key"));
            assert_has(lab.shell("kube-authprobe scan"), &["exit Some(1)", "sa.key", "empty"]);
            lab.succeed(&format!("cp -p sa.key {PKI}"));

            with_an_external_ca(lab);
        },
    );
}

fn with_an_external_ca(lab: &mut Lab) {
    let [look, restart] = &blocks("With an external CA")[..] else { panic!() };
    lab.succeed(&format!("mv {PKI}/ca.key ."));
    assert_has(lab.shell(look), &["exit Some(1)", "whoever"]);
    lab.succeed(&format!("mv ca.key {PKI}"));
    renew_by_hand(lab, "8760h");
    lab.succeed(&format!("rm {PKI}/ca.key"));
    // An external CA's controller-manager signs nothing, and so names no key.
    let manifest = "/etc/kubernetes/manifests/kube-controller-manager.yaml";
    let text = fs::read_to_string(manifest).unwrap();
    let kept: Vec<_> = text.lines().filter(|line| !line.contains("--cluster-signing")).collect();
    let old = pid_of(CLIENTS[0]);
    fs::write(manifest, kept.join("\n")).unwrap();
    wait_up_to(SLOW, || {
        pid_of(CLIENTS[0]).filter(|new| Some(*new) != old).ok_or("it stays".into())
    });
    assert_has(lab.succeed(restart), &["Restarted kube-scheduler."]);
    assert_nothing_is_left(lab);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn what_works_is_not_restarted_onto_files_that_nothing_has_proved() {
    in_whole_node(
        |_| {},
        |lab| {
            // Like kube-vip, it mounts admin.conf and does not name it.
            let mount = json!({"name": "a", "mountPath": "/a"});
            let mounter = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "vip"}, "spec": {
                "hostNetwork": true,
                "terminationGracePeriodSeconds": 1,
                "containers": [
                    {"name": "vip", "image": node::PAUSE, "volumeMounts": [mount]},
                    {"name": "other", "image": node::PAUSE},
                ],
                "volumes": [{"name": "a", "hostPath": {"path": "/etc/kubernetes/admin.conf"}}],
            }});
            fs::write("/etc/kubernetes/manifests/vip.json", mounter.to_string()).unwrap();
            node::wait_for_restarts("vip", 0, SLOW);
            assert_works(lab);
            // An ordinary user's process does not count, whatever it is called.
            let mut impostor = command("sh -c");
            impostor.args(["read line", "-", "--cert-file=/none"]).arg0("etcd").uid(65534);
            let impostor = Running::start(&mut impostor);
            // A change within a second of a program's start counts as a part of that start.
            throughout(secs(2), || assert_eq!(renew(lab, "")["changed"], false));

            drop(impostor);
            let before = pids();
            let mut assert_left = |change: &str, parts: &[&str]| {
                let ended =
                    lab.shell(&format!("cd /etc/kubernetes; {change}; kube-authprobe renew"));
                assert_has(&ended, &[&["exit Some(1)"], parts].concat());
                assert_eq!(pids(), before, "{ended}");
            };
            let mistype = "sed 's/:6443/:6444/' scheduler.conf >new; cat new >scheduler.conf";
            assert_left(mistype, &["kube-scheduler reaches no working apiserver"]);
            let botched = "touch pki/ca.crt; echo '[' >controller-manager.conf";
            assert_left(botched, &["kube-controller-manager keeps its old", "kubeconfig-invalid"]);
            assert_left(
                "touch pki/etcd/ca.crt",
                &["etcd keeps its old", "kube-apiserver keeps its old"],
            );
            lab.assert_schedules();

            // The younger container must not hide the older one.
            lab.succeed("touch /etc/kubernetes/admin.conf");
            node::crash("other");
            node::wait_for_restarts("other", 1, SLOW);
            assert_has(
                lab.shell("kube-authprobe scan"),
                &["pod vip mounts /etc/kubernetes/admin.conf"],
            );
            lab.succeed("cd /etc/kubernetes; sed -i s/:6444/:6443/ scheduler.conf");
            assert_has(lab.shell("kube-authprobe renew"), &["Restarted kube-scheduler, vip."]);
            assert_eq!([node::restarts("vip"), node::restarts("other")], [Some(1); 2]);
        },
    );
}
