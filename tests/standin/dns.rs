//! Replies that the real dnsmasq would never send.

use std::{collections::HashSet, sync::Mutex};

use crate::{
    Scene,
    support::dns::{Server, reply},
};

#[track_caller]
fn assert_dns(
    code: u16,
    words: &str,
    answer: impl Fn(&[u8], bool) -> Vec<Vec<u8>> + Send + Sync + 'static,
) {
    let (scene, server) = (Scene::new(), Server::start(answer));
    let sidecar = scene.sidecar(&["--timeout=500ms", &format!("--dns={}/A.test.", server.address)]);
    sidecar.wait("/readyz/dns", code, &[words]);
    sidecar.stays(200);
}

fn changed(query: &[u8], at: usize, bits: u8) -> Vec<u8> {
    let mut message = reply(query, 0, 1);
    message[at] ^= bits;
    message
}

#[test]
fn a_wrong_id_is_no_answer_but_does_not_hide_the_right_one() {
    assert_dns(503, "wrong id", |query, _| vec![changed(query, 0, 1)]);
    assert_dns(200, "ok", |query, _| vec![changed(query, 0, 1), reply(query, 0, 1)]);
}

#[test]
fn a_malformed_reply_is_no_answer() {
    assert_dns(503, "malformed", |query, _| vec![reply(query, 0, 1)[..30].to_vec()]);
    assert_dns(503, "malformed", |query, _| vec![query.to_vec(), Vec::new()]);
    // The record's name points at itself.
    assert_dns(503, "malformed", |query, _| vec![changed(query, 25, 12 ^ 24)]);
}

#[test]
fn the_answer_must_be_to_the_question() {
    assert_dns(503, "another question", |query, _| vec![changed(query, 13, 3)]);
    assert_dns(503, "no address", |query, _| vec![reply(query, 0, 0)]);
    // The record is for "test", not for "a.test".
    assert_dns(503, "no address", |query, _| vec![changed(query, 25, 12 ^ 14)]);
}

#[test]
fn a_truncated_reply_is_asked_again_over_tcp() {
    assert_dns(200, "ok", |query, tcp| {
        vec![if tcp { reply(query, 0, 40) } else { changed(query, 2, 2)[..30].to_vec() }]
    });
    assert_dns(503, "SERVFAIL", |query, tcp| {
        vec![if tcp { reply(query, 2, 0) } else { changed(query, 2, 2) }]
    });
}

#[test]
fn a_lost_datagram_is_sent_again() {
    // Each query has a new id, and the server ignores the first datagram with each.
    let seen = Mutex::new(HashSet::new());
    assert_dns(200, "ok", move |query, _| match seen.lock().unwrap().insert(query.to_vec()) {
        true => Vec::new(),
        false => vec![reply(query, 0, 1)],
    });
}
