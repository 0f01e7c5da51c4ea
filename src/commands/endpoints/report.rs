//! What `endpoints` prints.

use serde_json::{Value, json};

use super::{
    dead::{Dead, Fate},
    service::ServiceName,
};
use crate::{
    base::{
        finding::{Class, Finding},
        text,
    },
    commands::client,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("there is no Service {0} at {1}")]
    NoService(ServiceName, String),
    #[error("{0}; cure: {cure}", cure = .0.cure)]
    Found(#[from] Finding),
}

impl Failure {
    fn name(&self) -> &'static str {
        match self {
            Self::NoService(..) => "no-service",
            Self::Found(finding) => finding.result.name(),
        }
    }

    /// 1 means "dead pods" here, so what `check` calls 1 has codes of its own.
    pub(super) fn exit_code(&self) -> u8 {
        match self {
            Self::NoService(..) => 5,
            Self::Found(finding) if finding.result.class() == Class::Denied => 6,
            Self::Found(finding) => match client::exit_code(finding.result) {
                1 => 7,
                code => code,
            },
        }
    }
}

pub(super) struct Report<'a> {
    pub(super) service: &'a ServiceName,
    pub(super) now: i64,
    pub(super) source: Option<&'static str>,
    pub(super) ready: usize,
    /// Terminating addresses that get traffic because no ready one can take it.
    pub(super) terminating: usize,
    pub(super) dead: Vec<Dead>,
    pub(super) failure: Option<Failure>,
}

impl Report<'_> {
    pub(super) fn left(&self) -> usize {
        self.dead.iter().filter(|dead| !dead.is_deleted()).count()
    }

    fn age(&self, dead: &Dead) -> Option<i64> {
        dead.since.map(|since| self.now.saturating_sub(since).max(0))
    }

    fn summary(&self) -> Option<String> {
        let (service, ready, dead) = (self.service, self.ready, self.dead.len());
        let deleted = match dead - self.left() {
            0 => String::new(),
            count => format!(", {count} of them deleted"),
        };
        let terminating = match self.terminating {
            0 => String::new(),
            count => format!(" and {count} terminating"),
        };
        Some(format!(
            "{service}: {ready} ready{terminating} in {}, {dead} dead{deleted}",
            self.source?
        ))
    }

    pub(super) fn text(&self) -> String {
        let mut rows =
            vec![["ADDRESS", "POD", "NODE", "REASON", "AGE", "DETAIL"].map(String::from)];
        rows.extend(self.dead.iter().map(|dead| {
            let address = &dead.address;
            [
                text::sanitize(&address.ip),
                text::sanitize(address.pod.as_ref().map_or("-", |pod| &pod.name)),
                text::sanitize(address.node.as_deref().unwrap_or("-")),
                dead.reason.name().into(),
                self.age(dead).map_or("unknown".into(), text::span),
                match &dead.fate {
                    None => dead.detail.clone(),
                    Some(Fate::Deleted) => format!("{}; deleted", dead.detail),
                    Some(Fate::Left(why)) => format!("{}; not deleted: {why}", dead.detail),
                },
            ]
        }));
        let mut widths = [0; 6];
        for row in &rows {
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.len().max(*width));
        }
        let line = |row: &[String; 6]| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            cells.collect::<String>().trim_end().to_owned()
        };
        let table = rows.iter().filter(|_| !self.dead.is_empty()).map(line);
        table.chain(self.summary()).map(|line| line + "\n").collect()
    }

    pub(super) fn json(&self) -> Value {
        let dead = self.dead.iter().map(|dead| {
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
                "reason": dead.reason.name(),
                "detail": dead.detail,
                "since": dead.since.map(text::timestamp),
                "age_seconds": self.age(dead),
                "deleted": dead.is_deleted(),
                "not_deleted": not_deleted,
            })
        });
        let (result, detail) = match &self.failure {
            Some(failure) => (failure.name(), Some(failure.to_string())),
            None if self.left() > 0 => ("dead", self.summary()),
            None => ("ok", self.summary()),
        };
        json!({
            "result": result,
            "detail": detail,
            "service": self.service.to_string(),
            "source": self.source,
            "ready": self.ready,
            "terminating": self.terminating,
            "dead": dead.collect::<Value>(),
        })
    }
}
