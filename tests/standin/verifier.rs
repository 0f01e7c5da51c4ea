//! Each addition to rustls's verifier, accepting and refusing. `tests/cluster/parity` holds the
//! same against Go.

use rcgen::{
    BasicConstraints, CustomExtension, ExtendedKeyUsagePurpose::ClientAuth, IsCa, KeyUsagePurpose,
};
use serde_json::json;

use crate::{
    Scene,
    support::pki::{Pair, Template},
};

const UNTRUSTED: &str = "server-untrusted";
const OUT_OF_DATE: &str = "server-certificate-expired";

/// A refusal must also come before any credential is sent.
#[track_caller]
fn assert_result(serving: &Pair, trusted: Option<&Pair>, expected: &str) {
    let scene = Scene::new();
    scene.api.state().serving = serving.clone();
    let config = scene.api.config();
    scene.set(&match trusted {
        Some(trusted) => config.ca(&trusted.cert),
        None => config
            .cluster(json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true})),
    });
    for tls12 in [false, true] {
        scene.api.state().tls12 = tls12;
        let report = scene.check();
        assert_eq!(report["result"], expected, "{}", report["detail"]);
    }
    assert_eq!(scene.api.state().requests.is_empty(), expected != "ok");
}

fn server() -> Template {
    Template::local_server()
}

#[test]
fn a_pinned_certificate_still_has_its_dates_name_and_usage_checked() {
    for (template, expected) in [
        (server(), "ok"),
        (server().with(|it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)), "ok"),
        (server().expired(), OUT_OF_DATE),
        (server().future(), OUT_OF_DATE),
        (Template::server(&["other.test"]), "server-name-mismatch"),
        (server().with(|it| it.extended_key_usages = vec![ClientAuth]), UNTRUSTED),
    ] {
        let pinned = template.self_signed();
        assert_result(&pinned, Some(&pinned), expected);
    }
    assert_result(&server().self_signed(), Some(&server().self_signed()), UNTRUSTED);
}

#[test]
fn a_server_without_the_certificates_key_is_never_accepted() {
    let ca = Pair::new_ca("ca");
    let real = server().signed_by(&ca);
    let impostor = Pair { key: ca.key.clone(), ..real.clone() };
    for trusted in [Some(&ca), Some(&real), None] {
        assert_result(&real, trusted, "ok");
        assert_result(&impostor, trusted, "unsupported");
    }
}

#[test]
fn a_root_is_held_to_gos_rules() {
    let root = || Template::ca("root");
    for (template, expected) in [
        (root().expired(), UNTRUSTED),
        (root().future(), OUT_OF_DATE),
        // Go accepts an empty list of usages.
        (
            root().with(|it| {
                it.custom_extensions =
                    vec![CustomExtension::from_oid_content(&[2, 5, 29, 37], vec![0x30, 0])]
            }),
            "unsupported",
        ),
        (root().with(|it| it.is_ca = IsCa::ExplicitNoCa), UNTRUSTED),
        (root().with(|it| it.key_usages = vec![KeyUsagePurpose::CrlSign]), UNTRUSTED),
    ] {
        let root = template.self_signed();
        assert_result(&server().signed_by(&root), Some(&root), expected);
    }
    let (signer, namesake) = (root().self_signed(), root().self_signed());
    assert_result(&server().signed_by(&signer), Some(&namesake), UNTRUSTED);
    assert_result(&server().signed_by(&signer), Some(&namesake.followed_by(&signer)), "ok");
}

#[test]
fn an_expired_serving_certificate_is_judged_before_its_issuer() {
    assert_result(
        &server().expired().signed_by(&Pair::new_ca("a")),
        Some(&Pair::new_ca("b")),
        OUT_OF_DATE,
    );
}
