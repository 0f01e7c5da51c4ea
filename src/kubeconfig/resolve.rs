//! Resolves one cluster and one user into [`Credentials`], and refuses what client-go refuses.

use std::sync::Arc;

use hyper::{
    HeaderMap,
    header::{HeaderName, HeaderValue},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;

use super::{
    Credentials,
    credentials::{NOT_A_HEADER, StartupCredentials},
    files::{FileRole, Files},
    plugin,
    raw::{Cluster, User},
    selected::Selected,
    system_roots,
};
use crate::{
    base::finding::{Finding, ProbeResult, Step},
    net::{Authorization, Route, Scheme, Url, proxy},
    tls::{Bundle, KeyPair, Trust},
};

pub(super) fn resolve(
    cluster: &Selected<'_, Cluster>,
    user: &Selected<'_, User>,
    origin: String,
    files: &mut Files,
) -> Result<Credentials, Finding> {
    let field = (Step::Server, "certificate-authority");
    let (authority, label) =
        cluster.load(field, &cluster.value.authority, FileRole::Once, files)?;
    let mut fixed = StartupCredentials {
        route: route(cluster, &authority, &label, files)?,
        impersonation: impersonation(user)?,
        plugin: None,
        key_pair: None,
        key_files: None,
        authorization: None,
        token_file: None,
    };
    // Over plain HTTP, Go still validates the user's entry, and then drops every credential.
    let secure = fixed.route.server.scheme == Scheme::Https;
    add_key_pair(&mut fixed, user, secure, files)?;
    validate_methods(user)?;
    if secure {
        add_token(&mut fixed, user, files)?;
        if let Some(exec) = &user.value.exec {
            let has_other_credentials = user.value.certificate.is_set()
                || fixed.authorization.is_some()
                || fixed.token_file.is_some();
            fixed.plugin =
                plugin::resolve(exec, user, cluster.value, &authority, has_other_credentials)?;
        }
    }

    let reread = fixed.reread(files);
    if let Some(Err(problem)) = reread.key_pair {
        return Err(problem);
    }
    if let (Some(Err(problem)), None) = (&reread.token, &fixed.authorization) {
        return Err(problem.clone());
    }
    Ok(Credentials { fixed: Arc::new(fixed), reread, origin: origin.into() })
}

fn route(
    cluster: &Selected<'_, Cluster>,
    authority: &[u8],
    label: &str,
    files: &mut Files,
) -> Result<Route, Finding> {
    let invalid = |field, why: &str| cluster.invalid(Step::Server, field, why);
    let raw = cluster.value;
    if raw.server.is_empty() {
        return Err(invalid("server", "is not set (keys are case-sensitive)"));
    }
    let server = Url::parse(&raw.server).map_err(|why| invalid("server", why))?;
    let proxy = match raw.proxy.split_once("://") {
        None if raw.proxy.is_empty() => {
            proxy::from_environment(&server, |name| files.variable(name))
        }
        Some((scheme, _)) if !scheme.eq_ignore_ascii_case("socks5h") => {
            Some(Url::parse(&raw.proxy).map_err(|why| invalid("proxy-url", why))?)
        }
        _ => return Err(invalid("proxy-url", "must start with http://, https:// or socks5://")),
    };
    let trust = match (server.scheme, raw.authority.is_set(), raw.insecure) {
        (Scheme::Socks5, ..) => return Err(invalid("server", "must be an https or http URL")),
        (Scheme::Http, ..) | (_, false, false) => Trust::System(system_roots::load(files)),
        (_, true, true) => {
            return Err(invalid("insecure-skip-tls-verify", "cannot be set together with a CA"));
        }
        (_, false, true) => Trust::Anyone,
        // Up to Kubernetes 1.35, an empty CA file means "use the system's roots". Later versions
        // trust no CA at all.
        _ if authority.is_empty() => Trust::Bundle(system_roots::load(files)),
        _ => {
            Trust::Bundle(Bundle::parse(authority).map_err(|why| {
                ProbeResult::KubeconfigInvalid.at(Step::Server, why).within(label)
            })?)
        }
    };
    let named = server.scheme == Scheme::Https && !raw.server_name.is_empty();
    let name =
        named.then(|| ServerName::try_from(raw.server_name.trim_matches(['[', ']']).to_owned()));
    let name = name.transpose().map_err(|_| {
        let why = "tls-server-name: rustls does not accept it as a DNS name or an IP address";
        ProbeResult::Unsupported.at(Step::Server, why).within(&cluster.place)
    })?;
    Ok(Route { server, proxy, name, trust })
}

fn add_key_pair(
    fixed: &mut StartupCredentials,
    user: &Selected<'_, User>,
    secure: bool,
    files: &mut Files,
) -> Result<(), Finding> {
    const CERTIFICATE: (Step, &str) = (Step::ClientCertificate, "client-certificate");
    const KEY: (Step, &str) = (Step::ClientCertificate, "client-key");
    let User { certificate, key, .. } = user.value;
    if !certificate.is_set() {
        return Ok(());
    }
    if !key.is_set() {
        return Err(user.invalid(KEY.0, KEY.1, "is not set, but a client certificate is"));
    }
    let both_files = !certificate.path.is_empty() && !key.path.is_empty();
    let role = if both_files { FileRole::Reread } else { FileRole::Once };
    let (certificate_pem, certificate_label) = user.load(CERTIFICATE, certificate, role, files)?;
    let (key_pem, key_label) = user.load(KEY, key, role, files)?;
    if secure && both_files {
        let certificate = user.named_file(CERTIFICATE.1, &certificate.path, files);
        fixed.key_files = Some((certificate, user.named_file(KEY.1, &key.path, files)));
    } else if secure {
        let pair = KeyPair::parse((&certificate_pem, &certificate_label), (&key_pem, &key_label));
        fixed.key_pair = Some(pair?);
    }
    Ok(())
}

fn validate_methods(user: &Selected<'_, User>) -> Result<(), Finding> {
    let raw = user.value;
    let basic = !raw.username.is_empty() || !raw.password.is_empty();
    if basic && !raw.token.is_empty() {
        return Err(user.invalid(
            Step::Identity,
            "token",
            "cannot be set together with a password",
        ));
    }
    raw.exec.as_ref().map_or(Ok(()), |exec| plugin::validate(exec, user))
}

fn add_token(
    fixed: &mut StartupCredentials,
    user: &Selected<'_, User>,
    files: &Files,
) -> Result<(), Finding> {
    let invalid = |field, why| user.invalid(Step::Identity, field, why);
    let raw = user.value;
    if raw.has_auth_provider {
        let why = "auth-provider: is not supported (the scheduler has none either)";
        return Err(ProbeResult::Unsupported.at(Step::Identity, why).within(&user.place));
    }
    if !raw.token_file.is_empty() {
        if !raw.username.is_empty() {
            return Err(invalid("tokenFile", "cannot be set together with a username"));
        }
        fixed.token_file = Some(user.named_file("tokenFile", &raw.token_file, files));
    }
    if !raw.token.is_empty() {
        fixed.authorization = Authorization::bearer(&raw.token);
        if fixed.authorization.is_none() && fixed.token_file.is_none() {
            return Err(invalid("token", NOT_A_HEADER));
        }
    } else if !raw.username.is_empty() {
        fixed.authorization = Authorization::basic(&raw.username, &raw.password);
    }
    Ok(())
}

fn impersonation(user: &Selected<'_, User>) -> Result<HeaderMap, Finding> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    let raw = user.value;
    let mut headers = HeaderMap::new();
    let mut add = |field, name: &str, value: &str| {
        let invalid = |why| user.invalid(Step::Identity, field, why);
        let name = HeaderName::try_from(format!("impersonate-{name}"));
        let name = name.map_err(|_| invalid("has too long a key"))?;
        let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| invalid(NOT_A_HEADER))?;
        headers.try_append(name, value).map_err(|_| invalid("has too many entries"))
    };
    for (field, name, value) in [("as", "user", &raw.as_user), ("as-uid", "uid", &raw.as_uid)] {
        if !value.is_empty() {
            add(field, name, value)?;
        }
    }
    for group in &raw.as_groups {
        add("as-groups", "group", group)?;
    }
    for (key, values) in &raw.as_extra {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED));
        for value in values {
            add("as-user-extra", &name, value)?;
        }
    }
    if raw.as_user.is_empty() && !(headers.is_empty() && raw.as_extra.is_empty()) {
        let why = "is not set, but as-uid, as-groups or as-user-extra is";
        return Err(user.invalid(Step::Identity, "as", why));
    }
    Ok(headers)
}
