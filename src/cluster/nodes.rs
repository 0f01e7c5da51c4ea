//! Reads the report on each Node, and decides what it says about the node today.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::names::{CONDITION, EXPIRES_ANNOTATION};
use crate::{
    apiserver::{Client, Selector},
    base::{
        finding::{Finding, ProbeResult, Step},
        text,
    },
};

/// The timer reports every hour, so a node that has been silent for this long has missed many turns.
const SILENT_AFTER: i64 = 24 * 3600;
/// A report's message holds a cause and a next step, so it gets more room than other foreign text.
const MAX_MESSAGE_CHARS: usize = 1024;

/// The names are part of the JSON interface.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum NodeState {
    Ok,
    /// The node reported a problem.
    Problem,
    /// The expiry that the node reported has passed.
    Expired,
    /// The node could not judge its credentials, or its report cannot be read.
    Unknown,
    /// The node's last report is over a day old.
    Silent,
    NeverReported,
}

/// All of its text is safe to print.
pub(crate) struct NodeSummary {
    pub(crate) name: String,
    pub(crate) state: NodeState,
    pub(crate) detail: String,
    pub(crate) expires: Option<i64>,
    pub(crate) reported: Option<i64>,
}

/// Sorted by name.
pub(super) async fn list(client: &mut Client, now: i64) -> Result<Vec<NodeSummary>, Finding> {
    let listed = client.list::<Report>("/api/v1/nodes", Selector::default(), "list nodes").await?;
    let reports = listed.ok_or_else(|| {
        ProbeResult::Unsupported.at(Step::Rights, "the server answered 'list nodes' with 404")
    })?;
    let mut nodes: Vec<_> = reports.into_iter().map(|report| report.summarize(now)).collect();
    nodes.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(nodes)
}

/// What is kept of a Node. Each one is reduced to this while its page is parsed.
#[derive(Deserialize)]
#[serde(from = "Node")]
struct Report {
    name: String,
    condition: Option<Condition>,
    expires: Option<String>,
}

impl Report {
    fn summarize(self, now: i64) -> NodeSummary {
        let expires = self.expires.as_deref().and_then(text::parse_timestamp);
        let heartbeat =
            self.condition.as_ref().and_then(|condition| condition.last_heartbeat_time.as_deref());
        let reported = heartbeat.and_then(text::parse_timestamp);
        let (state, detail) = self.judge(expires, reported, now);
        NodeSummary { name: self.name, state, detail, expires, reported }
    }

    /// A known fault comes before a doubt, and only a recent `False` counts as well.
    fn judge(&self, expires: Option<i64>, reported: Option<i64>, now: i64) -> (NodeState, String) {
        let status = self.condition.as_ref().map(|condition| condition.status.as_str());
        let message =
            || self.condition.as_ref().map(|found| found.message.clone()).unwrap_or_default();
        match (status, expires, reported.map(|time| now.saturating_sub(time))) {
            (Some("True"), ..) => (NodeState::Problem, message()),
            (_, Some(expiry), _) if expiry <= now => (
                NodeState::Expired,
                format!(
                    "a certificate was to expire at {}, and the node has reported no renewal; \
                     run `kube-authprobe scan` on it",
                    text::timestamp(expiry)
                ),
            ),
            (None, ..) => (
                NodeState::NeverReported,
                "run `kube-authprobe scan --report` on it, or install the timer".into(),
            ),
            (_, _, None) => (NodeState::Unknown, "its report has no valid time".into()),
            (_, _, Some(age)) if age > SILENT_AFTER => (
                NodeState::Silent,
                format!(
                    "it has not reported for {}; check its timer, and run `kube-authprobe scan` on it",
                    text::span(age)
                ),
            ),
            // A report from the future would hide the node's silence until that time had come.
            (_, _, Some(age)) if age < -SILENT_AFTER => (
                NodeState::Unknown,
                format!(
                    "its report is dated {} ahead; check its clock and this machine's",
                    text::span(age)
                ),
            ),
            (Some("False"), None, _) if self.expires.is_some() => (
                NodeState::Unknown,
                format!("its annotation {EXPIRES_ANNOTATION} is not an RFC 3339 time"),
            ),
            (Some("False"), ..) => (NodeState::Ok, String::new()),
            (Some(_), ..) => (NodeState::Unknown, message()),
        }
    }
}

impl From<Node> for Report {
    fn from(node: Node) -> Self {
        let mut conditions = node.status.conditions.into_iter().flatten();
        let condition = conditions.find(|condition| condition.r#type == CONDITION);
        let mut annotations = node.metadata.annotations.unwrap_or_default();
        Self {
            name: text::sanitize(&node.metadata.name),
            condition: condition
                .map(|condition| Condition { message: printable(&condition.message), ..condition }),
            expires: annotations.remove(EXPIRES_ANNOTATION).map(|time| text::sanitize(&time)),
        }
    }
}

fn printable(message: &str) -> String {
    let mut characters = message.chars();
    let start: String = characters.by_ref().take(MAX_MESSAGE_CHARS).collect();
    text::one_line(&start) + if characters.next().is_some() { "..." } else { "" }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    message: String,
    last_heartbeat_time: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_comes_before_a_doubt_and_only_a_recent_false_is_ok() {
        const NOW: i64 = 2_000_000_000;
        const DAY: i64 = 86_400;
        for (status, age, left, expected) in [
            (Some("False"), 0, 1, NodeState::Ok),
            (Some("False"), DAY, DAY, NodeState::Ok),
            (Some("False"), -DAY, DAY, NodeState::Ok),
            (Some("False"), DAY + 1, DAY, NodeState::Silent),
            (Some("False"), -DAY - 1, DAY, NodeState::Unknown),
            (Some("False"), 0, 0, NodeState::Expired),
            (Some("False"), 9 * DAY, -1, NodeState::Expired),
            (Some("True"), 0, DAY, NodeState::Problem),
            (Some("True"), 9 * DAY, -1, NodeState::Problem),
            (Some("Unknown"), 0, DAY, NodeState::Unknown),
            (Some("Unknown"), 0, -1, NodeState::Expired),
            (Some("false"), 0, DAY, NodeState::Unknown),
            (None, 0, DAY, NodeState::NeverReported),
            (None, 0, -1, NodeState::Expired),
        ] {
            let condition = status.map(|status| Condition {
                status: status.into(),
                last_heartbeat_time: Some(text::timestamp(NOW - age)),
                ..Condition::default()
            });
            let expires = Some(text::timestamp(NOW + left));
            let report = Report { name: "worker".into(), condition, expires };
            assert_eq!(report.summarize(NOW).state, expected, "{status:?} {age} {left}");
        }
    }
}
