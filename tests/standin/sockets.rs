//! A target of which only the listening socket is in view, as in a pod that shares no processes.

use std::io::Write;

use serde_json::json;

use crate::{
    Scene,
    support::{
        http::{Listener, Request, response},
        pki::{Pair, SCHEDULER, Template},
        process::Sidecar,
        wait_until,
    },
};

fn health_port(address: &str) -> Listener {
    Listener::on(address, |mut stream| {
        Request::read(&mut stream).and_then(|_| stream.write_all(&response(200, "", "")))
    })
}

/// The target comes first, so the sidecar does not see its socket appear. Each test has a loopback
/// address of its own, where no other takes the port while it is closed.
fn pod(scene: &Scene, host: &str) -> (Sidecar, Listener) {
    let target = health_port(&format!("{host}:0"));
    let sidecar = scene.sidecar(&[&format!("--target-health=http://{}", target.address)]);
    sidecar.wait_status("/target/socket", target.address.to_string());
    (sidecar, target)
}

fn restart(sidecar: &Sidecar, target: Listener) -> Listener {
    let address = target.address.to_string();
    drop(target);
    sidecar.wait_status("/target/socket", ());
    let target = health_port(&address);
    sidecar.wait_status("/target/socket", address);
    wait_until("it has been probed", || !sidecar.status()["held"]["result"].is_null());
    target
}

#[test]
fn a_wrong_file_restarts_nothing_until_a_new_socket_shows_that_it_was_loaded() {
    let scene = Scene::new();
    let (sidecar, target) = pod(&scene, "127.0.1.1");
    sidecar.wait_ready();
    scene.set(&scene.api.config().ca(&Pair::new_ca("other").cert));
    sidecar.only_explains(&["[+]credentials ok", "[-]kubeconfig failed: server-untrusted"]);

    let target = restart(&sidecar, target);
    assert_eq!(sidecar.status()["held"]["unseen"], false);
    sidecar.asks_for_restart(&["broken: server-untrusted"]);
    let target = restart(&sidecar, target);
    sidecar.only_explains(&["[-]credentials failed"]);

    scene.set(&scene.api.config());
    sidecar.asks_for_restart(&["curable: server-untrusted"]);
    let _target = restart(&sidecar, target);
    sidecar.wait_ready();
    let status = sidecar.status();
    assert_eq!(
        (&status["target"]["restarts"], &status["cooldown_until"]),
        (&json!(3), &json!(null))
    );
}

#[test]
fn an_assumed_held_is_broken_only_if_it_was_seen_to_work() {
    let scene = Scene::new();
    let (sidecar, _target) = pod(&scene, "127.0.1.2");
    sidecar.wait_ready();
    assert_eq!(sidecar.status()["held"]["unseen"], true);
    scene.api.state().client_ca = Pair::new_ca("other");
    sidecar.asks_for_restart(&["broken: credentials-rejected"]);

    let scene = Scene::new();
    scene.set(&scene.api.config_for(Template::client(SCHEDULER).expired()));
    let (sidecar, _target) = pod(&scene, "127.0.1.2");
    sidecar.only_explains(&["expired"]);
    scene.set(&scene.api.config());
    sidecar.wait_status("/disk/result", "ok");
    sidecar.stays(200);
}

#[test]
fn a_process_that_comes_into_view_takes_the_sockets_place() {
    let scene = Scene::new();
    let (sidecar, _port) = pod(&scene, "127.0.1.3");
    drop(scene.start_target(&sidecar));
    sidecar.only_explains(&["[-]target failed: no process named"]);
}
