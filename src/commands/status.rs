//! `status`: the credentials of every node, as each one last reported them.

use std::{
    io::{self, Write},
    time::SystemTime,
};

use clap::Args;
use serde_json::{Value, json};

use super::{
    Fatal, client,
    output::{self, Cell, Colour},
};
use crate::{
    apiserver::ClientFlags,
    base::{log::Format, text},
    cluster::{CaExtension, Health, NodeState, NodeSummary, OldPod, Overview},
};

const EXAMPLES: &str = "\
Examples, with any kubeconfig that may list nodes:
  Are the credentials of all nodes well, and when does the next one expire?
    kube-authprobe status
  Which nodes need attention?
    kube-authprobe status --output json | jq -r '.nodes[] | select(.state != \"ok\").name'

A node reports when `kube-authprobe scan --report` runs on it, as the timer does.

Exit codes: 1 if a node has a problem or is past its reported expiry, or if pods
hold a copy of the CA that expires within 30 days; else 3 if a node is unknown or
has not reported for a day, or if the cluster could not be read; else 0.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    client: ClientFlags,
    /// The form of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let loaded = client::files(&flags.client)?.load().await;
    let now = text::unix(SystemTime::now());
    let overview = match loaded {
        Ok(credentials) => Overview::take(credentials, flags.client.timeout, now).await,
        Err(failure) => Overview::failed(&failure),
    };
    match flags.output {
        Format::Json => output::print(&format!("{:#}\n", json(&overview, now))),
        Format::Text => print_text(&overview, now),
    }
    Ok(match overview.health(now) {
        Health::Ok => 0,
        Health::Problem => 1,
        Health::Unknown => 3,
    })
}

fn print_text(overview: &Overview, now: i64) {
    let colour = output::wants_colour();
    if !overview.nodes.is_empty() {
        output::print(&node_table(&overview.nodes, now, colour));
        output::print(&format!("\n{}", output::paragraph("", &summary(&overview.nodes))));
    }
    if let Some(extension) = overview.ca_extension.filter(|_| !overview.old_pods.is_empty()) {
        output::print(&format!("\n{}\n", output::paragraph("", &advice(extension, now))));
        output::print(&pod_table(&overview.old_pods, colour));
    }
    for (level, messages) in [("warning", &overview.warnings), ("error", &overview.errors)] {
        for message in messages {
            let _ = writeln!(io::stderr(), "{level}: {message}");
        }
    }
}

fn node_table(nodes: &[NodeSummary], now: i64, colour: bool) -> String {
    let rows = nodes.iter().map(|node| {
        let state_colour = match Health::from(node.state) {
            Health::Ok => Colour::Green,
            Health::Unknown => Colour::Yellow,
            Health::Problem => Colour::Red,
        };
        let age = node.reported.map(|time| now.saturating_sub(time).max(0));
        [
            Cell::plain(&node.name),
            Cell(<&str>::from(node.state).into(), Some(state_colour)),
            output::time_left(node.expires.map(|expiry| expiry.saturating_sub(now)), false),
            Cell::plain(age.map_or("-".into(), |age| format!("{} ago", text::span(age)))),
            Cell::plain(&node.detail),
        ]
    });
    output::wide_table(["NODE", "STATE", "EXPIRES", "REPORTED", "DETAIL"], rows.collect(), colour)
}

fn summary(nodes: &[NodeSummary]) -> String {
    let well = nodes.iter().filter(|node| node.state == NodeState::Ok).count();
    let count = format!("Nodes that are well: {well} of {}.", nodes.len());
    match soonest_expiry(nodes) {
        Some((expiry, name)) => {
            format!("{count} The soonest expiry is {}, on {name}.", text::timestamp(expiry))
        }
        None => count,
    }
}

fn soonest_expiry(nodes: &[NodeSummary]) -> Option<(i64, &str)> {
    nodes.iter().filter_map(|node| Some((node.expires?, node.name.as_str()))).min()
}

fn advice(extension: CaExtension, now: i64) -> String {
    let (extended_at, old_expiry) =
        (text::timestamp(extension.extended_at), text::timestamp(extension.old_expiry));
    let (expires, when) = match extension.old_expiry > now {
        true => ("expires", "before then"),
        false => ("expired", "now"),
    };
    format!(
        "These pods started before the CA was extended at {extended_at}. They may still trust its \
         old certificate, which {expires} at {old_expiry}. Restart them {when}."
    )
}

fn pod_table(pods: &[OldPod], colour: bool) -> String {
    let rows = pods.iter().map(|pod| {
        [&pod.namespace, &pod.name, &pod.node, &text::timestamp(pod.started)].map(Cell::plain)
    });
    output::wide_table(["NAMESPACE", "POD", "NODE", "STARTED"], rows.collect(), colour)
}

fn json(overview: &Overview, now: i64) -> Value {
    let nodes = overview.nodes.iter().map(|node| {
        json!({
            "name": node.name,
            "state": <&str>::from(node.state),
            "detail": node.detail,
            "expires": node.expires.map(text::timestamp),
            "reported": node.reported.map(text::timestamp),
        })
    });
    let pods = overview.old_pods.iter().map(|pod| {
        json!({
            "namespace": pod.namespace,
            "name": pod.name,
            "node": pod.node,
            "started": text::timestamp(pod.started),
        })
    });
    let extension = overview.ca_extension;
    let mut report = json!({
        "result": <&str>::from(overview.health(now)),
        "expires": soonest_expiry(&overview.nodes).map(|(expiry, _)| text::timestamp(expiry)),
        "ca_extended_at": extension.map(|extension| text::timestamp(extension.extended_at)),
        "ca_old_expiry": extension.map(|extension| text::timestamp(extension.old_expiry)),
        "errors": overview.errors,
        "warnings": overview.warnings,
    });
    // The macro would copy these long lists.
    if let Some(fields) = report.as_object_mut() {
        fields.insert("nodes".into(), nodes.collect());
        fields.insert("old_pods".into(), pods.collect());
    }
    report
}
