//! Certificates and keys on which Go and stock rustls differ.

use std::fs;

use rcgen::{
    BasicConstraints, DistinguishedName, DnType, ExtendedKeyUsagePurpose as Usage, IsCa,
    KeyUsagePurpose,
};
use serde_json::json;

use super::{
    Duel, EXPIRED, Expected, INVALID, MISMATCH, OK, ONLY_GO_CAN, REJECTED, UNTRUSTED, expect, put,
};
use crate::{
    lab::{Lab, run},
    support::{
        assert_has,
        config::Config,
        pki::{Pair, SCHEDULER, Template},
    },
};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// For what rcgen cannot make. Without extensions, the certificate is X.509 v1.
fn openssl(ca: &Pair, name: &str, key: &str, digest: &str, extensions: &str) -> Pair {
    fs::write("issuer.pem", format!("{}{}", ca.cert, ca.key)).unwrap();
    fs::write("extensions", extensions).unwrap();
    run(&format!(
        "openssl req -new -newkey {key} -nodes -subj /CN={name} -keyout made.key -out made.csr"
    ));
    let with = if extensions.is_empty() { "" } else { "-extfile extensions" };
    let cert =
        run(&format!("openssl x509 -req -in made.csr -CA issuer.pem -days 30 -{digest} {with}"));
    Pair { cert, key: fs::read_to_string("made.key").unwrap() }
}

pub(super) fn version_1(lab: &Lab) -> Pair {
    let pair = openssl(&lab.ca, SCHEDULER, "rsa:2048", "sha256", "");
    let text = run(&format!("openssl x509 -noout -text -in {}", put("v1.crt", &pair.cert)));
    assert!(text.contains("Version: 1"), "{text}");
    pair
}

/// One apiserver serves them all, and `tls-server-name` picks one.
pub(super) fn servers(duel: &mut Duel, lab: &mut Lab) {
    let ca = lab.ca.clone();
    let pkcs8 = run("openssl pkey -in /etc/kubernetes/pki/ca.key");
    let mut cases: Vec<(&str, Expected, String, Pair, String)> = Vec::new();
    let mut add = |name, expected, make: &dyn Fn(&str) -> (Pair, Pair)| {
        let host = format!("api.case{}", cases.len());
        let (serving, trusted) = make(&host);
        cases.push((name, expected, host, serving, trusted.cert));
    };
    let server = |host: &str| Template::server(&[host]);
    let plain = |template: Template| (template.signed_by(&ca), ca.clone());
    let under = |root: Template, host: &str| {
        let root = root.self_signed();
        (server(host).signed_by(&root), root)
    };
    let chain = |root: Template, middle: Template, host: &str| {
        let root = root.self_signed();
        let middle = middle.signed_by(&root);
        (server(host).signed_by(&middle).followed_by(&middle), root)
    };
    let pinned = |pair: Pair| (pair.clone(), pair);
    let made = |host: &str, key, digest| {
        (openssl(&ca, host, key, digest, &format!("subjectAltName=DNS:{host}")), ca.clone())
    };
    let (root, middle) = (|| Template::ca("root"), || Template::ca("middle"));
    let as_ca =
        |it: &mut rcgen::CertificateParams| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let used = |template: Template, usages: &[Usage]| {
        template.with(|it| it.extended_key_usages = usages.into())
    };
    let no_signer = |template: Template| {
        template.with(|it| it.key_usages = vec![KeyUsagePurpose::DigitalSignature])
    };
    let no_ca = |template: Template| template.with(|it| it.is_ca = IsCa::ExplicitNoCa);

    add("self-signed with CA:TRUE", OK, &|host| pinned(server(host).with(as_ca).self_signed()));
    add("a pinned leaf", OK, &|host| pinned(server(host).signed_by(&ca)));
    add("a pinned leaf that expired", EXPIRED, &|host| {
        pinned(server(host).expired().signed_by(&ca))
    });
    add("a pinned leaf for another name", MISMATCH, &|_| {
        pinned(server("other.test").signed_by(&ca))
    });
    add("a pinned leaf for clients", UNTRUSTED, &|host| {
        pinned(used(server(host), &[Usage::ClientAuth]).signed_by(&ca))
    });
    add("another leaf than the pinned one", UNTRUSTED, &|host| {
        (server(host).self_signed(), server(host).self_signed())
    });
    add("an expired leaf", EXPIRED, &|host| plain(server(host).expired()));
    add("a future leaf", EXPIRED, &|host| plain(server(host).future()));
    add("no usage", OK, &|host| plain(used(server(host), &[])));
    add("usage for clients", UNTRUSTED, &|host| plain(used(server(host), &[Usage::ClientAuth])));
    add("anyExtendedKeyUsage", ONLY_GO_CAN, &|host| plain(used(server(host), &[Usage::Any])));
    add("a wildcard above one label", ONLY_GO_CAN, &|host| {
        plain(server(&host.replace("api", "*")))
    });
    add("a name only in the CN", MISMATCH, &|host| {
        (openssl(&ca, host, P256, "sha256", "keyUsage=digitalSignature"), ca.clone())
    });
    add("a v1 leaf", MISMATCH, &|host| (openssl(&ca, host, P256, "sha256", ""), ca.clone()));
    add("SHA-1", UNTRUSTED, &|host| made(host, P256, "sha1"));
    add("SHA-512", OK, &|host| made(host, P256, "sha512"));
    add("a P-521 leaf", OK, &|host| made(host, "ec -pkeyopt ec_paramgen_curve:P-521", "sha256"));
    add("an Ed25519 leaf", OK, &|host| made(host, "ed25519", "sha256"));
    add("an RSA 1024 leaf", ONLY_GO_CAN, &|host| made(host, "rsa:1024", "sha256"));
    add("an RSA 1024 CA", ONLY_GO_CAN, &|host| {
        let weak = openssl(&ca, "weak", "rsa:1024", "sha256", "basicConstraints=CA:TRUE");
        (openssl(&weak, host, P256, "sha256", &format!("subjectAltName=DNS:{host}")), weak)
    });
    add("a v1 root", OK, &|host| {
        let old = openssl(&ca, "old", P256, "sha256", "");
        (openssl(&old, host, P256, "sha512", &format!("subjectAltName=DNS:{host}")), old)
    });
    add("an expired root", UNTRUSTED, &|host| under(root().expired(), host));
    add("a future root", EXPIRED, &|host| under(root().future(), host));
    add("a root that is no CA", UNTRUSTED, &|host| under(no_ca(root()), host));
    add("a root that may not sign", UNTRUSTED, &|host| under(no_signer(root()), host));
    add("a root for clients", UNTRUSTED, &|host| under(used(root(), &[Usage::ClientAuth]), host));
    add("a root's namesake", UNTRUSTED, &|host| (under(root(), host).0, root().self_signed()));
    add("an EC namesake of an RSA root", UNTRUSTED, &|host| {
        (server(host).signed_by(&ca), Pair::new_ca("kubernetes"))
    });
    add("a root whose name is encoded in another way", UNTRUSTED, &|host| {
        (server(host).signed_by(&ca), Template::ca("kubernetes").self_signed_with(&pkcs8))
    });
    add("an expired root beside its renewal", OK, &|host| {
        let (serving, old) = under(root().expired(), host);
        (serving, root().self_signed_with(&old.key).followed_by(&old))
    });
    add("an intermediate", OK, &|host| chain(root(), middle(), host));
    add("an expired intermediate", EXPIRED, &|host| chain(root(), middle().expired(), host));
    add("an intermediate that is no CA", UNTRUSTED, &|host| chain(root(), no_ca(middle()), host));
    add("an intermediate that may not sign", UNTRUSTED, &|host| {
        chain(root(), no_signer(middle()), host)
    });
    add("a root that allows no intermediate", UNTRUSTED, &|host| {
        chain(
            root().with(|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))),
            middle(),
            host,
        )
    });
    add("an intermediate as the root", OK, &|host| {
        let middle = middle().signed_by(&ca);
        (server(host).signed_by(&middle), middle)
    });
    add("an intermediate that is not sent", UNTRUSTED, &|host| {
        (server(host).signed_by(&middle().signed_by(&ca)), ca.clone())
    });

    let flag = |(_, _, host, serving, _): &(&str, Expected, String, Pair, String)| {
        let file = put(host, format!("{}{}", serving.cert, serving.key));
        format!("--tls-sni-cert-key={file},{file}:{host}")
    };
    let flags: Vec<_> = cases.iter().map(flag).collect();
    lab.start_apiserver(&flags.iter().map(String::as_str).collect::<Vec<_>>());
    for (name, expected, host, _, trusted) in cases {
        duel.config(
            name,
            expected,
            lab.config().ca(&trusted).cluster(json!({"tls-server-name": host})),
        );
    }
}

pub(super) fn bundles(duel: &mut Duel, lab: &mut Lab) {
    let (ca, other) = (&lab.ca.cert, Pair::new_ca("other").cert);
    let bad = "-----BEGIN CERTIFICATE-----\naGk=\n-----END CERTIFICATE-----\n";
    for (name, expected, text) in [
        (
            "bad blocks and text around the CA",
            OK,
            format!("note\n{bad}{}\n{ca}{bad}end", &other[..200]),
        ),
        ("CRLF, and no final newline", OK, ca.trim_end().replace('\n', "\r\n")),
        ("a byte-order mark hides the only CA", INVALID, format!("\u{feff}{ca}")),
        ("or the first of two", UNTRUSTED, format!("\u{feff}{ca}{other}")),
        ("blocks joined without a newline", INVALID, format!("{}{ca}", other.trim_end())),
        ("an indented block", INVALID, format!(" {}", ca.replace('\n', "\n "))),
        ("only a bad block", INVALID, bad.into()),
        ("an empty CA file", UNTRUSTED, String::new()),
        ("another CA", UNTRUSTED, other.clone()),
    ] {
        duel.config(name, expected, lab.config().ca_file(put("bundle.crt", text)));
    }
    put("kubeconfig", lab.config().cluster(json!({"certificate-authority-data": null})).yaml());
    for (name, expected, roots) in [
        ("system roots with the CA", OK, &**ca),
        ("system roots without it", UNTRUSTED, &other),
        ("no system roots", expect("unsupported", &["x509: "]), ""),
    ] {
        let variables =
            [("SSL_CERT_FILE", &*put("roots.crt", roots)), ("SSL_CERT_DIR", "/nowhere")];
        duel.run(name, expected, "--kubeconfig conf/kubeconfig", &variables);
    }
}

pub(super) fn clients(duel: &mut Duel, lab: &mut Lab) {
    let made = |key| openssl(&lab.ca, SCHEDULER, key, "sha256", "extendedKeyUsage=clientAuth");
    let (rsa, ec) = (made("rsa:2048"), made(P256));
    let converted = |pair: &Pair, how: &str| Pair {
        key: run(&format!("openssl {how} -in {}", put("convert.key", &pair.key))),
        ..pair.clone()
    };
    let with_key = |pair: &Pair, key: String| Pair { key, ..pair.clone() };
    let nameless = Template::client("").with(|it| {
        it.distinguished_name = DistinguishedName::new();
        it.distinguished_name.push(DnType::OrganizationName, "system:masters");
    });
    let sec1 = converted(&ec, "ec");
    let middle = Template::ca("middle").signed_by(&lab.ca);
    let below = Template::client(SCHEDULER).signed_by(&middle);
    for (name, expected, pair) in [
        ("PKCS #1", OK, converted(&rsa, "rsa -traditional")),
        (
            "SEC1 after EC PARAMETERS",
            OK,
            with_key(&ec, run("openssl ecparam -name prime256v1") + &sec1.key),
        ),
        ("PKCS #8 labelled as RSA", OK, with_key(&ec, ec.key.replace("PRIVATE", "RSA PRIVATE"))),
        ("SEC1 labelled as PKCS #8", OK, with_key(&ec, sec1.key.replace("EC PRIVATE", "PRIVATE"))),
        ("an encrypted key", INVALID, converted(&ec, "pkcs8 -topk8 -passout pass:word")),
        ("another certificate's key", INVALID, with_key(&ec, made(P256).key)),
        ("the halves swapped", INVALID, Pair { cert: ec.key.clone(), key: ec.cert.clone() }),
        ("a v1 client", OK, version_1(lab)),
        ("a P-384 client", OK, made("ec -pkeyopt ec_paramgen_curve:P-384")),
        ("a P-521 client", OK, made("ec -pkeyopt ec_paramgen_curve:P-521")),
        ("an Ed25519 client", OK, made("ed25519")),
        ("an RSA client over 4096 bits", OK, made("rsa:4608")),
        ("an RSA 1024 client", ONLY_GO_CAN, made("rsa:1024")),
        ("an RSA key of three primes", ONLY_GO_CAN, made("rsa:2048 -pkeyopt rsa_keygen_primes:3")),
        (
            "the same in PKCS #1",
            ONLY_GO_CAN,
            converted(&made("rsa:2048 -pkeyopt rsa_keygen_primes:3"), "rsa -traditional"),
        ),
        ("an RSA key with the exponent 3", OK, made("rsa:2048 -pkeyopt rsa_keygen_pubexp:3")),
        ("a client without a common name", REJECTED, nameless.signed_by(&lab.ca)),
        ("a client with its intermediate", OK, below.clone().followed_by(&middle)),
        ("a client without it", REJECTED, below),
        (
            "a server's certificate as the client's",
            REJECTED,
            Template::local_server().signed_by(&lab.ca),
        ),
    ] {
        duel.config(name, expected, Config::client(lab.config(), &pair));
    }
    let weak = openssl(&lab.ca, SCHEDULER, P256, "sha1", "extendedKeyUsage=clientAuth");
    let report = duel.config("a client signed with SHA-1", REJECTED, lab.config().client(&weak));
    assert_has(&report["detail"], &["signed with SHA-1"]);
}
