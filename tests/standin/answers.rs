//! Asking the target, with a stand-in for its port. `tests/cluster/answers.rs` asks the real ones.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    sync::{Arc, Mutex},
};

use serde_json::json;

use crate::{
    Scene,
    support::{
        assert_has,
        http::{Listener, Request, response},
        pki::{Pair, SCHEDULER, Template},
        wait_until,
    },
};

const OK: Reply = (403, "forbidden");
const REJECTED: Reply = (500, "Internal Server Error: \"/x\": Unauthorized\n");
const UNTRUSTED: Reply = (500, "x509: certificate signed by unknown authority");
const SILENT: Reply = (0, "");

/// A status and a body.
type Reply = (u16, &'static str);

/// A port that gives each request the same reply, and notes its path.
pub(crate) struct TargetPort {
    listener: Listener,
    state: Arc<Mutex<(Reply, Vec<String>)>>,
}

impl TargetPort {
    pub(crate) fn new(reply: Reply) -> Self {
        let state = Arc::new(Mutex::new((reply, Vec::new())));
        let shared = state.clone();
        let listener = Listener::new(move |mut stream| {
            let path = Request::read(&mut stream)?.path;
            shared.lock().unwrap().1.push(path);
            let reply = shared.lock().unwrap().0;
            match reply {
                SILENT => io::copy(&mut stream, &mut io::sink()).map(drop),
                (status, body) => stream.write_all(&response(status, "", body)),
            }
        });
        Self { listener, state }
    }

    pub(crate) fn flag(&self, name: &str) -> String {
        format!("--{name}=http://{}", self.listener.address)
    }

    pub(crate) fn reply(&self, reply: Reply) {
        self.state.lock().unwrap().0 = reply;
    }

    pub(crate) fn questions(&self) -> usize {
        self.state.lock().unwrap().1.len()
    }
}

#[test]
fn it_is_asked_with_the_reviews_while_all_is_well_always_while_not_and_never_in_an_outage() {
    let (scene, port) = (Scene::new(), TargetPort::new(OK));
    let (sidecar, _target) = scene.pod(&[&port.flag("ask-target"), "--timeout=30s"]);
    let questions_in_24_rounds = || {
        let rounds = || sidecar.status()["rounds"].as_u64().unwrap();
        let (before, first) = (port.questions(), rounds());
        wait_until("24 rounds have ended", || rounds() >= first + 24);
        let (questions, rounds) = (port.questions() - before, rounds() - first);
        questions as u64 * 24 / rounds
    };
    assert!((1..=3).contains(&questions_in_24_rounds()));
    sidecar.wait("/metrics", 200, &["authprobe_target_answer{result=\"ok\"} 1"]);

    port.reply((404, ""));
    sidecar.wait_status("/target/answer", ());
    assert!(questions_in_24_rounds() >= 22);

    scene.api.state().starting = true;
    sidecar.wait_status("/held/result", "not-ready");
    assert_eq!(questions_in_24_rounds(), 0);

    let paths = port.state.lock().unwrap().1.clone();
    assert!(paths.iter().all(|path| path.starts_with("/kube-authprobe/")));
    assert_eq!(paths.iter().collect::<BTreeSet<_>>().len(), paths.len());
}

#[test]
fn a_restart_on_the_answer_alone_is_not_repeated_until_disk_changes_or_the_target_has_worked() {
    let (scene, port) = (Scene::new(), TargetPort::new(REJECTED));
    let (sidecar, mut target) =
        scene.pod(&[&port.flag("ask-target"), "--restart-on=broken,renewed"]);
    let mut restart_in_vain = || {
        sidecar.asks_for_restart(&["curable: credentials-rejected", "the target says"]);
        target.child.kill().unwrap();
        target = scene.start_target(&sidecar);
        sidecar.only_explains(&["credentials-rejected", "a restart did not help"]);
    };
    restart_in_vain();

    scene.set(&scene.api.config());
    restart_in_vain();

    port.reply(OK);
    sidecar.wait_ready();
    port.reply(REJECTED);
    restart_in_vain();
}

#[test]
fn an_x509_answer_is_only_a_risk_while_the_kept_connection_works() {
    let (scene, port) = (Scene::new(), TargetPort::new(OK));
    let (sidecar, _target) = scene.pod(&[&port.flag("ask-target")]);
    scene.api.state().serving = Template::local_server().signed_by(&Pair::new_ca("other"));
    sidecar.wait_status("/held/at_risk", true);
    port.reply(UNTRUSTED);
    sidecar.wait_status("/target/answer", "server-untrusted");
    sidecar.only_explains(&["at risk"]);
    scene.api.end_connections();
    sidecar.asks_for_restart(&["broken: server-untrusted"]);
}

#[test]
fn a_broken_answer_is_none_while_the_target_has_yet_to_reread_its_token() {
    let (scene, port) = (Scene::new(), TargetPort::new(REJECTED));
    scene.put("token", "expired");
    scene.set(&scene.api.config().only(json!({"tokenFile": "token"})));
    let (sidecar, _target) = scene.pod(&[&port.flag("ask-target")]);
    sidecar.asks_for_restart(&["broken: "]);
    scene.put("token", "good-token");
    sidecar.wait_ready();
    sidecar.stays(200);
    assert_eq!(sidecar.status()["target"]["answer"], json!(null));
}

#[test]
fn untracked_an_ok_vetoes_a_restart_and_any_other_answer_only_fails_readyz() {
    let (scene, port) = (Scene::new(), TargetPort::new(REJECTED));
    let flags = [&port.flag("ask-target"), "--target-process=none"];
    scene.sidecar(&flags).only_explains(&["credentials-rejected", "the target says"]);

    port.reply(OK);
    scene.set(&scene.api.config_for(Template::client(SCHEDULER).expired()));
    let sidecar = scene.sidecar(&flags);
    sidecar.only_explains(&["at risk", "expired"]);
    port.reply(REJECTED);
    sidecar.asks_for_restart(&["broken: ", "expired"]);
}

#[test]
fn a_target_that_gives_no_reply_is_judged_as_without_asking() {
    let (scene, port) = (Scene::new(), TargetPort::new(SILENT));
    let (sidecar, _target) = scene.pod(&[&port.flag("ask-target"), "--timeout=1s"]);
    sidecar.stays(200);
    assert_has(&sidecar.status()["summary"], &["ok: authenticated as system:kube-scheduler"]);
    scene.api.state().client_ca = Pair::new_ca("other");
    sidecar.asks_for_restart(&["broken: credentials-rejected"]);
    assert_has(&sidecar.status()["summary"], &["restarting: broken: "]);
}
