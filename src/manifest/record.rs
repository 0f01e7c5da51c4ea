//! The annotation that says how the sidecar was injected, and what that replaced.
//!
//! It is a stored format: every later release must read version 1. A field that an older release
//! may ignore can be added to it. Any other change needs a new version.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    error::{Error, refuse},
    json::Fields,
    options::Options,
};

pub(super) const ANNOTATION: &str = "kube-authprobe/injection";
/// Where it is in a pod. A JSON pointer spells a slash `~1`.
pub(super) const POINTER: &str = "/metadata/annotations/kube-authprobe~1injection";
const VERSION: u64 = 1;

/// The names of what injecting adds. Removal finds them by these, so they belong to the format.
pub(super) const SIDECAR: &str = "kube-authprobe";
pub(super) const BINARY_VOLUME: &str = "kube-authprobe-bin";
pub(super) const FOLDER_VOLUME: &str = "kube-authprobe-kubeconfig";

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// `mode` and `port` are always set, so that a later release's defaults cannot change them.
    pub(super) options: Options,
    /// The former value of each field that was overwritten, by the field's name. A field that did
    /// not exist has no entry.
    pub(super) replaced: Map<String, Value>,
}

impl Record {
    pub(super) fn of(pod: &Value) -> Result<Option<Self>, Error> {
        if pod.pointer(POINTER).is_none() {
            return Ok(None);
        }
        let damaged = |why: &str| {
            Error::new(format!(
                "the annotation {ANNOTATION} {why}: restore it, or take it and the sidecar out by hand"
            ))
        };
        let stored: Value =
            serde_json::from_str(pod.text(POINTER)).map_err(|_| damaged("is not JSON"))?;
        match stored.at("/version").as_u64() {
            Some(VERSION) => Self::deserialize(stored)
                .map(Some)
                .map_err(|_| damaged("has a wrong or missing field")),
            Some(newer @ VERSION..) => refuse(format!(
                "the annotation {ANNOTATION} has version {newer}, and this release reads up to \
                 version {VERSION}: use the newer kube-authprobe that wrote it"
            )),
            _ => Err(damaged("has no version")),
        }
    }

    pub(super) fn text(&self) -> String {
        json!({"version": VERSION, "options": self.options, "replaced": self.replaced}).to_string()
    }
}
