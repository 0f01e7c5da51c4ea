//! Formats a probe's outcome as a list of steps, in text or in JSON.

use serde_json::{Value, json};

use crate::{
    apiserver::{Outcome, Right},
    base::{
        finding::{Finding, ProbeResult, Step},
        text,
    },
    commands::output::Colour::{self, Faint, Green, Red},
    kubeconfig::{Credentials, Source},
    net::Scheme,
    tls::Certificate,
};

const STEPS: [(Step, &str); 9] = [
    (Step::File, "file"),
    (Step::Context, "context"),
    (Step::Server, "server"),
    (Step::Connection, "connection"),
    (Step::ServerCertificate, "server certificate"),
    (Step::ClientCertificate, "client certificate"),
    (Step::Identity, "identity"),
    (Step::Rights, "rights"),
    (Step::Readiness, "readiness"),
];

pub(super) struct Report<'a> {
    pub(super) source: &'a Source,
    pub(super) credentials: Option<&'a Credentials>,
    pub(super) rights: &'a [Right],
    pub(super) outcome: &'a Outcome,
}

enum State {
    Ok(String),
    Failed(String),
    Skipped,
}

impl Report<'_> {
    pub(super) fn text(&self, colour: bool) -> String {
        let paint = |wanted: Colour, text: &str| wanted.paint(text, colour);
        let mut page = String::new();
        for (step, name) in STEPS {
            page += &match self.state(step) {
                State::Ok(detail) => format!("{}  {name:18}  {detail}\n", paint(Green, "ok  ")),
                State::Failed(detail) => format!("{}  {name:18}  {detail}\n", paint(Red, "FAIL")),
                State::Skipped => paint(Faint, &format!("-     {name}")) + "\n",
            };
        }
        let Outcome { finding, evidence, .. } = self.outcome;
        let ok = finding.result == ProbeResult::Ok;
        page +=
            &format!("\nresult: {}\n", paint(if ok { Green } else { Red }, finding.result.name()));
        if let Some(skew) = evidence.skew_in_words() {
            page += &format!("clock:  {skew}\n");
        }
        if let Some(expiry) = evidence.token_expiry {
            let remaining = match expiry.saturating_sub(evidence.time) {
                left @ 1.. => format!("{} left", text::span(left)),
                past => format!("{} ago", text::span(past)),
            };
            page += &format!("token:  expires at {} ({remaining})\n", text::timestamp(expiry));
        }
        if ok {
            // When the probe fails, these faults are already part of its detail and its cure.
            for fault in &evidence.file_faults {
                page += &format!("note:   it works, but {}; {}\n", fault.detail, fault.cure);
            }
        } else {
            page += &format!("cure:   {}\n", finding.cure);
        }
        page
    }

    pub(super) fn json(&self) -> Value {
        let Outcome { finding, evidence, .. } = self.outcome;
        let steps = STEPS.map(|(step, name)| {
            let (status, detail) = match self.state(step) {
                State::Ok(detail) => ("ok", Some(detail)),
                State::Failed(detail) => ("failed", Some(detail)),
                State::Skipped => ("skipped", None),
            };
            json!({"name": name, "status": status, "detail": detail})
        });
        json!({
            "result": finding.result.name(),
            "class": finding.result.class().name(),
            "detail": &*finding.detail,
            "cure": (finding.result != ProbeResult::Ok).then_some(&*finding.cure),
            "source": self.source.to_string(),
            "server": evidence.server,
            "user": evidence.user,
            "certificates": evidence.certificate_summaries(),
            "token_expiry": evidence.token_expiry.map(text::timestamp),
            "file_faults": evidence.file_faults.iter().map(|fault| {
                json!({"detail": &*fault.detail, "cure": &*fault.cure})
            }).collect::<Value>(),
            "clock_skew_seconds": evidence.skew,
            "steps": steps,
        })
    }

    fn state(&self, step: Step) -> State {
        let finding = &self.outcome.finding;
        if finding.result != ProbeResult::Ok && step == finding.step {
            State::Failed(finding.detail.to_string())
        } else if let Some(fault) = self.fault_at(step) {
            State::Failed(fault.detail.to_string())
        } else if step > finding.step {
            State::Skipped
        } else {
            self.passed_detail(step).map_or(State::Skipped, State::Ok)
        }
    }

    /// Returns a fault that the files themselves show at this step, such as an expired certificate.
    /// The step then counts as failed even if the probe never got that far.
    fn fault_at(&self, step: Step) -> Option<&Finding> {
        let Outcome { finding, evidence, .. } = self.outcome;
        evidence
            .file_faults
            .iter()
            .find(|fault| fault.step == step && finding.result != ProbeResult::Ok)
    }

    /// Describes what a step that did not fail found. Returns `None` if the step was never tried.
    fn passed_detail(&self, step: Step) -> Option<String> {
        let evidence = &self.outcome.evidence;
        let Some(credentials) = self.credentials else {
            return match step {
                Step::File => Some(self.source.to_string()),
                Step::Context => Some("selected".into()),
                _ => None,
            };
        };
        let route = &credentials.fixed.route;
        let plain = route.server.scheme == Scheme::Http;
        match step {
            Step::File => Some(self.source.to_string()),
            Step::Context => Some(credentials.origin.to_string()),
            Step::Server => {
                let name =
                    route.name.as_ref().map(|name| format!(", verified as {}", name.to_str()));
                Some(format!("{}{}", route.server, name.unwrap_or_default()))
            }
            Step::Connection => (evidence.connected || evidence.tls.serving.is_some()).then(|| {
                let how =
                    route.proxy.as_ref().map_or("direct".into(), |to| format!("through {to}"));
                if plain { how + ", plain HTTP: no credentials are sent" } else { how }
            }),
            Step::ServerCertificate if plain => None,
            Step::ServerCertificate => {
                let serving = self.certificate(evidence.tls.serving.as_ref()?);
                Some(match &evidence.tls.root {
                    Some(root) => format!("{serving}; trusted through {}", self.certificate(root)),
                    None => format!("{serving}; not verified (insecure-skip-tls-verify)"),
                })
            }
            Step::ClientCertificate => evidence.connected.then(|| {
                evidence.client.as_ref().map_or("none".into(), |client| self.certificate(client))
            }),
            Step::Identity => evidence.identified.then(|| {
                evidence
                    .user
                    .clone()
                    .unwrap_or("accepted; this apiserver does not report the user's name".into())
            }),
            Step::Rights if self.rights.is_empty() => {
                evidence.identified.then(|| "none required".into())
            }
            Step::Rights => (self.outcome.finding.result == ProbeResult::Ok).then(|| {
                format!(
                    "may {}",
                    text::list(self.rights.iter().map(|right| format!("'{right}'")), 20)
                )
            }),
            Step::Readiness => evidence.readyz.map(|status| format!("/readyz answered {status}")),
        }
    }

    fn certificate(&self, certificate: &Certificate) -> String {
        let now = self.outcome.evidence.time;
        let validity = certificate.outside_dates(now).unwrap_or_else(|| {
            format!("{} left", text::span(certificate.not_after.saturating_sub(now)))
        });
        format!("\"{}\" ({validity})", certificate.subject)
    }
}
