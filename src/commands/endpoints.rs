//! `endpoints`: finds dead pods that a Service still sends traffic to.

use std::{io::Write, time::SystemTime};

use clap::Args;
use serde_json::{Value, json};

use super::{
    Fatal, client,
    output::{self, Cell},
};
use crate::{
    apiserver::{Client, ClientFlags},
    base::{
        finding::{Class, ProbeResult},
        log::Format,
        text,
    },
    services::{Dead, Failure, Fate, ServiceName, Survey},
};

#[derive(Args)]
pub(crate) struct Flags {
    /// The Service, such as kube-system/kube-dns
    #[arg(value_name = "NAMESPACE/SERVICE")]
    service: ServiceName,
    #[command(flatten)]
    client: ClientFlags,
    /// The format of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Delete pods that still receive traffic although their phase is Failed or Succeeded
    #[arg(long, env = "AUTHPROBE_DELETE_DEAD")]
    delete_dead: bool,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let files = client::files(&flags.client)?;
    let mut survey = Survey::default();
    let surveyed = async {
        let client = Client::new(files.load().await?, flags.client.timeout);
        survey.run(client, &flags.service, flags.delete_dead).await
    };
    let failure = surveyed.await.err();
    let now = text::unix(SystemTime::now());
    let report = Report { service: &flags.service, now, survey, failure };
    match flags.output {
        Format::Json => output::print(&format!("{:#}\n", report.json())),
        Format::Text => {
            output::print(&report.text());
            if let Some(failure) = &report.failure {
                let _ = writeln!(std::io::stderr(), "error: {failure}");
            }
        }
    }
    Ok(report.result().1)
}

struct Report<'a> {
    service: &'a ServiceName,
    now: i64,
    survey: Survey,
    failure: Option<Failure>,
}

impl Report<'_> {
    /// Returns the result's name and the exit code. Exit code 1 means dead pods here, so the
    /// failures for which `check` exits 1 get 6 (denied) or 7 (all others).
    fn result(&self) -> (&'static str, u8) {
        match &self.failure {
            None if self.survey.dead_left() == 0 => ("ok", 0),
            None => ("dead", 1),
            Some(Failure::Unjudged(_)) => (ProbeResult::Unsupported.name(), 4),
            Some(Failure::NoService(..)) => ("no-service", 5),
            Some(Failure::NoAddress(_)) => ("no-address", 8),
            Some(Failure::Found(finding)) => {
                let code = match client::exit_code(finding.result) {
                    1 if finding.result.class() == Class::Denied => 6,
                    1 => 7,
                    code => code,
                };
                (finding.result.name(), code)
            }
        }
    }

    fn age(&self, dead: &Dead) -> Option<i64> {
        dead.since.map(|since| self.now.saturating_sub(since).max(0))
    }

    fn summary(&self) -> Option<String> {
        let Survey { source, ready, terminating, unjudged, dead } = &self.survey;
        let source = (*source)?;
        let dead = dead.len();
        let mut line = format!("{}: {ready} ready", self.service);
        if *terminating > 0 {
            line += &format!(" and {terminating} terminating");
        }
        line += &format!(" in {source}");
        if *unjudged > 0 {
            line += &format!(", {unjudged} not judged for lack of a pod");
        }
        if *unjudged < ready + terminating {
            line += &format!(", {dead} dead");
        }
        if let deleted @ 1.. = dead - self.survey.dead_left() {
            line += &format!(", {deleted} of them deleted");
        }
        Some(line)
    }

    fn text(&self) -> String {
        let rows = self.survey.dead.iter().map(|dead| {
            let address = &dead.address;
            [
                text::sanitize(&address.ip),
                text::sanitize(address.pod.as_ref().map_or("-", |pod| &pod.name)),
                text::sanitize(address.node.as_deref().unwrap_or("-")),
                dead.reason.to_string(),
                self.age(dead).map_or("unknown".into(), text::span),
                match &dead.fate {
                    None => dead.detail.clone(),
                    Some(Fate::Deleted) => format!("{}; deleted", dead.detail),
                    Some(Fate::Left(why)) => format!("{}; not deleted: {why}", dead.detail),
                },
            ]
            .map(Cell::plain)
        });
        let head = ["ADDRESS", "POD", "NODE", "REASON", "AGE", "DETAIL"];
        let table = (rows.len() > 0).then(|| output::wide_table(head, rows.collect(), false));
        table.into_iter().chain(self.summary().map(|line| line + "\n")).collect()
    }

    fn json(&self) -> Value {
        let dead = self.survey.dead.iter().map(|dead| {
            let pod = dead.address.pod.as_ref();
            let not_deleted = match &dead.fate {
                Some(Fate::Left(why)) => Some(why),
                _ => None,
            };
            json!({
                "address": dead.address.ip,
                "namespace": pod.map(|pod| &pod.namespace),
                "pod": pod.map(|pod| &pod.name),
                "node": dead.address.node,
                "reason": dead.reason.to_string(),
                "detail": dead.detail,
                "since": dead.since.map(text::timestamp),
                "age_seconds": self.age(dead),
                "deleted": dead.is_deleted(),
                "not_deleted": not_deleted,
            })
        });
        json!({
            "result": self.result().0,
            "detail": self.failure.as_ref().map(Failure::to_string).or_else(|| self.summary()),
            "service": self.service.to_string(),
            "source": self.survey.source,
            "ready": self.survey.ready,
            "terminating": self.survey.terminating,
            "unjudged": self.survey.unjudged,
            "dead": dead.collect::<Value>(),
        })
    }
}
