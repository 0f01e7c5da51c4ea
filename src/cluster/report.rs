//! A node's report: its state, written to its own Node object with kubelet's identity.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};

use super::names::{CONDITION, EXPIRES_ANNOTATION};
use crate::{
    apiserver::{Client, escaped},
    base::text,
    decide::verdict::State,
    node::{
        inventory::{self, Inventory, Request, Scope},
        plan::{Change, Health, Policy, Step, Topic, YEAR, plan, summary},
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A Node object is sent to every watcher on each change, so its message is kept short.
const MOST_CHARACTERS: usize = 1000;

/// This node's Node object.
struct Node {
    client: Client,
    path: String,
    /// The condition that it has now, if any.
    condition: Option<Value>,
}

/// `scan --report`
pub(crate) async fn write(inventory: &Inventory, policy: &Policy) -> Result<(), String> {
    Node::get(inventory).await?.report(inventory, policy).await
}

/// Writes a new report if the node has one already.
pub(crate) async fn refresh(manifests: &Path) -> Result<(), String> {
    let inventory = take_inventory(manifests).await;
    match Node::get(&inventory).await {
        Ok(node) if node.condition.is_some() => node.report(&inventory, &Policy::default()).await,
        // A node that cannot read its Node object cannot know whether it has a report.
        _ => Ok(()),
    }
}

/// Takes the report off the Node object, so that an old one raises no alert for ever.
pub(crate) async fn remove(manifests: &Path) -> Result<(), String> {
    let mut node = Node::get(&take_inventory(manifests).await).await?;
    if node.condition.is_none() {
        return Ok(());
    }
    node.patch(json!({"type": CONDITION, "$patch": "delete"}), None).await
}

async fn take_inventory(manifests: &Path) -> Inventory {
    let timeout = Duration::from_secs(5);
    inventory::take(&Request { manifests, scope: Scope::Everybody, asks_etcd: false, timeout })
        .await
}

impl Node {
    async fn get(inventory: &Inventory) -> Result<Self, String> {
        let (name, credentials) = inventory.node_identity()?;
        let mut client = Client::new(credentials.clone(), TIMEOUT);
        client.retries = 2;
        let path = format!("/api/v1/nodes/{}", escaped(name));
        let node = client.get(&path, "get nodes").await.map_err(|why| why.to_string())?;
        let node: Value = node.ok_or_else(|| format!("the cluster has no Node named {name}"))?;
        let conditions = node.pointer("/status/conditions").and_then(Value::as_array);
        let condition = conditions.into_iter().flatten().find(|found| found["type"] == CONDITION);
        Ok(Self { client, path, condition: condition.cloned() })
    }

    async fn report(mut self, inventory: &Inventory, policy: &Policy) -> Result<(), String> {
        let (status, reason, message) = judge(inventory, policy);
        let now = Value::from(text::timestamp(inventory.now));
        let unchanged = self.condition.as_ref().filter(|old| old["status"] == status);
        let since = unchanged.and_then(|old| old.get("lastTransitionTime")).unwrap_or(&now);
        let condition = json!({
            "type": CONDITION,
            "status": status,
            "reason": reason,
            "message": message.chars().take(MOST_CHARACTERS).collect::<String>(),
            "lastHeartbeatTime": now,
            "lastTransitionTime": since,
        });
        let expires = inventory.soonest_expiry().map(|(expiry, _)| text::timestamp(expiry));
        self.patch(condition, expires).await
    }

    /// A node may change both its conditions and its annotations through its `status` subresource.
    async fn patch(&mut self, condition: Value, expires: Option<String>) -> Result<(), String> {
        let patch = json!({
            "metadata": {"annotations": {EXPIRES_ANNOTATION: expires}},
            "status": {"conditions": [condition]},
        });
        let path = format!("{}/status", self.path);
        self.client.patch(&path, patch, "patch nodes/status").await.map_err(|why| why.to_string())
    }
}

/// Returns the condition's status, reason and message.
fn judge(inventory: &Inventory, policy: &Policy) -> (&'static str, &'static str, String) {
    let health = Health::of(inventory, policy, &plan(inventory, policy));
    // Extending a CA takes a person and a visit to each node, so that needs more notice.
    let steps = plan(inventory, &Policy { ca_notice: YEAR, ..policy.clone() });
    let has_work = steps.iter().any(|step| match step {
        Step::Blocked(blocker) => blocker.topic == Topic::Credentials,
        step => step.is_action(),
    });
    let advice = steps.iter().filter_map(|step| match step {
        Step::Blocked(blocker) => Some(blocker.text.clone()),
        Step::Wait(text) => Some(text.clone()),
        _ => None,
    });
    let sentences = causes(inventory, &steps).chain(summary(&steps, &inventory.pki)).chain(advice);
    let message = sentences.chain(inventory.unseen.clone()).collect::<Vec<_>>().join(" ");
    match health {
        Health::Well if !has_work => {
            ("False", "CredentialsAreValid", "The credentials work, and none is due.".into())
        }
        Health::Uncertain => ("Unknown", "CredentialsUnknown", message),
        Health::Well | Health::Unwell => ("True", "CredentialsNeedAttention", message),
    }
}

/// A sentence for the certificate that is first in line for renewal, and for each row that is not ok.
fn causes<'a>(inventory: &'a Inventory, steps: &'a [Step]) -> impl Iterator<Item = String> {
    let reissued = steps.iter().filter_map(|step| match step {
        Step::Change(Change::Reissue { credential, .. }) => {
            inventory.pki.credentials.get(*credential)
        }
        _ => None,
    });
    let first = reissued.min_by_key(|credential| credential.certificate().not_after).map(|first| {
        let expiry = text::timestamp(first.certificate().not_after);
        format!("{} is due; its expiry is {expiry}.", first.name)
    });
    let clients = inventory.clients.iter().map(|client| (&client.name, client.verdict().state));
    let rows = inventory.certificates.iter().map(|row| (&row.path, row.state(inventory.now)));
    let not_ok = clients.chain(rows).filter(|(_, state)| *state != State::Ok).take(5);
    first.into_iter().chain(not_ok.map(|(name, state)| format!("{name} is {}.", state.name())))
}
