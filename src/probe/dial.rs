//! A stream to the server, directly or through a proxy.

use std::{
    error::Error,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
    time::Duration,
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
use tokio::net::TcpStream;
use tower_service::Service;

use crate::{
    contain::Worker,
    kubeconfig::{Route, Scheme, Url},
    tls::{Handshake, KeyPair},
};

pub(super) type Failure = Box<dyn Error + Send + Sync>;
type Pending<T> = Pin<Box<dyn Future<Output = Result<T, Failure>> + Send>>;
type Hop = MaybeHttpsStream<TokioIo<TcpStream>>;
pub(super) type Stream = MaybeHttpsStream<Hop>;

pub(super) async fn dial(
    route: &Route,
    key_pair: Option<KeyPair>,
    handshake: &Arc<Handshake>,
) -> Result<Stream, Failure> {
    let route = Arc::new(route.clone());
    let hop = {
        let route = route.clone();
        Call(move |to: Uri| -> Pending<Hop> {
            Box::pin(first_hop(route.clone(), key_pair.clone(), to))
        })
    };
    secured(hop, &route, handshake)?.call(uri(&route.server)?).await
}

async fn first_hop(route: Arc<Route>, key_pair: Option<KeyPair>, to: Uri) -> Result<Hop, Failure> {
    let mut tcp = HttpConnector::new_with_resolver(Call(resolve));
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = &route.proxy else {
        return Ok(MaybeHttpsStream::Http(tcp.call(to).await?));
    };
    let through = async {
        // Go shows an HTTPS proxy the same roots, name and certificate as the server.
        let mut to_proxy = secured(tcp, &route, &Handshake::new(route.trust.clone(), key_pair))?;
        match (proxy.scheme, route.server.scheme) {
            (Scheme::Socks5, _) => {
                let mut socks = SocksV5::new(uri(proxy)?, to_proxy);
                if let Some((user, password)) = &proxy.login {
                    socks = socks.with_auth(user.expose().into(), password.expose().into());
                }
                socks.call(to).await.map_err(|error| error.to_string().into())
            }
            (_, Scheme::Http) => to_proxy.call(uri(proxy)?).await,
            _ => {
                let mut tunnel = Tunnel::new(uri(proxy)?, to_proxy);
                if let Some(login) = proxy.authorization() {
                    tunnel = tunnel.with_auth(login.header());
                }
                Ok(tunnel.call(to).await?)
            }
        }
    };
    // Flattened to text, so that trouble with the proxy's TLS never passes for the server's.
    let flatten = |error: Failure| format!("proxy {proxy}: {}", super::failure::describe(&*error));
    through.await.map_err(|error| flatten(error).into())
}

fn secured<T>(
    inner: T,
    route: &Route,
    handshake: &Arc<Handshake>,
) -> Result<HttpsConnector<T>, Failure> {
    let fixed = route.name.clone();
    let name = move |uri: &Uri| match &fixed {
        Some(name) => Ok(name.clone()),
        None => {
            ServerName::try_from(uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned())
        }
    };
    Ok(HttpsConnector::new(inner, handshake.config()?, false, Arc::new(name)))
}

fn uri(url: &Url) -> Result<Uri, Failure> {
    let scheme = if url.scheme == Scheme::Https { "https" } else { "http" };
    Ok(format!("{scheme}://{}:{}", url.host, url.port).parse()?)
}

fn resolve(name: Name) -> Pending<std::vec::IntoIter<SocketAddr>> {
    // The probe's own time-out comes first.
    const PATIENCE: Duration = Duration::from_secs(3600);
    let resolver = resolver_for(name.as_str());
    Box::pin(async move {
        let found = resolver.run(PATIENCE, move || addresses(name.as_str())).await??;
        Ok(found.into_iter())
    })
}

/// Each name has its own threads, so that look-ups that hang for one leave the others alone.
fn resolver_for(name: &str) -> Arc<Worker> {
    static RESOLVERS: Mutex<Vec<(String, Arc<Worker>)>> = Mutex::new(Vec::new());
    let mut resolvers = RESOLVERS.lock().unwrap_or_else(PoisonError::into_inner);
    let known = resolvers.extract_if(.., |(known, _)| known == name).next();
    let resolver = known.map(|(_, resolver)| resolver).unwrap_or_default();
    // Held's, disk's and the target's are the most that are in use.
    resolvers.truncate(2);
    resolvers.insert(0, (name.into(), resolver.clone()));
    resolver
}

/// A static glibc gives only the first line of `/etc/hosts` that has the name, where Go gives
/// all. That would lose one of `localhost`'s two addresses.
fn addresses(name: &str) -> io::Result<Vec<SocketAddr>> {
    let hosts = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
    let mut found = in_hosts(&hosts, name);
    if found.is_empty() && name == "localhost" {
        found = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    }
    if found.is_empty() {
        return Ok((name, 0).to_socket_addrs()?.collect());
    }
    Ok(found.into_iter().map(|ip| SocketAddr::new(ip, 0)).collect())
}

pub(crate) fn in_hosts(hosts: &str, name: &str) -> Vec<IpAddr> {
    let entry = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|word| word.eq_ignore_ascii_case(name)).then_some(address)
    };
    hosts.lines().filter_map(entry).collect()
}

/// A function in the shape that hyper's connectors ask for.
#[derive(Clone)]
struct Call<F>(F);

impl<F: FnMut(In) -> Pending<Out>, In, Out> Service<In> for Call<F> {
    type Response = Out;
    type Error = Failure;
    type Future = Pending<Out>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, input: In) -> Pending<Out> {
        self.0(input)
    }
}
