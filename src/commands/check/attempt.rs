//! One try of one context, with its reports and its exit code.

use std::time::Duration;

use serde_json::Value;

use super::report::Report;
use crate::{
    apiserver::{Expiry, Outcome, Prober, Right},
    base::finding::Finding,
    commands::client,
    kubeconfig::{Credentials, Source},
};

pub(super) struct Attempt {
    credentials: Option<Credentials>,
    pub(super) outcome: Outcome,
    pub(super) expiry: Option<Expiry>,
    /// `--expires-within`
    limit: Option<Duration>,
}

impl Attempt {
    pub(super) async fn probe(
        loaded: Result<Credentials, Finding>,
        prober: &mut Prober,
        limit: Option<Duration>,
    ) -> Self {
        match loaded {
            Ok(credentials) => {
                let outcome = prober.probe(&credentials).await;
                let expiry = Expiry::of_connection(&credentials, &outcome.evidence);
                Self { credentials: Some(credentials), outcome, expiry, limit }
            }
            Err(problem) => Self::unloaded(problem, limit),
        }
    }

    pub(super) fn unloaded(problem: Finding, limit: Option<Duration>) -> Self {
        Self { credentials: None, outcome: problem.into(), expiry: None, limit }
    }

    /// The first expiry, if `--expires-within` covers it.
    pub(super) fn expiring(&self) -> Option<Expiry> {
        self.expiry.filter(|expiry| expiry.is_within(self.limit))
    }

    pub(super) fn exit_code(&self) -> u8 {
        if self.expiring().is_some() { 1 } else { client::exit_code(self.outcome.finding.result) }
    }

    pub(super) fn text(&self, source: &Source, rights: &[Right], colour: bool) -> String {
        let expiring = self.expiring().map(|expiry| format!("expiry: {expiry}\n"));
        self.report(source, rights).text(colour) + &expiring.unwrap_or_default()
    }

    pub(super) fn json(&self, source: &Source, rights: &[Right]) -> Value {
        let mut json = self.report(source, rights).json();
        if let (Some(fields), Some(_)) = (json.as_object_mut(), self.limit) {
            fields.insert("expiring".into(), self.expiring().map(|it| it.to_string()).into());
        }
        json
    }

    fn report<'a>(&'a self, source: &'a Source, rights: &'a [Right]) -> Report<'a> {
        Report { source, credentials: self.credentials.as_ref(), rights, outcome: &self.outcome }
    }
}
