//! A stand-in apiserver. It answers as the real one does in `tests/cluster`, and can misbehave.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, ServerConnection,
    SignatureScheme, StreamOwned,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::SingleCertAndKey,
};
use serde_json::json;

use super::{
    config::Config,
    http::{Listener, Request, response},
    ms,
    pki::{Pair, SCHEDULER, Template, provider, tls_server},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Accept,
    Handshake,
    /// A request whose path ends so.
    Request(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Reset,
    Stall,
    /// A 200 whose body comes a byte at a time.
    Trickle,
    Endless,
    NoTls,
    Status(u16),
    /// A 500 that quotes the `Authorization` header, among terminal codes and line breaks.
    Echo,
}

type Hook = Box<dyn Fn(&Request) -> Option<(u16, String)> + Send>;

pub struct State {
    pub serving: Pair,
    pub client_ca: Pair,
    pub token: String,
    pub allowed: bool,
    /// RBAC is not loaded yet.
    pub starting: bool,
    /// From before SelfSubjectReview.
    pub old: bool,
    /// It ends the handshake over a bad certificate, as a TLS proxy would.
    pub strict_handshake: bool,
    pub tls12: bool,
    /// As some front ends do.
    pub closes_after_each_answer: bool,
    pub clock_behind: Duration,
    pub fault: Option<(Stage, Fault)>,
    /// Answers an authenticated request first, if it wants to.
    pub hook: Option<Hook>,
    /// The last thousand.
    pub requests: VecDeque<Request>,
    pub full_handshakes: u64,
    open: HashMap<SocketAddr, TcpStream>,
}

pub struct StandIn {
    pub ca: Pair,
    pub listener: Listener,
    state: Arc<Mutex<State>>,
}

impl StandIn {
    pub fn start() -> Self {
        Self::with_ca("127.0.0.1:0", Pair::new_ca("kubernetes"))
    }

    pub fn with_ca(address: &str, ca: Pair) -> Self {
        let state = Arc::new(Mutex::new(State {
            serving: Template::local_server().signed_by(&ca),
            client_ca: ca.clone(),
            token: "good-token".into(),
            allowed: true,
            starting: false,
            old: false,
            strict_handshake: false,
            tls12: false,
            closes_after_each_answer: false,
            clock_behind: Duration::ZERO,
            fault: None,
            hook: None,
            requests: VecDeque::new(),
            full_handshakes: 0,
            open: HashMap::new(),
        }));
        let shared = state.clone();
        let listener = Listener::on(address, move |stream| {
            let peer = stream.peer_addr()?;
            shared.lock().unwrap().open.insert(peer, stream.try_clone()?);
            let served = serve(stream, &shared);
            shared.lock().unwrap().open.remove(&peer);
            served
        });
        Self { ca, listener, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.listener.address)
    }

    /// A good one, with a new certificate each time.
    pub fn config(&self) -> Config {
        self.config_for(Template::client(SCHEDULER))
    }

    pub fn config_for(&self, client: Template) -> Config {
        Config::new(&self.url(), &self.ca, &client.signed_by(&self.ca))
    }

    pub fn end_connections(&self) {
        for stream in self.state().open.values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn count(&self, path_end: &str) -> usize {
        self.state().requests.iter().filter(|request| request.path.ends_with(path_end)).count()
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let fault = |stage: &dyn Fn(Stage) -> bool| {
        state.lock().unwrap().fault.filter(|(at, _)| stage(*at)).map(|(_, fault)| fault)
    };
    let socket = stream.try_clone()?;
    if let Some(fault) = fault(&|at| at == Stage::Accept) {
        return misbehave(fault, &mut stream, &socket);
    }
    let config = state.lock().unwrap().tls_config();
    let mut tls = StreamOwned::new(ServerConnection::new(config).unwrap(), stream);
    if let Some(fault) = fault(&|at| at == Stage::Handshake) {
        // Only the start of the server's hello is sent.
        tls.conn.read_tls(&mut tls.sock)?;
        tls.sock.write_all(&[22, 3, 3, 0, 90, 2])?;
        return misbehave(fault, &mut tls.sock, &socket);
    }
    if let Err(error) = tls.conn.complete_io(&mut tls.sock) {
        // Closing with unread data would send a reset, which could overtake the alert.
        let _ = io::copy(&mut tls.sock, &mut io::sink());
        return Err(error);
    }
    state.lock().unwrap().full_handshakes += u64::from(tls.conn.peer_certificates().is_some());
    loop {
        let request = Request::read(&mut tls)?;
        let fault = fault(&|at| matches!(at, Stage::Request(end) if request.path.ends_with(end)));
        let mut state = state.lock().unwrap();
        if state.requests.len() == 1000 {
            state.requests.pop_front();
        }
        state.requests.push_back(request.clone());
        let (status, body) = match fault {
            None => state.answer(&request, tls.conn.peer_certificates()),
            Some(Fault::Status(status)) => (status, "planted".into()),
            Some(Fault::Echo) => (
                500,
                format!("\x1b[31m\"\nforged line\r\n{:?}", request.headers.get("authorization")),
            ),
            Some(fault) => {
                drop(state);
                return misbehave(fault, &mut tls, &socket);
            }
        };
        let date = httpdate::fmt_http_date(SystemTime::now() - state.clock_behind);
        let closes = state.closes_after_each_answer;
        drop(state);
        let retry = if status == 429 { "retry-after: 2\r\n" } else { "" };
        let close = if closes { "connection: close\r\n" } else { "" };
        tls.write_all(&response(status, &format!("date: {date}\r\n{retry}{close}"), &body))?;
        if closes {
            tls.conn.send_close_notify();
            return tls.flush();
        }
    }
}

/// Each of these ends when the client closes the connection.
fn misbehave(fault: Fault, stream: &mut (impl Read + Write), socket: &TcpStream) -> io::Result<()> {
    match fault {
        Fault::Reset => return socket2::SockRef::from(socket).set_linger(Some(Duration::ZERO)),
        Fault::NoTls => stream.write_all(b"SSH-2.0-other\r\n")?,
        Fault::Trickle | Fault::Endless => {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let (length, pause) =
                if fault == Fault::Trickle { (1, ms(20)) } else { (16384, ms(0)) };
            for _ in 0..65536 {
                stream.write_all(&[b'x'; 16384][..length])?;
                stream.flush()?;
                std::thread::sleep(pause);
            }
        }
        _ => {}
    }
    io::copy(stream, &mut io::sink()).map(drop)
}

impl State {
    fn client_verifier(&self) -> Arc<dyn ClientCertVerifier> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.client_ca.chain());
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build().unwrap()
    }

    fn tls_config(&self) -> Arc<ServerConfig> {
        let verifier = match self.strict_handshake {
            true => self.client_verifier(),
            false => Arc::new(JudgeLater(self.client_verifier())),
        };
        let version = if self.tls12 { &rustls::version::TLS12 } else { &rustls::version::TLS13 };
        tls_server(version)
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.serving.certified())))
            .into()
    }

    fn user(
        &self,
        request: &Request,
        chain: Option<&[CertificateDer<'_>]>,
    ) -> Option<&'static str> {
        let now = UnixTime::since_unix_epoch(
            Duration::from_secs(UnixTime::now().as_secs()) - self.clock_behind,
        );
        let trusted = |chain: &[_]| {
            self.client_verifier().verify_client_cert(&chain[0], &chain[1..], now).is_ok()
        };
        match (chain, request.headers.get("authorization")) {
            (Some(chain), _) if trusted(chain) => Some(SCHEDULER),
            (_, Some(header)) if *header == format!("Bearer {}", self.token) => Some("token-user"),
            (None, None) => Some("system:anonymous"),
            _ => None,
        }
    }

    fn answer(&self, request: &Request, chain: Option<&[CertificateDer<'_>]>) -> (u16, String) {
        let failure = |status, message: &str| {
            (status, json!({"kind": "Status", "message": message}).to_string())
        };
        let Some(user) = self.user(request, chain) else {
            return failure(401, "Unauthorized");
        };
        if let Some(answer) = self.hook.as_ref().and_then(|hook| hook(request)) {
            return answer;
        }
        let forbidden = failure(403, &format!("forbidden: User \"{user}\" cannot do that"));
        match request.path.rsplit('/').next().unwrap() {
            _ if self.starting => forbidden,
            "readyz" | "version" => (200, "ok".into()),
            _ if user == "system:anonymous" => forbidden,
            "selfsubjectreviews" if self.old => forbidden,
            "selfsubjectreviews" => {
                (201, json!({"status": {"userInfo": {"username": user}}}).to_string())
            }
            "selfsubjectaccessreviews" => {
                (201, json!({"status": {"allowed": self.allowed}}).to_string())
            }
            "api" => (200, json!({"kind": "APIVersions", "versions": ["v1"]}).to_string()),
            _ => failure(404, "not found"),
        }
    }
}

/// Like the apiserver, it takes any certificate at the handshake, and judges it at each request.
#[derive(Debug)]
struct JudgeLater(Arc<dyn ClientCertVerifier>);

type Signed = Result<HandshakeSignatureValid, Error>;

impl ClientCertVerifier for JudgeLater {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.0.verify_tls12_signature(message, cert, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.0.verify_tls13_signature(message, cert, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
