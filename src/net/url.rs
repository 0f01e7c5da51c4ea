//! The address of a server or a proxy.

use std::{fmt, net::IpAddr};

use hyper::Uri;
use percent_encoding::percent_decode_str;

use super::Authorization;
use crate::base::{Secret, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Http,
    Https,
    Socks5,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Url {
    pub(crate) scheme: Scheme,
    /// The host in lower case. An IPv6 address keeps its brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// The prefix of every request's path, without a trailing slash.
    pub(crate) prefix: String,
    pub(crate) login: Option<(Secret, Secret)>,
}

impl Url {
    /// Parses a URL. As in Go, a URL without a scheme means plain HTTP. The error does not quote
    /// the text, which may contain a password.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let (scheme, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Scheme::Http, 80),
            "https" => (Scheme::Https, 443),
            "socks5" | "socks5h" => (Scheme::Socks5, 1080),
            _ => return Err("the URL has an unknown scheme"),
        };
        let uri: Uri = format!("http://{rest}").parse().or(Err("not a URL"))?;
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let (login, address) = match authority.rsplit_once('@') {
            Some((login, address)) => (Some(login), address),
            None => (None, authority),
        };
        let host = uri.host().filter(|host| !host.is_empty()).ok_or("the URL has no host")?;
        let port = match address.strip_prefix(host) {
            Some("" | ":") => Some(default_port),
            port => port.and_then(|port| port.strip_prefix(':')?.parse().ok()),
        };
        let prefix = uri.path().trim_end_matches('/');
        if !text.contains("://") && !prefix.is_empty() {
            return Err("must be a URL or a host:port pair");
        }
        let decode = |part| Secret::new(percent_decode_str(part).decode_utf8_lossy());
        Ok(Self {
            scheme,
            host: host.to_ascii_lowercase(),
            port: port.ok_or("the URL's port is not a number up to 65535")?,
            prefix: prefix.into(),
            login: login.map(|login| {
                let (user, password) = login.split_once(':').unwrap_or((login, ""));
                (decode(user), decode(password))
            }),
        })
    }

    pub(crate) fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.bare_host().parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
    }

    /// The value of the `Host` header.
    pub(crate) fn authority(&self) -> String {
        match (self.scheme, self.port) {
            (Scheme::Http, 80) | (Scheme::Https, 443) => self.host.clone(),
            (_, port) => format!("{}:{port}", self.host),
        }
    }

    pub(crate) fn authorization(&self) -> Option<Authorization> {
        let (user, password) = self.login.as_ref()?;
        Authorization::basic(user.expose(), password.expose())
    }
}

/// Prints the URL without its user name and password.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.scheme {
            Scheme::Http => "http",
            Scheme::Https => "https",
            Scheme::Socks5 => "socks5",
        };
        // A password with an unescaped slash is parsed as a port and a path, so hide both of them.
        if self.prefix.contains('@') {
            return write!(f, "{scheme}://(not shown: it may hold a password)");
        }
        let rest = text::sanitize(&(self.authority() + &self.prefix));
        write!(f, "{scheme}://{rest}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_normalised() {
        for (text, expected) in [
            ("HTTPS://Api.Example:443/", "https://api.example"),
            ("https://[::1]:6443/k8s/c-1/?x=1#y", "https://[::1]:6443/k8s/c-1"),
            ("localhost:8080", "http://localhost:8080"),
            ("socks5://user:p%40ss@proxy", "socks5://proxy:1080"),
        ] {
            assert_eq!(Url::parse(text).unwrap().to_string(), expected);
        }
        for text in ["", "https://", "https://a:99999", "https://a:b", "a:1/b", "tcp://a", "a b"] {
            assert!(Url::parse(text).is_err(), "{text}");
        }
    }
}
