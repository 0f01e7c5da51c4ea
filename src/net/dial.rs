//! Opens a stream to the server, directly or through a proxy.

use std::{
    error::Error,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use hyper::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        dns::Name,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tower_service::Service;

use super::{Route, Scheme, Url, failure::classify};
use crate::{
    base::finding::Step,
    tls::{Handshake, KeyPair},
};

pub(super) type BoxError = Box<dyn Error + Send + Sync>;
type BoxFuture<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;
type Hop = MaybeHttpsStream<TokioIo<TcpStream>>;
pub(super) type Stream = MaybeHttpsStream<Hop>;

pub(super) async fn dial(
    route: &Arc<Route>,
    key_pair: Option<KeyPair>,
    handshake: &Arc<Handshake>,
) -> Result<Stream, BoxError> {
    let hop = {
        let route = route.clone();
        ServiceFn(move |to: Uri| -> BoxFuture<Hop> {
            Box::pin(first_hop(route.clone(), key_pair.clone(), to))
        })
    };
    with_tls(hop, route, handshake)?.call(uri(&route.server)?).await
}

async fn first_hop(route: Arc<Route>, key_pair: Option<KeyPair>, to: Uri) -> Result<Hop, BoxError> {
    let mut tcp = HttpConnector::new_with_resolver(ServiceFn(resolve));
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = &route.proxy else {
        return Ok(MaybeHttpsStream::Http(tcp.call(to).await?));
    };
    let through = async {
        // Go uses the same CAs, server name and client certificate for an HTTPS proxy as for the
        // server.
        let mut to_proxy = with_tls(tcp, &route, &Handshake::new(route.trust.clone(), key_pair))?;
        match (proxy.scheme, route.server.scheme) {
            (Scheme::Socks5, _) => {
                let mut socks = SocksV5::new(uri(proxy)?, to_proxy);
                if let Some((user, password)) = &proxy.login {
                    socks = socks.with_auth(user.expose().into(), password.expose().into());
                }
                socks.call(to).await.map_err(|error| socks_failure(&error.to_string()).into())
            }
            (_, Scheme::Http) => to_proxy.call(uri(proxy)?).await,
            _ => {
                let mut tunnel = Tunnel::new(uri(proxy)?, to_proxy);
                if let Some(login) = proxy.authorization() {
                    tunnel = tunnel.with_auth(login.header());
                }
                tunnel.call(to).await.map_err(|error| match error.source() {
                    Some(_) => error.into(),
                    None => tunnel_failure(&error.to_string()).into(),
                })
            }
        }
    };
    // Flatten the error to text, so that a TLS problem of the proxy is never blamed on the server.
    let flatten =
        |error: BoxError| format!("proxy {proxy}: {}", classify(&*error, Step::Connection).detail);
    through.await.map_err(|error| flatten(error).into())
}

const LOGIN_REFUSED: &str = "it wants another login";
const NOT_PASSED_ON: &str = "it did not pass the connection on to the server";

/// hyper does not export the types of its proxy errors, so only their text tells them apart.
fn tunnel_failure(text: &str) -> &'static str {
    if text.contains("authorization") { LOGIN_REFUSED } else { NOT_PASSED_ON }
}

fn socks_failure(text: &str) -> &'static str {
    if text.contains("underlying connection") {
        "it cannot be reached"
    } else if text.contains("credentials") || text.contains("authentication") {
        LOGIN_REFUSED
    } else {
        NOT_PASSED_ON
    }
}

fn with_tls<T>(
    inner: T,
    route: &Route,
    handshake: &Arc<Handshake>,
) -> Result<HttpsConnector<T>, BoxError> {
    let fixed = route.name.clone();
    let name = move |uri: &Uri| match &fixed {
        Some(name) => Ok(name.clone()),
        None => {
            ServerName::try_from(uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned())
        }
    };
    Ok(HttpsConnector::new(inner, handshake.config()?, false, Arc::new(name)))
}

fn uri(url: &Url) -> Result<Uri, BoxError> {
    let scheme = if url.scheme == Scheme::Https { "https" } else { "http" };
    Ok(format!("{scheme}://{}:{}", url.host, url.port).parse()?)
}

/// Resolves a host name. `localhost` is not looked up, and always means both loopback addresses.
/// That is because a static glibc returns only the first matching line of `/etc/hosts`, and an
/// image may not have that file at all.
fn resolve(name: Name) -> BoxFuture<std::vec::IntoIter<SocketAddr>> {
    Box::pin(async move {
        let found: Vec<SocketAddr> = match name.as_str() {
            "localhost" => vec![(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()],
            name => match lookup_host((name, 0)).await {
                Ok(found) => found.collect(),
                Err(error) if error.raw_os_error().is_some() => return Err(error.into()),
                Err(_) => return Err(format!("the name {name} does not resolve").into()),
            },
        };
        Ok(found.into_iter())
    })
}

/// Wraps a function as the `Service` that hyper's connectors require.
#[derive(Clone)]
struct ServiceFn<F>(F);

impl<F: FnMut(In) -> BoxFuture<Out>, In, Out> Service<In> for ServiceFn<F> {
    type Response = Out;
    type Error = BoxError;
    type Future = BoxFuture<Out>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, input: In) -> BoxFuture<Out> {
        self.0(input)
    }
}
