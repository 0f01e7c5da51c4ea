//! What injecting or removing does to one pod, and to the text of its document.

use serde_json::Value;

use super::{
    documents::Document,
    edit::Spellings,
    error::{Error, refuse},
    hand_edit::HandEdit,
    json::Fields,
    mounts::Sources,
    options::Options,
    plan::Plan,
    pod::Pod,
    record::{self, Record},
    removal,
    target::{self, Target},
};
use crate::base::text;

pub(super) struct Change {
    /// The pod without a sidecar.
    plain: Value,
    /// How the overwritten values were written, according to the record of the pod's current
    /// sidecar.
    spellings: Spellings,
    /// The pod with the new sidecar, if it gets one.
    injected: Option<Value>,
}

/// Plans the injection into one pod. Returns `None` if the pod has no container to guard.
pub(super) fn inject(
    pod: &Pod<'_>,
    given: &Options,
    sources: &Sources<'_>,
) -> Result<Option<(Plan, Change)>, Error> {
    let record = Record::of(pod.value())?;
    let installed = pod.installed()?.unwrap_or_default();
    let options = given.or(installed.clone());
    let name = options.container.clone();
    let containers = pod.value().items("/spec/containers");
    if !containers.iter().any(|container| target::is_target(container, name.as_deref())) {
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

/// Plans the removal from one pod. Returns `None` if the pod has no sidecar.
pub(super) fn remove(pod: &Pod<'_>) -> Result<Option<Change>, Error> {
    let record = Record::of(pod.value())?;
    if record.is_some() || pod.has_foreign_sidecar() {
        pod.check()?;
    }
    let Some(record) = record else {
        return Ok(None);
    };
    let mut plain = removal::undo(pod.value(), &record)?;
    removal::renew_uid(&mut plain, &record);
    Ok(Some(Change { plain, spellings: record.spellings, injected: None }))
}

/// Returns a document's text with these changes applied. Each change comes with the JSON pointer of
/// its pod. The old sidecars are removed first, so that the new ones are added to the original
/// text.
pub(super) fn apply(document: &Document, changes: &[(String, Change)]) -> Result<String, Error> {
    let (mut value, mut restore) = (document.value.clone(), Spellings::new());
    for (pod, change) in changes {
        put(&mut value, pod, change.plain.clone());
        let spellings = change.spellings.iter();
        restore.extend(spellings.map(|(field, text)| (format!("{pod}{field}"), text.clone())));
    }
    let (plain, _) = document.edited(&value, &restore)?;

    let injected =
        || changes.iter().filter_map(|(pod, change)| Some((pod, change.injected.as_ref()?)));
    injected().for_each(|(pod, injected)| put(&mut value, pod, injected.clone()));
    // A trial edit shows which original spellings the records must keep.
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
    // If the sidecars need no change, keep the text as it is, with any comments that were added to
    // them.
    let base = if value == document.value { document } else { &plain };
    Ok(base.edited(&value, &Spellings::new())?.0.text)
}

fn put(root: &mut Value, pointer: &str, value: Value) {
    if let Some(place) = root.pointer_mut(pointer) {
        *place = value;
    }
}
