//! The cluster as its users reach it: a load balancer, and a client that verifies the server.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, sign::SingleCertAndKey};
use serde_json::Value;

use super::host::GATEWAY;
use crate::{
    lab::whole::member_of,
    support::{
        http::Listener,
        pki::{Pair, provider},
        proxy::relay,
        secs,
    },
};

/// Its own certificate lasts a year.
#[derive(Clone)]
pub(super) struct Client(Arc<ClientConfig>);

impl Client {
    pub(super) fn new(ca: &Pair) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(ca.chain());
        let admin = member_of("system:masters", "lab").signed_by(ca).certified();
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(admin)));
        // A resumed session would hide that the server's certificate has expired.
        config.resumption = rustls::client::Resumption::disabled();
        Self(config.into())
    }

    /// `request` is a method and a path. The status is 0 if there is no answer.
    pub(super) fn send(&self, request: &str, body: &str) -> (u16, Value) {
        let (status, text) = self.send_to(GATEWAY, request, body).unwrap_or_default();
        (status, serde_json::from_str(&text).unwrap_or_default())
    }

    pub(super) fn is_ready(&self, ip: &str) -> bool {
        matches!(self.send_to(ip, "GET /readyz", ""), Ok((200, _)))
    }

    fn send_to(&self, ip: &str, request: &str, body: &str) -> io::Result<(u16, String)> {
        let to = address(ip, 6443);
        let tls = ClientConnection::new(self.0.clone(), to.ip().into()).unwrap();
        exchange(StreamOwned::new(tls, connect(to)?), request, body)
    }
}

/// etcd answers so only after a read that a majority of its members has confirmed.
pub(super) fn etcd_has_quorum(ip: &str) -> bool {
    let answer = connect(address(ip, 2381)).and_then(|stream| exchange(stream, "GET /health", ""));
    matches!(answer, Ok((200, _)))
}

/// Passes each connection to the next apiserver that was ready when last asked, once a second.
pub(super) fn start_load_balancer(client: &Client, ips: &[String]) -> Listener {
    let ready = Arc::new(Mutex::new(Vec::new()));
    for ip in ips.iter().cloned() {
        let (client, ready) = (client.clone(), Arc::downgrade(&ready));
        thread::spawn(move || {
            while let Some(ready) = ready.upgrade() {
                let is_ready = client.is_ready(&ip);
                let mut ready = ready.lock().unwrap();
                ready.retain(|other| *other != ip);
                ready.extend(is_ready.then(|| ip.clone()));
                ready.sort();
                drop(ready);
                thread::sleep(secs(1));
            }
        });
    }
    let turn = AtomicUsize::new(0);
    Listener::on(&format!("{GATEWAY}:6443"), move |stream| {
        let ready = ready.lock().unwrap().clone();
        let next = turn.fetch_add(1, Ordering::Relaxed).checked_rem(ready.len());
        relay(stream, address(&ready[next.ok_or(io::ErrorKind::NotConnected)?], 6443))
    })
}

fn address(ip: &str, port: u16) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), port)
}

fn connect(to: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&to, secs(2))?;
    stream.set_read_timeout(Some(secs(2)))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn exchange(mut stream: impl Read + Write, request: &str, body: &str) -> io::Result<(u16, String)> {
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}
