//! What a failure says, and whether its cure can help. `tests/cluster/cures.rs` runs the commands.

use rcgen::{DistinguishedName, DnType, DnValue};
use serde_json::{Value, json};

use crate::{
    Scene,
    support::{
        assert_has,
        config::{Config, credential, jwt},
        pki::{Pair, SCHEDULER, Template},
        proxy::Proxy,
        standin::{Fault, Stage},
    },
};

const DOWN: &str = "https://127.0.0.1:1";

fn report(scene: &Scene, config: &Config) -> Value {
    scene.set(config);
    scene.check()
}

#[test]
fn what_the_files_show_is_said_whatever_the_apiserver_does() {
    let scene = Scene::new();
    let client = |template| scene.api.config_for(template);
    let nameless = Template::client("").with(|it| {
        it.distinguished_name = DistinguishedName::new();
        it.distinguished_name.push(DnType::OrganizationName, "schedulers");
    });
    let lapsed = Template::ca("kubernetes").expired().self_signed_with(&scene.api.ca.key);
    for (config, fault, cure) in [
        (client(Template::client(SCHEDULER).expired()), "expired at", "kubeadm certs renew"),
        (client(Template::client("jo").expired()), "expired at", "issue a new client certificate"),
        (
            client(Template::client("system:node:a").expired()),
            "expired at",
            "on its node: kube-authprobe renew",
        ),
        (client(Template::client(SCHEDULER).future()), "not yet valid", "check the clocks"),
        (client(Template::local_server()), "not meant for clients", "clientAuth"),
        (client(nameless), "no common name", "as its common name"),
        (scene.api.config().ca(&lapsed.cert), "but it expired at", "renew --extend-ca"),
        (
            scene.api.config().only(json!({"token": jwt(json!({"exp": 1}))})),
            "the token expired at 1970-01-01T00:00:01Z",
            "a token that this apiserver accepts",
        ),
    ] {
        let down = report(&scene, &config.clone().server(DOWN));
        assert_eq!(down["result"], "unreachable");
        assert_has(&down["detail"], &["connection refused", fault]);
        assert_has(&down["cure"], &["check that the apiserver runs", cure]);
        assert_has(report(&scene, &config)["file_faults"][0].to_string(), &[fault, cure]);
    }
    assert_eq!(report(&scene, &scene.api.config().server(DOWN))["file_faults"], json!([]));
}

#[test]
fn on_the_day_that_everything_expires_the_cure_renews_everything() {
    let scene = Scene::new();
    scene.api.state().serving = Template::local_server().expired().signed_by(&scene.api.ca);
    assert_has(&scene.check()["cure"], &["kubeadm certs renew apiserver"]);
    scene.set(&scene.api.config_for(Template::client(SCHEDULER).expired()));
    assert_has(
        scene.run(&["check"]),
        &["exit Some(3)", "FAIL  server certificate", "FAIL  client certificate", "renew all)"],
    );
}

#[test]
fn a_fault_that_a_token_hides_is_a_note() {
    let scene = Scene::new();
    let expired = scene.api.config_for(Template::client(SCHEDULER).expired());
    scene.set(&expired.user(json!({"token": "good-token"})));
    assert_has(scene.run(&["check"]), &["exit Some(0)", "note:   it works, but", "expired at"]);
}

#[test]
fn a_pods_own_token_needs_a_new_pod() {
    let scene = Scene::new();
    let cure = |claims| {
        report(&scene, &scene.api.config().only(json!({"token": jwt(claims)})))["cure"].clone()
    };
    assert_has(cure(json!({"kubernetes.io": {"pod": {"name": "a"}}})), &["delete the pod"]);
    assert_has(cure(json!({"kubernetes.io": {"namespace": "a"}})), &["give the client a token"]);
}

#[test]
fn a_tokens_expiry_comes_from_its_claims_or_from_its_plugin() {
    let scene = Scene::new();
    let token = jwt(json!({"exp": 4_102_444_800_u64}));
    let printing = |token: &str| {
        let status = json!({"token": token, "expirationTimestamp": "2200-01-01T02:00:00+02:00"});
        scene.api.config().plugin(&format!("echo '{}'", credential(status)))
    };
    let only = |token: &str| scene.api.config().only(json!({"token": token}));
    for (config, expected) in [
        (scene.api.config(), None),
        (only("good-token"), None),
        (only("a.b.c"), None),
        (only(&jwt(json!({"exp": "soon"}))), None),
        (only(&jwt(json!({"exp": 1e300}))), Some("9999-12-31T23:59:59Z")),
        (printing("good-token"), Some("2200-01-01T00:00:00Z")),
        (printing(&token), Some("2100-01-01T00:00:00Z")),
        (only(&token).server(DOWN), Some("2100-01-01T00:00:00Z")),
    ] {
        assert_eq!(report(&scene, &config).get("token_expiry"), Some(&json!(expected)));
    }
    assert_has(scene.run(&["check"]), &["token:  expires at 2100-01-01T00:00:00Z (", "days left)"]);
}

#[test]
fn a_ca_is_not_set_against_its_own_name() {
    let scene = Scene::new();
    let printable = || {
        Template::ca("").with(|it| {
            let name = DnValue::PrintableString("kubernetes".try_into().unwrap());
            it.distinguished_name.push(DnType::CommonName, name);
        })
    };
    let namesake = Pair::new_ca("kubernetes");
    let stranger = Template::client(SCHEDULER).signed_by(&namesake);
    for (config, words) in [
        (scene.api.config().ca(&namesake.cert), "with another key"),
        (scene.api.config().ca(&printable().self_signed().cert), "with another key"),
        (
            scene.api.config().ca(&printable().self_signed_with(&scene.api.ca.key).cert),
            "encodes it in another way",
        ),
        (scene.api.config().client(&stranger), "has another key than the server's CA"),
    ] {
        assert_has(&report(&scene, &config)["detail"], &[words]);
    }
}

#[test]
fn trouble_on_the_way_is_told_in_plain_words() {
    let scene = Scene::new();
    let says = |config: &Config, words: &str| {
        let report = report(&scene, config);
        let detail = report["detail"].as_str().unwrap();
        assert!(detail.ends_with(words) && !detail.contains("error"), "{detail}");
    };
    let through = |url: String| scene.api.config().cluster(json!({"proxy-url": url}));
    let (api, nowhere) = (scene.api.listener.address, "127.0.0.1:1".parse().unwrap());
    says(&scene.api.config().server(DOWN), "127.0.0.1:1: connection refused");
    says(&through("http://127.0.0.1:1".into()), "proxy http://127.0.0.1:1: connection refused");
    says(&through("socks5://127.0.0.1:1".into()), "it cannot be reached");
    for (scheme, proxy, words) in [
        ("http", Proxy::http(api, "a:b"), "it wants another login"),
        ("socks5", Proxy::socks5(api, "a:b"), "it wants another login"),
        ("https", Proxy::https(nowhere, &Template::local_server().self_signed()), "is not trusted"),
    ] {
        says(&through(format!("{scheme}://a:wrong@{}", proxy.listener.address)), words);
    }
    for (fault, words) in [
        ((Stage::Accept, Fault::NoTls), "it does not speak TLS"),
        ((Stage::Request("/readyz"), Fault::NoTls), "its answer is not HTTP/1.1"),
        ((Stage::Request("/readyz"), Fault::Reset), "reset the connection"),
        ((Stage::Request("/readyz"), Fault::Endless), "over the limit on its size"),
    ] {
        scene.api.state().fault = Some(fault);
        says(&scene.api.config(), words);
    }
}
