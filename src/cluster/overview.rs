//! One look at the whole cluster: each node's report, and the pods that hold an old CA.

use std::time::Duration;

use super::{
    nodes::{self, NodeState, NodeSummary},
    old_pods::{CaExtension, OldPod},
};
use crate::{
    apiserver::Client,
    base::finding::{Finding, ProbeResult},
    kubeconfig::Credentials,
};

/// From best to worst. The names are part of the JSON interface.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Health {
    Ok,
    Unknown,
    Problem,
}

#[derive(Default)]
pub(crate) struct Overview {
    pub(crate) nodes: Vec<NodeSummary>,
    pub(crate) ca_extension: Option<CaExtension>,
    pub(crate) old_pods: Vec<OldPod>,
    /// What could not be read, and so makes the cluster's health unknown.
    pub(crate) errors: Vec<String>,
    /// What could not be read, but does not count.
    pub(crate) warnings: Vec<String>,
}

impl Overview {
    pub(crate) async fn take(credentials: Credentials, timeout: Duration, now: i64) -> Self {
        let mut client = patient_client(credentials.clone(), timeout);
        let nodes = match nodes::list(&mut client, now).await {
            Ok(nodes) => nodes,
            Err(failure) => return Self::failed(&failure),
        };
        let mut overview = Self { nodes, ..Self::default() };
        if overview.nodes.is_empty() {
            overview.errors.push(format!("the cluster at {} has no nodes", client.server()));
        }
        let anonymous = patient_client(credentials.anonymous(), timeout);
        overview.find_ca_extension(&mut client, anonymous).await;
        overview.find_old_pods(&mut client, now).await;
        overview
    }

    pub(crate) fn failed(failure: &Finding) -> Self {
        Self { errors: vec![explain("cannot read the nodes", failure)], ..Self::default() }
    }

    pub(crate) fn health(&self, now: i64) -> Health {
        let is_urgent = self.ca_extension.is_some_and(|extension| extension.is_urgent(now));
        let of_pods = (is_urgent && !self.old_pods.is_empty()).then_some(Health::Problem);
        let of_errors = (!self.errors.is_empty()).then_some(Health::Unknown);
        let of_nodes = self.nodes.iter().map(|node| Health::from(node.state));
        of_nodes.chain(of_pods).chain(of_errors).max().unwrap_or(Health::Unknown)
    }

    /// kubeadm publishes `cluster-info` to anonymous clients but not to authenticated ones, so a
    /// user who may only list nodes has to ask as a joining node does.
    async fn find_ca_extension(&mut self, client: &mut Client, mut anonymous: Client) {
        const WHAT: &str = "cannot tell whether the CA was extended";
        match CaExtension::read(client).await {
            Ok(found) => self.ca_extension = found,
            Err(refusal) if refusal.result == ProbeResult::Forbidden => {
                match CaExtension::read(&mut anonymous).await {
                    Ok(found) => self.ca_extension = found,
                    Err(_) => self.warnings.push(explain(WHAT, &refusal)),
                }
            }
            Err(failure) => self.errors.push(explain(WHAT, &failure)),
        }
    }

    async fn find_old_pods(&mut self, client: &mut Client, now: i64) {
        let Some(extension) = self.ca_extension else { return };
        match extension.old_pods(client).await {
            Ok(pods) => self.old_pods = pods,
            Err(failure) => {
                let is_urgent = extension.is_urgent(now);
                let messages = if is_urgent { &mut self.errors } else { &mut self.warnings };
                messages.push(explain("cannot tell which pods hold the old CA", &failure));
            }
        }
    }
}

impl From<NodeState> for Health {
    fn from(state: NodeState) -> Self {
        match state {
            NodeState::Ok => Self::Ok,
            NodeState::Problem | NodeState::Expired => Self::Problem,
            NodeState::Unknown | NodeState::Silent | NodeState::NeverReported => Self::Unknown,
        }
    }
}

/// A page of 500 Nodes is often larger than 4 MiB, and a busy apiserver throttles lists.
fn patient_client(credentials: Credentials, timeout: Duration) -> Client {
    let mut client = Client::new(credentials, timeout);
    client.body_limit = 64 << 20;
    client.retries = 3;
    client
}

fn explain(what: &str, failure: &Finding) -> String {
    format!("{what}: {failure}; cure: {}", failure.cure)
}
