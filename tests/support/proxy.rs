//! Proxies and a relay. Whatever they are asked for, they connect only to the given address.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConnection, StreamOwned, sign::SingleCertAndKey};

use super::{
    config::base64,
    http::{Listener, Request, response},
    ms,
    pki::{Pair, tls_server},
};

pub fn relay(mut near: TcpStream, to: SocketAddr) -> io::Result<()> {
    let mut far = TcpStream::connect(to)?;
    far.set_nodelay(true)?;
    let (mut near_in, mut far_out) = (near.try_clone()?, far.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut near_in, &mut far_out);
        far_out.shutdown(Shutdown::Both)
    });
    let _ = io::copy(&mut far, &mut near);
    near.shutdown(Shutdown::Both)
}

pub struct Proxy {
    pub listener: Listener,
    /// The `host:port` of each request that was let through.
    pub asked: Arc<Mutex<Vec<String>>>,
}

type Asked = Mutex<Vec<String>>;

impl Proxy {
    fn new(serve: impl Fn(TcpStream, &Asked) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let asked = Arc::<Asked>::default();
        let record = asked.clone();
        Self { listener: Listener::new(move |stream| serve(stream, &record)), asked }
    }

    /// `login` is `user:password`, or empty.
    pub fn http(to: SocketAddr, login: &str) -> Self {
        let login = login.to_owned();
        Self::new(move |mut stream, asked| {
            admit(&mut stream, &login, asked)?;
            relay(stream, to)
        })
    }

    pub fn https(to: SocketAddr, serving: &Pair) -> Self {
        let resolver = Arc::new(SingleCertAndKey::from(serving.certified()));
        let config = Arc::new(
            tls_server(&rustls::version::TLS13).with_no_client_auth().with_cert_resolver(resolver),
        );
        Self::new(move |stream, asked| {
            let mut near = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            admit(&mut near, "", asked)?;
            // A TLS stream cannot be split, so one thread takes turns.
            let mut far = TcpStream::connect(to)?;
            near.sock.set_read_timeout(Some(ms(2)))?;
            far.set_read_timeout(Some(ms(2)))?;
            loop {
                pass_on(&mut near, &mut far)?;
                pass_on(&mut far, &mut near)?;
            }
        })
    }

    pub fn socks5(to: SocketAddr, login: &str) -> Self {
        let login = login.to_owned();
        Self::new(move |mut stream, asked| {
            take(&mut stream, 1)?;
            counted(&mut stream)?;
            stream.write_all(&[5, if login.is_empty() { 0 } else { 2 }])?;
            if !login.is_empty() {
                take(&mut stream, 1)?;
                let given = [counted(&mut stream)?, counted(&mut stream)?].join(&b':');
                stream.write_all(&[1, u8::from(given != login.as_bytes())])?;
            }
            let host = match take(&mut stream, 4)?[3] {
                3 => String::from_utf8(counted(&mut stream)?).unwrap(),
                kind => format!("{:?}", take(&mut stream, if kind == 1 { 4 } else { 16 })?),
            };
            let port = u16::from_be_bytes(take(&mut stream, 2)?.try_into().unwrap());
            asked.lock().unwrap().push(format!("{host}:{port}"));
            stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
            relay(stream, to)
        })
    }
}

fn admit(stream: &mut (impl Read + Write), login: &str, asked: &Asked) -> io::Result<()> {
    let request = Request::read(stream)?;
    let expected = format!("Basic {}", base64(login));
    if !login.is_empty() && request.headers.get("proxy-authorization") != Some(&expected) {
        stream.write_all(&response(407, "", ""))?;
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    asked.lock().unwrap().push(request.path);
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")
}

fn pass_on(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = [0; 16384];
    match from.read(&mut buffer) {
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(length) => to.write_all(&buffer[..length]).and_then(|()| to.flush()),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        Err(error) => Err(error),
    }
}

fn take(stream: &mut TcpStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let length = take(stream, 1)?[0];
    take(stream, length.into())
}
