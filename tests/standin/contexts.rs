//! `check --all-contexts` and `check --expires-within`.

use std::net::TcpListener;

use serde_json::json;

use crate::{
    Scene,
    support::{
        assert_has,
        config::{Config, credential, jwt},
        pki::{DAY, SCHEDULER, Template},
        process::Running,
        standin::StandIn,
        wait_until,
    },
};

/// One kubeconfig, with a context for each of these.
fn merged(parts: impl IntoIterator<Item = (impl AsRef<str>, Config)>) -> Config {
    let mut all = Config(json!({"contexts": [], "clusters": [], "users": []}));
    for (name, Config(part)) in parts {
        let name = name.as_ref();
        all = all
            .add("contexts", json!({"name": name, "context": {"cluster": name, "user": name}}))
            .add("clusters", json!({"name": name, "cluster": part["clusters"][0]["cluster"]}))
            .add("users", json!({"name": name, "user": part["users"][0]["user"]}));
    }
    all
}

fn put(scene: &Scene, config: &Config) {
    scene.put("config", config.0.to_string());
}

#[test]
fn each_context_gets_what_check_gives_it_and_the_lowest_failing_code_wins() {
    let scene = Scene::new();
    let parts = [
        ("a-good", scene.api.config(), 0),
        ("b-missing", scene.api.config().only(json!({"tokenFile": "absent"})), 4),
        ("c-dead", scene.api.config().server("https://127.0.0.1:1"), 3),
        (
            "d-expired\x1b[2J",
            scene.api.config_for(Template::client(SCHEDULER).dates(-DAY, -3600)),
            1,
        ),
    ];
    let all = |format| scene.run(&["check", "--all-contexts", "--timeout=30s", "--output", format]);
    for count in 1..=parts.len() {
        put(&scene, &merged(parts[..count].iter().map(|part| (part.0, part.1.clone()))));
        assert_eq!(all("json").code, Some(parts[count - 1].2));
    }
    let report = all("json").json();
    for (index, (name, ..)) in parts.iter().enumerate() {
        let mut alone = scene.run(&["check", "--output=json", "--context", name]).json();
        alone["context"] = json!(name);
        // The server's clock is read in whole seconds.
        alone["clock_skew_seconds"] = report["contexts"][index]["clock_skew_seconds"].clone();
        assert_eq!(report["contexts"][index], alone);
    }
    let text = all("text");
    assert_has(
        &text,
        &["a-good              ok                    365d", "cure: ", "1 of 4 passed"],
    );
    assert!(text.stdout.lines().all(|line| line.len() <= 80), "{text}");
    assert!(!text.to_string().contains('\x1b'), "{text}");
}

#[test]
fn a_file_without_contexts_and_flags_that_choose_one_are_refused() {
    let scene = Scene::new();
    for flag in ["--context=main", "--server=https://127.0.0.1:1", "--wait=1s"] {
        assert_has(scene.run(&["check", "--all-contexts", flag]), &["exit Some(2)"]);
    }
    scene.set(&scene.api.config().top(json!({"contexts": null})));
    assert_has(scene.run(&["check", "--all-contexts"]), &["exit Some(1)", "defines no context"]);
    let ended = scene.run(&["check", "--all-contexts", "--kubeconfig=absent", "--output=json"]);
    assert_eq!((ended.code, &ended.json()["result"]), (Some(4), &json!("unreadable")));
}

#[test]
fn silent_servers_are_waited_for_side_by_side_with_or_without_plugins() {
    let scene = Scene::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let plain = scene.api.config().server(&format!("https://{}", silent.local_addr().unwrap()));
    let plugin = plain.clone().plugin(&format!("echo '{}'", credential(json!({"token": "a"}))));
    put(&scene, &merged((0..20).map(|it| (it.to_string(), [&plain, &plugin][it % 2].clone()))));
    let mut check =
        Running::start(&mut scene.program(&["check", "--all-contexts", "--timeout=1h"]));
    let mut waiting = Vec::new();
    wait_until("all have connected", || {
        waiting.extend(silent.accept());
        waiting.len() == 20
    });
    drop((waiting, silent));
    assert_eq!(check.exit_code(), Some(3));
}

#[test]
fn plugins_run_once_each_and_one_at_a_time() {
    let scene = Scene::new();
    let token = credential(json!({"token": scene.api.state().token}));
    let script = format!("echo start >> runs; sleep 0.1; echo end >> runs; echo '{token}'");
    put(&scene, &merged((0..5).map(|it| (it.to_string(), scene.api.config().plugin(&script)))));
    assert_has(scene.run(&["check", "--all-contexts", "--timeout=30s"]), &["5 of 5 passed"]);
    assert_eq!(scene.read("runs"), "start\nend\n".repeat(5));
}

#[test]
fn whatever_expires_within_the_time_fails_the_check_unless_the_client_renews_it() {
    let soon = |template: Template| template.dates(-DAY, 10 * DAY + 3600);
    let check = |scene: &Scene, config: Config, expected: Option<&str>| {
        scene.set(&config);
        assert_has(scene.run(&["check", "--expires-within=10d"]), &["exit Some(0)"]);
        let [text, json, all] = ["--output=text", "--output=json", "--all-contexts"]
            .map(|flag| scene.run(&["check", "--expires-within=11d", flag]));
        assert_eq!(
            [text.code, json.code, all.code],
            [Some(expected.is_some().into()); 3],
            "{text}"
        );
        assert_eq!(json.json()["expiring"].is_string(), expected.is_some());
        for ended in [text, json, all] {
            assert_has(ended, expected.as_slice());
        }
    };
    let scene = Scene::new();
    let config = scene.api.config_for(soon(Template::client(SCHEDULER)));
    check(&scene, config, Some("the client certificate expires in 10 days"));

    let expiry = time::OffsetDateTime::now_utc().unix_timestamp() + 10 * DAY + 3600;
    let token = jwt(json!({"exp": expiry}));
    scene.api.state().token.clone_from(&token);
    scene.put("token", &token);
    check(&scene, scene.api.config().only(json!({"token": token})), Some("the token expires"));
    check(&scene, scene.api.config().only(json!({"tokenFile": "token"})), None);
    let plugin = format!("echo '{}'", credential(json!({"token": token})));
    check(&scene, scene.api.config().plugin(&plugin), None);

    // A CA that vouches for nothing here may expire.
    let bundle = scene.api.ca.cert.clone() + &soon(Template::ca("old")).self_signed().cert;
    check(&scene, scene.api.config().ca(&bundle), None);
    scene.api.state().serving = soon(Template::local_server()).signed_by(&scene.api.ca);
    check(&scene, scene.api.config(), Some("the server's certificate expires"));

    let ca = soon(Template::ca("kubernetes")).self_signed();
    let scene = Scene { api: StandIn::with_ca("127.0.0.1:0", ca), ..scene };
    check(&scene, scene.api.config(), Some("the CA expires"));
}
