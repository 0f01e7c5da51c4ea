//! One probe: a new connection with these credentials, the questions on it, and the outcome.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, timeout_at};

use super::{
    Evidence, Right,
    explain::explain,
    file_faults,
    kept::Kept,
    plugin::{self, Issued},
    questions::Questions,
};
use crate::{
    base::{
        finding::{Class, Finding, Kind, Step},
        text,
    },
    kubeconfig::Credentials,
    net::{Authorization, Connection},
    tls::{Handshake, KeyPair, Trust},
};

/// The reviews are audited and can be throttled, so while all is well they are made only in every
/// 12th round.
const REVIEW_EVERY: u32 = 12;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) rights: Vec<Right>,
    pub(crate) timeout: Duration,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    /// Of the new connection.
    pub(crate) finding: Finding,
    /// That is broken, but the kept connection works.
    pub(crate) at_risk: bool,
    pub(crate) evidence: Evidence,
}

impl From<Finding> for Outcome {
    fn from(finding: Finding) -> Self {
        Self { finding, at_risk: false, evidence: Evidence::default() }
    }
}

/// Probes one set of credentials, round after round.
pub(crate) struct Prober {
    settings: Settings,
    /// Only held keeps a connection.
    kept: Option<Kept>,
    last: Option<Credentials>,
    issued: Option<Issued>,
    rounds_until_review: u32,
    user: Option<String>,
}

impl Prober {
    pub(crate) fn new(settings: Settings, keeps_connection: bool) -> Self {
        let kept = keeps_connection.then(Kept::default);
        Self { settings, kept, last: None, issued: None, rounds_until_review: 0, user: None }
    }

    /// Forgets all that belongs to one running client.
    pub(crate) fn reset(&mut self) {
        *self = Self::new(self.settings.clone(), self.kept.is_some());
    }

    /// Makes this one's next round include the reviews if the other's does. Results that are weighed against
    /// each other must rest on the same questions.
    pub(crate) fn ask_as_much_as(&mut self, other: &Self) {
        self.rounds_until_review = self.rounds_until_review.min(other.rounds_until_review);
    }

    /// Makes the next probe include the reviews.
    pub(crate) fn review_next(&mut self) {
        self.rounds_until_review = 0;
    }

    pub(crate) async fn probe(&mut self, credentials: &Credentials) -> Outcome {
        match &self.last {
            Some(last) if last == credentials => {}
            Some(last) if last.same_fixed(credentials) => self.rounds_until_review = 0,
            _ => self.reset(),
        }
        self.last = Some(credentials.clone());
        let rounds_until_review = std::mem::take(&mut self.rounds_until_review);
        let mut outcome = Box::pin(self.round(credentials, rounds_until_review == 0)).await;
        if outcome.finding.kind == Kind::Ok {
            self.rounds_until_review =
                rounds_until_review.checked_sub(1).unwrap_or(REVIEW_EVERY - 1);
            if outcome.evidence.identified {
                self.user.clone_from(&outcome.evidence.user);
            }
            outcome.evidence.user.clone_from(&self.user);
            let who = self.user.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
            outcome.finding = Kind::Ok.at(Step::Readiness, format!("authenticated{who}"));
        }
        outcome
    }

    async fn round(&mut self, credentials: &Credentials, review: bool) -> Outcome {
        let deadline = Instant::now() + self.settings.timeout;
        let route = &credentials.fixed.route;
        let mut evidence = Evidence {
            time: text::unix(SystemTime::now()),
            server: Some(route.server.to_string()),
            ..Evidence::default()
        };
        let (key_pair, authorization) = match self.proof(credentials, deadline).await {
            Ok(proof) => proof,
            Err(finding) => {
                evidence.file_faults = file_faults::find(&route.trust, None, None, evidence.time);
                let finding = explain(finding, &evidence, None);
                return Outcome { finding, at_risk: false, evidence };
            }
        };
        evidence.client = key_pair.as_ref().map(|pair| pair.certificate.clone());
        let token = authorization.as_ref();
        evidence.token_expiry = token.and_then(|token| {
            let from_plugin = self.issued.as_ref().and_then(|issued| issued.expires);
            token.claims().and_then(|claims| claims.expiry).or(from_plugin)
        });
        evidence.file_faults =
            file_faults::find(&route.trust, evidence.client.as_deref(), token, evidence.time);
        if let Some(kept) = &mut self.kept {
            kept.follow(key_pair.as_ref());
        }

        let handshake = Handshake::new(route.trust.clone(), key_pair.clone());
        let attempt = async {
            let mut connection = Connection::open(route, key_pair, &handshake).await?;
            connection.identify(authorization.clone(), &credentials.fixed.impersonation);
            evidence.connected = true;
            evidence.tls = handshake.witnessed().clone();
            let questions = Questions { connection: &mut connection, evidence: &mut evidence };
            Ok((questions.ask(&self.settings.rights, review).await, connection))
        };
        let (answered, connection) = match timeout_at(deadline, attempt).await {
            Ok(Ok((answered, connection))) => (answered, Some(connection)),
            Ok(Err(finding)) => (Err(finding), None),
            Err(_) => (Err(self.timed_out(&evidence)), None),
        };
        evidence.tls = handshake.witnessed().clone();
        evidence.authority = match &route.trust {
            Trust::Bundle(bundle) => {
                evidence.tls.root.as_ref().or(bundle.last_to_expire()).cloned()
            }
            _ => evidence.tls.root.clone(),
        };

        let mut finding = answered.err().unwrap_or_else(|| Kind::Ok.at(Step::Readiness, ""));
        let rejected = finding.kind == Kind::CredentialsRejected;
        let mut at_risk = false;
        if let Some(kept) = &mut self.kept {
            if finding.kind.class() == Class::Broken && finding.kind != Kind::Anonymous {
                at_risk = kept.works(authorization.clone(), deadline).await;
            } else if let Some(connection) = connection.filter(Connection::is_open) {
                kept.keep(connection);
            } else {
                // Left unused through a long outage, the server would close it, though not the
                // target's. The round does not wait for the answer.
                kept.works(authorization.clone(), Instant::now()).await;
            }
        }
        if rejected {
            // As in Go, a 401 asks the plugin anew.
            self.issued = None;
        }
        finding = match (finding.kind, credentials.token_file_problem()) {
            (Kind::CredentialsRejected, Some(problem)) => {
                at_risk = false;
                problem.clone().within("the inline token was refused, and its file cannot be used")
            }
            (Kind::Unreachable, _) => finding.within(&route.server),
            _ => finding,
        };
        let finding = explain(finding, &evidence, token);
        Outcome { finding, at_risk, evidence }
    }

    /// Runs the exec plugin, if there is one, so that the next probe finds its credentials ready.
    pub(crate) async fn run_plugin(&mut self, credentials: &Credentials) -> Result<(), Finding> {
        self.last = Some(credentials.clone());
        self.proof(credentials, Instant::now() + self.settings.timeout).await.map(drop)
    }

    /// A connection for a command that has its own questions.
    pub(crate) async fn connect(
        &mut self,
        credentials: &Credentials,
    ) -> Result<Connection, Finding> {
        let deadline = Instant::now() + self.settings.timeout;
        let (key_pair, authorization) = self.proof(credentials, deadline).await?;
        let route = &credentials.fixed.route;
        let handshake = Handshake::new(route.trust.clone(), key_pair.clone());
        let opened = timeout_at(deadline, Connection::open(route, key_pair, &handshake)).await;
        let opened = opened.unwrap_or_else(|_| Err(self.timed_out(&Evidence::default())));
        let mut connection = opened.map_err(|finding| finding.within(&route.server))?;
        connection.identify(authorization, &credentials.fixed.impersonation);
        Ok(connection)
    }

    /// What the client shows to prove who it is.
    async fn proof(
        &mut self,
        credentials: &Credentials,
        deadline: Instant,
    ) -> Result<(Option<KeyPair>, Option<Authorization>), Finding> {
        let Some(plugin) = &credentials.fixed.plugin else {
            return Ok((credentials.key_pair()?, credentials.authorization()));
        };
        let now = text::unix(SystemTime::now());
        let issued = match self.issued.take() {
            Some(issued) if issued.expires.is_none_or(|end| now < end) => issued,
            _ => plugin::run(plugin, deadline).await?,
        };
        self.issued = Some(issued.clone());
        Ok((issued.key_pair, credentials.authorization().or(issued.authorization)))
    }

    fn timed_out(&self, evidence: &Evidence) -> Finding {
        let (step, what) = match evidence {
            Evidence { identified: true, .. } => (Step::Rights, "no answer to an access review"),
            Evidence { readyz: Some(_), .. } => (Step::Identity, "no answer to the identity call"),
            Evidence { connected: true, .. } => (Step::Readiness, "no answer to /readyz"),
            _ => (Step::Connection, "no connection and handshake"),
        };
        let timeout = humantime::format_duration(self.settings.timeout);
        Kind::Unreachable.at(step, format!("{what} within {timeout}"))
    }
}
