//! The value of `--listen` and `--metrics-listen`.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
};

/// `HOST:PORT`, or `:PORT` for every interface.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ListenAddress {
    Everywhere(u16),
    One(SocketAddr),
}

impl ListenAddress {
    pub(crate) fn port(self) -> u16 {
        match self {
            Self::Everywhere(port) => port,
            Self::One(address) => address.port(),
        }
    }

    /// Returns `None` for the forms that listen on every address: `:PORT`, `0.0.0.0` and `[::]`.
    pub(crate) fn ip(self) -> Option<IpAddr> {
        match self {
            Self::One(address) if !address.ip().is_unspecified() => Some(address.ip()),
            _ => None,
        }
    }
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.rsplit_once(':') {
            Some(("", port)) => port.parse().ok().map(Self::Everywhere),
            Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
                port.parse().ok().map(|port: u16| Self::One((Ipv4Addr::LOCALHOST, port).into()))
            }
            _ => text.parse().ok().map(Self::One),
        };
        address.ok_or("expected :PORT, or an IP address and a port such as 127.0.0.1:10279")
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everywhere(port) => write!(f, ":{port}"),
            Self::One(address) => address.fmt(f),
        }
    }
}
