//! A whole file of manifests, with the sidecar added to its pods or taken out of them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    documents::{self, Document},
    edit::Spellings,
    error::{Error, refuse},
    hand_edit::HandEdit,
    json::Fields,
    mounts::{ReadHost, Sources},
    options::Options,
    plan::Plan,
    pod::{self, Pod},
    record::{self, Record},
    removal,
    target::{self, Target},
};
use crate::base::text;

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(crate) struct Manifest {
    /// UTF-8's mark, if the file starts with it.
    prefix: &'static str,
    documents: Vec<Document>,
}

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

/// What becomes of one pod.
struct Change {
    /// The pod without a sidecar.
    plain: Value,
    /// From the record of the sidecar that it has now.
    spellings: Spellings,
    /// The pod with the new sidecar, if it gets one.
    injected: Option<Value>,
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

    /// A pod that has the sidecar gets it anew, and keeps the options that are not given.
    pub(crate) fn inject(
        &self,
        given: &Options,
        read_host: ReadHost<'_>,
    ) -> Result<Injected, Error> {
        let holds_files = |object: &&Value| ["ConfigMap", "Secret"].contains(&object.text("/kind"));
        let sources = Sources { read_host, objects: self.objects().filter(holds_files).collect() };
        let mut plans = Vec::new();
        let text = self.edit(|pod| {
            let (plan, change) = inject_into(pod, given, &sources)?.unzip();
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
            let record = Record::of(pod.value())?;
            if record.is_some() || pod.has_foreign_sidecar() {
                pod.check()?;
            }
            let Some(record) = record else {
                return Ok(None);
            };
            let mut plain = removal::undo(pod.value(), &record)?;
            removal::renew_uid(&mut plain, &record);
            pods.push(pod.to_string());
            Ok(Some(Change { plain, spellings: record.spellings, injected: None }))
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
            text += &apply(document, &changes)?;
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
    given: &Options,
    sources: &Sources<'_>,
) -> Result<Option<(Plan, Change)>, Error> {
    let record = Record::of(pod.value())?;
    let installed = pod.installed()?.unwrap_or_default();
    let options = given.or(installed.clone());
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
    let plain = match &record {
        Some(record) => removal::undo(pod.value(), record)?,
        None => pod.value().clone(),
    };
    let find = |name: Option<&str>| Target::find(&plain, pod.template(), name);
    let Some(target) = find(name.as_deref())? else {
        return Ok(None);
    };
    let (mut plan, injected) = Plan::make(pod, &target, options, sources)?;
    if let Some((record, present)) = record.as_ref().zip(record::sidecar(pod.value())) {
        if let Ok(Some(guarded)) = find(installed.container.as_deref())
            && guarded.index != target.index
        {
            return refuse(format!(
                "has a sidecar for container {}, and a pod can have only one: \
                 take it out first with --remove",
                text::sanitize(guarded.name())
            ));
        }
        let recorded = Plan::make(pod, &target, record.options.clone(), sources);
        let recorded = recorded.map(|(_, pod)| pod).unwrap_or_default();
        let [recorded, planned] =
            [&recorded, &injected].map(|pod| record::sidecar(pod).unwrap_or(&Value::Null));
        plan.hand_edit = HandEdit::find(record, present, recorded, planned);
    }
    let spellings = record.map(|record| record.spellings).unwrap_or_default();
    Ok(Some((plan, Change { plain, spellings, injected: Some(injected) })))
}

/// A document's text with these changes, each to the pod at a JSON pointer. The old sidecars go
/// first, so that the new ones are added to the text as it originally was.
fn apply(document: &Document, changes: &[(String, Change)]) -> Result<String, Error> {
    let (mut value, mut restore) = (document.value.clone(), Spellings::new());
    for (pod, change) in changes {
        put(&mut value, pod, change.plain.clone());
        let spellings = change.spellings.iter();
        restore.extend(spellings.map(|(field, text)| (format!("{pod}{field}"), text.clone())));
    }
    let (plain, _) = document.edited(&value, &restore)?;

    let injected = || changes.iter().filter_map(|(pod, it)| Some((pod, it.injected.as_ref()?)));
    injected().for_each(|(pod, injected)| put(&mut value, pod, injected.clone()));
    // Only a first edit shows which spellings the records must keep.
    let (_, replaced) = plain.edited(&value, &Spellings::new())?;
    for (pod, injected) in injected() {
        let within = replaced.range(format!("{pod}/")..).map_while(|(pointer, text)| {
            let field = pointer.strip_prefix(pod).filter(|field| field.starts_with('/'))?;
            Some((field.to_owned(), text.clone()))
        });
        let record =
            Record { spellings: within.collect(), ..Record::of(injected)?.unwrap_or_default() };
        put(&mut value, &format!("{pod}{}", record::POINTER), record.text().into());
    }
    // If the sidecars are as they should be, so is the text, with any comments added to them.
    let base = if value == document.value { document } else { &plain };
    Ok(base.edited(&value, &Spellings::new())?.0.text)
}

fn put(root: &mut Value, pointer: &str, value: Value) {
    if let Some(place) = root.pointer_mut(pointer) {
        *place = value;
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
