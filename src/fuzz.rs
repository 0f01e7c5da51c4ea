//! Entry points for `cargo fuzz`. This module is in no other build.

use std::{path::Path, sync::LazyLock};

use crate::{
    apiserver::{Right, plugin},
    base::text,
    kubeconfig::Source,
    manifest::{Manifest, Options},
    net::{ListenAddress, Url, connection, dns, proxy},
    node::host::pem_file::{self, Pem},
    process::{answer, command_line::CommandLine, health::Endpoint, mounts, table},
    services::ServiceName,
    tls::{
        Bundle, Certificate, KeyPair, KeyType, PrivateKey,
        signing::{self, Dates, Issuer},
    },
};

fn assert_printable(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}

/// YAML, the fields, and their validation. Only files that hold no slash or `..` are tried, so
/// that no path leads out of a folder that does not exist.
pub fn kubeconfig(data: &[u8]) {
    let leaves = |pair: &[u8]| matches!(pair, b" /" | b"\"/" | b"'/" | b".." | b"\\/");
    if !data.windows(2).any(leaves)
        && let Err(finding) = Source::load_bytes(data, Path::new("/nowhere/config"))
    {
        assert_printable(&finding.detail);
    }
}

/// Whatever `inject` prints, it must read again and leave as it is, and it can be undone.
pub fn manifest(data: &[u8]) {
    let inject = |bytes: &[u8]| {
        let options = Options { image: Some("a".into()), ..Options::default() };
        Manifest::parse(bytes)?.inject(&options, &|_| Err(String::new())).map(|done| done.text)
    };
    if let Ok(once) = inject(data) {
        assert_eq!(inject(once.as_bytes()).ok().as_ref(), Some(&once));
        let remove = |bytes: &[u8]| Manifest::parse(bytes)?.remove().map(|done| done.text);
        assert!(remove(once.as_bytes()).is_ok());
    }
}

pub fn pem(data: &[u8]) {
    let _ = Bundle::parse(data);
    let _ = KeyPair::parse((data, "certificate"), (data, "key"));
    if let Some(certificate) = Certificate::parse(data) {
        assert_printable(&certificate.subject);
        certificate.names().for_each(|name| assert_printable(&name));
        let _ = (certificate.outside_dates(0), certificate.days_left(i64::MAX));
    }
}

/// Whatever is signed again must keep its subject and its names. A block that is replaced in a file
/// must be found there afterwards.
pub fn x509(data: &[u8]) {
    static KEY: LazyLock<Option<(PrivateKey, String)>> =
        LazyLock::new(|| PrivateKey::generate(KeyType::P256));
    let Some((key, key_text)) = &*KEY else { return };
    let parse = |text: &[u8]| Pem::all_in(Path::new("file"), text).certificates().next();
    if let Some(old) = Certificate::parse(data) {
        let issuer = Issuer { certificate: &old, key };
        let dates = Dates { start: 0, end: 4_000_000_000 };
        let reissued = signing::reissue(&old, Some(key), dates, &["a.test".into()], &issuer);
        if let Some(new) = reissued.ok().and_then(|text| parse(text.as_bytes())) {
            let new = new.certificate;
            assert!(new.subject == old.subject && key.matches(&new) && new.is_self_signed());
            assert!(new.names().count() > old.names().count() && new.has_name("a.test"));
        }
        let extended =
            signing::extend(&issuer, dates.end).ok().and_then(|text| parse(text.as_bytes()));
        assert!(extended.is_none_or(|new| new.certificate.is_same_ca(&old)));
    } else if let Some(old) = parse(data).and_then(|stored| stored.place.block) {
        let replaced = pem_file::replace(data, old, key_text);
        assert!(Pem::all_in(Path::new("file"), &replaced).keys().next().is_some());
    }
}

/// What flags and variables hold.
pub fn flags(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let _ = (text.parse::<Endpoint>(), text.parse::<ListenAddress>(), text.parse::<ServiceName>());
    let _ = text.parse::<Right>().map(|right| assert_printable(&right.to_string()));
    let _ = text.parse::<dns::Query>().map(|query| assert_printable(&query.to_string()));
    let (url, rules) = text.split_once('\n').unwrap_or((&text, ""));
    if let Ok(url) = Url::parse(url) {
        assert_printable(&url.to_string());
        proxy::from_environment(&url, |_| Some(rules.into()));
    }
}

/// What the kernel gives.
pub fn system(data: &[u8]) {
    let _ = (table::start_ticks(data), table::base_name(data));
    let line = CommandLine::from_proc(data);
    let _ = (line.secure_address(), line.kubeconfig(|_| Some(data.into())));
    mounts::root_of(Path::new("/a b"), data);
}

/// What a server or a plugin sends.
pub fn replies(data: &[u8]) {
    assert_printable(&text::sanitize(&connection::message(data)));
    let (body, server) = (String::from_utf8_lossy(data), Url::parse("https://a").ok());
    let failed = hyper::StatusCode::INTERNAL_SERVER_ERROR;
    answer::interpret(failed, &body, server.as_ref(), Some("a"))
        .inspect(|answer| assert_printable(&answer.detail));
    let _ = plugin::parse(data, "client.authentication.k8s.io/v1");
    if let Ok(query) = "127.0.0.1:53/a".parse::<dns::Query>() {
        query.interpret(data, 0, simple_dns::TYPE::A);
    }
}
