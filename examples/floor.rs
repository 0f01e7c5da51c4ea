//! The benchmark's floor: a bare rustls handshake and `GET /readyz` for each line of input.
//! It is an example so that Cargo builds it with the same profile and crates as the product.
//!
//! Usage: `floor ADDRESS:PORT CA CERTIFICATE KEY`

use std::{
    error::Error,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [server, ca, certificate, key] = arguments.as_slice() else {
        return Err("usage: floor ADDRESS:PORT CA CERTIFICATE KEY".into());
    };
    let (server, config) = (server.parse()?, Arc::new(config(ca, certificate, key)?));
    for line in io::stdin().lines() {
        line?;
        probe(server, config.clone())?;
        println!("ok");
    }
    Ok(())
}

/// The handshake is the product's: X25519, and no resumption.
fn config(ca: &str, certificate: &str, key: &str) -> Result<ClientConfig, Box<dyn Error>> {
    let kx_groups = vec![aws_lc_rs::kx_group::X25519];
    let provider = CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    let chain = vec![CertificateDer::from_pem_file(certificate)?];
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    config.resumption = Resumption::disabled();
    Ok(config)
}

fn probe(server: SocketAddr, config: Arc<ClientConfig>) -> Result<(), Box<dyn Error>> {
    let socket = TcpStream::connect(server)?;
    socket.set_nodelay(true)?;
    let mut stream = StreamOwned::new(ClientConnection::new(config, server.ip().into())?, socket);
    stream.write_all(format!("GET /readyz HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes())?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    if status.ends_with(b" 200") { Ok(()) } else { Err(String::from_utf8_lossy(&status).into()) }
}
