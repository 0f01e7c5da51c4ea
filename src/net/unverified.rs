//! GET requests like those of kubelet's probes: no proxy, no credentials, and no verification of
//! the server's certificate.

use std::{sync::Arc, time::Duration};

use rustls::pki_types::ServerName;

use super::{Connection, Reply, Route, Url};
use crate::{
    base::finding::{Finding, Step},
    tls::{Certificate, Handshake, Trust},
};

pub(crate) struct UnverifiedGet {
    /// `None` if the request timed out.
    pub(crate) reply: Option<Result<Reply, Finding>>,
    /// The certificate that the server presented.
    pub(crate) certificate: Option<Arc<Certificate>>,
}

/// Sends one GET request. A body over `body_limit` is an error. With a limit of 0, no body is read.
pub(crate) async fn get_unverified(
    server: &Url,
    path: &str,
    body_limit: usize,
    timeout: Duration,
) -> UnverifiedGet {
    let route = Route { server: server.clone(), proxy: None, name: None, trust: Trust::Anyone };
    let handshake = Handshake::new(Trust::Anyone, None);
    let exchange = async {
        let mut connection = Connection::open(&route, None, &handshake).await?;
        connection.body_limit = body_limit;
        connection.get(path, Step::Connection).await
    };
    let reply = tokio::time::timeout(timeout, exchange).await.ok();
    UnverifiedGet { reply, certificate: handshake.record().serving.clone() }
}

/// Fetches the certificate that a server presents for this name. This works even if the server then
/// demands a client certificate.
pub(crate) async fn serving_certificate(
    server: &Url,
    name: Option<&'static str>,
    timeout: Duration,
) -> Option<Arc<Certificate>> {
    let name = name.and_then(|name| ServerName::try_from(name).ok());
    let route = Route { server: server.clone(), proxy: None, name, trust: Trust::Anyone };
    let handshake = Handshake::new(Trust::Anyone, None);
    let _ = tokio::time::timeout(timeout, Connection::open(&route, None, &handshake)).await;
    handshake.record().serving.clone()
}
