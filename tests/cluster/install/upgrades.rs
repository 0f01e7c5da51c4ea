//! Manifests that an earlier release, an operator or another installer has written.

use super::*;
use crate::{lab::in_lab, support::process::Port};

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn options_of_0_2_0_and_edits_by_hand_are_kept_and_a_fixed_uid_does_no_harm() {
    in_lab(|lab| {
        start_node(lab, &[SCHEDULER]);
        let (path, sidecar) = (manifest_of(SCHEDULER), Port::local(10279));

        // This one has --bin-dir=/srv/bin, --interval=7s and --metrics-listen=:10280.
        run("mount -t tmpfs -o mode=755 tmpfs /srv");
        run(&format!("install -D {} /srv/bin/kube-authprobe", another_binary().display()));
        edit_scheduler(|_| include_str!("../../standin/inject/released/0.2.0/signal.yaml").into());
        assert!(changes("install"));
        assert_has(
            read(&path),
            &["--interval=7s", "--restart-by=signal", "kube-authprobe/version"],
        );
        assert!(!read(&path).contains("renewed"));
        assert_has(read(RECORD), &["--interval=7s", "/srv/bin"]);
        assert!(fs::read("/srv/bin/kube-authprobe").unwrap() == fs::read(binary()).unwrap());
        assert_eq!(Port::local(10280).get("/metrics").0, 200);

        edit_scheduler(|text| text.replace("- --interval=7s", "- --interval=9s"));
        touches_nothing(&mut authprobe("install"), 1, &["edited by hand", "-- --interval=9s"]);
        ends(&mut authprobe("install -- --interval=9s"), 0, &["protected"]);
        edit_scheduler(|text| text.replace("- --interval=9s", "- --dry-run\n    - --interval=9s"));
        finish(&mut authprobe("install"));
        sidecar.wait_within(SLOW, "/status", 200, &["\"dry_run\": true"]);
        assert_has(read(&path), &["--dry-run"]);
        assert!(changes("uninstall"));

        // With the same UID, kubelet would keep the old pod, and crash when the sidecar is removed.
        let uid = "metadata: # by another installer\n  uid: 0a1b2c3d-0000-4000-8000-0a1b2c3d4e5f\n";
        edit_scheduler(|text| text.replacen("metadata:\n", uid, 1));
        let with_uid = read(&path);
        ends(&mut authprobe("install"), 0, &["protected"]);
        assert!(!read(&path).contains("--interval"), "uninstall has not dropped the options");
        ends(&mut authprobe("uninstall"), 0, &["it runs without the sidecar"]);
        assert_eq!(read(&path), with_uid);
        assert!(lab.running.get_mut("kubelet").unwrap().is_running());
        lab.assert_schedules();
    });
}
