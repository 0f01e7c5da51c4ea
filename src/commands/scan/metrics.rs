//! A scan's result for node_exporter's textfile collector.

use std::collections::BTreeMap;

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::node::clients::judge::{Client, State};

/// Processes with the same name and kubeconfig share their series, which show the worst of them.
pub(super) fn render(clients: &[Client]) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for client in clients {
        let kubeconfig = client.kubeconfig.clone().unwrap_or_default();
        groups.entry((client.name.clone(), kubeconfig)).or_default().push(&client.facts);
    }
    let states = Family::<Vec<(&str, String)>, Gauge>::default();
    let expiries = Family::<Vec<(&str, String)>, Gauge>::default();
    for ((name, kubeconfig), group) in groups {
        let labels = |key, value: &str| {
            vec![("name", name.clone()), ("kubeconfig", kubeconfig.clone()), (key, value.into())]
        };
        let worst = group.iter().map(|facts| facts.state()).min();
        for state in State::ALL {
            states.get_or_create(&labels("state", state.name())).set((worst == Some(state)).into());
        }
        let held = group.iter().filter_map(|facts| facts.held_expiry()).min();
        let disk = group.iter().filter_map(|facts| facts.disk.expiry).min();
        for (credentials, expiry) in [("held", held), ("disk", disk)] {
            if let Some(expiry) = expiry {
                expiries.get_or_create(&labels("credentials", credentials)).set(expiry.at);
            }
        }
    }
    let mut registry = Registry::with_prefix("authprobe_scan");
    registry.register("state", "1 for each client's state", states);
    registry.register("expiry_timestamp_seconds", "When a client's credentials expire", expiries);
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}
