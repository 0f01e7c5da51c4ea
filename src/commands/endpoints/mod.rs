//! `endpoints`: dead pods that a Service still sends traffic to.

mod api;
mod dead;
mod objects;
mod report;

use std::{collections::BTreeSet, fmt, io::Write, str::FromStr, time::SystemTime};

use clap::{Args, builder::BoolishValueParser};

use super::{
    Fatal,
    client::{self, ClientFiles},
    flags::ClientFlags,
    output,
};
use crate::{
    apiserver::{Prober, Settings},
    base::{
        finding::{Class, Finding, Kind, Step},
        log::Format,
        text,
    },
};
use api::{Api, escaped};
use dead::{Cluster, Dead, is_finished};
use objects::{Address, Endpoints, Object, Service, Slice};
use report::Report;

#[derive(Args)]
pub(crate) struct Flags {
    /// The Service, such as kube-system/kube-dns
    #[arg(value_name = "NAMESPACE/SERVICE")]
    service: ServiceName,
    #[command(flatten)]
    client: ClientFlags,
    /// The form of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Delete the pods that are listed as ready, but whose phase is Failed or Succeeded
    #[arg(long, env = "AUTHPROBE_DELETE_DEAD", value_parser = BoolishValueParser::new())]
    delete_dead: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ServiceName {
    namespace: String,
    name: String,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("there is no Service {0} at {1}")]
    NoService(ServiceName, String),
    #[error("{0}; cure: {cure}", cure = .0.cure)]
    Found(#[from] Finding),
}

impl Failure {
    fn name(&self) -> &'static str {
        match self {
            Self::NoService(..) => "no-service",
            Self::Found(finding) => finding.kind.name(),
        }
    }

    /// 1 means "dead pods" here, so what `check` calls 1 has codes of its own.
    fn exit_code(&self) -> u8 {
        match self {
            Self::NoService(..) => 5,
            Self::Found(finding) if finding.kind.class() == Class::Denied => 6,
            Self::Found(finding) => match client::exit_code(finding.kind) {
                1 => 7,
                code => code,
            },
        }
    }
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let files = ClientFiles::new(&flags.client)?;
    let mut report = Report {
        service: &flags.service,
        now: text::unix(SystemTime::now()),
        source: None,
        ready: 0,
        dead: Vec::new(),
        failure: None,
    };
    report.failure = fill(&mut report, &files, flags).await.err();
    match flags.output {
        Format::Json => output::print(&format!("{:#}\n", report.json())),
        Format::Text => {
            output::print(&report.text());
            if let Some(failure) = &report.failure {
                let _ = writeln!(std::io::stderr(), "error: {failure}");
            }
        }
    }
    Ok(report.failure.as_ref().map_or(u8::from(report.left() > 0), Failure::exit_code))
}

async fn fill(report: &mut Report<'_>, files: &ClientFiles, flags: &Flags) -> Result<(), Failure> {
    let timeout = flags.client.timeout;
    let mut api = Api {
        prober: Prober::new(Settings { rights: Vec::new(), timeout }, false),
        credentials: files.load().await?,
        timeout,
        connection: None,
    };
    let ServiceName { namespace, name } = &flags.service;
    let path = format!("/api/v1/namespaces/{namespace}/services/{name}");
    let service: Option<Service> = api.get(&path, "get services").await?;
    let service = service.ok_or_else(|| {
        Failure::NoService(flags.service.clone(), api.credentials.fixed.route.server.to_string())
    })?;
    let (source, addresses) = ready_addresses(&mut api, &flags.service).await?;
    let cluster = pods_and_nodes(&mut api, &service, &addresses).await?;
    (report.source, report.ready) = (Some(source), addresses.len());
    report.dead = addresses.iter().filter_map(|address| cluster.judge(address.clone())).collect();
    if flags.delete_dead
        && !delete_finished(&mut api, namespace, &cluster, &mut report.dead).await?
    {
        // The version has moved on. A 1.17 apiserver does that itself, half-way through a delete.
        let cluster = pods_and_nodes(&mut api, &service, &addresses).await?;
        delete_finished(&mut api, namespace, &cluster, &mut report.dead).await?;
    }
    Ok(())
}

/// Deletes those of `dead` that `cluster` shows as finished. False if a precondition failed.
async fn delete_finished(
    api: &mut Api,
    namespace: &str,
    cluster: &Cluster,
    dead: &mut [Dead],
) -> Result<bool, Failure> {
    // A pod with two address families is listed twice.
    let pods: BTreeSet<_> = dead
        .iter()
        .filter(|dead| !dead.deleted)
        .filter_map(|dead| dead.deletable.clone())
        .collect();
    let mut all = true;
    // Whoever may write a Service's addresses could name any pod there.
    for pod in pods.into_iter().filter(|pod| pod.namespace == namespace) {
        let Some(found) = cluster.pod(&pod).filter(|found| is_finished(found)) else {
            continue;
        };
        let deleted = api.delete(&pod, found.metadata.resource_version.as_deref()).await?;
        for dead in dead.iter_mut().filter(|dead| dead.deletable.as_ref() == Some(&pod)) {
            dead.deleted = deleted;
        }
        all &= deleted;
    }
    Ok(all)
}

async fn ready_addresses(
    api: &mut Api,
    ServiceName { namespace, name }: &ServiceName,
) -> Result<(&'static str, BTreeSet<Address>), Failure> {
    let in_namespace = |mut address: Address| {
        if let Some(pod) = address.pod.as_mut().filter(|pod| pod.namespace.is_empty()) {
            pod.namespace.clone_from(namespace);
        }
        address
    };
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
    let selector = format!("kubernetes.io/service-name={name}");
    let slices = api.list::<Slice>(&path, &selector, "list endpointslices").await?;
    if let Some(slices) = slices.filter(|slices| !slices.is_empty()) {
        return Ok((
            "EndpointSlices",
            slices.into_iter().flat_map(Slice::ready).map(in_namespace).collect(),
        ));
    }
    let path = format!("/api/v1/namespaces/{namespace}/endpoints/{name}");
    let endpoints: Option<Endpoints> = api.get(&path, "get endpoints").await?;
    Ok(("Endpoints", endpoints.unwrap_or_default().ready().map(in_namespace).collect()))
}

/// Read after the addresses, so that a pod that is not found is truly gone, and not just new.
async fn pods_and_nodes(
    api: &mut Api,
    service: &Service,
    addresses: &BTreeSet<Address>,
) -> Result<Cluster, Failure> {
    let no_such = |what| Kind::Unsupported.at(Step::Rights, format!("'list {what}' answered 404"));
    let mut cluster = Cluster::default();
    let wanted = || addresses.iter().filter_map(|address| address.pod.as_ref());
    let labels =
        service.spec.selector.iter().flatten().map(|(key, value)| format!("{key}={value}"));
    let mut selectors = vec![labels.collect::<Vec<_>>().join(","), String::new()];
    selectors.dedup();
    // A pod that the selector does not find may only have lost its label, so look once more.
    for selector in selectors {
        let unfound = wanted().filter(|pod| cluster.pod(pod).is_none());
        for namespace in unfound.map(|pod| &pod.namespace).collect::<BTreeSet<_>>() {
            let path = format!("/api/v1/namespaces/{}/pods", escaped(namespace));
            let pods = api
                .list::<Object>(&path, &selector, "list pods")
                .await?
                .ok_or_else(|| no_such("pods"))?;
            cluster.pods.extend(
                pods.into_iter().map(|pod| ((namespace.clone(), pod.metadata.name.clone()), pod)),
            );
        }
    }
    if !cluster.pods.is_empty() {
        let nodes = api
            .list::<Object>("/api/v1/nodes", "", "list nodes")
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
