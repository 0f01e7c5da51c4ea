//! Asks this node's etcd member whether the cluster could do without it for a moment.

use std::time::Duration;

use serde::Deserialize;

use crate::{
    base::{finding::Step, text},
    net::{Connection, Reply, Route, Url},
    node::host::{pem_file::FILE_LIMIT, programs::Program, settings::Settings},
    tls::{Bundle, Handshake, KeyPair, Trust},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EtcdHealth {
    pub(crate) has_leader: bool,
    /// The names of the other members that do not pass their health check. They are safe to print.
    pub(crate) unhealthy_others: Vec<String>,
}

#[derive(Deserialize)]
struct Member {
    #[serde(default)]
    name: String,
    #[serde(default, rename = "clientURLs")]
    client_urls: Vec<String>,
}

/// Connects as this member's peers do.
struct Peer {
    pair: KeyPair,
    trust: Trust,
    timeout: Duration,
}

impl EtcdHealth {
    pub(super) async fn ask(etcd: &Program, timeout: Duration) -> Result<Self, String> {
        let view = etcd.view().map_err(|why| why.to_string())?;
        let settings = Settings::read(&etcd.command_line, &view);
        let read = |flags: [&str; 2]| {
            let path = flags.into_iter().find_map(|flag| settings.path(flag));
            let content = path.and_then(|path| view.read(&path, FILE_LIMIT).ok());
            content.ok_or_else(|| format!("the file in its --{} cannot be read", flags[0]))
        };
        let certificate = read(["peer-cert-file", "cert-file"])?;
        let key = read(["peer-key-file", "key-file"])?;
        let pair = KeyPair::parse((&certificate, "its certificate"), (&key, "its key"));
        let peer = Peer {
            pair: pair.map_err(|why| why.detail.to_string())?,
            trust: Trust::Bundle(Bundle::parse(&read([
                "trusted-ca-file",
                "peer-trusted-ca-file",
            ])?)?),
            timeout,
        };
        let first_url = |flag, default: &str| {
            let urls = settings.text(flag).unwrap_or(default.into());
            urls.split(',').next().unwrap_or_default().to_owned()
        };
        let peer_url = first_url("initial-advertise-peer-urls", "http://localhost:2380");
        let client_url = first_url("advertise-client-urls", "http://localhost:2379");

        let metrics = peer.get(&client_url, "/metrics").await?.body;
        let has_leader = String::from_utf8_lossy(&metrics).contains("\netcd_server_has_leader 1");
        let members = peer.get(&peer_url, "/members").await?.body;
        let members: Vec<Member> =
            serde_json::from_slice(&members).or(Err("its list of members is not understood"))?;
        let mut unhealthy_others = Vec::new();
        for member in members.iter().filter(|member| !member.client_urls.contains(&client_url)) {
            let url = member.client_urls.first().map_or("", String::as_str);
            if has_leader && peer.get(url, "/health").await.is_err() {
                unhealthy_others.push(text::sanitize(&member.name));
            }
        }
        Ok(Self { has_leader, unhealthy_others })
    }
}

impl Peer {
    /// Any status but 200 is an error.
    async fn get(&self, url: &str, path: &str) -> Result<Reply, String> {
        let server = Url::parse(url)?;
        let route = Route { server, proxy: None, name: None, trust: self.trust.clone() };
        let handshake = Handshake::new(self.trust.clone(), Some(self.pair.clone()));
        let exchange = async {
            let pair = Some(self.pair.clone());
            let mut connection = Connection::open(&route, pair, &handshake).await?;
            connection.body_limit = 4 << 20;
            connection.get(path, Step::Connection).await
        };
        match tokio::time::timeout(self.timeout, exchange).await {
            Ok(Ok(reply)) if reply.status.is_success() => Ok(reply),
            Ok(Ok(reply)) => Err(reply.told(path)),
            Ok(Err(finding)) => Err(finding.detail.to_string()),
            Err(_) => Err(format!("{} did not answer in time", route.server)),
        }
    }
}
