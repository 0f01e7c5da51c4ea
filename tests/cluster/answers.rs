//! The sidecar asks a real scheduler or controller-manager, which runs with kubeadm's flags.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use crate::{
    lab::{DELEGATING, Lab, NODE_IP, SCHEDULER_HEALTH, SLOW, in_lab, run, status_of},
    support::{
        assert_has,
        config::{Config, replace},
        ms,
        pki::{Pair, SCHEDULER, Template},
        process::{Sidecar, Signal},
        secs, wait_until, wait_up_to,
    },
};

const FILE: &str = "scheduler.conf";

fn expired(lab: &Lab) -> Config {
    lab.config_for(Template::client(SCHEDULER).expired())
}

/// Writes the file late enough that the change is not taken for a part of the target's start.
fn write_later(config: &Config) {
    let stamp = || fs::write("clock", ".").and_then(|()| fs::metadata("clock")?.modified());
    let now = stamp().unwrap();
    wait_until("file times have moved on", || stamp().unwrap() > now + ms(1050));
    config.write(FILE);
}

fn restart(lab: &mut Lab, sidecar: &Sidecar) {
    sidecar.wait_status("/target/pid", lab.start_askable_scheduler());
}

/// A sidecar that saw its scheduler start on this file.
fn pod(lab: &mut Lab, config: &Config, flags: &[&str]) -> Sidecar {
    lab.running.remove("kube-scheduler");
    config.write(FILE);
    let sidecar = lab.sidecar(flags);
    restart(lab, &sidecar);
    sidecar
}

#[track_caller]
fn is_well(sidecar: &Sidecar) {
    sidecar.wait_status("/target/answer", "ok");
    sidecar.wait_ready();
    sidecar.stays(200);
}

#[track_caller]
fn never_asked_for_a_restart(sidecar: &Sidecar) {
    sidecar.stays(200);
    assert!(!sidecar.process.log().contains("asking for a restart"));
}

pub(crate) fn stale_under_a_good_file(lab: &mut Lab) {
    lab.add_node("worker", "True");
    for (config, result) in [
        (expired(lab), "credentials-rejected"),
        (lab.config().ca(&Pair::new_ca("other-ca").cert), "server-untrusted"),
        (lab.config().server("https://127.0.0.2:6443"), "server-name-mismatch"),
        (lab.config_for(Template::client("nobody")), "forbidden"),
        (lab.config().server(&format!("https://{NODE_IP}:6444")), "unreachable"),
    ] {
        config.write(FILE);
        lab.start_askable_scheduler();
        write_later(&lab.config());
        let sidecar = lab.sidecar(&["--timeout=20s"]);
        sidecar.asks_for_restart(&[&format!("curable: {result}")]);
        assert_eq!(sidecar.status()["target"]["answer"], result);
        restart(lab, &sidecar);
        is_well(&sidecar);
    }
    lab.assert_schedules();
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_late_sidecar_learns_from_the_scheduler_that_it_is_stale() {
    in_lab(stale_under_a_good_file);
}

/// It does not start on credentials that fail, so they are made to fail afterwards.
pub(crate) fn stale_controller_manager(lab: &mut Lab) {
    let (old_ca, name) = (Pair::new_ca("old-ca"), "system:kube-controller-manager");
    lab.trust_clients_of(&format!("{}{}", lab.ca.cert, old_ca.cert));
    lab.start_apiserver(&[]);
    lab.config().client(&Template::client(name).signed_by(&old_ca)).write(FILE);
    let start = |lab: &mut Lab| {
        let flags =
            format!("--kubeconfig={FILE} --leader-elect=false --controllers=ttl {DELEGATING}");
        lab.start("kube-controller-manager", &flags);
        let health = || status_of("https://127.0.0.1:10257/healthz");
        wait_up_to(SLOW, || (health() == 200).then_some(()).ok_or("it is not up".into()));
    };
    start(lab);
    write_later(&lab.config_for(Template::client(name)));
    let sidecar = lab.sidecar(&["--target-process=kube-controller-manager"]);
    is_well(&sidecar);

    lab.trust_clients_of(&lab.ca.cert);
    sidecar.wait_within(SLOW, "/healthz", 503, &["curable: credentials-rejected"]);
    start(lab);
    sidecar.wait_status("/target/restarts", 1);
    is_well(&sidecar);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_late_sidecar_learns_the_same_from_the_controller_manager() {
    in_lab(stale_controller_manager);
}

pub(crate) fn working_under_a_bad_file(lab: &mut Lab) {
    lab.add_node("worker", "True");
    lab.config().write(FILE);
    lab.start_askable_scheduler();
    let wrong_ca = lab.config().ca(&Pair::new_ca("other-ca").cert);
    for bad in [expired(lab), wrong_ca.clone(), lab.config_for(Template::client("nobody"))] {
        write_later(&bad);
        let sidecar = lab.sidecar(&["--require=create pods/binding", "--timeout=20s"]);
        sidecar.only_explains(&["[-]kubeconfig failed"]);
        lab.config().write(FILE);
        sidecar.wait_status("/disk/result", "ok");
        never_asked_for_a_restart(&sidecar);
    }

    // No file's time shows that a whole folder was swapped.
    for (folder, config) in [("live", lab.config()), ("staged", wrong_ca)] {
        fs::create_dir(folder).unwrap();
        config.write(format!("{folder}/{FILE}"));
    }
    fs::remove_file(FILE).and_then(|()| symlink(format!("live/{FILE}"), FILE)).unwrap();
    lab.start_askable_scheduler();
    fs::rename("live", "old").and_then(|()| fs::rename("staged", "live")).unwrap();
    let sidecar = lab.sidecar(&["--timeout=20s"]);
    sidecar.only_explains(&["at risk", "server-untrusted"]);
    assert_eq!(sidecar.status()["held"]["unseen"], false);
    never_asked_for_a_restart(&sidecar);
    lab.assert_schedules();
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_scheduler_that_says_that_it_works_is_not_restarted_over_a_bad_file() {
    in_lab(working_under_a_bad_file);
}

fn swap_serving_ca(lab: &Lab, sidecar: &Sidecar) -> Pair {
    let ca = Pair::new_ca("next-ca");
    lab.serve_with(&Template::server(&[NODE_IP]).signed_by(&ca));
    sidecar.wait_within(SLOW, "/readyz", 503, &["at risk", "server-untrusted"]);
    ca
}

pub(crate) fn swapped_serving_ca(lab: &mut Lab) {
    lab.add_node("worker", "True");
    let first = pod(lab, &lab.config(), &[]);
    is_well(&first);
    swap_serving_ca(lab, &first);
    drop(first);

    let second = lab.sidecar(&["--timeout=20s"]);
    second.only_explains(&["at risk", "server-untrusted"]);
    lab.assert_schedules();
    never_asked_for_a_restart(&second);
    lab.start_apiserver(&[]);
    second.asks_for_restart(&["broken: server-untrusted"]);
}

/// A GOAWAY ends the scheduler's HTTP/2 connections, but never the sidecar's kept one.
pub(crate) fn rotation_behind_a_mount(lab: &mut Lab) {
    lab.start_apiserver(&["--goaway-chance=0.02"]);
    lab.add_node("worker", "True");
    fs::write(FILE, "").and(fs::write("host.conf", "")).unwrap();
    run(&format!("mount --bind host.conf {FILE}"));
    let mut sidecar = pod(lab, &lab.config(), &[]);
    is_well(&sidecar);

    let ca = swap_serving_ca(lab, &sidecar);
    replace("host.conf", lab.config().ca(&ca.cert).yaml());
    sidecar.wait_within(secs(240), "/healthz", 503, &["curable: server-untrusted", "replaced"]);
    assert_eq!(sidecar.status()["held"]["at_risk"], true);

    // As in a pod, only the scheduler's new container gets the new file.
    lab.start_scheduler_with("--kubeconfig=host.conf");
    assert_eq!(sidecar.process.exit_code(), Some(0));
    lab.assert_schedules();
}

pub(crate) fn useless_restarts(lab: &mut Lab) {
    // A wrapper writes the file, and then becomes the scheduler.
    lab.config().write(FILE);
    let sidecar = lab.sidecar(&["--restart-on=broken,renewed"]);
    let become_it =
        format!("exec kube-scheduler --kubeconfig={FILE} --leader-elect=false {DELEGATING}");
    for pause in ["0", "0", "1.5"] {
        lab.config().write("next.conf");
        fs::write("wrapper", format!("sleep {pause}; cat next.conf >{FILE}; {become_it}")).unwrap();
        lab.start("sh", "wrapper");
        sidecar.wait_status("/target/pid", lab.running["sh"].child.id());
        is_well(&sidecar);
        lab.stop("sh");
    }
    never_asked_for_a_restart(&sidecar);
    drop(sidecar);

    // The file is put right, and the scheduler restarted by hand at once.
    let sidecar = pod(lab, &expired(lab), &["--restart-on=renewed", "--interval=1s"]);
    sidecar.wait_status("/held/result", "credentials-rejected");
    lab.stop("kube-scheduler");
    lab.config().write(FILE);
    restart(lab, &sidecar);
    is_well(&sidecar);
    never_asked_for_a_restart(&sidecar);
    drop(sidecar);

    // The scheduler and the file are both broken.
    let sidecar = pod(lab, &expired(lab), &["--cooldown=15m"]);
    sidecar.asks_for_restart(&["broken: credentials-rejected"]);
    restart(lab, &sidecar);
    sidecar.wait_status("/target/answer", "credentials-rejected");
    sidecar.only_explains(&["expired"]);
    lab.config().write(FILE);
    sidecar.asks_for_restart(&["curable: "]);
    restart(lab, &sidecar);
    is_well(&sidecar);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn no_restart_is_repeated_after_a_wrapper_a_quick_fix_or_one_that_did_not_help() {
    in_lab(useless_restarts);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn wrong_flags_restart_nothing_and_are_reported() {
    in_lab(|lab| {
        lab.config().write(FILE);
        lab.start_askable_scheduler();
        let wrong = [
            ("https://127.0.0.1:10258/healthz", "refused"),
            ("https://127.0.0.1:10259/health", "answered 403"),
            ("http://127.0.0.1:10259/healthz", "answered 400"),
            ("https://scheduler.lab.test:10259/healthz", "does not resolve"),
        ]
        .map(|(url, words)| (lab.sidecar(&["--target-health", url]), words));
        for (sidecar, words) in &wrong {
            sidecar.only_explains(&["[-]target failed", words]);
            sidecar.process.wait_for_log("WARN");
        }
        // The wrong route now answers 500.
        lab.stop("kube-apiserver");
        wrong[1].0.only_explains(&["answered 500"]);
        let in_outage = lab.sidecar(&["--target-health=https://127.0.0.1:10259/health"]);
        in_outage.only_explains(&["answered 500"]);
        wrong.iter().for_each(|(sidecar, _)| never_asked_for_a_restart(sidecar));
        drop(wrong);

        lab.start_apiserver(&[]);
        lab.config().write("other.conf");
        let sidecar = lab.sidecar(&[]);
        for (loads, differs) in [(FILE, 0), ("other.conf", 1)] {
            let config = json!({
                "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
                "clientConnection": {"kubeconfig": loads},
            });
            fs::write("config.yaml", config.to_string()).unwrap();
            sidecar.wait_status("/target/pid", lab.start_scheduler_with("--config=config.yaml"));
            assert_has(
                sidecar.get("/metrics").1,
                &[&format!("\nauthprobe_target_kubeconfig_differs {differs}")],
            );
        }
        sidecar.process.wait_for_log("another kubeconfig than the sidecar");
        never_asked_for_a_restart(&sidecar);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_scheduler_is_asked_only_about_this_kubeconfig_and_no_freeze_stalls_the_rounds() {
    in_lab(|lab| {
        // Each of these would say 403, though it cannot schedule.
        lab.config().write("other.conf");
        expired(lab).write(FILE);
        let sidecar = lab.sidecar(&["--cooldown=0"]);
        for flags in ["", "--authorization-kubeconfig=other.conf"] {
            sidecar.wait_status("/target/pid", lab.start_scheduler_with(flags));
            sidecar.asks_for_restart(&["broken: credentials-rejected"]);
            assert_eq!(sidecar.status()["target"]["answer"], json!(null));
        }
        drop(sidecar);

        let sidecar = pod(lab, &lab.config(), &["--timeout=1s"]);
        is_well(&sidecar);
        assert_has(
            sidecar.get("/metrics").1,
            &["\nauthprobe_target_certificate_expiry_timestamp_seconds "],
        );
        for flag in ["--ask-target=never", "--context=main"] {
            let unasked = lab.sidecar(&[flag]);
            unasked.stays(200);
            assert_eq!(unasked.status()["target"]["answer"], json!(null));
        }
        lab.sidecar(&["--target-process=none", "--ask-target", SCHEDULER_HEALTH])
            .wait_status("/target/answer", "ok");

        for frozen in ["kube-scheduler", "kube-apiserver"] {
            lab.running[frozen].signal(Signal::STOP);
            sidecar.wait_status("/target/answer", ());
            sidecar.stays(200);
            assert_eq!(sidecar.get("/livez").0, 200);
            lab.running[frozen].signal(Signal::CONT);
            is_well(&sidecar);
        }
    });
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_sidecar_that_restarts_after_a_swap_of_the_serving_ca_waits_for_the_connection_to_end() {
        in_lab(swapped_serving_ca);
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_scheduler_that_lost_its_connection_is_restarted_though_the_kept_one_lives() {
        in_lab(rotation_behind_a_mount);
    }
}
