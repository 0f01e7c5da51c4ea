//! Servers that are not quite an apiserver at work, and what their answers prove.

use serde_json::{Value, json};

use crate::{
    Scene,
    support::{
        assert_has,
        pki::{SCHEDULER, Template},
        standin::{Fault, Stage},
    },
};

fn check_rights(scene: &Scene) -> Value {
    scene.run(&["check", "--output=json", "--require=get pods,list nodes"]).json()
}

#[test]
fn a_front_end_that_closes_after_each_answer_changes_no_result() {
    let scene = Scene::new();
    scene.api.state().closes_after_each_answer = true;
    assert_eq!(check_rights(&scene)["user"], SCHEDULER);
    assert_eq!(scene.api.state().full_handshakes, 4);
    scene.api.state().allowed = false;
    assert_eq!(check_rights(&scene)["result"], "forbidden");
    scene.set(&scene.api.config().only(json!({"token": "wrong"})));
    assert_eq!(check_rights(&scene)["result"], "credentials-rejected");
}

#[test]
fn another_servers_answers_prove_no_identity() {
    let scene = Scene::new();
    let page = "<!doctype html><title>Sign in</title><body>";
    for (status, body, words) in [
        (200, page, "answered 200 with a web page, \"Sign in\""),
        (403, page, "answered 403 with a web page"),
        (200, "ok", "answered 200 with ok"),
        (200, "", "answered 200 with nothing"),
        (200, r#"{"status": "up"}"#, "answered 200 with {"),
    ] {
        scene.api.state().hook = Some(Box::new(move |_| Some((status, body.into()))));
        let ended = scene.run(&["check"]);
        assert_has(
            ended,
            &["exit Some(3)", "this is no apiserver", words, "correct the server's URL"],
        );
    }
}

#[test]
fn a_web_page_in_the_apiservers_place_is_noticed_in_the_next_round() {
    let scene = Scene::new();
    let (sidecar, _target) = scene.pod(&[]);
    sidecar.wait_ready();
    let before = {
        let mut state = scene.api.state();
        state.hook = Some(Box::new(|_| Some((200, "<html>".into()))));
        state.requests.len()
    };
    sidecar.only_explains(&["this is no apiserver"]);
    let requests = scene.api.state().requests.clone();
    let paths = requests.iter().skip(before).map(|request| &request.path);
    let rounds = paths.take_while(|path| *path != "/api").filter(|path| *path == "/readyz");
    assert!(rounds.count() <= 1);
}

#[test]
fn the_anonymous_user_passes_only_with_every_required_right() {
    let scene = Scene::new();
    scene.set(&scene.api.config().only(json!({})));
    assert_eq!(check_rights(&scene)["result"], "anonymous");
    let grant = |status: u16, verbs: &'static [&str]| {
        scene.api.state().hook = Some(Box::new(move |request| {
            let review: Value = serde_json::from_slice(&request.body).ok()?;
            let spec = review.get("spec").filter(|spec| spec["user"] == "system:anonymous")?;
            let allowed = verbs.contains(&spec["resourceAttributes"]["verb"].as_str()?);
            Some((status, json!({"status": {"allowed": allowed}}).to_string()))
        }));
    };
    grant(201, &["get"]);
    assert_eq!(check_rights(&scene)["result"], "anonymous");
    grant(429, &[]);
    assert_eq!(check_rights(&scene)["result"], "not-ready");
    grant(201, &["get", "list"]);
    let report = check_rights(&scene);
    assert_eq!((&report["result"], &report["user"]), (&json!("ok"), &json!("system:anonymous")));
    assert_eq!(
        scene.check()["result"],
        "anonymous",
        "with no right required, nothing shows that it works"
    );
}

#[test]
fn a_401_to_a_token_counts_only_from_an_apiserver_that_is_ready() {
    let scene = Scene::new();
    let expired = || scene.api.config_for(Template::client(SCHEDULER).expired());
    let token = json!({"token": "wrong", "as": "jo"});
    for (anonymous_readyz, with_token) in [
        (200, "credentials-rejected"),
        (401, "credentials-rejected"),
        (403, "not-ready"),
        (500, "not-ready"),
    ] {
        // Only a request without credentials reaches the hook.
        scene.api.state().hook = Some(Box::new(move |request| {
            let impersonates = request.headers.contains_key("impersonate-user");
            Some((if impersonates { 403 } else { anonymous_readyz }, String::new()))
        }));
        for (config, expected) in [
            (scene.api.config().only(token.clone()), with_token),
            (expired().user(token.clone()), with_token),
            (expired(), "credentials-rejected"),
        ] {
            scene.set(&config);
            let report = scene.check();
            assert_eq!(report["result"], expected, "{anonymous_readyz}: {}", report["detail"]);
        }
    }
}

#[test]
fn a_front_end_that_demands_a_certificate_does_not_excuse_a_refused_token() {
    let scene = Scene::new();
    scene.api.state().strict_handshake = true;
    scene.api.state().fault = Some((Stage::Request("/readyz"), Fault::Status(401)));
    scene.set(&scene.api.config().user(json!({"token": "wrong"})));
    assert_eq!(scene.check()["result"], "credentials-rejected");
}
