use std::sync::Arc;

use rcgen::{CertificateParams, DnType, KeyPair};

use super::*;
use crate::node::{
    certificates::kubeadm::{AUTHORITIES, Authority},
    test_ca::{Ca, LATE, NOW, PAST, template},
};

const DAY: i64 = 86_400;

fn pki(ca: &Ca) -> Pki {
    let authority = |name| (name, Authority { certificates: vec![ca.own()], has_key: true });
    Pki { folder: "/pki".into(), authorities: AUTHORITIES.map(authority).into(), ..Pki::default() }
}

fn leaf(authority: &'static str, certificate: Arc<Certificate>) -> Leaf {
    let name = format!("leaf-of-{authority}");
    Leaf { name, authority, certificate, has_its_key: true, files: Vec::new(), credentials: None }
}

#[test]
fn a_certificate_is_due_with_under_30_days_and_under_a_third_left() {
    for (age, left, within, validity, is_due) in [
        (334 * DAY, 31 * DAY, None, None, false),
        (336 * DAY, 29 * DAY, None, None, true),
        (DAY, 29 * DAY, None, None, false),
        (21 * DAY, 9 * DAY, None, None, true),
        // kubeadm has dated this one back to its CA's start.
        (900 * DAY, 20 * DAY, None, Some(30 * DAY), false),
        (DAY, 364 * DAY, Some(400 * DAY), None, true),
        (364 * DAY, DAY, Some(0), None, false),
        (DAY, 0, Some(0), None, true),
        (-1, 365 * DAY, None, None, true),
    ] {
        let deadline = Deadline { now: NOW, within, validity };
        assert_eq!(deadline.is_due((NOW - age, NOW + left)), is_due, "{age} {left} {within:?}");
    }
}

#[test]
fn one_that_is_due_renews_all_that_the_node_can_sign() {
    let (ca, deadline) = (Ca::new(LATE), Deadline { now: NOW, ..Deadline::default() });
    let mut pki = pki(&ca);
    let count = |pki: &Pki, [end, etcds]: [i64; 2], has_its_key| {
        let first = Leaf { has_its_key, ..leaf(CLUSTER_CA, ca.sign(end)) };
        to_renew(own(vec![first, leaf("etcd/ca", ca.sign(etcds))], pki), deadline).len()
    };
    assert_eq!(count(&pki, [LATE, LATE], true), 0);
    assert_eq!(count(&pki, [LATE, PAST], true), 2);
    assert_eq!(count(&pki, [LATE, LATE], false), 2);
    pki.authorities.get_mut("etcd/ca").unwrap().has_key = false;
    assert_eq!(count(&pki, [LATE, PAST], true), 0);
    assert_eq!(count(&pki, [PAST, PAST], true), 1);
}

#[test]
fn a_refusal_names_its_cause() {
    let ca = Ca::new(LATE);
    let (mut pki, expired) = (pki(&ca), leaf(CLUSTER_CA, ca.sign(PAST)));
    let refused = |result: Result<(), String>, cause: &str| {
        assert!(result.as_ref().is_err_and(|why| why.contains(cause)), "{result:?}");
    };
    assert_eq!(check(&[&expired], &pki, NOW, false), Ok(()));
    assert_eq!(check_no_rotation(&[&expired], &pki), Ok(()));
    refused(check(&[&expired], &pki, LATE + 1, true), "never renews a CA");
    refused(check(&[&expired], &pki, -1, true), "set the clock");

    let mut early = template("client", LATE);
    early.not_before = time::OffsetDateTime::from_unix_timestamp(2 * NOW).unwrap();
    let early = leaf(CLUSTER_CA, ca.sign_as(early, &KeyPair::generate().unwrap()));
    assert_eq!(check(&[&early], &pki, NOW, true), Ok(()));
    refused(check(&[&early], &pki, NOW, false), "not synchronised");

    let foreign = leaf(CLUSTER_CA, Ca::new(LATE).sign(PAST));
    refused(check_no_rotation(&[&foreign], &pki), "did not sign");
    let authority = pki.authorities.get_mut(CLUSTER_CA).unwrap();
    authority.certificates.push(Ca::new(LATE).own());
    authority.has_key = false;
    refused(check_no_rotation(&[&expired], &pki), "holds several certificates");
    refused(check(&[&expired], &pki, NOW, true), "the key of the CA /pki/ca.crt");
}

#[test]
fn a_successor_must_be_the_old_certificate_with_new_dates() {
    let ca = Ca::new(LATE);
    let (pki, old) = (pki(&ca), leaf(CLUSTER_CA, ca.sign(PAST)));
    let judge = |new| flaw(&old, &leaf(CLUSTER_CA, new), &pki, NOW).unwrap_or_default();
    let changed = |change: fn(&mut CertificateParams)| {
        let mut params = template("client", LATE);
        change(&mut params);
        judge(ca.sign_as(params, &KeyPair::generate().unwrap()))
    };
    assert_eq!(judge(ca.sign(LATE)), "");
    assert_eq!(judge(old.certificate.clone()), "is the old one");
    assert_eq!(judge(Ca::new(LATE).sign(LATE)), "is from another CA");
    assert!(judge(ca.sign(PAST)).contains("expired"));
    let other_key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    assert_eq!(judge(ca.sign_as(template("client", LATE), &other_key)), "has another type of key");
    assert_eq!(
        changed(|it| it.distinguished_name.push(DnType::OrganizationName, "others")),
        "is for another user"
    );
    assert_eq!(
        changed(|it| it.subject_alt_names.push(rcgen::SanType::DnsName("a".try_into().unwrap()))),
        "has other names"
    );
}
