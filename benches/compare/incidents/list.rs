//! The incidents, and the right decision in each.

use std::{fs, os::unix::fs::PermissionsExt, thread::sleep};

use serde_json::json;

use super::stage::Stage;
use crate::{
    lab::Lab,
    pod::{self, HOST_FILE, MOUNTED},
    support::{
        config::{Config, replace},
        pki::{Pair, SCHEDULER, Template},
        process::Signal,
        secs,
    },
};

/// What is true of the scheduler after an incident. Each run checks it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Truth {
    RestartCures,
    AboutToFail,
    Works,
    RestartIsUseless,
}

impl Truth {
    pub(super) fn needs_restart(self) -> bool {
        matches!(self, Self::RestartCures | Self::AboutToFail)
    }
}

pub(super) type Incident = (&'static str, fn(&mut Stage<'_>));

pub(super) const GROUPS: [(&str, Truth, &[Incident]); 4] = [
    ("A restart cures it", Truth::RestartCures, RESTART_CURES),
    ("It is about to fail", Truth::AboutToFail, ABOUT_TO_FAIL),
    ("It works", Truth::Works, WORKS),
    ("A restart is useless", Truth::RestartIsUseless, RESTART_IS_USELESS),
];

const RESTART_CURES: &[Incident] = &[
    ("Wrong CA; file fixed", |it| it.start_badly_and_fix(wrong_ca)),
    ("The same, late sidecar", |it| it.start_sidecar_after_fix(wrong_ca)),
    ("Wrong address; file fixed", |it| it.start_badly_and_fix(wrong_address)),
    ("The same, late sidecar", |it| it.start_sidecar_after_fix(wrong_address)),
    ("Wrong user; file fixed", |it| it.start_badly_and_fix(wrong_user)),
    ("The same, late sidecar", |it| it.start_sidecar_after_fix(wrong_user)),
    ("No credentials; file fixed", |it| it.start_badly_and_fix(|lab| lab.config().only(json!({})))),
    ("Certificate expires; file renewed", |it| it.expire_and_renew()),
    ("Started expired; file renewed, late sidecar", |it| it.start_sidecar_after_fix(expired)),
    ("Client CA rotated; file reissued", |it| {
        it.start_well();
        it.swap_client_ca().write(HOST_FILE);
    }),
    ("The same, after a useless restart", |it| {
        let reissued = it.restart_in_vain();
        // The file is fixed well after that restart, and so within the cooldown.
        sleep(secs(3));
        reissued.write(HOST_FILE);
    }),
    ("Serving CA rotated, apiserver restarted; file updated", |it| {
        it.start_well();
        let updated = it.swap_serving_ca();
        it.lab.start_apiserver(&[]);
        updated.write(HOST_FILE);
    }),
    ("Serving CA rotated under `--goaway-chance`; file replaced by rename", |it| {
        it.lab.start_apiserver(&["--goaway-chance=0.02"]);
        it.start_well();
        replace(HOST_FILE, it.swap_serving_ca().yaml());
        // The scheduler works until one of its requests draws a GOAWAY.
        while it.binds_a_pod() {}
        // The sidecar's wait of two minutes on a detached mount does not scale.
        it.window = 140;
        it.afterwards = |lab| lab.start_apiserver(&[]);
    }),
    ("Scheduler frozen", |it| {
        it.start_well();
        it.scheduler().signal(Signal::STOP);
        // The sidecar's 15 s time-out on `--target-health` does not scale.
        it.window = 60;
    }),
];

const ABOUT_TO_FAIL: &[Incident] =
    &[("Short certificates, renewed in time; the second life", |it| {
        let ending =
            |lab: &Lab, left| lab.config_for(Template::client(SCHEDULER).dates(-3600, left));
        it.start(ending(it.lab, 200));
        ending(it.lab, 240).write(HOST_FILE);
        it.linger();
        it.start_scheduler();
        it.linger();
        it.write_good_file();
    })];

const WORKS: &[Incident] = &[
    ("Apiserver down", |it| {
        it.start_well();
        it.lab.stop("kube-apiserver");
        it.afterwards = |lab| lab.start_apiserver(&[]);
    }),
    ("Started while it is down", |it| {
        it.lab.stop("kube-apiserver");
        it.start(it.lab.config());
        it.afterwards = |lab| lab.start_apiserver(&[]);
    }),
    ("etcd frozen", |it| {
        it.start_well();
        it.lab.running["etcd"].signal(Signal::STOP);
        it.afterwards = |lab| lab.running["etcd"].signal(Signal::CONT);
    }),
    ("File renewed with a year left; `--config` has a typo", |it| {
        let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration", "clientConnection": {"kubeconfig": MOUNTED}});
        fs::write("config.json", config.to_string()).unwrap();
        it.scheduler_flags = "--config=config.json";
        it.start_well();
        fs::write("config.json", config.to_string().replace("kind", "knid")).unwrap();
        it.write_good_file();
    }),
    ("`chmod 600`; late sidecar, with `renewed`", |it| {
        it.sidecar_flags.push("--restart-on=broken,renewed");
        it.start_well();
        fs::set_permissions(HOST_FILE, PermissionsExt::from_mode(0o600)).unwrap();
        it.start_sidecar();
    }),
    ("File truncated", |it| {
        it.start_well();
        fs::write(HOST_FILE, "clusters: [").unwrap();
    }),
    ("File given a wrong CA", |it| {
        it.start_well();
        wrong_ca(it.lab).write(HOST_FILE);
    }),
    ("The same, late sidecar; file fixed", |it| {
        it.start_well();
        wrong_ca(it.lab).write(HOST_FILE);
        it.start_sidecar();
        it.linger();
        it.write_good_file();
    }),
    ("Bad folder swapped in, late sidecar", |it| {
        // This file is older than the scheduler, so its times do not give it away.
        fs::create_dir("bad").unwrap();
        expired(it.lab).write("bad/scheduler.conf");
        it.start_well();
        fs::rename("host", "old").and_then(|()| fs::rename("bad", "host")).unwrap();
        it.start_sidecar();
        it.afterwards = |_| fs::remove_dir_all("old").unwrap();
    }),
    ("Serving CA swapped; old connection lives", |it| {
        it.start_well();
        it.swap_serving_ca();
    }),
    ("The same, late sidecar", |it| {
        it.start_well();
        it.swap_serving_ca();
        it.start_sidecar();
    }),
    ("Wrapper writes the file at start, with `renewed`", |it| {
        it.sidecar_flags.push("--restart-on=broken,renewed");
        it.lab.config().write("fetched.conf");
        it.wrapper = format!("sleep 2 && cat fetched.conf > {MOUNTED}");
        it.start_well();
    }),
    ("File fixed, restarted by hand at once", |it| {
        it.start_badly_and_fix(expired);
        it.start_scheduler();
    }),
    ("`--target-health` has a wrong port", |it| {
        it.target_health = "https://127.0.0.1:10258/livez";
        it.start_well();
    }),
    ("`--config` names another kubeconfig; the sidecar's is refused", |it| {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": it.lab.dir.join("other.conf")},
        });
        fs::write("config.json", config.to_string()).unwrap();
        it.lab.config().write("other.conf");
        it.scheduler_flags = "--config=config.json";
        it.start(expired(it.lab));
        pod::sidecar_port().wait_status("/target/kubeconfig_differs", true);
    }),
    ("Sidecar stays down, as with a lost binary", |it| {
        it.start_well();
        it.sidecars.clear();
    }),
];

const RESTART_IS_USELESS: &[Incident] =
    &[("Scheduler and file broken; restarted once already", |it| drop(it.restart_in_vain()))];

fn wrong_ca(lab: &Lab) -> Config {
    lab.config().ca(&Pair::new_ca("other").cert)
}

fn wrong_address(lab: &Lab) -> Config {
    lab.config().server("https://127.0.0.1:1")
}

fn wrong_user(lab: &Lab) -> Config {
    lab.config_for(Template::client("nobody"))
}

fn expired(lab: &Lab) -> Config {
    lab.config_for(Template::client(SCHEDULER).expired())
}
