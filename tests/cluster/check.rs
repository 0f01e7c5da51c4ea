//! `check` where it is hardest put: as a gate, and in an empty root.

use std::fs;

use serde_json::json;

use crate::{
    lab::{CURRENT, Lab, binary, command, in_empty_lab, in_lab, run},
    support::{
        assert_has,
        config::replace,
        hostile,
        pki::Pair,
        process::{Running, finish, isolated},
        secs, throughout,
    },
};

pub(crate) fn gate(lab: &mut Lab) {
    let flags =
        ["check", "--kubeconfig=scheduler.conf", "--wait=5m", "--require=create pods/binding"];
    let mut gate = Running::start(isolated(binary()).args(flags));
    gate.wait_for_log("scheduler.conf: no such file");

    let other = Pair::new_ca("other-ca").cert;
    fs::write("bundle.crt", &other).unwrap();
    replace("scheduler.conf", lab.config().ca_file("bundle.crt").yaml());
    gate.wait_for_log("server-untrusted");
    throughout(secs(3), || assert!(gate.is_running()));

    replace("bundle.crt", other + &lab.ca.cert);
    assert_eq!(gate.exit_code(), Some(0));
    assert_eq!(gate.log().matches("waiting").count(), 2, "{}", gate.log());
    assert_has(gate.log(), &["result: ok", "365 days left"]);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn check_waits_until_the_bundle_is_whole() {
    in_lab(gate);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn check_needs_nothing_but_its_files_and_finds_localhost_in_either_family() {
    in_empty_lab(CURRENT, |lab| {
        fs::create_dir("root").unwrap();
        fs::copy(binary(), "root/kube-authprobe").unwrap();
        lab.config().server("https://localhost:6443").write("root/config");
        let check =
            || finish(&mut command("chroot root /kube-authprobe check --kubeconfig /config"));
        for (bind, url, hosts) in [
            (
                "--bind-address=127.0.0.1",
                "https://127.0.0.1:6443",
                "::1 localhost\n127.0.0.1 localhost\n",
            ),
            ("--bind-address=::1", "https://[::1]:6443", "127.0.0.1 localhost\n::1 localhost\n"),
        ] {
            lab.launch_apiserver(&[bind]);
            lab.wait_for_apiserver(url);
            assert_has(check(), &["exit Some(0)", "system:kube-scheduler"]);
            fs::create_dir("root/etc").unwrap();
            fs::write("root/etc/hosts", hosts).unwrap();
            assert_has(check(), &["exit Some(0)"]);
            run("rm -r root/etc");
        }
        let capped =
            "prlimit --data=134217728 chroot root /kube-authprobe check --kubeconfig /large";
        let large = hostile::many_clusters(lab.config().server("https://localhost:6443"), 2000);
        fs::write("root/large", large).unwrap();
        assert_has(finish(&mut command(capped)), &["exit Some(0)"]);
        lab.config()
            .server("https://localhost:6443")
            .cluster(json!({"certificate-authority-data": null}))
            .write("root/config");
        assert_has(check(), &["exit Some(4)", "no system roots"]);
    });
}
