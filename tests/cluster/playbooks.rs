//! The order of `renew.yaml`'s steps when something fails, with scripts in place of kube-authprobe and
//! kubeadm. The benchmark's parts `ha-life` and `ha-expired` run the playbooks on real nodes.

use std::fs;

use crate::{
    lab::{run, shipped, tools},
    support::process::{Ended, finish, isolated},
};

const TOKEN: &str = "abcdef.0123456789abcdef";

/// Runs `renew.yaml` on two control-plane nodes and two workers. `cases` are branches of a shell's
/// `case` on "HOST ARGUMENTS", and every other call succeeds. Each host has paths of its own.
/// Returns the playbook's result, and the calls that can change something, in their order.
fn renew(cases: &str) -> (Ended, Vec<String>) {
    renew_with(&[], cases)
}

fn renew_with(flags: &[&str], cases: &str) -> (Ended, Vec<String>) {
    let here = std::env::current_dir().unwrap().display().to_string();
    let script = format!(
        "#!/bin/sh\ncd {here}\ncall=\"$(basename $(dirname $0)) $*${{AUTHPROBE_TOKEN:+ with $AUTHPROBE_TOKEN}}\"\n\
         echo \"$call\" >>calls\ncase $call in\n{cases}\n*'token create'*) echo {TOKEN} ;;\n\
         *) echo '{{\"changed\": true, \"result\": \"ok\"}}' ;;\nesac\n"
    );
    for host in ["cp1", "cp2", "w1", "w2"] {
        fs::create_dir_all(host).unwrap();
        fs::write(format!("{host}/kube-authprobe"), &script).unwrap();
        run(&format!("chmod +x {host}/kube-authprobe"));
    }
    // The playbook looks on the PATH first, where the lab has the real kubeadm.
    run("cp cp1/kube-authprobe cp1/kubeadm");
    let programs = tools().join("ansible/bin");
    let inventory = format!(
        "[kube_control_plane]\ncp1\ncp2\n[etcd]\ncp1\ncp2\n[kube_node]\ncp2\nw1\nw2\n[all:vars]\n\
         ansible_connection=local\nansible_become=false\nansible_remote_tmp={here}/ansible\n\
         ansible_python_interpreter={}/python3\nbin_dir={here}/{{{{ inventory_hostname }}}}\n\
         authprobe_path={here}/{{{{ inventory_hostname }}}}/kube-authprobe\n\
         kube_cert_dir={here}/{{{{ inventory_hostname }}}}\n",
        programs.display()
    );
    fs::write("inventory.ini", inventory).unwrap();
    fs::write("calls", "").unwrap();
    let ended = finish(
        isolated(programs.join("ansible-playbook"))
            .args(["-vvv", "--forks=1", "--inventory=inventory.ini"])
            .args(flags)
            .arg(shipped("ansible/renew.yaml"))
            .envs([("HOME", &*here), ("LC_ALL", "C.UTF-8"), ("PATH", "/usr/bin:/bin")]),
    );
    let calls = fs::read_to_string("calls").unwrap().replace(" --output=json", "");
    let calls = calls.replace(" --kubeconfig /etc/kubernetes/admin.conf", "");
    let changing = calls.lines().filter(|call| call.contains(" renew") || call.contains(" token "));
    (ended, changing.map(String::from).collect())
}

mod long {
    use super::*;
    use crate::{
        lab::{CURRENT, in_empty_lab},
        support::assert_has,
    };

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_node_whose_apiserver_does_not_come_back_stops_the_playbook() {
        in_empty_lab(CURRENT, |_| {
            let (ended, calls) = renew("'cp1 check'*--wait*) exit 3 ;;");
            assert_eq!((ended.code, calls), (Some(2), vec!["cp1 renew".to_owned()]), "{ended}");
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_node_that_had_to_wait_for_the_others_gets_a_second_pass() {
        in_empty_lab(CURRENT, |_| {
            let (ended, calls) = renew("'cp1 renew'*) grep -q 'cp2 renew' calls ;;");
            assert_eq!(ended.code, Some(0), "{ended}");
            assert_eq!(calls, ["cp1 renew", "cp2 renew", "cp1 renew", "w1 renew", "w2 renew"]);
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn silent_nodes_are_renewed_at_once_only_if_their_credentials_have_expired() {
        in_empty_lab(CURRENT, |_| {
            for (faults, runs_on_each) in [("", 1), (r#"{"detail": "it has expired"}"#, 2)] {
                let report = format!(r#"{{"class": "unavailable", "file_faults": [{faults}]}}"#);
                let (ended, calls) = renew(&format!("*' check '*) echo '{report}'; exit 3 ;;"));
                let runs = calls.iter().filter(|call| *call == "cp2 renew").count();
                assert_eq!(runs, runs_on_each, "{ended}");
            }
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_worker_gets_the_last_extended_ca_and_its_file_keeps_its_owner_and_mode() {
        in_empty_lab(CURRENT, |_| {
            for host in ["cp1", "cp2", "w1", "w2"] {
                fs::create_dir(host).unwrap();
                fs::write(format!("{host}/ca.crt"), format!("the copy of {host}\n")).unwrap();
            }
            run("chmod 600 w1/ca.crt");
            run("chown 999 w2/ca.crt");
            let (ended, _) = renew_with(&["--extra-vars=authprobe_extend_ca=true"], "");
            assert_eq!(ended.code, Some(0), "{ended}");
            assert_eq!(run("cat w1/ca.crt w2/ca.crt"), "the copy of cp2\n".repeat(2));
            assert_eq!(run("stat -c %u:%a w1/ca.crt w2/ca.crt"), "0:600\n999:644\n");
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn with_check_each_host_gets_a_dry_run_and_no_token_is_created() {
        in_empty_lab(CURRENT, |_| {
            let (ended, calls) = renew_with(&["--check"], "'w2 renew'*) exit 1 ;;");
            assert_eq!(ended.code, Some(0), "{ended}");
            assert_eq!(
                calls,
                ["cp1", "cp2", "w1", "w2"].map(|host| format!("{host} renew --dry-run"))
            );
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn with_limit_a_worker_gets_its_token_from_a_control_plane_node_that_is_left_alone() {
        in_empty_lab(CURRENT, |_| {
            // The limit hides cp1's own paths from the playbook, which then assumes the worker's.
            fs::create_dir("w2").unwrap();
            std::os::unix::fs::symlink("../cp1/kubeadm", "w2/kubeadm").unwrap();
            let (ended, calls) = renew_with(&["--limit=w2"], "'w2 renew --output=json') exit 1 ;;");
            assert_eq!(ended.code, Some(0), "{ended}");
            assert_eq!(calls.len(), 4, "{calls:?}");
            assert_eq!(calls[2], format!("w2 renew with {TOKEN}"));
            assert_has(&ended, &["[w2 -> cp1]"]);
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn only_the_worker_in_need_gets_the_token_and_it_is_deleted_after_a_failure() {
        in_empty_lab(CURRENT, |_| {
            let (ended, calls) = renew("'w2 renew'*) echo 'error: nobody signs' >&2; exit 1 ;;");
            let expected = [
                "cp1 token create --ttl 10m --usages authentication --description kube-authprobe",
                &format!("w2 renew with {TOKEN}"),
                "cp1 token delete abcdef",
            ];
            assert_eq!(calls[4..], expected, "{ended}");
            assert_has(&ended, &["exit Some(2)", "fatal: [w2]", "error: nobody signs"]);
            assert!(!ended.to_string().contains(&TOKEN[7..]), "{ended}");
        });
    }
}
