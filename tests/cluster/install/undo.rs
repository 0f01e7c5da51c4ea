//! Changes that fail only once they are made, and must be undone.

use super::*;
use crate::{
    lab::{in_lab, node},
    support::{config::replace, process::Port},
};

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn another_binary_upgrades_both_components_or_neither() {
    in_lab(|lab| {
        start_node(lab, &BOTH);
        let newer = another_binary();
        let assert_both_run = |program: &Path| {
            assert_installed(program);
            touches_nothing(&mut command_of(program, "install"), 0, &["nothing to change"]);
        };
        let interrupted_at_the_manager = |command: &mut Command| {
            let watched = Watched::start(command).until("kube-controller-manager: wrote");
            watched.signal(Signal::TERM);
            let ended = watched.finish();
            assert_eq!(ended.code, Some(1), "{ended}");
            assert_has(&ended, &["interrupted by SIGTERM"]);
            ended.stdout
        };

        // At the first install, a component that was proved stays protected.
        let report = interrupted_at_the_manager(&mut authprobe("install"));
        assert_has(report, &["kube-scheduler: protected"]);
        assert!(!read(manifest_of(MANAGER)).contains("authprobe"));
        let scheduler = pid_of(SCHEDULER);
        ends(&mut authprobe("install"), 0, &["kube-controller-manager: protected"]);
        assert_eq!(pid_of(SCHEDULER), scheduler);
        let older_manifests = manifests();

        // At an upgrade it goes back too, as the two share the binary.
        assert_eq!(interrupted_at_the_manager(&mut command_of(&newer, "install")), "");
        assert_eq!(manifests(), older_manifests);
        assert_both_run(&binary());

        let left_out = ["the sidecar of kube-controller-manager runs too"];
        touches_nothing(&mut command_of(&newer, "install scheduler"), 1, &left_out);

        let old = BOTH.map(pid_of);
        ends(&mut command_of(&newer, "install"), 0, &[]);
        assert!(BOTH.into_iter().zip(old).all(|(component, old)| pid_of(component) != old));
        assert_eq!(Port::local(10277).status()["restart_by"], "signal");
        assert_both_run(&newer);

        ends(&mut authprobe("install"), 0, &[]);
        assert_eq!(manifests(), older_manifests);
        assert_installed(binary());
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_failed_upgrade_goes_back_and_a_dead_sidecar_can_be_repaired_or_taken_out() {
    in_lab(|lab| {
        start_node(lab, &[SCHEDULER]);
        let plain = manifests();
        // The timer installs only what was recorded, and only with the binary that is there.
        touches_nothing(&mut authprobe("install --recorded"), 0, &[]);
        ends(&mut authprobe("install"), 0, &["protected"]);
        let installed = manifests();
        touches_nothing(
            &mut command_of(another_binary(), "install --recorded"),
            1,
            &["another binary"],
        );

        let failing = format!("install --wait=30s -- {NEVER_READY}");
        let undone = [&*format!("put back {INSTALLED}"), "it runs as it did before"];
        ends(&mut command_of(another_binary(), &failing), 1, &undone);
        assert_eq!(manifests(), installed);
        assert_installed(binary());
        Port::local(10279).wait_within(SLOW, "/readyz", 200, &[]);

        let damage = || {
            replace(INSTALLED, "damaged");
            node::crash("kube-authprobe");
        };
        damage();
        assert!(changes("install"));
        assert_installed(binary());

        damage();
        let good = read(KUBECONFIG);
        fs::write(KUBECONFIG, "clusters: [").unwrap();
        touches_nothing(&mut authprobe("uninstall"), 1, &["kubeconfig-invalid"]);
        fs::write(KUBECONFIG, good).unwrap();
        ends(&mut authprobe("uninstall"), 0, &["it runs without the sidecar"]);
        assert_eq!(manifests(), plain);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_timer_repeats_no_change_that_was_undone_and_leaves_a_hand_edit_alone() {
    in_lab(|lab| {
        start_node(lab, &[SCHEDULER]);
        ends(&mut authprobe("install"), 0, &["protected"]);
        edit_scheduler(|text| text.replace("--restart-on=curable", "--restart-on=broken"));
        touches_nothing(&mut authprobe("install --recorded"), 0, &["edited by hand"]);

        let old = pid_of(SCHEDULER);
        write_plain_pod(lab, SCHEDULER);
        wait_until_replaced(SCHEDULER, old);
        let failing = format!("install --recorded --wait=20s -- {NEVER_READY}");
        ends(&mut authprobe(&failing), 1, &["put back"]);
        touches_nothing(&mut authprobe(&failing), 1, &["was undone before"]);
    });
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_sidecar_that_is_never_ready_or_crashes_is_taken_out_again() {
        in_lab(|lab| {
            shrink_etc_kubernetes();
            start_node(lab, &[SCHEDULER]);
            let plain = manifests();
            let assert_undone = |ended: Ended, why: &[&str]| {
                assert_eq!(ended.code, Some(1), "{ended}");
                assert_has(&ended, &["no proof", "put back", "it runs as it did before"]);
                assert_has(&ended, why);
                assert_eq!((manifests(), pid_of("kube-authprobe")), (plain.clone(), None));
                wait_until_healthy(SCHEDULER);
            };

            // The disk fills up during the wait, which must not keep the old manifest from coming back.
            let never_ready = &mut authprobe(&format!("install --wait=45s -- {NEVER_READY}"));
            let watched = Watched::start(never_ready).until(&format!("wrote {MANIFESTS}"));
            let filler = fill("/etc/kubernetes");
            assert_undone(watched.finish(), &["[-]dns failed"]);
            fs::remove_file(filler).unwrap();

            // Root on the host may listen on this port, but the sidecar has no capabilities.
            let crashes = finish(&mut authprobe("install --wait=45s -- --listen=127.0.0.1:80"));
            assert_undone(
                crashes,
                &["the sidecar does not run", "last logged", "cannot listen on"],
            );

            // With an image, no binary is copied, so it need not be static.
            let with_image = format!("install --image={}", node::IMAGE);
            node::import_sidecar_image();
            fs::remove_dir_all("/opt/kube-authprobe").unwrap();
            let dynamic = env!("CARGO_BIN_EXE_kube-authprobe");
            ends(&mut command_of(dynamic, &with_image), 0, &["kube-scheduler: protected"]);
            assert_eq!(run("ls -A /opt"), "");
            lab.assert_schedules();
        });
    }
}
