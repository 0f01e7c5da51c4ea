//! The real sidecar beside a stand-in apiserver and a pretend scheduler. It ends by itself.
#![allow(clippy::indexing_slicing, clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

use support::{
    pki::{Pair, SCHEDULER, Template},
    process::{Running, Sidecar, isolated},
    standin::StandIn,
};

fn main() -> ExitCode {
    // The demo starts itself a second time, with flags, to be the sidecar.
    if std::env::args_os().len() > 1 {
        return kube_authprobe::run(std::env::args_os());
    }
    let apiserver = StandIn::start();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("scheduler.conf");
    let name = format!("demo-scheduler-{}", std::process::id());
    apiserver.config_for(Template::client(SCHEDULER).dates(-60, 5)).write(&file);
    let sidecar = Sidecar::start(
        isolated(std::env::current_exe().unwrap())
            .args(["--interval=250ms", "--cooldown=15m", "--target-process", &name, "--kubeconfig"])
            .arg(&file),
    );
    sidecar.wait_status("/held/result", "ok");
    let start_scheduler = || {
        let scheduler = Running::named(&name);
        sidecar.wait_status("/target/pid", scheduler.child.id());
        scheduler
    };
    let show = |step: &str| {
        let meaning = match sidecar.get("/healthz").0 {
            200 => "200, so kubelet leaves the scheduler alone",
            _ => "503, so kubelet restarts the scheduler",
        };
        let status = sidecar.status();
        println!("\n{step}\n   /healthz  {meaning}");
        for field in ["summary", "cure"] {
            status[field].as_str().inspect(|text| println!("   {field:9} {text}"));
        }
    };

    let scheduler = start_scheduler();
    sidecar.wait_ready();
    show("1. A scheduler runs, with a client certificate that has a few seconds left.");

    sidecar.asks_for_restart(&["expired"]);
    show("2. The certificate has expired. The scheduler's own /livez would still say 200.");

    drop(scheduler);
    let scheduler = start_scheduler();
    sidecar.only_explains(&["expired"]);
    show(
        "3. The restart did not help, as the file has expired too. The cooldown prevents another.",
    );

    apiserver.config().write(&file);
    sidecar.asks_for_restart(&["curable"]);
    show("4. The file is renewed. A restart is now a cure, and does not wait for the cooldown.");

    drop(scheduler);
    let _scheduler = start_scheduler();
    sidecar.wait_ready();
    show("5. kubelet has restarted the scheduler, which loaded the new file.");

    apiserver.state().starting = true;
    sidecar.only_explains(&["not-ready"]);
    show("6. The apiserver is restarting. That is no reason to restart its clients.");

    apiserver.state().starting = false;
    apiserver.config().ca(&Pair::new_ca("another-ca").cert).write(&file);
    sidecar.wait_status("/held/result", "ok");
    sidecar.only_explains(&["server-untrusted"]);
    show("7. The file is given a wrong CA. The scheduler works, and a restart would break it.");

    apiserver.config().write(&file);
    sidecar.wait_ready();
    show("8. The file is put right.");
    ExitCode::SUCCESS
}
