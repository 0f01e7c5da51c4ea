//! The reports of `check`.

use std::{
    fs::File,
    io::{Read, Write},
    process::Stdio,
    time::Duration,
};

use rustix::pty;
use serde_json::json;

use crate::{
    Scene,
    support::{
        assert_has,
        config::jwt,
        pki::{Pair, SCHEDULER, Template},
        process::{Running, Signal, finish},
        standin::{Fault, Stage},
    },
};

/// Both forms, and the exit code, with what changes from run to run taken out.
fn snapshot(name: &str, scene: &Scene, code: i32) {
    let ask = |form| scene.run(&["check", "--require=create pods/binding", "--output", form]);
    let (text, json) = (ask("text"), ask("json"));
    assert_eq!((text.code, json.code), (Some(code), Some(code)), "{text}");
    let filters = vec![
        (r"\d{4}-\d\d-\d\dT[\d:]+Z", "[time]"),
        (r"127\.0\.0\.1:\d+", "[address]"),
        (r#"("clock_skew_seconds": )-?\d+"#, "$1[seconds]"),
    ];
    insta::with_settings!({filters => filters, omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(name, format!("{}\n{}", text.stdout, json.stdout));
    });
}

#[test]
fn success_gives_the_days_left() {
    snapshot("ok", &Scene::new(), 0);
}

#[test]
fn an_untrusted_server_shows_its_issuer_against_the_bundle() {
    let scene = Scene::new();
    scene.set(&scene.api.config().ca(&Pair::new_ca("old-ca").cert));
    snapshot("untrusted", &scene, 1);
}

#[test]
fn a_wrong_name_shows_the_right_ones() {
    let scene = Scene::new();
    scene.set(&scene.api.config().cluster(json!({"tls-server-name": "api.test"})));
    snapshot("name", &scene, 1);
}

#[test]
fn an_expired_certificate_shows_when_and_how_to_renew() {
    let scene = Scene::new();
    scene.set(&scene.api.config_for(Template::client(SCHEDULER).dates(-99_999, -9_999)));
    snapshot("expired", &scene, 1);
}

#[test]
fn a_skewed_clock_is_named() {
    let scene = Scene::new();
    scene.api.state().clock_behind = Duration::from_secs(3 * 3600 + 60);
    scene.set(&scene.api.config_for(Template::client(SCHEDULER).dates(-60, 9_999)));
    snapshot("skew", &scene, 1);
}

#[test]
fn a_missing_right_exits_1() {
    let scene = Scene::new();
    scene.api.state().allowed = false;
    snapshot("forbidden", &scene, 1);
}

#[test]
fn a_starting_apiserver_exits_3() {
    let scene = Scene::new();
    scene.api.state().starting = true;
    snapshot("starting", &scene, 3);
}

#[test]
fn an_invalid_file_exits_1_and_a_missing_one_4() {
    let scene = Scene::new();
    scene.set(&scene.api.config().user(json!({"client-key-data": null})));
    snapshot("invalid", &scene, 1);
    assert_has(
        scene.run(&["check", "--kubeconfig=absent"]),
        &["exit Some(4)", "FAIL  file", "absent: no such file"],
    );
}

#[test]
fn colour_is_for_a_terminal_only_and_no_color_turns_it_off() {
    let scene = Scene::new();
    let on_a_terminal = |no_color| {
        let master = pty::openpt(
            pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC,
        )
        .unwrap();
        pty::unlockpt(&master).unwrap();
        let path = pty::ptsname(&master, []).unwrap().into_string().unwrap();
        let terminal = File::options().write(true).open(path).unwrap();
        finish(scene.program(&["check"]).env("NO_COLOR", no_color).stdout(terminal));
        let mut shown = Vec::new();
        // Linux ends a terminal's output with an error.
        let _ = File::from(master).read_to_end(&mut shown);
        String::from_utf8(shown).unwrap()
    };
    assert_has(on_a_terminal(""), &["result: \x1b[32mok"]);
    assert_has(on_a_terminal("1"), &["result: ok"]);
    assert!(!scene.run(&["check"]).stdout.contains('\x1b'));
}

#[test]
fn a_pipe_as_the_kubeconfig_is_read_once_and_serves_every_try() {
    let scene = Scene::new();
    scene.api.state().starting = true;
    let mut check = Running::start(
        scene.program(&["check", "--kubeconfig=/dev/stdin", "--wait=1m"]).stdin(Stdio::piped()),
    );
    check.child.stdin.take().unwrap().write_all(scene.read("config").as_bytes()).unwrap();
    check.wait_for_log("not-ready");
    scene.api.state().starting = false;
    assert_eq!(check.exit_code(), Some(0));
}

#[test]
fn a_wait_that_runs_out_or_is_cut_short_does_not_pass() {
    let scene = Scene::new();
    scene.api.state().starting = true;
    let ended = scene.run(&["check", "--wait=1500ms", "--output=json"]);
    assert_eq!((ended.code, &ended.json()["result"]), (Some(3), &json!("not-ready")));
    assert_eq!(ended.stderr.matches("waiting").count(), 1);

    let mut check = Running::start(&mut scene.program(&["check", "--wait=1h"]));
    check.wait_for_log("waiting");
    check.signal(Signal::TERM);
    assert_eq!(check.exit_code(), Some(143));
}

#[test]
fn a_server_that_stalls_does_not_stretch_the_wait() {
    let scene = Scene::new();
    scene.api.state().starting = true;
    let mut check = Running::start(&mut scene.program(&["check", "--wait=5s", "--timeout=1h"]));
    check.wait_for_log("waiting");
    scene.api.state().fault = Some((Stage::Accept, Fault::Stall));
    assert_eq!(check.exit_code(), Some(3));
    assert_has(check.log(), &["result: not-ready"]);
    assert_has(scene.run(&["check", "--wait=1s", "--timeout=1h"]), &["exit Some(3)", "within 2s"]);
}

#[test]
fn a_token_outside_its_dates_is_named_by_whichever_clock_shows_it() {
    let now = time::OffsetDateTime::now_utc().unix_timestamp();
    for (claims, behind, words) in [
        (json!({"nbf": now + 900}), 0, ": the token is not yet valid"),
        (json!({"iat": now + 900}), 0, ": the token is not yet valid"),
        (json!({"nbf": now + 30}), 0, "wrong, expired or revoked"),
        (json!({"nbf": now}), 900, "by the server's clock the token is not yet valid"),
    ] {
        let scene = Scene::new();
        scene.api.state().clock_behind = Duration::from_secs(behind);
        scene.set(&scene.api.config().only(json!({"token": jwt(claims)})));
        assert_has(&scene.check()["detail"], &[words]);
    }
}

#[test]
fn a_context_without_a_name_is_listed() {
    let scene = Scene::new();
    let mut config = scene.api.config();
    config.0["contexts"][0]["name"].take();
    scene.set(&config);
    assert_has(scene.run(&["check"]), &["exit Some(1)", "it defines (no name)"]);
    assert_has(scene.run(&["check", "--all-contexts"]), &["exit Some(0)", "(no name)  ok"]);
}
