//! The last connection that worked. It stands in for the target's own, which checked the server's
//! certificate once and lives on after a swap.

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

/// How long client-go bears a silent connection: 30 s until it pings, and 15 s for the answer.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Kept {
    state: State,
    key_pair: Option<KeyPair>,
}

#[derive(Default)]
enum State {
    #[default]
    Ended,
    Idle(Box<Connection>),
    /// A question outlasts its round, as one slow answer does not show that a connection is dead.
    Asked(Question),
}

/// Gives the connection back if it works. As a task it gets its answer between rounds too, and the
/// set ends it when dropped.
type Question = JoinSet<Option<Box<Connection>>>;

impl Kept {
    pub(super) fn keep(&mut self, connection: Connection) {
        self.state = State::Idle(Box::new(connection));
    }

    /// client-go closes its connections when its key pair changes.
    pub(super) fn follow(&mut self, key_pair: Option<&KeyPair>) {
        if self.key_pair.as_ref() != key_pair {
            *self = Self { state: State::Ended, key_pair: key_pair.cloned() };
        }
    }

    /// Asks for `/version`, which needs no etcd. Any answer but 401 means that it works.
    pub(super) async fn works(&mut self, token: Option<Authorization>, deadline: Instant) -> bool {
        let mut asked = match std::mem::take(&mut self.state) {
            State::Ended => return false,
            State::Idle(connection) => ask(connection, token),
            // An answer that came between two rounds is too old to go by.
            State::Asked(mut asked) => match asked.try_join_next() {
                None => asked,
                Some(Ok(Some(connection))) => ask(connection, token),
                Some(_) => return false,
            },
        };
        self.state = match timeout_at(deadline, asked.join_next()).await {
            Ok(Some(Ok(Some(connection)))) => State::Idle(connection),
            Ok(_) => return false,
            Err(_) => State::Asked(asked),
        };
        true
    }
}

fn ask(mut connection: Box<Connection>, token: Option<Authorization>) -> Question {
    let mut asked = JoinSet::new();
    asked.spawn(async move {
        connection.identify(token, &HeaderMap::new());
        let answer = timeout(PATIENCE, connection.get("/version", Step::Connection)).await;
        (answer.ok()?.ok()?.status != StatusCode::UNAUTHORIZED).then_some(connection)
    });
    asked
}
