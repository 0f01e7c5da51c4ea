//! A real DNS query, for `--dns`.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use simple_dns::{
    CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE, header_buffer, rdata::RData,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
};

use crate::base::file;

/// A UDP datagram can be lost, so an unanswered query is sent this many times within the time-out.
const SENDS_PER_TIMEOUT: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Query {
    server: SocketAddr,
    name: String,
}

/// What a received DNS message means for the query that we sent.
#[derive(Debug, PartialEq)]
pub(crate) enum Reply {
    Answered,
    /// The server answered NOERROR, but with no record of the requested type.
    Empty,
    Truncated,
    Failed(String),
    /// The message is not a reply to this query. Over UDP, the real reply may still arrive.
    Stray(&'static str),
}

impl Query {
    /// Asks for A records, and then for AAAA records if there are none, as in an IPv6 cluster.
    pub(crate) async fn run(&self, timeout: Duration) -> Result<(), String> {
        let mut stray = None;
        let resend_after = (timeout / SENDS_PER_TIMEOUT).max(Duration::from_millis(1));
        let ask = async {
            for kind in [TYPE::A, TYPE::AAAA] {
                let reply = self.ask(kind, resend_after, &mut stray).await;
                match reply.map_err(|error| file::cause(&error))? {
                    Reply::Answered => return Ok(()),
                    Reply::Empty => {}
                    Reply::Failed(why) => return Err(why),
                    Reply::Stray(why) => return Err(format!("over TCP, {why}")),
                    Reply::Truncated => return Err("the reply is truncated over TCP too".into()),
                }
            }
            Err("NOERROR, but no address for the name".into())
        };
        tokio::time::timeout(timeout, ask).await.unwrap_or_else(|_| {
            let only = stray.map(|why| format!(", only {why}")).unwrap_or_default();
            Err(format!("no answer within {}{only}", humantime::format_duration(timeout)))
        })
    }

    async fn ask(
        &self,
        kind: TYPE,
        resend_after: Duration,
        stray: &mut Option<&'static str>,
    ) -> io::Result<Reply> {
        let id = RandomState::new().hash_one(()) as u16;
        let mut packet = Packet::new_query(id);
        packet.set_flags(PacketFlag::RECURSION_DESIRED);
        let name = Name::new_unchecked(&self.name);
        packet.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
        let message = packet.build_bytes_vec().map_err(io::Error::other)?;

        let udp = match self.server {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
        };
        udp.connect(self.server).await?;
        // The first tick fires at once. Every copy of the query has the same ID, so a late reply to
        // an earlier copy counts too.
        let mut sends = tokio::time::interval(resend_after);
        let mut buffer = vec![0; 4096];
        loop {
            let length = tokio::select! {
                received = udp.recv(&mut buffer) => received?,
                _ = sends.tick() => {
                    udp.send(&message).await?;
                    continue;
                }
            };
            match self.interpret(buffer.get(..length).unwrap_or_default(), id, kind) {
                Reply::Stray(why) => *stray = Some(why),
                Reply::Truncated => break,
                reply => return Ok(reply),
            }
        }

        let mut tcp = TcpStream::connect(self.server).await?;
        tcp.write_all(&[&(message.len() as u16).to_be_bytes(), &message[..]].concat()).await?;
        buffer.resize(tcp.read_u16().await?.into(), 0);
        tcp.read_exact(&mut buffer).await?;
        Ok(self.interpret(&buffer, id, kind))
    }

    pub(crate) fn interpret(&self, message: &[u8], id: u16, kind: TYPE) -> Reply {
        let flagged = |flag| header_buffer::has_flags(message, flag).unwrap_or(false);
        if message.len() < 12 || !flagged(PacketFlag::RESPONSE) {
            return Reply::Stray("a malformed reply");
        }
        if header_buffer::id(message) != Ok(id) {
            return Reply::Stray("a reply with a wrong id");
        }
        // Check this before parsing, because a truncated message may end in the middle of a record.
        if flagged(PacketFlag::TRUNCATION) {
            return Reply::Truncated;
        }
        let Ok(packet) = Packet::parse(message) else {
            return Reply::Stray("a malformed reply");
        };
        match packet.rcode() {
            RCODE::NoError => {}
            RCODE::ServerFailure => return Reply::Failed("SERVFAIL".into()),
            RCODE::NameError => return Reply::Failed("NXDOMAIN".into()),
            code => return Reply::Failed(format!("{code:?}").to_uppercase()),
        }
        let spelling = |name: &Name<'_>| name.to_string().to_ascii_lowercase();
        let ours = |asked: &Question<'_>| {
            asked.qtype == kind.into() && spelling(&asked.qname) == self.name
        };
        if !matches!(packet.questions.as_slice(), [asked] if ours(asked)) {
            return Reply::Stray("a reply to another question");
        }
        let mut wanted = self.name.clone();
        for record in &packet.answers {
            match (&record.rdata, kind) {
                _ if spelling(&record.name) != wanted => {}
                (RData::CNAME(alias), _) => wanted = spelling(alias),
                (RData::A(_), TYPE::A) | (RData::AAAA(_), TYPE::AAAA) => return Reply::Answered,
                _ => {}
            }
        }
        Reply::Empty
    }
}

impl FromStr for Query {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (server, name) = text.split_once('/').ok_or("expected ADDR:PORT/NAME")?;
        let server = server.parse().or(Err("expected an IP address and a port before the /"))?;
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let label = |label: &str| (1..64).contains(&label.len()) && label.chars().all(allowed);
        if name.len() > 253 || !name.split('.').all(label) {
            return Err("expected a DNS name after the /");
        }
        Ok(Self { server, name })
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.server, self.name)
    }
}
