//! What `endpoints` prints.

use serde_json::{Value, json};

use super::{Failure, ServiceName, dead::Dead};
use crate::base::text;

pub(super) struct Report<'a> {
    pub(super) service: &'a ServiceName,
    pub(super) now: i64,
    pub(super) source: Option<&'static str>,
    pub(super) ready: usize,
    pub(super) dead: Vec<Dead>,
    pub(super) failure: Option<Failure>,
}

impl Report<'_> {
    pub(super) fn left(&self) -> usize {
        self.dead.iter().filter(|dead| !dead.deleted).count()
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
        Some(format!("{service}: {ready} ready in {}, {dead} dead{deleted}", self.source?))
    }

    pub(super) fn text(&self) -> String {
        let mut rows =
            vec![["ADDRESS", "POD", "NODE", "REASON", "AGE", "DETAIL"].map(String::from)];
        rows.extend(self.dead.iter().map(|dead| {
            let address = &dead.address;
            [
                text::foreign(&address.ip),
                text::foreign(address.pod.as_ref().map_or("-", |pod| &pod.name)),
                text::foreign(address.node.as_deref().unwrap_or("-")),
                dead.reason.into(),
                self.age(dead).map_or("unknown".into(), text::span),
                format!("{}{}", dead.detail, if dead.deleted { "; deleted" } else { "" }),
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
            json!({
                "address": dead.address.ip,
                "namespace": pod.map(|pod| &pod.namespace),
                "pod": pod.map(|pod| &pod.name),
                "node": dead.address.node,
                "reason": dead.reason,
                "detail": dead.detail,
                "since": dead.since.map(text::timestamp),
                "age_seconds": self.age(dead),
                "deleted": dead.deleted,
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
            "dead": dead.collect::<Value>(),
        })
    }
}
