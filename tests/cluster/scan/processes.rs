//! Which processes are clients, and how their files are found.

use std::{fs, net::TcpListener};

use serde_json::json;

use super::*;
use crate::{
    lab::{in_lab, run},
    support::{
        assert_has,
        config::replace,
        pki::{DAY, SCHEDULER, Template},
        process::{Running, Signal},
        secs, throughout,
    },
};

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn clients_are_found_through_config_files_wrappers_and_mounts() {
    in_lab(|lab| {
        remove_admin_files();
        assert_has(scan(&[]), &["exit Some(3)", "No process on this node names a kubeconfig"]);
        a_scheduler_with_a_config_file_and_a_sidecar(lab);
        a_process_that_ends_is_left_out(lab);
        a_detached_mount_outside_a_static_pod(lab);
        a_scheduler_that_lacks_rights(lab);
        the_files_of_k3s(lab);
        the_processs_own_variables_count(lab);
    });
}

/// Both of its paths are relative, and it runs behind a wrapper.
fn a_scheduler_with_a_config_file_and_a_sidecar(lab: &mut Lab) {
    fs::create_dir("work").unwrap();
    lab.config().write("work/own.conf");
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "own.conf"},
    });
    fs::write("work/config.json", config.to_string()).unwrap();
    let line = "kube-log-runner kube-scheduler --config config.json --kubeconfig=ignored --authorization-kubeconfig=own.conf";
    let mut wrapper = Running::start(command(line).current_dir("work"));
    let _no_client = Running::start(&mut pretender("other", &["--config=work/own.conf"]));
    let mut elsewhere = command("unshare --net sh -c");
    let _elsewhere =
        Running::start(elsewhere.args(["read line", "-", "--kubeconfig=work/own.conf"]));
    let well = ["kube-scheduler ok none"];
    let report = wait_for(0, &well, |report| report["clients"][0]["answer"] == "ok");
    let scheduler = &report["clients"][0];
    assert_eq!(scheduler["kubeconfig"], json!(lab.dir.join("work/own.conf")));
    assert_eq!(scheduler["guarded"], json!(null));

    fs::copy("work/own.conf", "scheduler.conf").unwrap();
    for (flag, mode) in
        [("--cooldown=1m", "probe"), ("--restart-by=signal", "signal"), ("--dry-run", "observe")]
    {
        let _sidecar = lab.sidecar(&[flag]);
        assert_eq!(assert_rows(0, &well)["clients"][0]["guarded"], mode);
    }

    throughout(secs(2), || drop(assert_rows(0, &well)));
    lab.config().write("work/own.conf");
    assert_rows(1, &["kube-scheduler stale restart"]);
    let text = scan(&[]).stdout;
    let steps = &scan(&["--output=json"]).json()["steps"];
    assert_has(steps, &[&format!("Restart kube-scheduler (pid {}).", scheduler["pid"])]);
    assert_eq!(commands(&text), [""; 0]);
    // Its file is now as old as can be, so only the --config shows that it holds another.
    run("touch -d yesterday work/own.conf");
    assert_rows(0, &well);
    fs::write("work/config.json", config.to_string().replace("own.conf", "../scheduler.conf"))
        .unwrap();
    assert_has(assert_rows(1, &["kube-scheduler stale restart"]), &["config.json changed"]);
    fs::remove_file("work/config.json").unwrap();
    assert_has(assert_rows(3, &["kube-scheduler unknown none"]), &["config.json, cannot be read"]);
    wrapper.signal(Signal::TERM);
    wrapper.exit_code();
}

fn a_scheduler_that_lacks_rights(lab: &mut Lab) {
    lab.config_for(Template::client("binder")).write("binder.conf");
    lab.start("kube-scheduler", "--kubeconfig=binder.conf --leader-elect=false");
    wait_for(1, &["kube-scheduler broken fix-file"], |it| {
        it["clients"][0]["result"] == "forbidden"
    });
    // It may bind pods now, but cannot list them, and says so on its own port.
    lab.kubectl("create clusterrole binder --verb=create --resource=pods/binding");
    lab.kubectl("create clusterrolebinding binder --clusterrole=binder --user=binder");
    assert_has(
        wait_for(3, &["kube-scheduler unknown none"], |_| true),
        &["/readyz gives 500", "sync"],
    );
    assert_eq!(commands(&scan(&[]).stdout), [""; 0]);
    lab.stop("kube-scheduler");
}

fn the_files_of_k3s(lab: &Lab) {
    fs::create_dir_all("/var/lib/rancher/k3s/agent").unwrap();
    let expired = lab.config_for(Template::client("system:kube-proxy").expired());
    expired.write("/var/lib/rancher/k3s/agent/kubeproxy.kubeconfig");
    assert_rows(1, &["kubeproxy.kubeconfig broken fix-file"]);
    assert_eq!(commands(&scan(&[]).stdout), ["systemctl restart k3s-agent"]);
    fs::create_dir_all("/var/lib/rancher/k3s/server/cred").unwrap();
    expired.write("/var/lib/rancher/k3s/server/cred/scheduler.kubeconfig");
    assert_eq!(commands(&scan(&[]).stdout), ["systemctl restart k3s"]);

    // RKE2's programs name their files, and get the same cure.
    fs::rename("/var/lib/rancher/k3s", "/var/lib/rancher/rke2").unwrap();
    let flag = "--kubeconfig=/var/lib/rancher/rke2/agent/kubeproxy.kubeconfig";
    let _proxy = Running::start(&mut pretender("kube-proxy", &[flag]));
    assert_rows(1, &["kube-proxy broken fix-file", "scheduler.kubeconfig broken fix-file"]);
    assert_eq!(commands(&scan(&[]).stdout), ["systemctl restart rke2-server"]);
    fs::remove_dir_all("/var/lib/rancher").unwrap();
}

fn a_process_that_ends_is_left_out(lab: &Lab) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    lab.config().server(&format!("https://{}", server.local_addr().unwrap())).write("brief.conf");
    let brief = Running::start(&mut pretender("brief", &["--kubeconfig=brief.conf"]));
    let _lasting = Running::start(&mut pretender("lasting", &["--kubeconfig", SCHEDULER_CONF]));
    let ending = std::thread::spawn(move || {
        let _probe = server.accept().unwrap();
        drop(brief);
    });
    assert_rows(0, &["lasting ok none"]);
    ending.join().unwrap();
}

fn a_detached_mount_outside_a_static_pod(lab: &Lab) {
    let lasting = |days| lab.config_for(Template::client(SCHEDULER).dates(-DAY, days * DAY + 3600));
    lasting(20).write("/etc/kubernetes/host.conf");
    fs::write("/run/inside", "").unwrap();
    let script = "mount --bind /etc/kubernetes/host.conf /run/inside && exec -a mounted sh -c 'echo up; read line' - --kubeconfig=/run/inside";
    let mounted = Running::start(command("unshare --mount bash -c").arg(script));
    mounted.wait_for_log("up");
    assert_rows(0, &["mounted ok none"]);
    replace("/etc/kubernetes/host.conf", lasting(90).yaml());
    assert_has(
        scan(&[]),
        &["exit Some(1)", "stale  restart  20d      90d", "host.conf was replaced"],
    );
}

fn the_processs_own_variables_count(lab: &mut Lab) {
    let system_roots = lab.config().cluster(json!({"certificate-authority-data": null}));
    system_roots.write("roots.conf");
    let mut own_roots = pretender("roots", &["--kubeconfig=roots.conf"]);
    let _own_roots = Running::start(own_roots.env("SSL_CERT_FILE", "/etc/kubernetes/pki/ca.crt"));
    let behind_proxy =
        finish(isolated(binary()).arg("scan").env("HTTPS_PROXY", "http://127.0.0.1:1"));
    assert_has(behind_proxy, &["exit Some(0)", "roots"]);

    lab.stop("kube-apiserver");
    assert_has(
        assert_rows(3, &["roots unknown none"]),
        &["unreachable", "check that the apiserver runs"],
    );
}
