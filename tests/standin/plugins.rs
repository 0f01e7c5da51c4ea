//! Exec plugins: when they run, and that nothing of them is left.

use serde_json::json;

use crate::{
    Scene,
    support::{assert_has, config::credential, process::Signal, wait_until},
};

#[test]
fn a_credential_is_kept_until_it_expires_or_is_refused() {
    let scene = Scene::new();
    let runs = || scene.read("runs").lines().count();
    scene.put("answer", credential(json!({"token": "good-token"})));
    scene.set(&scene.api.config().plugin("echo >>runs; cat answer"));
    let sidecar = scene.sidecar(&["--target-process=none"]);
    sidecar.stays(200);
    assert_eq!(runs(), 1);

    scene.put(
        "answer",
        credential(json!({"token": "next", "expirationTimestamp": "2000-01-01T00:00:00Z"})),
    );
    scene.api.state().token = "next".into();
    wait_until("it runs for each round", || runs() >= 5);
    sidecar.wait_ready();
    assert!(!sidecar.process.log().contains("asking for a restart"));
}

fn assert_nothing_is_left(scene: &Scene) {
    let stat = format!("/proc/{}/stat", scene.read("child").trim().parse::<u32>().unwrap());
    wait_until("the plugin's child has ended", || {
        std::fs::read_to_string(&stat).map_or(true, |it| it.contains(") Z "))
    });
}

const WITH_A_CHILD: &str = "sleep 600 >/dev/null & echo $! >child.new; mv child.new child";

#[test]
fn a_plugin_that_hangs_floods_or_forks_is_ended_whole() {
    let good = format!("echo '{}'", credential(json!({"token": "good-token"})));
    for (then, words) in [
        ("wait", ["exit Some(4)", "within --timeout"]),
        ("yes", ["exit Some(4)", "more than 1 MiB"]),
        ("absent-helper", ["exit Some(4)", "container lacks"]),
        (&good, ["exit Some(0)", "token-user"]),
    ] {
        let scene = Scene::new();
        scene.set(&scene.api.config().plugin(&format!("{WITH_A_CHILD}; {then}")));
        assert_has(scene.run(&["check", "--timeout=3s"]), &words);
        assert_nothing_is_left(&scene);
    }
}

#[test]
fn a_signal_ends_a_running_plugin_too() {
    let scene = Scene::new();
    scene.set(&scene.api.config().plugin(&format!("{WITH_A_CHILD}; wait")));
    let mut sidecar = crate::Sidecar::start(&mut scene.program(&["--timeout=10m"]));
    wait_until("the plugin runs", || scene.path("child").exists());
    sidecar.process.signal(Signal::TERM);
    assert_eq!(sidecar.process.exit_code(), Some(0));
    assert_nothing_is_left(&scene);
}
