//! A whole file of manifests, with the sidecar added to its pods or taken out of them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    documents::{self, Document},
    error::{Error, refuse},
    json::Fields,
    mounts::{ReadHost, Sources},
    options::Options,
    plan::Plan,
    pod::{self, Pod},
    record::Record,
    removal,
    target::{self, Target},
};
use crate::base::text;

pub(crate) struct Manifest(Vec<Document>);

pub(crate) struct Injected {
    pub(crate) text: String,
    /// One for each pod that has the sidecar now. There is at least one.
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
        Ok(Self(documents))
    }

    pub(crate) fn pods(&self) -> Vec<Pod<'_>> {
        self.0.iter().flat_map(|document| Pod::all_in(&document.value)).collect()
    }

    /// A pod that has the sidecar gets it anew, and keeps the options that are not given.
    pub(crate) fn inject(
        &self,
        given: &Options,
        read_host: ReadHost<'_>,
    ) -> Result<Injected, Error> {
        let holds_files = |object: &&Value| ["ConfigMap", "Secret"].contains(&object.text("/kind"));
        let sources = Sources { read_host, objects: self.objects().filter(holds_files).collect() };
        let mut plans = Vec::new();
        let text = self.edit(|pod, object| {
            plans.extend(inject_into(pod, object, given, &sources)?);
            Ok(())
        })?;
        if plans.is_empty() {
            return refuse(self.why_nothing_fits(given));
        }
        check_host_ports(&plans)?;
        Ok(Injected { text, plans })
    }

    pub(crate) fn remove(&self) -> Result<Removed, Error> {
        let mut pods = Vec::new();
        let text = self.edit(|pod, object| {
            let record = Record::of(pod.value())?;
            if record.is_some() || pod.has_foreign_sidecar() {
                pod.check()?;
            }
            if let Some(record) = record {
                put(object, pod, removal::undo(pod.value(), &record)?);
                pods.push(pod.to_string());
            }
            Ok(())
        })?;
        Ok(Removed { text, pods })
    }

    fn objects(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().flat_map(|document| pod::objects(&document.value)).map(|(_, object)| object)
    }

    /// The file's text after `change` has had a copy of each Pod and workload to work on.
    fn edit(
        &self,
        mut change: impl FnMut(&Pod<'_>, &mut Value) -> Result<(), Error>,
    ) -> Result<String, Error> {
        let mut text = String::new();
        for document in &self.0 {
            let mut value = document.value.clone();
            for pod in Pod::all_in(&document.value) {
                if let Some(object) = value.pointer_mut(&pod.place) {
                    change(&pod, object).map_err(|error| error.within(&pod))?;
                }
            }
            text += &document.text_with(&value)?;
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

/// The quotes show a stray space, and the other spellings that look right and are not.
fn kind(object: &Value) -> String {
    text::sanitize(&format!("kind {:?} in {:?}", object.text("/kind"), object.text("/apiVersion")))
}

/// `None` if the pod has no container to guard.
fn inject_into(
    pod: &Pod<'_>,
    object: &mut Value,
    given: &Options,
    sources: &Sources<'_>,
) -> Result<Option<Plan>, Error> {
    let record = Record::of(pod.value())?;
    let options =
        given.or(record.as_ref().map(|record| record.options.clone()).unwrap_or_default());
    let name = options.container.clone();
    if !pod
        .value()
        .items("/spec/containers")
        .iter()
        .any(|container| target::is_target(container, name.as_deref()))
    {
        return Ok(None);
    }
    pod.check()?;
    let without_sidecar = match &record {
        Some(record) => removal::undo(pod.value(), record)?,
        None => pod.value().clone(),
    };
    let Some(target) = Target::find(&without_sidecar, name.as_deref())? else {
        return Ok(None);
    };
    let (plan, operations) = Plan::make(pod, &target, options, sources)?;
    put(object, pod, without_sidecar);
    operations.iter().for_each(|operation| operation.apply(object));
    Ok(Some(plan))
}

fn put(object: &mut Value, pod: &Pod<'_>, value: Value) {
    if let Some(template) = object.pointer_mut(pod.template()) {
        *template = value;
    }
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
