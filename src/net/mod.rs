//! URLs, proxies, one HTTP connection, and the DNS query. Nothing here knows about kubeconfigs.

mod authorization;
pub(crate) mod connection;
mod dial;
pub(crate) mod dns;
mod failure;
mod listen;
pub(crate) mod proxy;
mod route;
mod unverified;
mod url;

pub(crate) use authorization::Authorization;
pub(crate) use connection::{Connection, Reply};
pub(crate) use listen::ListenAddress;
pub(crate) use route::Route;
pub(crate) use unverified::{get_unverified, serving_certificate};
pub(crate) use url::{Scheme, Url};
