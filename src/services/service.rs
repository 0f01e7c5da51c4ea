//! Reads a Service's addresses, and the pods and nodes behind them.

use std::{collections::BTreeSet, fmt, str::FromStr};

use super::{
    dead::Cluster,
    objects::{Address, Endpoints, Object, ServiceSpec, Slice},
};
use crate::{
    apiserver::{Client, Selector, escaped},
    base::finding::{Finding, ProbeResult, Step},
};

#[derive(Clone, Debug)]
pub(crate) struct ServiceName {
    pub(super) namespace: String,
    pub(super) name: String,
}

/// Returns the kind of object that lists the Service's addresses, and those addresses.
pub(super) async fn addresses(
    client: &mut Client,
    ServiceName { namespace, name }: &ServiceName,
) -> Result<(&'static str, BTreeSet<Address>), Finding> {
    let in_namespace = |mut address: Address| {
        if let Some(pod) = address.pod.as_mut().filter(|pod| pod.namespace.is_empty()) {
            pod.namespace.clone_from(namespace);
        }
        address
    };
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
    let labels = &format!("kubernetes.io/service-name={name}");
    let selector = Selector { labels, ..Selector::default() };
    let slices = client.list::<Slice>(&path, selector, "list endpointslices").await?;
    if let Some(slices) = slices.filter(|slices| !slices.is_empty()) {
        return Ok((
            "EndpointSlices",
            slices.into_iter().flat_map(Slice::addresses).map(in_namespace).collect(),
        ));
    }
    let path = format!("/api/v1/namespaces/{namespace}/endpoints/{name}");
    let endpoints: Option<Endpoints> = client.get(&path, "get endpoints").await?;
    Ok(("Endpoints", endpoints.unwrap_or_default().addresses().map(in_namespace).collect()))
}

/// Reads the pods behind the addresses, and the nodes. Call this after reading the addresses. A pod
/// that is not found has then been deleted, and is not merely too new.
pub(super) async fn pods_and_nodes(
    client: &mut Client,
    service: &ServiceSpec,
    addresses: &[Address],
) -> Result<Cluster, Finding> {
    let no_such =
        |what| ProbeResult::Unsupported.at(Step::Rights, format!("'list {what}' answered 404"));
    let mut cluster = Cluster::default();
    let labels = service.selector.iter().flatten().map(|(key, value)| format!("{key}={value}"));
    let mut selectors = vec![labels.collect::<Vec<_>>().join(","), String::new()];
    selectors.dedup();
    // A pod that the selector does not match may only have lost its label, so list the pods a
    // second time without the selector.
    for labels in &selectors {
        let selector = Selector { labels, ..Selector::default() };
        let unfound = addresses.iter().filter(|address| cluster.pod(address).is_none());
        let unfound = unfound.filter_map(|address| address.pod.as_ref());
        for namespace in unfound.map(|pod| &pod.namespace).collect::<BTreeSet<_>>() {
            let path = format!("/api/v1/namespaces/{}/pods", escaped(namespace));
            let pods = client
                .list::<Object>(&path, selector, "list pods")
                .await?
                .ok_or_else(|| no_such("pods"))?;
            cluster.pods.extend(
                pods.into_iter().map(|pod| ((namespace.clone(), pod.metadata.name.clone()), pod)),
            );
        }
    }
    if !cluster.pods.is_empty() {
        let nodes = client
            .list::<Object>("/api/v1/nodes", Selector::default(), "list nodes")
            .await?
            .ok_or_else(|| no_such("nodes"))?;
        cluster.nodes = nodes.into_iter().map(|node| (node.metadata.name.clone(), node)).collect();
    }
    Ok(cluster)
}

impl FromStr for ServiceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let label = |part: &str| (1..64).contains(&part.len()) && part.chars().all(allowed);
        match text.split_once('/') {
            Some((namespace, name)) if label(namespace) && label(name) => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("expected NAMESPACE/SERVICE, such as kube-system/kube-dns"),
        }
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
