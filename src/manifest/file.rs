//! A whole file of manifests, with the sidecar added to its pods or taken out of them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    change::{self, Change},
    documents::{self, Document},
    error::{Error, refuse},
    json::Fields,
    mounts::{ReadHost, Sources},
    options::Options,
    plan::Plan,
    pod::{self, Pod},
};
use crate::base::text;

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(crate) struct Manifest {
    /// The UTF-8 byte order mark, if the file starts with one.
    prefix: &'static str,
    documents: Vec<Document>,
}

pub(crate) struct Injected {
    pub(crate) text: String,
    /// One plan for each pod that has the sidecar now. There is at least one.
    pub(crate) plans: Vec<Plan>,
}

pub(crate) struct Removed {
    pub(crate) text: String,
    /// The kind and name of each pod that had the sidecar.
    pub(crate) pods: Vec<String>,
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let documents = documents::read(bytes)?;
        if documents.iter().all(|document| document.value.is_null()) {
            return refuse("is empty");
        }
        let prefix =
            if bytes.starts_with(BYTE_ORDER_MARK.as_bytes()) { BYTE_ORDER_MARK } else { "" };
        Ok(Self { prefix, documents })
    }

    pub(crate) fn pods(&self) -> Vec<Pod<'_>> {
        self.documents.iter().flat_map(|document| Pod::all_in(&document.value)).collect()
    }

    /// Adds the sidecar to each pod that has a container to guard. An existing sidecar is replaced,
    /// and keeps the options that are not given.
    pub(crate) fn inject(
        &self,
        given: &Options,
        read_host: ReadHost<'_>,
    ) -> Result<Injected, Error> {
        let holds_files = |object: &&Value| ["ConfigMap", "Secret"].contains(&object.text("/kind"));
        let sources = Sources { read_host, objects: self.objects().filter(holds_files).collect() };
        let mut plans = Vec::new();
        let text = self.edit(|pod| {
            let (plan, change) = change::inject(pod, given, &sources)?.unzip();
            plans.extend(plan);
            Ok(change)
        })?;
        if plans.is_empty() {
            return refuse(self.why_nothing_fits(given));
        }
        check_host_ports(&plans)?;
        Ok(Injected { text, plans })
    }

    pub(crate) fn remove(&self) -> Result<Removed, Error> {
        let mut pods = Vec::new();
        let text = self.edit(|pod| {
            let change = change::remove(pod)?;
            pods.extend(change.is_some().then(|| pod.to_string()));
            Ok(change)
        })?;
        Ok(Removed { text, pods })
    }

    fn objects(&self) -> impl Iterator<Item = &Value> {
        self.documents
            .iter()
            .flat_map(|document| pod::objects(&document.value))
            .map(|(_, object)| object)
    }

    /// The file's text with the change that `change_of` gives for each pod, if it gives one.
    fn edit(
        &self,
        mut change_of: impl FnMut(&Pod<'_>) -> Result<Option<Change>, Error>,
    ) -> Result<String, Error> {
        let mut text = String::from(self.prefix);
        for document in &self.documents {
            let mut changes = Vec::new();
            for pod in Pod::all_in(&document.value) {
                let change = change_of(&pod).map_err(|error| error.within(&pod))?;
                changes.extend(change.map(|change| (pod.pointer(), change)));
            }
            text += &change::apply(document, &changes)?;
        }
        Ok(text)
    }

    fn why_nothing_fits(&self, given: &Options) -> String {
        let pods = self.pods();
        let containers = pods.iter().flat_map(|pod| pod.value().items("/spec/containers"));
        let names =
            text::list(containers.map(|container| text::sanitize(container.text("/name"))), 5);
        match &given.container {
            _ if pods.is_empty() => format!(
                "holds no Pod (v1), and no Deployment, DaemonSet or StatefulSet (apps/v1); it has {}",
                text::list(self.objects().filter(|object| !object.is_null()).map(kind), 5)
            ),
            Some(name) => format!("--container {name} names no container; it has {names}"),
            None => format!(
                "no container's command has kube-scheduler or kube-controller-manager: \
                 choose one with --container; it has {names}"
            ),
        }
    }
}

/// Describes an object's kind. The quotes reveal a stray space or a similar typo.
fn kind(object: &Value) -> String {
    text::sanitize(&format!("kind {:?} in {:?}", object.text("/kind"), object.text("/apiVersion")))
}

/// Different programs on the host's network are likely to share a node, and so its ports.
fn check_host_ports(plans: &[Plan]) -> Result<(), Error> {
    let mut users = BTreeMap::new();
    for plan in plans.iter().filter(|plan| plan.on_host_network) {
        for port in [plan.address.port()].into_iter().chain(plan.metrics_port) {
            let first = *users.entry(port).or_insert(plan);
            if first.process != plan.process {
                return refuse(format!(
                    "{} and {} would both use the host's port {port}: inject them one at a time, \
                     each with its own -- --listen and --metrics-listen",
                    first.pod, plan.pod
                ));
            }
        }
    }
    Ok(())
}
