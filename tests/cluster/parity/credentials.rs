//! Tokens, plugins, proxies, and the files that distributions write.

use std::{fs, net::SocketAddr};

use serde_json::json;

use super::{
    ANONYMOUS, Duel, FORBIDDEN, INVALID, MISMATCH, OK, REJECTED, UNREACHABLE, UNREADABLE, expect,
    put,
};
use crate::{
    lab::{ADMIN_TOKEN, Lab, NODE_IP, SERVER, run},
    support::{
        config::{Config, base64, credential},
        pki::{Pair, SCHEDULER, Template},
        proxy::Proxy,
    },
};

pub(super) fn tokens(duel: &mut Duel, lab: &mut Lab) {
    let only = |user| lab.config().only(user);
    let expired = || lab.config_for(Template::client(SCHEDULER).expired());
    put("token", format!(" {ADMIN_TOKEN}\r\n"));
    put("wrong", "wrong");
    put("blank", "");
    put("marked", format!("\u{feff}{ADMIN_TOKEN}"));
    let extra = json!({"example.test/Scope": ["a", "b"]});
    for (name, expected, config) in [
        ("a token", OK, only(json!({"token": ADMIN_TOKEN}))),
        ("a wrong token", REJECTED, only(json!({"token": "wrong"}))),
        ("a token file is trimmed", OK, only(json!({"tokenFile": "token"}))),
        ("the token file wins", OK, only(json!({"token": "wrong", "tokenFile": "token"}))),
        (
            "also when it is wrong",
            REJECTED,
            only(json!({"token": ADMIN_TOKEN, "tokenFile": "wrong"})),
        ),
        (
            "a token beside a missing file",
            OK,
            only(json!({"token": ADMIN_TOKEN, "tokenFile": "absent"})),
        ),
        ("a missing token file", UNREADABLE, only(json!({"tokenFile": "absent"}))),
        ("an empty token file", INVALID, only(json!({"tokenFile": "blank"}))),
        ("a token file with a byte-order mark", REJECTED, only(json!({"tokenFile": "marked"}))),
        (
            "a token with a password",
            INVALID,
            only(json!({"token": ADMIN_TOKEN, "username": "a", "password": "b"})),
        ),
        (
            "a token file with a password",
            INVALID,
            only(json!({"tokenFile": "token", "username": "a", "password": "b"})),
        ),
        (
            "a password, which the apiserver ignores",
            ANONYMOUS,
            only(json!({"username": "a", "password": "pass"})),
        ),
        ("an expired certificate", REJECTED, expired()),
        ("a token hides an expired certificate", OK, expired().user(json!({"token": ADMIN_TOKEN}))),
        ("a certificate hides a wrong token", OK, lab.config().user(json!({"token": "wrong"}))),
        (
            "impersonation",
            OK,
            only(
                json!({"token": ADMIN_TOKEN, "as": "jo", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}),
            ),
        ),
        ("groups without a user", INVALID, only(json!({"token": ADMIN_TOKEN, "as-groups": ["a"]}))),
        (
            "impersonation without the right",
            expect("not-ready", &[FORBIDDEN]),
            lab.config().user(json!({"as": "jo"})),
        ),
        (
            "auth-provider",
            expect("unsupported", &["gcp auth plugin has been removed"]),
            only(json!({"auth-provider": {"name": "gcp"}})),
        ),
    ] {
        duel.config(name, expected, config);
    }
}

pub(super) fn plugins(duel: &mut Duel, lab: &mut Lab) {
    let pair = Template::client(SCHEDULER).signed_by(&lab.ca);
    let token = credential(json!({"token": ADMIN_TOKEN}));
    let printing = |output: &str| lab.config().plugin(&format!("printf %s '{output}'"));
    let with = |mut config: Config, fields: serde_json::Value| {
        let exec = config.0["users"][0]["user"]["exec"].as_object_mut().unwrap();
        exec.extend(fields.as_object().unwrap().clone());
        config
    };
    let beta = "client.authentication.k8s.io/v1beta1";
    let beta_token = token.replace("/v1", "/v1beta1");
    let script = put("bin/plugin", "#!/bin/sh\nprintf %s \"$GIVEN\"\n");
    run(&format!("chmod +x {script}"));
    let given =
        json!({"command": "bin/plugin", "args": null, "env": [{"name": "GIVEN", "value": token}]});
    // Each run appends what it was told, so the two clients can be compared.
    let told =
        lab.config().plugin(&format!("echo \"$KUBERNETES_EXEC_INFO\" >>told; echo '{token}'"));
    let told = told.cluster(json!({"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"sizes": [1]}}]}));
    for (name, expected, config) in [
        ("a plugin's token", OK, printing(&token)),
        (
            "a plugin's key pair",
            OK,
            printing(&credential(
                json!({"clientCertificateData": pair.cert, "clientKeyData": pair.key}),
            )),
        ),
        ("a plugin's wrong token", REJECTED, printing(&credential(json!({"token": "wrong"})))),
        (
            "an expiry with an offset",
            OK,
            printing(&credential(
                json!({"token": ADMIN_TOKEN, "expirationTimestamp": "2999-01-01T00:00:00+02:00"}),
            )),
        ),
        (
            "an expiry that is no time",
            INVALID,
            printing(&credential(json!({"token": ADMIN_TOKEN, "expirationTimestamp": "soon"}))),
        ),
        (
            "v1beta1 needs no mode",
            OK,
            with(printing(&beta_token), json!({"apiVersion": beta, "interactiveMode": null})),
        ),
        ("v1 needs a mode", INVALID, with(printing(&token), json!({"interactiveMode": null}))),
        (
            "a plugin that needs a terminal",
            INVALID,
            with(printing(&token), json!({"interactiveMode": "Always"})),
        ),
        (
            "v1alpha1",
            INVALID,
            with(printing(&token), json!({"apiVersion": "client.authentication.k8s.io/v1alpha1"})),
        ),
        ("another version in the output", INVALID, printing(&beta_token)),
        ("output without a kind", OK, printing(&token.replace("\"kind\":\"ExecCredential\",", ""))),
        (
            "output in YAML",
            OK,
            printing(&format!(
                "apiVersion: client.authentication.k8s.io/v1\nkind: ExecCredential\nstatus: {{token: {ADMIN_TOKEN}}}"
            )),
        ),
        (
            "a certificate alone",
            INVALID,
            printing(&credential(json!({"clientCertificateData": pair.cert}))),
        ),
        ("no output", INVALID, printing("")),
        ("a plugin that fails", INVALID, lab.config().plugin(&format!("echo '{token}'; exit 3"))),
        (
            "a plugin that is not there",
            expect("unsupported", &["executable absent-plugin not found"]),
            with(printing(""), json!({"command": "absent-plugin"})),
        ),
        ("a relative command, and its variables", OK, with(printing(""), given)),
        (
            "a token makes the plugin unneeded",
            OK,
            lab.config().plugin("exit 1").user(json!({"token": ADMIN_TOKEN})),
        ),
        (
            "so does a certificate",
            OK,
            lab.config().user(lab.config().plugin("exit 1").0["users"][0]["user"].clone()),
        ),
        ("cluster information", OK, with(told, json!({"provideClusterInfo": true}))),
    ] {
        duel.config(name, expected, config);
    }
    let told = fs::read_to_string("told").unwrap();
    let told: Vec<serde_json::Value> =
        serde_json::Deserializer::from_str(&told).into_iter().map(Result::unwrap).collect();
    assert_eq!(told[0], told[told.len() - 1], "KUBERNETES_EXEC_INFO");
    assert!(told.len() >= 2);
}

pub(super) fn routes(duel: &mut Duel, lab: &mut Lab) {
    let apiserver: SocketAddr = format!("{NODE_IP}:6443").parse().unwrap();
    // This name resolves nowhere, so only a proxy reaches it.
    let far = || lab.config().server("https://api.lab.test:6443");
    let via = |scheme: &str, proxy: &Proxy| format!("{scheme}{}", proxy.listener.address);
    let through = |url: String| far().cluster(json!({"proxy-url": url}));
    let (open, guarded) = (Proxy::http(apiserver, ""), Proxy::http(apiserver, "user:p@ss"));
    let (socks, guarded_socks) =
        (Proxy::socks5(apiserver, ""), Proxy::socks5(apiserver, "user:p@ss"));
    let secure = Proxy::https(apiserver, &Template::local_server().signed_by(&lab.ca));
    let strange =
        Proxy::https(apiserver, &Template::local_server().signed_by(&Pair::new_ca("other")));
    let named = |name: &str| lab.config().cluster(json!({"tls-server-name": name}));
    for (name, expected, config) in [
        ("a trailing slash", OK, lab.config().server(&format!("{SERVER}/"))),
        ("an IPv6 address", OK, lab.config().server("https://[::1]:6443")),
        ("capitals in the URL", OK, lab.config().server("HTTPS://LocalHost:6443")),
        (
            "an address that the certificate lacks",
            MISMATCH,
            lab.config().server("https://127.0.0.2:6443"),
        ),
        ("tls-server-name", OK, named("kubernetes.default").server("https://127.0.0.2:6443")),
        ("tls-server-name with a final dot", OK, named("kubernetes.default.")),
        ("an address as tls-server-name", OK, named("10.96.0.1")),
        ("a wrong tls-server-name", MISMATCH, named("wrong.test")),
        ("http to a TLS port", UNREACHABLE, lab.config().server("http://127.0.0.1:6443")),
        ("no scheme", UNREACHABLE, lab.config().server("127.0.0.1:6443")),
        ("a closed port", UNREACHABLE, lab.config().server("https://127.0.0.1:1")),
        ("an unknown name", UNREACHABLE, far()),
        (
            "a login in the URL displaces the token",
            ANONYMOUS,
            lab.config()
                .only(json!({"token": ADMIN_TOKEN}))
                .server("https://a:pass@127.0.0.1:6443"),
        ),
        ("an HTTP proxy", OK, through(via("http://", &open))),
        ("an HTTP proxy with a login", OK, through(via("http://user:p%40ss@", &guarded))),
        ("a wrong proxy login", UNREACHABLE, through(via("http://user:wrong@", &guarded))),
        ("an HTTPS proxy", OK, through(via("https://", &secure))),
        ("an untrusted HTTPS proxy", UNREACHABLE, through(via("https://", &strange))),
        ("a SOCKS proxy", OK, through(via("socks5://", &socks))),
        ("a SOCKS proxy with a login", OK, through(via("socks5://user:p%40ss@", &guarded_socks))),
        ("a proxy-url without a scheme", INVALID, through(via("", &open))),
        (
            "proxy-url is used for loopback too",
            UNREACHABLE,
            through("http://127.0.0.1:1".into()).server("https://127.0.0.1:6443"),
        ),
    ] {
        duel.config(name, expected, config);
    }
    assert_eq!(*socks.asked.lock().unwrap().last().unwrap(), "api.lab.test:6443");

    let (working, dead) = (via("", &open), "http://127.0.0.1:1");
    for (name, expected, config, variables) in [
        ("HTTPS_PROXY", OK, far(), vec![("HTTPS_PROXY", &*working)]),
        (
            "capitals win",
            UNREACHABLE,
            far(),
            vec![("HTTPS_PROXY", dead), ("https_proxy", &working)],
        ),
        ("HTTP_PROXY is not for https", OK, lab.config(), vec![("HTTP_PROXY", dead)]),
        (
            "NO_PROXY with a domain",
            UNREACHABLE,
            far(),
            vec![("HTTPS_PROXY", &working), ("NO_PROXY", ".lab.test")],
        ),
        (
            "NO_PROXY with a network",
            OK,
            lab.config(),
            vec![("HTTPS_PROXY", dead), ("no_proxy", "a, 192.0.2.0/24")],
        ),
        (
            "NO_PROXY with another port",
            UNREACHABLE,
            lab.config(),
            vec![("HTTPS_PROXY", dead), ("NO_PROXY", "192.0.2.10:1")],
        ),
        (
            "loopback is not proxied",
            OK,
            lab.config().server("https://localhost:6443"),
            vec![("HTTPS_PROXY", dead)],
        ),
    ] {
        put("kubeconfig", config.yaml());
        duel.run(name, expected, "--kubeconfig conf/kubeconfig", &variables);
    }
    put("kubeconfig", named("wrong.test").server("https://127.0.0.1:1").yaml());
    duel.run(
        "--server clears tls-server-name",
        OK,
        &format!("--kubeconfig conf/kubeconfig --server {SERVER}"),
        &[],
    );

    lab.start("kubectl", "--kubeconfig admin.conf proxy --port 8001 --api-prefix /k8s/one/");
    lab.running["kubectl"].wait_for_log("Starting to serve");
    let prefixed =
        lab.config().only(json!({"token": "wrong"})).server("http://127.0.0.1:8001/k8s/one/");
    duel.config("a path prefix, and plain HTTP drops the token", OK, prefixed);
}

pub(super) fn distributions(duel: &mut Duel, lab: &mut Lab) {
    for name in ["scheduler", "controller-manager", "admin", "kubelet"] {
        duel.run(
            &format!("kubeadm's {name}.conf"),
            OK,
            &format!("--kubeconfig /etc/kubernetes/{name}.conf"),
            &[],
        );
    }
    // These have their own client CA, and send it along with a key in SEC1.
    let client_ca = Pair::new_ca("k3s-client-ca@1");
    lab.trust_clients_of(&format!("{}{}", lab.ca.cert, client_ca.cert));
    lab.start_apiserver(&[]);
    let mut pair = Template::client(SCHEDULER).signed_by(&client_ca).followed_by(&client_ca);
    pair.key = run(&format!("openssl ec -in {}", put("pkcs8.key", &pair.key)));
    let (certificate, key) = (put("client.crt", &pair.cert), put("client.key", &pair.key));
    let ca = put("server-ca.crt", &lab.ca.cert);
    let files = || {
        lab.config()
            .ca_file(&ca)
            .only(json!({"client-certificate": certificate, "client-key": key}))
    };
    let local = "https://127.0.0.1:6443";
    let preferences = json!({"preferences": {}});
    duel.config(
        "k3s: k3s.yaml",
        OK,
        lab.config().client(&pair).server(local).top(preferences.clone()),
    );
    duel.config(
        "RKE2: scheduler.kubeconfig",
        OK,
        files().server(local).context(json!({"namespace": "default"})).top(preferences),
    );

    let old = super::certificates::version_1(lab);
    duel.config("MicroK8s: scheduler.config", OK, lab.config().client(&old).server(local));

    let bundle =
        [Pair::new_ca("lb-signer").cert, lab.ca.cert.clone(), Pair::new_ca("service-signer").cert];
    let bundle = put("configmaps/ca-bundle.crt", bundle.join("\n"));
    duel.config(
        "OpenShift: a static pod's",
        OK,
        files().ca_file(bundle).server("https://localhost:6443"),
    );

    let about = |name| json!({"extensions": [{"name": name, "extension": {"last-update": "Mon, 01 Jan 2024 10:00:00 UTC", "version": "v1.32.0"}}]});
    duel.config(
        "minikube",
        OK,
        files().cluster(about("cluster_info")).context(about("context_info")),
    );

    let node = Template::client("system:node:cp1").signed_by(&lab.ca);
    let dated = put("pki/kubelet-client-2024.pem", format!("{}{}", node.cert, node.key));
    let current = dated.replace("2024", "current");
    std::os::unix::fs::symlink(dated, &current).unwrap();
    duel.config(
        "the kubelet: one file for both",
        OK,
        lab.config().only(json!({"client-certificate": current, "client-key": current})),
    );
    duel.config(
        "a certificate file with an inline key",
        OK,
        files().user(json!({"client-key": null, "client-key-data": base64(&pair.key)})),
    );
}

pub(super) fn in_cluster(duel: &mut Duel, lab: &mut Lab) {
    let folder = "/var/run/secrets/kubernetes.io/serviceaccount";
    fs::create_dir_all(folder).unwrap();
    lab.kubectl("create serviceaccount robot");
    fs::write(format!("{folder}/token"), lab.kubectl("create token robot")).unwrap();
    fs::write(format!("{folder}/ca.crt"), &lab.ca.cert).unwrap();
    let at = |host| [("KUBERNETES_SERVICE_HOST", host), ("KUBERNETES_SERVICE_PORT", "6443")];
    put("empty", "");
    put("lost", "current-context: other\n");
    duel.run("in-cluster", OK, "", &at(NODE_IP));
    duel.run("in-cluster over IPv6", OK, "", &at("::1"));
    duel.run("an empty file falls back", OK, "--kubeconfig conf/empty", &at(NODE_IP));
    duel.run("an unknown context does not", INVALID, "--kubeconfig conf/lost", &at(NODE_IP));
    duel.run("nor does a missing file", UNREADABLE, "--kubeconfig conf/absent", &at(NODE_IP));
    fs::write(format!("{folder}/token"), "revoked").unwrap();
    duel.run("in-cluster with a wrong token", REJECTED, "", &at(NODE_IP));
}
