//! A planted secret reaches no output, and foreign text stays text.

use serde_json::{Value, json};

use crate::{
    Scene,
    support::{
        assert_has,
        config::{base64, credential},
        http::Listener,
        pki::{Pair, Template},
        proxy::Proxy,
        standin::{Fault, Stage},
        wait_until,
    },
};

const MARKER: &str = "PLANTEDMARKER123";

/// All that `check`, `endpoints` and a sidecar say about the file, at the most talkative level.
fn everything_said(scene: &Scene, format: &str) -> String {
    let log = ["--log-level=trace", "--log-format", format];
    let sidecar = scene.sidecar(&log);
    wait_until("the round is logged", || sidecar.process.log().contains("round ended"));
    let routes =
        ["/healthz", "/readyz?verbose", "/status", "/metrics"].map(|path| sidecar.get(path).1);
    let commands = [&["check"][..], &["endpoints", "a/b"]];
    let reports = commands
        .map(|command| scene.run(&[command, &log, &["--output", format]].concat()).to_string());
    routes.concat() + &reports.concat() + &sidecar.process.log()
}

#[test]
fn no_token_key_or_password_reaches_any_output() {
    let scene = Scene::new();
    let proxy = Proxy::http(scene.api.listener.address, &format!("user:{MARKER}"));
    let pair = Template::client("client").signed_by(&scene.api.ca);
    let key_line = pair.key.lines().nth(2).unwrap();
    let good = || scene.api.config().client(&pair).user(json!({"token": MARKER}));
    let through = |url: String| good().cluster(json!({"proxy-url": url})).yaml();
    let token = |written: String| good().yaml().replace(MARKER, &written);
    let key =
        |value: &str| good().user(json!({"client-key-data": null, "client-key": value})).yaml();
    scene.put("token", format!("{MARKER}\nsecond line"));
    let files = [
        good().yaml(),
        through(format!("http://user:{MARKER}@{}", proxy.listener.address)),
        through(format!("socks5://user:{MARKER}@127.0.0.1:1")),
        through(format!("ftp://user:{MARKER}@127.0.0.1:1")),
        through(format!("http://user:{MARKER} @[")),
        through(format!("http://user:{MARKER}/x@127.0.0.1:1")),
        good().server(&format!("https://user:{MARKER}@{}", scene.api.listener.address)).yaml(),
        good().only(json!({"username": "user", "password": MARKER})).yaml(),
        good().only(json!({"tokenFile": "token"})).yaml(),
        good().only(json!({"tokenFile": MARKER})).yaml(),
        good().only(json!({"tokenFile": format!("ab/{MARKER}+cd")})).yaml(),
        through(format!("http://localhost:1/{MARKER}@127.0.0.1:1")),
        good().only(json!(MARKER)).yaml(),
        good().user(json!({"client-key-data": format!("{MARKER}!")})).yaml(),
        good().user(json!({"client-key-data": base64(MARKER)})).yaml(),
        good().client(&Pair { key: pair.key.replace("END", "AND"), ..pair.clone() }).yaml(),
        key(&pair.key),
        key(&base64(&pair.key)),
        good().plugin(&format!("echo {MARKER} >&2; echo {MARKER}")).yaml(),
        good().plugin(&format!("echo '{}'", credential(json!({"token": MARKER})))).yaml(),
        token(format!("\"{MARKER}")),
        token(format!("[{MARKER}]")),
        token(format!("*{MARKER}")),
        token(format!("!!int {MARKER}")),
        token(format!("!{MARKER}!x y")),
        token(format!("{MARKER}: a: b")),
        token(format!("\"{MARKER}\\n\"")),
    ];
    // The server says the header back.
    scene.api.state().fault = Some((Stage::Request(""), Fault::Echo));
    for (file, format) in files.iter().zip(["text", "json"].iter().cycle()) {
        scene.put("config", file);
        let said = everything_said(&scene, format);
        for secret in [
            MARKER,
            &MARKER.to_lowercase(),
            &base64(format!("user:{MARKER}")),
            key_line,
            &base64(&pair.key)[60..100],
        ] {
            assert!(!said.contains(secret), "{file}\n{said}");
        }
    }
    assert!(
        scene
            .api
            .state()
            .requests
            .iter()
            .any(|it| it.headers.get("authorization").is_some_and(|it| it.contains(MARKER)))
    );
    assert!(!proxy.asked.lock().unwrap().is_empty());
}

#[test]
fn a_secret_in_a_wrong_flag_is_not_said_back() {
    let scene = Scene::new();
    let (url, file) =
        (format!("https://user:{MARKER}@127.0.0.1:1"), format!("users:\n- token: {MARKER}"));
    for arguments in [
        &["--target-health", &url][..],
        &[&url],
        &["check", &url],
        &["check", "--kubeconfig", &file],
    ] {
        let said = scene.run(arguments).to_string();
        assert!(said.contains("not shown") && !said.contains(MARKER), "{said}");
    }
}

#[test]
fn text_from_a_file_a_certificate_or_a_server_stays_on_its_line() {
    let scene = Scene::new();
    let forged = "x\"\x1b[2J\nforged line\r\n";
    scene.api.state().fault = Some((Stage::Request(""), Fault::Echo));
    for config in [
        scene.api.config_for(Template::client(forged)),
        scene.api.config().ca(&Pair::new_ca(forged).cert),
        scene.api.config().top(json!({"current-context": forged})),
        scene.api.config().context(json!({"cluster": forged})),
    ] {
        scene.set(&config);
        let said = everything_said(&scene, "text");
        assert_has(&said, &["forged line"]);
        assert!(!said.contains(['\x1b', '\r']) && !said.contains("\nforged"), "{said}");
        let sidecar = scene.sidecar(&["--log-format=json"]);
        sidecar.process.wait_for_log("forged line");
        assert!(
            sidecar.process.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok())
        );
    }
}

#[test]
fn the_query_of_a_health_url_reaches_no_output() {
    let (scene, closes_at_once) = (Scene::new(), Listener::new(|_| Ok(())));
    let health = format!("--target-health=http://{}/livez?token={MARKER}", closes_at_once.address);
    let (sidecar, _target) = scene.pod(&[&health, "--log-level=trace"]);
    let readiness = sidecar.wait("/readyz", 503, &["GET /livez"]);
    let said = readiness + &sidecar.get("/status").1 + &sidecar.process.log();
    assert!(!said.contains(MARKER), "{said}");
}
