//! Files that are too large, too deep, or no files. The benchmark measures how long a refusal takes.

use std::{fs, os::unix::fs::symlink};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::json;

use crate::{
    PROGRAM, Scene,
    support::{
        assert_has, hostile,
        process::{Ended, finish, isolated},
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
