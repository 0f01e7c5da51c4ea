//! One attempt to use one context of a kubeconfig, with its report and its exit code.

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
    /// The value of `--expires-within`.
    expires_within: Option<Duration>,
}

impl Attempt {
    pub(super) async fn probe(
        loaded: Result<Credentials, Finding>,
        prober: &mut Prober,
        expires_within: Option<Duration>,
    ) -> Self {
        match loaded {
            Ok(credentials) => {
                let outcome = prober.probe(&credentials).await;
                let expiry = Expiry::of_connection(&credentials, &outcome.evidence);
                Self { credentials: Some(credentials), outcome, expiry, expires_within }
            }
            Err(problem) => Self::unloaded(problem, expires_within),
        }
    }

    pub(super) fn unloaded(problem: Finding, expires_within: Option<Duration>) -> Self {
        Self { credentials: None, outcome: problem.into(), expiry: None, expires_within }
    }

    /// Returns the earliest expiry, if it falls within `--expires-within`.
    pub(super) fn expiring(&self) -> Option<Expiry> {
        self.expiry.filter(|expiry| expiry.is_within(self.expires_within))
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
        if let (Some(fields), Some(_)) = (json.as_object_mut(), self.expires_within) {
            fields
                .insert("expiring".into(), self.expiring().map(|expiry| expiry.to_string()).into());
        }
        json
    }

    fn report<'a>(&'a self, source: &'a Source, rights: &'a [Right]) -> Report<'a> {
        Report { source, credentials: self.credentials.as_ref(), rights, outcome: &self.outcome }
    }
}
