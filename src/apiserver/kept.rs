//! Keeps our oldest working connection open, to mimic the target's long-lived connection. Like the
//! target's, it verified the server's certificate only when it was opened. It also stays with one
//! apiserver, even if a load balancer now sends new connections to another.

use std::time::Duration;

use hyper::{HeaderMap, StatusCode};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

use crate::{
    base::finding::Step,
    net::{Authorization, Connection},
    tls::KeyPair,
};

/// client-go pings a connection that has been idle for this long. The ping also keeps the apiserver
/// (after 90 s) and load balancers from closing the connection as idle.
const PING_AFTER: Duration = Duration::from_secs(30);

/// How long client-go keeps a silent connection: 30 s until it pings, and 15 s for the answer.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(45);

/// How often client-go checks whether the key pair in its files has changed. If it has, client-go
/// closes its connections.
const KEY_FILE_CHECK: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct KeptConnection {
    state: State,
    /// The key pair that the connection was opened with.
    key_pair: Option<KeyPair>,
    /// When we first saw that the client has switched to a different key pair.
    outdated_since: Option<Instant>,
}

#[derive(Default)]
enum State {
    #[default]
    Ended,
    Idle(Idle),
    /// A ping may outlast its round, because a slow reply does not mean that the connection is
    /// dead.
    Pinging(Ping),
}

struct Idle {
    connection: Box<Connection>,
    since: Instant,
}

/// A task that pings the connection, and returns it if it works. The task keeps running between
/// rounds, and is cancelled when the set is dropped.
type Ping = JoinSet<Option<Idle>>;

impl KeptConnection {
    /// Records the client's current key pair, and closes the connection when client-go would. That
    /// is at once if a plugin issued a new key pair, and at the next periodic check if the files
    /// changed.
    pub(super) fn follow(&mut self, key_pair: Option<&KeyPair>, from_plugin: bool) {
        if self.key_pair.as_ref() == key_pair {
            self.outdated_since = None;
        } else if from_plugin
            || self.outdated_since.get_or_insert_with(Instant::now).elapsed() >= KEY_FILE_CHECK
        {
            self.state = State::Ended;
        }
    }

    /// Whether the connection was opened with the same key pair that new connections use.
    pub(super) fn is_current(&self) -> bool {
        self.outdated_since.is_none()
    }

    /// Call this after a round in which the credentials were not refused. The round's connection,
    /// `new`, replaces the kept connection if that is closed or uses an old key pair. An idle
    /// connection is pinged in the background.
    pub(super) fn maintain(
        &mut self,
        new: Option<(Connection, Option<KeyPair>)>,
        token: Option<&Authorization>,
    ) {
        self.catch_up();
        if (matches!(self.state, State::Ended) || !self.is_current())
            && let Some((connection, key_pair)) = new
            && let Some(connection) = connection.without_reopening()
        {
            let idle = Idle { connection: Box::new(connection), since: Instant::now() };
            *self = Self { state: State::Idle(idle), key_pair, outdated_since: None };
        }
        self.state = match std::mem::take(&mut self.state) {
            State::Idle(idle) if idle.since.elapsed() >= PING_AFTER => {
                State::Pinging(ping(idle, token))
            }
            state => state,
        };
    }

    /// Pings the connection now. If no reply has come by the deadline, it still counts as working.
    pub(super) async fn works(&mut self, token: Option<&Authorization>, deadline: Instant) -> bool {
        self.catch_up();
        let mut task = match std::mem::take(&mut self.state) {
            State::Ended => return false,
            State::Idle(idle) => ping(idle, token),
            State::Pinging(task) => task,
        };
        self.state = match timeout_at(deadline, task.join_next()).await {
            Ok(Some(Ok(Some(idle)))) => State::Idle(idle),
            Ok(_) => return false,
            Err(_) => State::Pinging(task),
        };
        true
    }

    /// Updates the state if a ping has finished or the server has closed the connection.
    fn catch_up(&mut self) {
        if let State::Pinging(task) = &mut self.state
            && let Some(answer) = task.try_join_next()
        {
            self.state = answer.ok().flatten().map_or(State::Ended, State::Idle);
        }
        if let State::Idle(idle) = &mut self.state
            && idle.connection.has_ended()
        {
            self.state = State::Ended;
        }
    }
}

/// Requests `/version`, which does not need etcd. Any status but 401 means that the connection
/// works.
fn ping(Idle { mut connection, .. }: Idle, token: Option<&Authorization>) -> Ping {
    connection.identify(token.cloned(), &HeaderMap::new());
    let mut task = JoinSet::new();
    task.spawn(async move {
        let answer = timeout(SILENCE_TIMEOUT, connection.get("/version", Step::Connection)).await;
        let works = answer.ok()?.ok()?.status != StatusCode::UNAUTHORIZED;
        works.then(|| Idle { connection, since: Instant::now() })
    });
    task
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        net::{Route, Url},
        support::{
            DEADLINE,
            pki::{SCHEDULER, Template},
            standin::StandIn,
        },
        tls::{Handshake, Trust},
    };

    fn key_pair(api: &StandIn) -> KeyPair {
        let pair = Template::client(SCHEDULER).signed_by(&api.ca);
        KeyPair::parse((pair.cert.as_bytes(), ""), (pair.key.as_bytes(), "")).unwrap()
    }

    async fn offer(kept: &mut KeptConnection, api: &StandIn, pair: &KeyPair) {
        let server = Url::parse(&api.url()).unwrap();
        let route = Route { server, proxy: None, name: None, trust: Trust::Anyone };
        let pair = Some(pair.clone());
        let handshake = Handshake::new(Trust::Anyone, pair.clone());
        let connection = Connection::open(&route, pair.clone(), &handshake).await.unwrap();
        kept.maintain(Some((connection, pair)), None);
    }

    async fn skip(seconds: u64) {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
    }

    async fn works(kept: &mut KeptConnection) -> bool {
        kept.works(None, Instant::now() + DEADLINE).await
    }

    #[tokio::test]
    async fn it_is_used_once_it_has_been_quiet_and_not_before() {
        let api = StandIn::start();
        let mut kept = KeptConnection::default();
        offer(&mut kept, &api, &key_pair(&api)).await;
        for uses in 1..=2 {
            kept.maintain(None, None);
            assert!(matches!(kept.state, State::Idle(_)));
            skip(30).await;
            kept.maintain(None, None);
            assert!(matches!(kept.state, State::Pinging(_)));
            assert!(works(&mut kept).await);
            assert_eq!(api.count("/version"), uses);
        }
    }

    #[tokio::test]
    async fn a_new_key_pair_ends_it_after_five_minutes_or_from_a_plugin_at_once() {
        let api = StandIn::start();
        let mut kept = KeptConnection::default();
        let old = key_pair(&api);
        let new = key_pair(&api);
        offer(&mut kept, &api, &old).await;
        for (seconds, pair, lives) in [
            (0, &new, true),
            (200, &old, true),
            (200, &new, true),
            (200, &new, true),
            (100, &new, false),
        ] {
            skip(seconds).await;
            kept.follow(Some(pair), false);
            assert_eq!(works(&mut kept).await, lives);
        }
        offer(&mut kept, &api, &new).await;
        assert!(works(&mut kept).await);
        kept.follow(Some(&old), true);
        assert!(!works(&mut kept).await);
    }

    #[tokio::test]
    async fn a_connection_with_the_new_key_pair_takes_over_at_once() {
        let api = StandIn::start();
        let mut kept = KeptConnection::default();
        let old = key_pair(&api);
        let new = key_pair(&api);
        offer(&mut kept, &api, &old).await;
        kept.follow(Some(&new), false);
        offer(&mut kept, &api, &new).await;
        skip(300).await;
        kept.follow(Some(&new), false);
        assert!(works(&mut kept).await);
    }
}
