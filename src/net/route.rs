//! The route to one server.

use rustls::pki_types::ServerName;

use super::Url;
use crate::tls::Trust;

/// How to reach a server, and how to verify it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub(crate) server: Url,
    pub(crate) proxy: Option<Url>,
    /// The kubeconfig's `tls-server-name`.
    pub(crate) name: Option<ServerName<'static>>,
    pub(crate) trust: Trust,
}
