//! The record of how the sidecar was injected, and of what that replaced. It is JSON in an
//! annotation or, if a patch added the sidecar, in a variable of the sidecar's container.
//!
//! It is a stored format: every later release must read version 1. A field that an older release
//! may ignore can be added to it. Any other change needs a new version.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    edit::Spellings,
    error::{Error, refuse},
    json::{self, Fields},
    options::Options,
};

pub(super) const ANNOTATION: &str = "kube-authprobe/injection";
/// The annotation's JSON pointer in a pod. A JSON pointer spells a slash `~1`.
pub(super) const POINTER: &str = "/metadata/annotations/kube-authprobe~1injection";
pub(super) const VARIABLE: &str = "KUBE_AUTHPROBE_INJECTION";
const VERSION: u64 = 1;

/// The names of the things that injecting adds. Removal finds them by these names, so the names are
/// part of the stored format.
pub(super) const SIDECAR: &str = "kube-authprobe";
pub(super) const BINARY_VOLUME: &str = "kube-authprobe-bin";
pub(super) const FOLDER_VOLUME: &str = "kube-authprobe-kubeconfig";
pub(super) const MODE_LABEL: &str = "kube-authprobe/mode";
pub(super) const VERSION_LABEL: &str = "kube-authprobe/version";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    /// `mode` and `port` are always set, so that a later release's defaults cannot change them.
    pub(super) options: Options,
    /// The former value of each field that was overwritten, by the field's name. A field that did
    /// not exist has no entry.
    pub(super) replaced: Map<String, Value>,
    /// The hash of [`editable_part`], which reveals a later manual edit. Release 0.2.0 stored no
    /// hash.
    pub(super) sidecar_hash: Option<String>,
    /// How the overwritten values were written, by their JSON pointers in the pod.
    #[serde(default, skip_serializing_if = "Spellings::is_empty")]
    pub(super) spellings: Spellings,
}

impl Record {
    pub(super) fn of(pod: &Value) -> Result<Option<Self>, Error> {
        let Some((place, text)) = find(pod) else {
            return Ok(None);
        };
        let damaged = |why: &str| {
            Error::new(format!("{place} {why}: restore it, or take it and the sidecar out by hand"))
        };
        let stored: Value = serde_json::from_str(text).map_err(|_| damaged("is not JSON"))?;
        match stored.at("/version").as_u64() {
            Some(VERSION) => Self::deserialize(stored)
                .map(Some)
                .map_err(|_| damaged("has a wrong or missing field")),
            Some(newer @ VERSION..) => refuse(format!(
                "{place} has version {newer}, and this release reads up to version {VERSION}: \
                 use the newer kube-authprobe that wrote it"
            )),
            _ => Err(damaged("has no version")),
        }
    }

    pub(super) fn text(&self) -> String {
        let mut stored = json!(self);
        json::set(&mut stored, "/version", Some(VERSION.into()));
        stored.to_string()
    }
}

/// The JSON pointer of a label or an annotation in a pod.
pub(super) fn metadata_pointer(mapping: &str, key: &str) -> String {
    format!("/metadata/{mapping}/{}", key.replace('/', "~1"))
}

/// Finds a pod's record. Returns a description of its place, for use in a message, and its text.
pub(super) fn find(pod: &Value) -> Option<(String, &str)> {
    if let Some(annotation) = pod.pointer(POINTER) {
        return Some((format!("the annotation {ANNOTATION}"), annotation.text("")));
    }
    let variable = sidecar(pod)?.named("/env", VARIABLE)?;
    Some((format!("the sidecar's variable {VARIABLE}"), variable.text("/value")))
}

pub(super) fn sidecar(pod: &Value) -> Option<&Value> {
    pod.named("/spec/containers", SIDECAR)
}

/// The sidecar's container without the record. The image is left out too if it is the target's own,
/// because that image changes with each upgrade of Kubernetes.
pub(super) fn editable_part(sidecar: &Value, options: &Options) -> Value {
    let env = sidecar.items("/env").iter().filter(|variable| variable.text("/name") != VARIABLE);
    let fields = sidecar.as_object().into_iter().flatten();
    json::mapping(fields.map(|(key, value)| match key.as_str() {
        "env" => ("env", env.clone().cloned().collect()),
        "image" if options.image.is_none() => ("image", Value::Null),
        key => (key, value.clone()),
    }))
}
