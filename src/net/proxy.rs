//! Chooses a proxy from the environment variables, by the rules of Go's `httpproxy` package.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Scheme, Url};

pub(crate) fn from_environment(
    server: &Url,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<Url> {
    let either_case = |name: &str| {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        set(name).or_else(|| set(&name.to_ascii_lowercase()))
    };
    let secure = server.scheme == Scheme::Https;
    let proxy = either_case(if secure { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
    let local = server.host == "localhost" || server.address().is_some_and(|ip| ip.is_loopback());
    let exempt = either_case("NO_PROXY").unwrap_or_default().to_ascii_lowercase();
    if local || exempt.split(',').any(|rule| exempts(rule.trim(), server)) {
        return None;
    }
    Url::parse(&proxy).ok()
}

/// Whether one entry of `NO_PROXY` matches the server.
fn exempts(rule: &str, server: &Url) -> bool {
    if rule == "*" {
        return true;
    }
    if let Ok(network) = rule.parse::<IpNet>() {
        return server.address().is_some_and(|ip| network.contains(&ip));
    }
    let host = match rule.rsplit_once(':') {
        Some((host, port)) if rule.parse::<IpAddr>().is_err() => {
            if !port.is_empty() && port != server.port.to_string() {
                return false;
            }
            host.trim_matches(['[', ']'])
        }
        _ => rule,
    };
    if let Ok(ip) = host.parse::<IpAddr>() {
        return server.address() == Some(ip.to_canonical());
    }
    let below = |domain: &str| server.host.ends_with(&format!(".{domain}"));
    !host.is_empty()
        && server.address().is_none()
        && match host.strip_prefix("*.").or(host.strip_prefix('.')) {
            Some(domain) => below(domain),
            None => server.host == host || below(host),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_follows_go() {
        for (server, no_proxy, proxied) in [
            ("https://api.example", "", true),
            ("http://api.example", "", false),
            ("https://localhost", "", false),
            ("https://127.0.0.9", "", false),
            ("https://[::1]", "", false),
            ("https://api.example", "*", false),
            ("https://api.example", "other, EXAMPLE", false),
            ("https://api.example", "ample", true),
            ("https://api.example", ".api.example", true),
            ("https://api.example", "*.example", false),
            ("https://api.example", "api.example:443", false),
            ("https://api.example", "api.example:6443", true),
            ("https://192.0.2.10", "192.0.2.0/24", false),
            ("https://192.0.2.10", "192.0.2.1,2.10", true),
            ("https://[2001:db8::1]:6443", "2001:db8::1", false),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", false),
        ] {
            let proxy = from_environment(&Url::parse(server).unwrap(), |name| match name {
                "https_proxy" => Some("proxy.example:3128".into()),
                "NO_PROXY" => Some(no_proxy.into()),
                _ => None,
            });
            assert_eq!(proxy.is_some(), proxied, "{server} with {no_proxy}");
        }
    }
}
