//! Processes of an ordinary user, and a scan by one.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use serde_json::json;

use super::*;
use crate::{
    lab::{CURRENT, in_empty_lab, run},
    support::{
        assert_has,
        config::replace,
        pki::{Pair, Template},
        process::Running,
        standin::StandIn,
    },
};

const NOBODY: u32 = 65_534;
const SECRET: &str = "ONLYROOTMAYREAD";

fn set_mode(path: &str, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn as_nobody(mut command: Command) -> Command {
    command.uid(NOBODY).gid(NOBODY).current_dir("/run/home");
    command
}

/// A scan from a folder that is open, but lies within one that is not.
fn scan_from_private_folder(format: &str) -> Ended {
    finish(isolated(binary()).args(["scan", "--output", format]).current_dir("/run/private/open"))
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn nothing_is_read_sent_or_run_for_an_ordinary_user_and_their_text_stays_text() {
    in_empty_lab(CURRENT, |_| {
        remove_admin_files();
        let api = StandIn::start();
        api.state().token = SECRET.into();
        fs::create_dir("/run/home").unwrap();
        fs::create_dir_all("/run/private/open").unwrap();
        set_mode("/run/private", 0o700);
        fs::write("/run/private/open/token", SECRET).unwrap();
        fs::write("/run/token", SECRET).unwrap();
        set_mode("/run/token", 0o640);
        symlink("/run/token", "/run/home/link").unwrap();

        files_that_are_not_theirs(&api);
        root_without_its_rights_and_a_root_of_its_own(&api);
        a_replacement_that_only_root_may_read(&api);
        a_volume_does_not_lead_to_the_hosts_files(&api);
        a_process_that_cannot_be_read_hides_no_static_pod();
        a_firewall_rule_for_the_user_holds(&api);
        a_file_that_no_process_names(&api);
        a_server_of_an_ordinary_user(&api);
        text_stays_text(&api);
        a_scan_without_root(&api);
    });
}

fn files_that_are_not_theirs(api: &StandIn) {
    let token_in = |path: &str| api.config().only(json!({"tokenFile": path}));
    let with_inline_token = token_in("link").user(json!({"token": "inline"}));
    // It also offers the server as its own port, to be asked there.
    let port = format!("--secure-port={}", api.listener.address.port());
    let flags = ["--kubeconfig=config", "--authorization-kubeconfig=config", &port];
    for (config, expected) in [
        (token_in("/run/token"), "permission denied"),
        (token_in("link"), "permission denied"),
        (token_in("/run/private/open/token"), "permission denied"),
        (token_in("/proc/self/cwd/token"), "may not be followed"),
        (token_in("/proc/self/stat"), "is in /proc"),
        (with_inline_token, "permission denied"),
        (api.config().plugin("touch /run/ran"), "exec plugin"),
    ] {
        config.write("/run/home/config");
        let _process = Running::start(&mut as_nobody(pretender("kube-scheduler", &flags)));
        assert_has(scan_from_private_folder("json"), &["exit Some(3)", expected]);
    }
    let roots = ["--kubeconfig", KUBELET_CONF];
    let process = Running::start(&mut as_nobody(pretender("kubelet", &roots)));
    assert_has(scan(&["--output=json"]), &["exit Some(3)", "kubelet.conf: permission denied"]);
    drop(process);

    // The user chooses the command line of a set-user-ID program, which has root's ids.
    fs::copy("/bin/sh", "/run/raised").unwrap();
    set_mode("/run/raised", 0o4755);
    token_in("/run/token").write("/run/home/config");
    let mut raised = isolated("/run/raised");
    let process =
        Running::start(raised.args(["-c", "read line", "-", "--kubeconfig=/run/home/config"]));
    assert_rows(3, &[]);
    drop(process);
    assert!(!fs::exists("/run/ran").unwrap());
    assert_eq!(api.state().full_handshakes, 0);

    // The same file is read once the user's group may.
    std::os::unix::fs::chown("/run/token", Some(1), Some(NOBODY)).unwrap();
    let _process = Running::start(&mut as_nobody(pretender("allowed", &["--kubeconfig=config"])));
    assert_rows(0, &["allowed ok none"]);
}

/// As in containers. `/run/token` now belongs to other users than root.
fn root_without_its_rights_and_a_root_of_its_own(api: &StandIn) {
    let before = api.state().full_handshakes;
    let arguments = ["-c", "echo up; read line", "-", "--kubeconfig=/run/home/config"];
    let process =
        Running::start(command("setpriv --bounding-set=-all --inh-caps=-all sh").args(arguments));
    process.wait_for_log("up");
    assert_has(scan(&["--output=json"]), &["exit Some(3)", "token: permission denied"]);
    drop(process);

    fs::create_dir_all("/run/jail/run/home").unwrap();
    fs::copy(crate::lab::tools().join("debian/bin/busybox"), "/run/jail/sh").unwrap();
    fs::copy("/run/home/config", "/run/jail/run/home/config").unwrap();
    symlink("../../../run/token", "/run/jail/run/token").unwrap();
    let process = Running::start(command("chroot /run/jail /sh").args(arguments));
    process.wait_for_log("up");
    // On the host this link would lead to the secret. Within its root, it leads to itself.
    assert_has(
        scan(&["--output=json"]),
        &["exit Some(3)", "token: its symbolic links form a loop"],
    );
    assert_eq!(api.state().full_handshakes, before);
}

fn a_replacement_that_only_root_may_read(api: &StandIn) {
    api.config().write("/run/private/mounted");
    let script = format!(
        "mount --bind /run/private/mounted /run/home/config && exec setpriv --reuid={NOBODY} --keep-groups \
         sh -c 'echo up; read line' - --kubeconfig=/run/home/config"
    );
    let process = Running::start(command("unshare --mount sh -c").arg(script));
    process.wait_for_log("up");
    assert_rows(0, &["sh ok none"]);
    replace("/run/private/mounted", api.config().yaml());
    assert_has(assert_rows(1, &["sh stale none"]), &["may not read /run/private/mounted"]);
}

/// A pod's root user may write in its volume, and mounts a folder of that volume on its own.
fn a_volume_does_not_lead_to_the_hosts_files(api: &StandIn) {
    let before = api.state().full_handshakes;
    fs::create_dir_all("/run/deep/inside").unwrap();
    let script = "mount --bind /run/volume/part /run/deep/inside && mount -t tmpfs tmpfs /run/private \
                  && exec sh -c 'echo up; read line' - --kubeconfig=/run/home/config";
    for (token_file, link) in [
        ("/run/deep/inside/token", "/run/private/open"),
        ("/run/deep/inside/../../private/open/token", ""),
    ] {
        fs::create_dir_all("/run/volume/part").unwrap();
        api.config().only(json!({"tokenFile": token_file})).write("/run/home/config");
        let process = Running::start(command("unshare --mount sh -c").arg(script));
        process.wait_for_log("up");
        fs::remove_dir("/run/volume/part").unwrap();
        match link {
            "" => fs::create_dir("/run/volume/part").unwrap(),
            link => symlink(link, "/run/volume/part").unwrap(),
        }
        let report = scan(&["--output=json"]).json();
        assert_eq!(rows(&report).len(), 1);
        assert_eq!(api.state().full_handshakes, before, "{report:#}");
        fs::remove_dir_all("/run/volume").unwrap();
    }
}

fn a_process_that_cannot_be_read_hides_no_static_pod() {
    let manifest = "/etc/kubernetes/manifests/kube-scheduler.yaml";
    run("kubeadm init phase control-plane scheduler --config kubeadm.yaml");
    // The kernel cannot name a working directory as deep as this.
    let script = "cd /run/home; name=$(printf %0200d 0); for _ in {1..25}; do mkdir $name; cd $name; done; \
                  exec -a kube-scheduler sh -c 'echo up; read line' - --kubeconfig=x";
    let process = Running::start(command("bash -ec").arg(script));
    process.wait_for_log("up");
    assert_rows(1, &["kube-scheduler broken none", "kube-scheduler unknown none"]);
    fs::remove_file(manifest).unwrap();
}

fn a_firewall_rule_for_the_user_holds(api: &StandIn) {
    api.config().write("/run/home/config");
    let _process = Running::start(&mut as_nobody(pretender("walled", &["--kubeconfig=config"])));
    assert_rows(0, &["walled ok none"]);
    let before = api.state().full_handshakes;
    let rule =
        format!("chain out {{ type filter hook output priority 0; meta skuid {NOBODY} drop; }}");
    succeed(command("nft").arg(format!("table inet scan {{ {rule}; }}")));
    assert_has(scan(&["--timeout=1s", "--output=json"]), &["exit Some(3)", "unreachable"]);
    assert_eq!(api.state().full_handshakes, before);
    run("nft delete table inet scan");
}

/// It is read with the rights of whoever may write it.
fn a_file_that_no_process_names(api: &StandIn) {
    let path = "/etc/cni/net.d/own-kubeconfig";
    fs::create_dir_all("/etc/cni/net.d").unwrap();
    api.config().only(json!({"tokenFile": "/run/private/open/token"})).write(path);
    assert_rows(0, &["own-kubeconfig ok none"]);
    let before = api.state().full_handshakes;
    for (owner, group, mode) in [(NOBODY, 0, 0o600), (0, 0, 0o666), (0, NOBODY, 0o660)] {
        std::os::unix::fs::chown(path, Some(owner), Some(group)).unwrap();
        set_mode(path, mode);
        assert_has(scan(&["--output=json"]), &["exit Some(3)", "token: permission denied"]);
    }
    assert_eq!(api.state().full_handshakes, before);
    fs::remove_file(path).unwrap();
}

/// It gets nothing read or dialled for it, and cannot speak for the node's own files.
fn a_server_of_an_ordinary_user(api: &StandIn) {
    let expired = Template::client(SECRET).expired().signed_by(&Pair::new_ca("other"));
    fs::write("/run/private/open/cert", &expired.cert).unwrap();
    let before = api.state().full_handshakes;
    let port = format!("--listen-client-urls=https://{}", api.listener.address);
    let hidden = ["--cert-file=/run/private/open/cert", &port];
    let process = Running::start(&mut as_nobody(pretender("etcd", &hidden)));
    assert_has(scan(&["--output=json"]), &["exit Some(3)", "cert", "permission denied"]);
    assert_eq!(api.state().full_handshakes, before);
    drop(process);

    let nodes = "/etc/kubernetes/pki/etcd/server.crt";
    let flags = ["--cert-file", nodes, "--key-file=/run/home/none"];
    let _process = Running::start(&mut as_nobody(pretender("etcd", &flags)));
    let report = scan(&["--output=json"]).json();
    let own = report["certificates"].as_array().unwrap().iter().find(|it| it["path"] == nodes);
    assert_eq!(own.unwrap()["state"], "ok");
    assert_eq!(commands(&scan(&[]).stdout), [""; 0]);
}

fn text_stays_text(api: &StandIn) {
    let name = "x\"\\\x1b[2J\n        touch forged";
    let path = "$(touch forged)\"\\\x1b[2J\r        touch forged";
    api.config().only(json!({"token": "refused"})).write(format!("/run/home/{path}"));
    let flags = ["--kubeconfig", path, "--token=ARGUMENTSECRET"];
    let _twins = [0, 1].map(|_| Running::start(&mut as_nobody(pretender(name, &flags))));
    let [text, json, metrics] = ["text", "json", "prometheus"].map(scan_from_private_folder);
    for ended in [&text, &json, &metrics] {
        assert_has(ended, &["exit Some(1)", "touch forged"]);
        let said = ended.to_string();
        assert!(!said.contains(['\x1b', '\r']) && !said.contains("SECRET"), "{said}");
    }
    assert_eq!(commands(&text.stdout), [""; 0]);
    assert_eq!(rows(&json.json()).len(), 2);
    assert_passes_promtool(&metrics.stdout);
    assert_eq!(metrics.stdout.matches("authprobe_scan_state{").count(), 4);
}

fn a_scan_without_root(api: &StandIn) {
    fs::copy(binary(), "/run/kube-authprobe").unwrap();
    let own_scan =
        || finish(as_nobody(isolated("/run/kube-authprobe")).args(["scan", "--output=json"]));
    api.config().write("/run/home/config");
    let _own = Running::start(&mut as_nobody(pretender("own", &["--kubeconfig=config"])));
    assert_has(own_scan(), &["exit Some(3)", "Without root"]);

    let _roots = Running::start(&mut pretender("kubelet", &["--kubeconfig", KUBELET_CONF]));
    fs::write("/etc/kubernetes/manifests/kube-scheduler.yaml", "").unwrap();
    set_mode("/etc/kubernetes/manifests/kube-scheduler.yaml", 0o600);
    let report = own_scan().json();
    assert_eq!(rows(&report), ["kubelet unknown none", "own ok none"]);
    assert_has(client(&report, "kubelet"), &[KUBELET_CONF, "may not look", "run scan as root"]);
    assert_has(&report["unseen"], &["kube-scheduler.yaml: permission denied"]);
}
