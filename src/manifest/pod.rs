//! The pods in a document: Pods, and the templates of workloads.

use serde_json::Value;

use super::{
    error::{Error, refuse},
    hand_edit,
    json::Fields,
    mounts::Mounts,
    options::Options,
    record::{self, Record, SIDECAR},
    target::{self, Target},
};
use crate::{
    base::text,
    process::command_line::{CommandLine, Component},
};

pub(crate) struct Pod<'a> {
    /// The Pod or the workload.
    object: &'a Value,
    /// Where that object is in its document, as a JSON pointer.
    place: String,
}

/// Each object in a document with its JSON pointer: the document itself, or the items of a List.
pub(super) fn objects(document: &Value) -> Vec<(String, &Value)> {
    if document.text("/kind") != "List" {
        return vec![(String::new(), document)];
    }
    let mut found = Vec::new();
    for (index, item) in document.items("/items").iter().enumerate() {
        let inner = objects(item).into_iter();
        found.extend(inner.map(|(place, object)| (format!("/items/{index}{place}"), object)));
    }
    found
}

impl<'a> Pod<'a> {
    pub(super) fn all_in(document: &'a Value) -> Vec<Self> {
        let has_pod = |object: &Value| match object.text("/kind") {
            "Pod" => object.text("/apiVersion") == "v1",
            "Deployment" | "DaemonSet" | "StatefulSet" => {
                object.text("/apiVersion").starts_with("apps/")
            }
            _ => false,
        };
        let found = objects(document).into_iter().filter(|(_, object)| has_pod(object));
        found.map(|(place, object)| Self { object, place }).collect()
    }

    pub(crate) fn name(&self) -> &'a str {
        self.object.text("/metadata/name")
    }

    pub(crate) fn namespace(&self) -> &'a str {
        self.object.text("/metadata/namespace")
    }

    /// Whether it is a Pod, and not a workload's template.
    pub(crate) fn is_bare(&self) -> bool {
        self.object.text("/kind") == "Pod"
    }

    /// The mapping that holds the pod's `metadata` and `spec`.
    pub(crate) fn value(&self) -> &'a Value {
        self.object.at(self.template())
    }

    /// Where [`Self::value`] is in the Pod or the workload.
    pub(super) fn template(&self) -> &'static str {
        if self.is_bare() { "" } else { "/spec/template" }
    }

    /// Where [`Self::value`] is in its document.
    pub(super) fn pointer(&self) -> String {
        format!("{}{}", self.place, self.template())
    }

    /// The first component that one of its containers runs.
    pub(crate) fn component(&self) -> Option<Component> {
        self.value().items("/spec/containers").iter().find_map(target::component_of)
    }

    /// The client's own command line: behind any wrapper, with the manifest's variables filled in.
    pub(crate) fn command_line(&self) -> Option<CommandLine> {
        Some(self.target()?.command_line)
    }

    /// The mounts of the client's container.
    pub(crate) fn mounts(&self) -> Option<Mounts> {
        Some(Mounts::of(&self.target()?))
    }

    /// The container that the sidecar guards, or would guard, if exactly one fits. In a pod without
    /// a scheduler or a controller-manager, such as etcd's, it is the first container.
    fn target(&self) -> Option<Target<'a>> {
        let name = self.installed().ok().flatten().and_then(|options| options.container);
        let first =
            self.value().items("/spec/containers").first().map(|container| container.text("/name"));
        let name = name.as_deref().or(first.filter(|_| self.component().is_none()));
        Target::find(self.value(), self.template(), name).ok().flatten()
    }

    /// The options with which the sidecar was injected, if it was.
    pub(crate) fn installed(&self) -> Result<Option<Options>, Error> {
        let record = Record::of(self.value()).map_err(|error| error.within(self))?;
        Ok(record.map(|record| hand_edit::installed_options(self.value(), &record)))
    }

    /// Whether the pod has a sidecar without a record, as the patches of release 0.1.0 add it.
    pub(super) fn has_foreign_sidecar(&self) -> bool {
        let has = |list| self.value().named(list, SIDECAR).is_some();
        has("/spec/initContainers")
            || (has("/spec/containers") && record::find(self.value()).is_none())
    }

    /// Refuses a pod that cannot be changed, whatever the options are.
    pub(super) fn check(&self) -> Result<(), Error> {
        if self.has_foreign_sidecar() {
            return refuse(format!(
                "has a sidecar from a patch, such as release 0.1.0's, which cannot be undone from here. {}",
                self.how_to_take_the_patch_out()
            ));
        }
        if self.value().pointer("/metadata/annotations/kubernetes.io~1config.mirror").is_some() {
            return refuse(
                "is the apiserver's mirror of a static pod, and changing it does nothing: \
                 give the file from the node's manifest folder",
            );
        }
        SHAPES.iter().try_for_each(|(path, shape)| check_shape(self.value(), "", path, *shape))
    }

    fn how_to_take_the_patch_out(&self) -> String {
        match self.component().filter(|_| self.is_bare()) {
            Some(component) => format!(
                "Delete that patch from kubeadm's patches folder, and write the manifest again with \
                 `kubeadm init phase control-plane {} --config FILE`",
                component.name().trim_start_matches("kube-")
            ),
            None => "Build the manifest without that patch or kustomize component".into(),
        }
    }
}

impl std::fmt::Display for Pod<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.namespace().is_empty() { "" } else { "/" };
        let name = text::sanitize(&format!("{}{slash}{}", self.namespace(), self.name()));
        write!(f, "{} {name}", self.object.text("/kind"))
    }
}

type Shape = (&'static str, fn(&Value) -> bool);
const MAPPING: Shape = ("a mapping", Value::is_object);
const LIST: Shape = ("a list", Value::is_array);
const TEXT: Shape = ("a string", Value::is_string);
const BOOLEAN: Shape = ("true or false, without quotes", Value::is_boolean);

/// The fields that would be misread or lost if they had another type. `*` is each item of a list.
const SHAPES: [(&str, Shape); 17] = [
    ("metadata", MAPPING),
    ("metadata.annotations", MAPPING),
    ("metadata.labels", MAPPING),
    ("spec.automountServiceAccountToken", BOOLEAN),
    ("spec.hostNetwork", BOOLEAN),
    ("spec.hostPID", BOOLEAN),
    ("spec.volumes", LIST),
    ("spec.containers.*.name", TEXT),
    ("spec.containers.*.image", TEXT),
    ("spec.containers.*.command", LIST),
    ("spec.containers.*.command.*", TEXT),
    ("spec.containers.*.args", LIST),
    ("spec.containers.*.args.*", TEXT),
    ("spec.containers.*.env", LIST),
    ("spec.containers.*.volumeMounts", LIST),
    ("spec.containers.*.livenessProbe", MAPPING),
    ("spec.containers.*.livenessProbe.httpGet", MAPPING),
];

fn check_shape(value: &Value, above: &str, below: &str, shape: Shape) -> Result<(), Error> {
    let (expected, fits) = shape;
    match below.split_once('.').unwrap_or((below, "")) {
        _ if value.is_null() => Ok(()),
        ("", _) if fits(value) => Ok(()),
        ("", _) => refuse(format!("{}: expected {expected}", above.trim_start_matches('.'))),
        ("*", rest) => (value.items("").iter().enumerate()).try_for_each(|(index, item)| {
            check_shape(item, &format!("{above}[{index}]"), rest, shape)
        }),
        (key, rest) => {
            check_shape(value.at(&format!("/{key}")), &format!("{above}.{key}"), rest, shape)
        }
    }
}
