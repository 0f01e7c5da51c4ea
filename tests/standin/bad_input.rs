//! Files that are too large, too deep, or no files. The benchmark measures how long a refusal takes.

use std::{fs, os::unix::fs::symlink};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::json;

use crate::{
    PROGRAM, Scene,
    support::{
        assert_has, hostile,
        pki::Pair,
        process::{Ended, Running, Sidecar, Signal, finish, isolated},
        wait_until,
    },
};

/// With 128 MiB for its heap and its stacks.
fn capped(scene: &Scene) -> Ended {
    let script = "ulimit -d 131072 && exec \"$0\" check --kubeconfig config --timeout 40s";
    finish(isolated("sh").current_dir(&scene.dir).args(["-c", script, PROGRAM]))
}

#[test]
fn past_a_limit_comes_a_clear_refusal_in_bounded_memory() {
    let scene = Scene::new();
    for (name, text, words) in hostile::files() {
        scene.put("config", text);
        assert_has(format!("{name}: {}", capped(&scene)), &["exit Some(4)", "config: ", words]);
    }
}

#[test]
fn a_thousand_clusters_load_in_the_same_memory() {
    let scene = Scene::new();
    scene.put("config", hostile::many_clusters(scene.api.config(), 1000));
    assert_has(capped(&scene), &["exit Some(0)"]);
}

#[test]
fn what_is_no_regular_file_blocks_nothing() {
    let scene = Scene::new();
    fs::create_dir(scene.path("folder")).unwrap();
    mknodat(CWD, scene.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    fs::File::create(scene.path("huge")).unwrap().set_len(1 << 40).unwrap();
    symlink("loop", scene.path("loop")).unwrap();
    for (path, words) in [
        ("folder", "single-file mount"),
        ("fifo", "is a pipe"),
        ("/dev/zero", "is a device"),
        ("huge", "over the limit"),
        ("loop", "symbolic links"),
    ] {
        let good = || scene.api.config();
        for (field, config) in [
            ("certificate-authority", good().ca_file(path)),
            ("client-key", good().user(json!({"client-key-data": null, "client-key": path}))),
            ("tokenFile", good().only(json!({"tokenFile": path}))),
        ] {
            scene.set(&config);
            assert_has(scene.run(&["check"]), &["exit Some(4)", "config: ", field, path, words]);
        }
        assert_has(
            scene.run(&["check", "--timeout=200ms", "--kubeconfig", path]),
            &["exit Some(4)", words],
        );
        let sidecar = scene.sidecar(&["--kubeconfig", path]);
        sidecar.only_explains(&["unreadable", path, words]);
        sidecar.process.wait_for_log(words);
    }
}

#[test]
fn an_error_names_the_file_the_field_and_the_cause() {
    let scene = Scene::new();
    let good = || scene.api.config();
    for (config, expected) in [
        (
            good().cluster(json!({"server": 6443})),
            "config: clusters[0].cluster.server: expected a string, found a number",
        ),
        (
            good().user(json!({"client-key-data": "a b"})),
            "config: users[0].user.client-key-data: not base64",
        ),
        (
            good().server("https://host:port"),
            "config: cluster \"kubernetes\": server: the URL's port",
        ),
        (
            good().ca("junk"),
            "config: cluster \"kubernetes\": certificate-authority-data: no PEM certificate",
        ),
        (
            good().top(json!({"current-context": "x"})),
            "config: there is no context \"x\"; it defines main",
        ),
    ] {
        scene.set(&config);
        assert_has(scene.run(&["check"]), &["exit Some(1)", expected]);
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_a_plain_cause_and_a_safe_cure() {
    let scene = Scene::new();
    fs::create_dir(scene.path("full")).unwrap();
    scene.put("full/ca.key", "");
    symlink("loop", scene.path("loop")).unwrap();
    // Not even root may read this file, as it can only be written.
    let write_only = "/proc/sys/vm/drop_caches";
    for (path, words) in [
        ("scheduler-token", "scheduler-token: no such file"),
        ("full", "full: is a directory, not a file"),
        ("config/token", "config/token: a part of its path is a file"),
        ("loop", "loop: its symbolic links form a loop"),
        (write_only, "drop_caches: permission denied"),
        (&"a".repeat(300), "file name too long"),
    ] {
        scene.set(&scene.api.config().only(json!({"tokenFile": path})));
        for ended in [scene.run(&["check"]), scene.run(&["check", "--kubeconfig", path])] {
            assert_has(&ended, &["exit Some(4)", words]);
            assert!(
                !ended.stdout.contains("os error") && !ended.stdout.contains("rmdir"),
                "{ended}"
            );
        }
    }
}

#[test]
fn a_check_that_waits_for_a_pipe_obeys_sigterm() {
    let scene = Scene::new();
    mknodat(CWD, scene.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let mut check =
        Running::start(&mut scene.program(&["check", "--kubeconfig=fifo", "--timeout=1h"]));
    // Opening a pipe for writing returns once its reader has opened it.
    let _writer = fs::File::options().write(true).open(scene.path("fifo")).unwrap();
    check.signal(Signal::TERM);
    assert_eq!(check.exit_code(), Some(143));
}

#[test]
fn corrected_system_roots_are_a_new_disk_that_only_a_restart_loads() {
    for (variable, value) in [("SSL_CERT_FILE", "roots/ca.pem"), ("SSL_CERT_DIR", "roots")] {
        let scene = Scene::new();
        fs::create_dir(scene.path("roots")).unwrap();
        scene.put("roots/ca.pem", Pair::new_ca("other").cert);
        scene.set(&scene.api.config().cluster(json!({"certificate-authority-data": null})));
        let sidecar = Sidecar::start(scene.sidecar_command(&[]).env(variable, value));
        wait_until("a round has ended", || sidecar.status()["rounds"] != 0);
        let target = scene.start_target(&sidecar);
        sidecar.asks_for_restart(&["server-untrusted"]);

        fs::write(scene.path("roots/ca.pem"), &scene.api.ca.cert).unwrap();
        sidecar.wait_status("/disk/result", "ok");
        sidecar.wait_status("/held/result", "server-untrusted");
        drop(target);
        let _successor = scene.start_target(&sidecar);
        sidecar.wait_ready();
        sidecar.stays(200);
    }
}
