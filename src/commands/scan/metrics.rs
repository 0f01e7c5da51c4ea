//! A scan's result for node_exporter's textfile collector.

use std::collections::BTreeMap;

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    decide::verdict::State,
    node::inventory::{Inventory, certificate_row::Role, clients::Guard},
};

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

/// Processes with the same name and kubeconfig share their series, which show the worst of them.
pub(super) fn render(inventory: &Inventory) -> String {
    let mut registry = Registry::with_prefix("authprobe_scan");
    let [states, expiries, guards, certificate_states, certificate_expiries] = [
        ("state", "1 for each client's state"),
        ("expiry_timestamp_seconds", "When a client's credentials expire"),
        ("guard", "1 for the state of each client's sidecar"),
        ("certificate_state", "1 for the state of each of the node's certificates"),
        ("certificate_expiry_timestamp_seconds", "When one of the node's certificates expires"),
    ]
    .map(|(name, help)| {
        let gauges = Gauges::default();
        registry.register(name, help, gauges.clone());
        gauges
    });
    let set = |gauges: &Gauges, labels: &[(&'static str, &str)], value: i64| {
        gauges
            .get_or_create(&labels.iter().map(|(key, label)| (*key, label.to_string())).collect())
            .set(value);
    };

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for client in &inventory.clients {
        let kubeconfig = client.kubeconfig.as_deref().unwrap_or_default();
        groups.entry((&*client.name, kubeconfig)).or_default().push(client);
    }
    for ((name, kubeconfig), group) in groups {
        let labels = |last| [("name", name), ("kubeconfig", kubeconfig), last];
        let worst = group.iter().map(|client| client.verdict().state).min();
        for state in State::ALL {
            set(&states, &labels(("state", state.name())), (worst == Some(state)).into());
        }
        let held = group.iter().filter_map(|client| client.held_expiry()).min();
        let disk = group.iter().filter_map(|client| client.disk.expiry).min();
        for (credentials, expiry) in [("held", held), ("disk", disk)] {
            if let Some(expiry) = expiry {
                set(&expiries, &labels(("credentials", credentials)), expiry.at);
            }
        }
        let namesakes = inventory.clients.iter().filter(|client| client.name == name);
        if let Some(worst) = namesakes.filter_map(|client| client.sidecar.guard).min() {
            for guard in Guard::ALL {
                set(&guards, &[("name", name), ("guard", guard.name())], (guard == worst).into());
            }
        }
    }
    for certificate in inventory.certificates.iter().filter(|row| row.role != Role::SelfSigned) {
        let path = ("path", &*certificate.path);
        for state in State::ALL {
            let is_current = certificate.state(inventory.now) == state;
            set(&certificate_states, &[path, ("state", state.name())], is_current.into());
        }
        certificate.expires().into_iter().for_each(|at| set(&certificate_expiries, &[path], at));
    }
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}
