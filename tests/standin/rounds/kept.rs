//! The connection that the sidecar keeps open as a twin of its target's.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::{
    Scene,
    support::{
        http::Listener,
        pki::{Pair, SCHEDULER, Template},
        proxy::relay,
        standin::{Fault, Stage, StandIn},
        wait_until,
    },
};

fn swap_ca(api: &StandIn) {
    api.state().serving = Template::local_server().signed_by(&Pair::new_ca("other"));
}

#[test]
fn it_holds_off_a_restart_even_when_slow_but_not_once_it_has_ended() {
    let scene = Scene::new();
    let (sidecar, _target) = scene.pod(&["--timeout=1s"]);
    sidecar.wait_ready();
    swap_ca(&scene.api);
    sidecar.only_explains(&["at risk"]);
    scene.api.state().fault = Some((Stage::Request("/version"), Fault::Stall));
    sidecar.stays(200);
    scene.api.end_connections();
    sidecar.asks_for_restart(&["broken: server-untrusted"]);
}

#[test]
fn a_new_target_does_not_inherit_it() {
    let scene = Scene::new();
    let (sidecar, target) = scene.pod(&[]);
    scene.api.state().serving = Template::server(&["other.test"]).signed_by(&scene.api.ca);
    sidecar.wait_status("/held/at_risk", true);
    drop(target);
    let _target = scene.start_target(&sidecar);
    sidecar.asks_for_restart(&["broken: server-name-mismatch", "valid for other.test"]);
}

#[test]
fn one_that_has_ended_is_replaced_in_the_next_round() {
    let scene = Scene::new();
    let (sidecar, _target) = scene.pod(&[]);
    sidecar.wait_ready();
    scene.api.end_connections();
    sidecar.stays(200);
    swap_ca(&scene.api);
    sidecar.only_explains(&["at risk"]);
}

#[test]
fn it_stays_with_its_backend_when_a_balancer_moves_new_connections() {
    let scene = Scene::new();
    let second = StandIn::with_ca("127.0.0.1:0", scene.api.ca.clone());
    let backend = Arc::new(Mutex::new(scene.api.listener.address));
    let chosen = backend.clone();
    let balancer = Listener::new(move |stream| {
        let address = *chosen.lock().unwrap();
        relay(stream, address)
    });
    let (sidecar, _target) = scene.pod(&[&format!("--server=https://{}", balancer.address)]);
    sidecar.wait_ready();
    *backend.lock().unwrap() = second.listener.address;
    wait_until("rounds reach the second", || second.count("/readyz") >= 3);

    second.state().client_ca = Pair::new_ca("other");
    second.end_connections();
    sidecar.only_explains(&["at risk", "apiservers may disagree", "compare the apiservers"]);
    scene.api.end_connections();
    sidecar.asks_for_restart(&["broken: credentials-rejected"]);
}

#[test]
fn it_outlives_a_bad_key_pair_in_the_files() {
    let scene = Scene::new();
    let write = |template: Template| {
        let pair = template.signed_by(&scene.api.ca);
        scene.put("pair.pem", pair.cert + &pair.key);
    };
    write(Template::client(SCHEDULER));
    let files = json!({"client-certificate": "pair.pem", "client-key": "pair.pem"});
    scene.set(&scene.api.config().only(files));
    let (sidecar, _target) = scene.pod(&[]);
    sidecar.wait_ready();
    write(Template::client(SCHEDULER).future());
    sidecar.only_explains(&["at risk", "not yet valid", "check the clocks"]);
    scene.api.end_connections();
    sidecar.asks_for_restart(&["broken: credentials-rejected"]);
}
