//! The real sidecar beside a stand-in apiserver and a pretend scheduler. It ends by itself.
#![allow(clippy::indexing_slicing, clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

use support::{
    pki::{DAY, Pair, SCHEDULER, Template},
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
    apiserver.config_for(Template::client(SCHEDULER).dates(-DAY, 300)).write(&file);
    let sidecar = Sidecar::start(
        isolated(std::env::current_exe().unwrap())
            .args(["--interval=250ms", "--target-process", &name, "--kubeconfig"])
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
        println!();
        print("", step);
        print("   /healthz  ", meaning);
        for field in ["summary", "cure"] {
            status[field].as_str().inspect(|text| print(&format!("   {field:10}"), text));
        }
    };

    let scheduler = start_scheduler();
    sidecar.wait_ready();
    show("1. A scheduler runs on a certificate that has five minutes left.");

    apiserver.config().write(&file);
    sidecar.asks_for_restart(&["curable"]);
    show("2. The file is renewed, and the scheduler would never read it.");

    drop(scheduler);
    let scheduler = start_scheduler();
    sidecar.wait_ready();
    apiserver.config().write(&file);
    sidecar.wait_status("/disk/differs", true);
    sidecar.stays(200);
    show("3. After its restart it has a year, so another renewal can wait.");

    apiserver.state().starting = true;
    sidecar.only_explains(&["not-ready"]);
    show("4. The apiserver restarts. That is no reason to restart its clients.");

    apiserver.state().starting = false;
    apiserver.config().ca(&Pair::new_ca("another-ca").cert).write(&file);
    sidecar.wait_status("/held/result", "ok");
    sidecar.only_explains(&["server-untrusted"]);
    show("5. The file gets a wrong CA. A restart would break a working scheduler.");

    drop(scheduler);
    let scheduler = start_scheduler();
    sidecar.asks_for_restart(&["broken"]);
    show("6. It crashes, and loads that file. Its own /livez would still say 200.");

    drop(scheduler);
    let scheduler = start_scheduler();
    sidecar.only_explains(&["server-untrusted"]);
    show("7. The restart did not help, so the cooldown prevents another.");

    apiserver.config().write(&file);
    sidecar.asks_for_restart(&["curable"]);
    show("8. The file is put right. A cure does not wait for the cooldown.");

    drop(scheduler);
    let _scheduler = start_scheduler();
    sidecar.wait_ready();
    show("9. kubelet has restarted the scheduler, which works again.");
    ExitCode::SUCCESS
}

fn print(label: &str, text: &str) {
    let indent = " ".repeat(label.len());
    let layout = textwrap::Options::new(79).initial_indent(label).subsequent_indent(&indent);
    println!("{}", textwrap::fill(text, layout));
}
