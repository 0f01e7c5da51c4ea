//! One probe: opens a new connection with the credentials, sends its requests, and returns the
//! outcome.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, timeout_at};

use super::{
    Evidence, Right,
    evidence::ClientAuth,
    explain::{self, explain},
    kept::KeptConnection,
    plugin,
    questions::{self, Questions},
};
use crate::{
    base::{
        finding::{Class, Finding, ProbeResult, Step},
        text,
    },
    kubeconfig::Credentials,
    net::Connection,
    tls::Handshake,
};

/// The identity and access reviews appear in the audit log and can be throttled. So while the
/// probes pass, we send them only in every 12th round.
const REVIEW_EVERY: u32 = 12;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) rights: Vec<Right>,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    /// What the new connection showed.
    pub(crate) finding: Finding,
    /// Whether new connections fail while the kept connection still works.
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
    /// Only the prober of the target's loaded credentials (`held`) keeps a connection open.
    kept: Option<KeptConnection>,
    last: Option<Credentials>,
    issued: Option<ClientAuth>,
    rounds_until_review: u32,
    user: Option<String>,
}

impl Prober {
    pub(crate) fn new(settings: Settings, keeps_connection: bool) -> Self {
        let kept = keeps_connection.then(KeptConnection::default);
        Self { settings, kept, last: None, issued: None, rounds_until_review: 0, user: None }
    }

    /// Forgets all state that belongs to one running client.
    pub(crate) fn reset(&mut self) {
        *self = Self::new(self.settings.clone(), self.kept.is_some());
    }

    /// Makes this prober's next round include the reviews if the other prober's does. The results
    /// for `held` and `disk` are compared, so both must come from the same requests.
    pub(crate) fn ask_as_much_as(&mut self, other: &Self) {
        self.rounds_until_review = self.rounds_until_review.min(other.rounds_until_review);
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
        if outcome.finding.result == ProbeResult::Ok {
            self.rounds_until_review =
                rounds_until_review.checked_sub(1).unwrap_or(REVIEW_EVERY - 1);
            if outcome.evidence.identified {
                self.user.clone_from(&outcome.evidence.user);
            }
            outcome.evidence.user.clone_from(&self.user);
            let who = self.user.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
            outcome.finding = ProbeResult::Ok.at(Step::Readiness, format!("authenticated{who}"));
        }
        outcome
    }

    async fn round(&mut self, credentials: &Credentials, review: bool) -> Outcome {
        let deadline = Instant::now() + self.settings.timeout;
        let route = &credentials.fixed.route;
        let auth = self.auth(credentials, deadline).await;
        let mut evidence = Evidence::before_connecting(route, auth.as_ref().ok());
        let auth = match auth {
            Ok(auth) => auth,
            Err(finding) => {
                let finding = explain(finding, &evidence, None);
                return Outcome { finding, at_risk: false, evidence };
            }
        };

        let handshake = Handshake::new(route.trust.clone(), auth.key_pair.clone());
        let attempt = self.attempt(credentials, &auth, &handshake, review, &mut evidence);
        let attempt = timeout_at(deadline, attempt).await;
        let (finding, connection) = attempt.unwrap_or_else(|_| (self.timed_out(&evidence), None));
        evidence.add_handshake(&handshake, &route.trust);
        if finding.result.class() == Class::Broken && evidence.file_faults.is_empty() {
            // The credentials may have expired during the probe, so check their dates again.
            let Evidence { time, file_faults, .. } =
                Evidence::before_connecting(route, Some(&auth));
            evidence.time = time;
            evidence.file_faults = file_faults;
        }

        let from_plugin = credentials.fixed.plugin.is_some();
        let token = auth.authorization.as_ref();
        let mut at_risk = false;
        let mut disagree = false;
        if let Some(kept) = &mut self.kept {
            kept.follow(auth.key_pair.as_ref(), from_plugin);
            if finding.result.class() == Class::Broken && finding.result != ProbeResult::Anonymous {
                at_risk = kept.works(token, deadline).await;
                disagree = at_risk
                    && finding.result == ProbeResult::CredentialsRejected
                    && kept.is_current()
                    && evidence.file_faults.is_empty();
            } else {
                kept.maintain(connection.map(|opened| (opened, auth.key_pair.clone())), token);
            }
        }
        if evidence.token_refused || finding.result == ProbeResult::CredentialsRejected {
            // As in Go, the plugin is run again after a 401.
            self.issued = None;
        }
        let finding = match (finding.result, credentials.token_file_problem()) {
            (ProbeResult::CredentialsRejected, Some(problem)) => {
                at_risk = false;
                problem.clone().within("the inline token was refused, and its file cannot be used")
            }
            (ProbeResult::Unreachable, _) => {
                explain(finding.within(&route.server), &evidence, token)
            }
            _ if disagree => explain::disagreement(finding, &evidence, token),
            _ => explain(finding, &evidence, token),
        };
        Outcome { finding, at_risk, evidence }
    }

    /// Connects and sends the probe's requests. Also returns the connection, if the apiserver
    /// accepted the credentials on it.
    async fn attempt(
        &self,
        credentials: &Credentials,
        auth: &ClientAuth,
        handshake: &Arc<Handshake>,
        review: bool,
        evidence: &mut Evidence,
    ) -> (Finding, Option<Connection>) {
        let route = &credentials.fixed.route;
        let impersonation = &credentials.fixed.impersonation;
        let mut connection = match Connection::open(route, auth.key_pair.clone(), handshake).await {
            Ok(connection) => connection,
            Err(finding) => return (finding, None),
        };
        connection.identify(auth.authorization.clone(), impersonation);
        evidence.connected = true;
        evidence.tls = handshake.record().clone();
        let questions = Questions { connection: &mut connection, evidence };
        let finding = match questions.ask(&self.settings.rights, review).await {
            Ok(()) => return (ProbeResult::Ok.at(Step::Readiness, ""), Some(connection)),
            Err(finding) if finding.result == ProbeResult::CredentialsRejected => finding,
            Err(finding) if finding.result == ProbeResult::Unreachable => return (finding, None),
            Err(finding) => return (finding, Some(connection)),
        };
        // A refusal at this step is a TLS alert, so the server never saw the token.
        if auth.authorization.is_none() || finding.step == Step::ClientCertificate {
            return (finding, None);
        }
        evidence.token_refused = true;
        let anonymously = async {
            // Ask `/readyz` without credentials, on the same connection so as to reach the same
            // apiserver. A connection with a client certificate can never be anonymous, so that
            // case needs a new connection.
            connection.forget_identity(impersonation);
            if auth.key_pair.is_some() {
                let handshake = Handshake::new(route.trust.clone(), None);
                connection = Connection::open(route, None, &handshake).await?;
            }
            questions::confirm_ready(&mut connection).await
        };
        let outage =
            anonymously.await.err().filter(|failure| failure.result.class() == Class::Unavailable);
        (outage.unwrap_or(finding), None)
    }

    /// Runs the exec plugin, if there is one, so that the next probe finds its credentials ready.
    pub(crate) async fn run_plugin(&mut self, credentials: &Credentials) -> Result<(), Finding> {
        self.last = Some(credentials.clone());
        self.auth(credentials, Instant::now() + self.settings.timeout).await.map(drop)
    }

    /// Opens an authenticated connection on which the caller can send its own requests.
    pub(super) async fn connect(
        &mut self,
        credentials: &Credentials,
    ) -> Result<Connection, Finding> {
        let deadline = Instant::now() + self.settings.timeout;
        let ClientAuth { key_pair, authorization, .. } = self.auth(credentials, deadline).await?;
        let route = &credentials.fixed.route;
        let handshake = Handshake::new(route.trust.clone(), key_pair.clone());
        let opened = timeout_at(deadline, Connection::open(route, key_pair, &handshake)).await;
        let opened = opened.unwrap_or_else(|_| Err(self.timed_out(&Evidence::default())));
        let mut connection = opened.map_err(|finding| finding.within(&route.server))?;
        connection.identify(authorization, &credentials.fixed.impersonation);
        Ok(connection)
    }

    async fn auth(
        &mut self,
        credentials: &Credentials,
        deadline: Instant,
    ) -> Result<ClientAuth, Finding> {
        let authorization = credentials.authorization();
        let Some(plugin) = &credentials.fixed.plugin else {
            return Ok(ClientAuth {
                key_pair: credentials.key_pair()?,
                authorization,
                from_plugin: false,
                expires: None,
            });
        };
        let now = text::unix(SystemTime::now());
        let issued = match self.issued.take() {
            Some(issued) if issued.expires.is_none_or(|end| now < end) => issued,
            _ => plugin::run(plugin, deadline).await?,
        };
        self.issued = Some(issued.clone());
        Ok(ClientAuth { authorization: authorization.or(issued.authorization), ..issued })
    }

    fn timed_out(&self, evidence: &Evidence) -> Finding {
        let (step, what) = match evidence {
            Evidence { token_refused: true, .. } => {
                (Step::Readiness, "the token got 401, and /readyz without it got no answer")
            }
            Evidence { identified: true, .. } => (Step::Rights, "no answer to an access review"),
            Evidence { readyz: Some(_), .. } => (Step::Identity, "no answer to the identity call"),
            Evidence { connected: true, .. } => (Step::Readiness, "no answer to /readyz"),
            _ => (Step::Connection, "no connection and handshake"),
        };
        let timeout = humantime::format_duration(self.settings.timeout);
        ProbeResult::Unreachable.at(step, format!("{what} within {timeout}"))
    }
}
