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
    ("Wrong CA; file fixed", |stage| stage.start_badly_and_fix(wrong_ca)),
    ("The same, late sidecar", |stage| stage.start_sidecar_after_fix(wrong_ca)),
    ("Wrong address; file fixed", |stage| stage.start_badly_and_fix(wrong_address)),
    ("The same, late sidecar", |stage| stage.start_sidecar_after_fix(wrong_address)),
    ("Wrong user; file fixed", |stage| stage.start_badly_and_fix(wrong_user)),
    ("The same, late sidecar", |stage| stage.start_sidecar_after_fix(wrong_user)),
    ("No credentials; file fixed", |stage| {
        stage.start_badly_and_fix(|lab| lab.config().only(json!({})))
    }),
    ("Certificate expires; file renewed", |stage| stage.expire_and_renew()),
    ("Started expired; file renewed, late sidecar", |stage| stage.start_sidecar_after_fix(expired)),
    ("Client CA rotated; file reissued", |stage| {
        stage.start_well();
        stage.swap_client_ca().write(HOST_FILE);
    }),
    ("The same, after a useless restart", |stage| {
        let reissued = stage.restart_in_vain();
        // The file is fixed well after that restart, and so within the cooldown.
        sleep(secs(3));
        reissued.write(HOST_FILE);
    }),
    ("Serving CA rotated, apiserver restarted; file updated", |stage| {
        stage.start_well();
        let updated = stage.swap_serving_ca();
        stage.lab.start_apiserver(&[]);
        updated.write(HOST_FILE);
    }),
    ("Serving CA rotated under `--goaway-chance`; file replaced by rename", |stage| {
        stage.lab.start_apiserver(&["--goaway-chance=0.02"]);
        stage.start_well();
        replace(HOST_FILE, stage.swap_serving_ca().yaml());
        // The scheduler works until one of its requests draws a GOAWAY.
        while !stage.scheduler_has_ended() && stage.binds_a_pod() {}
        // The sidecar waits two minutes before it acts on a detached mount. It also needs the
        // scheduler to confirm the failure, which takes until one of its reviews draws a GOAWAY.
        stage.window = 140;
        stage.afterwards = |lab| lab.start_apiserver(&[]);
    }),
    ("Scheduler frozen", |stage| {
        stage.start_well();
        stage.freeze_scheduler();
        // The sidecar waits 15 s for each of three replies from `--target-health`.
        stage.window = 60;
    }),
];

const ABOUT_TO_FAIL: &[Incident] =
    &[("Short certificates, renewed in time; the second life", |stage| {
        let ending =
            |lab: &Lab, left| lab.config_for(Template::client(SCHEDULER).dates(-3600, left));
        stage.start(ending(stage.lab, 300));
        ending(stage.lab, 340).write(HOST_FILE);
        stage.linger();
        stage.start_scheduler();
        stage.linger();
        stage.write_good_file();
    })];

const WORKS: &[Incident] = &[
    ("Apiserver down", |stage| {
        stage.start_well();
        stage.lab.stop("kube-apiserver");
        stage.afterwards = |lab| lab.start_apiserver(&[]);
    }),
    ("Started while it is down", |stage| {
        stage.lab.stop("kube-apiserver");
        stage.start(stage.lab.config());
        stage.afterwards = |lab| lab.start_apiserver(&[]);
    }),
    ("etcd frozen", |stage| {
        stage.start_well();
        stage.lab.running["etcd"].signal(Signal::STOP);
        stage.afterwards = |lab| lab.running["etcd"].signal(Signal::CONT);
    }),
    ("File renewed with a year left; `--config` has a typo", |stage| {
        let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration", "clientConnection": {"kubeconfig": MOUNTED}});
        fs::write("config.json", config.to_string()).unwrap();
        stage.changes.scheduler_flag = Some("--config=config.json");
        stage.start_well();
        fs::write("config.json", config.to_string().replace("kind", "knid")).unwrap();
        stage.write_good_file();
    }),
    ("`chmod 600`; late sidecar, with `renewed`", |stage| {
        stage.changes.sidecar_flags.push("--restart-on=broken,renewed");
        stage.start_well();
        fs::set_permissions(HOST_FILE, PermissionsExt::from_mode(0o600)).unwrap();
        stage.start_sidecar();
    }),
    ("File truncated", |stage| {
        stage.start_well();
        fs::write(HOST_FILE, "clusters: [").unwrap();
    }),
    ("File given a wrong CA", |stage| {
        stage.start_well();
        wrong_ca(stage.lab).write(HOST_FILE);
    }),
    ("The same, late sidecar; file fixed", |stage| {
        stage.start_well();
        wrong_ca(stage.lab).write(HOST_FILE);
        stage.start_sidecar();
        stage.linger();
        stage.write_good_file();
    }),
    ("Bad folder swapped in, late sidecar", |stage| {
        // This file is older than the scheduler, so its times do not give it away.
        fs::create_dir("bad").unwrap();
        expired(stage.lab).write("bad/scheduler.conf");
        stage.start_well();
        fs::rename("host", "old").and_then(|()| fs::rename("bad", "host")).unwrap();
        stage.start_sidecar();
        stage.afterwards = |_| fs::remove_dir_all("old").unwrap();
    }),
    ("Serving CA swapped; old connection lives", |stage| {
        stage.start_well();
        stage.swap_serving_ca();
    }),
    ("The same, late sidecar", |stage| {
        stage.start_well();
        stage.swap_serving_ca();
        stage.start_sidecar();
    }),
    ("Wrapper writes the file at start, with `renewed`", |stage| {
        stage.changes.sidecar_flags.push("--restart-on=broken,renewed");
        stage.lab.config().write("fetched.conf");
        stage.changes.wrapper = Some(format!("sleep 2 && cat fetched.conf > {MOUNTED}"));
        stage.start_well();
    }),
    ("File fixed, restarted by hand at once", |stage| {
        stage.start_badly_and_fix(expired);
        stage.start_scheduler();
    }),
    ("`--target-health` has a wrong port", |stage| {
        stage.changes.sidecar_flags.push("--target-health=https://127.0.0.1:10258/livez");
        stage.start_well();
    }),
    ("`--config` names another kubeconfig; the sidecar's is refused", |stage| {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": "other.conf"},
        });
        fs::write("config.json", config.to_string()).unwrap();
        stage.lab.config().write("other.conf");
        stage.changes.scheduler_flag = Some("--config=config.json");
        stage.start(expired(stage.lab));
        pod::sidecar_port().wait_status("/target/kubeconfig_differs", true);
    }),
    ("Sidecar stays down, as with a lost binary", |stage| {
        stage.start_well();
        stage.lose_sidecar();
    }),
];

const RESTART_IS_USELESS: &[Incident] =
    &[("Scheduler and file broken; restarted once already", |stage| drop(stage.restart_in_vain()))];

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
