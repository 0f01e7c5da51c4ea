//! The trial pod, which finds what no look at the files can.

use std::os::unix::fs::chown;

use super::*;
use crate::lab::{in_lab, node};

#[track_caller]
fn wait_until_no_trial_is_left(lab: &Lab) {
    assert!(!Path::new(TRIAL).exists());
    wait_up_to(SLOW, || {
        let pods = lab.kubectl("get pods --all-namespaces");
        let (tasks, folders) =
            (run("ctr -n k8s.io tasks list -q"), run("ls /var/lib/kubelet/pods"));
        let has_sidecar = usize::from(pid_of("kube-authprobe").is_some());
        let is_alone = folders.lines().count() == 1 && tasks.lines().count() == 2 + has_sidecar;
        (is_alone && !pods.contains("trial")).then_some(()).ok_or(format!("{pods}{tasks}{folders}"))
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn no_component_is_stopped_unless_a_trial_pod_has_run_and_none_is_left_behind() {
    in_lab(|lab| {
        start_node(lab, &[SCHEDULER]);
        let plain = manifests();

        // Root may read the file, but the sidecar has no capabilities.
        chown(KUBECONFIG, Some(998), Some(998)).unwrap();
        touches_nothing(&mut authprobe("install"), 1, &["in a trial pod", "permission denied"]);
        chown(KUBECONFIG, Some(0), Some(0)).unwrap();

        let no_image = ["the trial pod has not run", "Nothing was changed."];
        touches_nothing(
            &mut authprobe("install --image=localhost/absent --wait=10s"),
            1,
            &no_image,
        );
        node::remove_pause_image();
        touches_nothing(&mut authprobe("install --wait=10s"), 1, &no_image);
        assert_eq!(run("find /opt -type f"), "");

        let killed = Watched::start(&mut authprobe("install")).until("the trial pod has not run");
        killed.signal(Signal::KILL);
        assert_eq!(killed.finish().code, None);
        assert!(Path::new(TRIAL).exists());
        node::import_pause_image();
        // Under `nohup`, the end of the SSH session does not undo the work.
        let mut second = command_of("nohup", "");
        let second = Watched::start(second.arg(binary()).args(["install", "--mode=probe"]));
        let second = second.until(&format!("wrote {MANIFESTS}"));
        assert_eq!(second.hang_up(), Some(0));
        assert!(read(manifest_of(SCHEDULER)).contains("authprobe"));
        wait_until_no_trial_is_left(lab);

        node::remove_pause_image();
        let before = (manifests(), pid_of(SCHEDULER));
        let refused =
            Watched::start(&mut authprobe("uninstall")).until("the trial pod has not run");
        refused.signal(Signal::TERM);
        assert_eq!(refused.finish().code, Some(1));
        assert_eq!((manifests(), pid_of(SCHEDULER)), before);

        // In mode probe, a dead sidecar ends the scheduler anyway. So it goes without any trial, and
        // a scheduler that then does not come back is a failure.
        fs::remove_file(INSTALLED).unwrap();
        node::crash("kube-authprobe");
        ends(&mut authprobe("uninstall"), 1, &["took the sidecar out", "it has not come back"]);
        assert_eq!(manifests(), plain);
        node::import_pause_image();
        wait_until_healthy(SCHEDULER);
        wait_until_no_trial_is_left(lab);

        // Each folder stands for a pod. kubelet would remove them, so it does not get to see them.
        let on_full_node = format!(
            "mount -t tmpfs tmpfs /var/lib/kubelet/pods && cd /var/lib/kubelet/pods \
             && mkdir $(seq 110) && {} install",
            binary().display()
        );
        let mut install = command_of("unshare", "--mount sh -c");
        let printed = ends(install.arg(on_full_node), 0, &["the node is full", "protected"]);
        assert!(!printed.contains("the trial pod"), "{printed}");
    });
}
