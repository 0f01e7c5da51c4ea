//! The change that adds the sidecar to a pod, as a JSON patch (RFC 6902).

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    error::{Error, refuse},
    json::{self, Fields},
    options::{Mode, Options},
    record::{self, ANNOTATION, MODE_LABEL, Record, VERSION_LABEL},
    target::Target,
};

#[derive(Clone, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation {
    /// In a mapping, this replaces any existing value. In a list it inserts, and the index `-`
    /// means the end.
    Add {
        path: String,
        value: Value,
    },
    Copy {
        from: String,
        path: String,
    },
    Test {
        path: String,
        value: Value,
    },
}

/// What a pod gains.
pub(super) struct Additions {
    /// The sidecar's container. It has no `image` if it is to run in the target's image.
    pub(super) sidecar: Value,
    pub(super) volumes: Vec<Value>,
    /// The `httpGet` for the target's liveness probe, in mode probe.
    pub(super) liveness: Option<Value>,
}

/// Where a patch puts the record.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RecordIn {
    Annotation,
    /// In a variable of the sidecar, for a patch that is applied elsewhere. Such a patch cannot
    /// know whether the pod has annotations, so adding one would either fail or erase the others.
    Sidecar,
}

pub(super) struct Patch<'a> {
    target: &'a Target<'a>,
    /// The target's pod, with the operations so far.
    pod: Value,
    operations: Vec<Operation>,
    record: Record,
}

impl<'a> Patch<'a> {
    pub(super) fn new(
        target: &'a Target<'a>,
        additions: &Additions,
        options: Options,
        record_in: RecordIn,
    ) -> Result<Self, Error> {
        let sidecar_hash = Some(json::hash(&record::editable_part(&additions.sidecar, &options)));
        let mut patch = Self {
            target,
            pod: target.pod.clone(),
            operations: Vec::new(),
            record: Record { options: options.clone(), sidecar_hash, ..Record::default() },
        };
        patch.add_sidecar(additions.sidecar.clone());
        patch.add_volumes(&additions.volumes)?;
        if let Some(http_get) = &additions.liveness {
            patch.point_probe(http_get);
        }
        patch.add_metadata("labels", MODE_LABEL, options.mode.map(Mode::name).into());
        if let Some(version) = options.version {
            patch.add_metadata("labels", VERSION_LABEL, version.into());
        }
        if target.is_bare() && !target.pod.text("/metadata/uid").is_empty() {
            // kubelet mistakes a static pod with an unchanged UID for the old pod, and can crash on
            // it.
            let uid = json::hash(&json!([patch.pod, patch.record.options]));
            patch.replace("/metadata/uid", uid.into());
        }
        patch.add_record(record_in);
        Ok(patch)
    }

    pub(super) fn operations(&self) -> Value {
        json!(self.operations)
    }

    pub(super) fn into_pod(self) -> Value {
        self.pod
    }

    fn add_sidecar(&mut self, container: Value) {
        let target = self.target;
        let [own, next] = [target.index, target.index + 1].map(|i| format!("/spec/containers/{i}"));
        // A JSON patch addresses containers by index. If another patch has moved the target, this
        // one must fail.
        let path = format!("{}{own}/name", self.target.template);
        self.operations.push(Operation::Test { path, value: target.name().into() });
        let needs_image = container.get("image").is_none();
        self.add(&next, container);
        if needs_image {
            let image = target.container.at("/image").clone();
            json::set(&mut self.pod, &format!("{next}/image"), Some(image));
            let [from, path] =
                [own, next].map(|place| format!("{}{place}/image", self.target.template));
            self.operations.push(Operation::Copy { from, path });
        }
        // With hostPID the sidecar sees the target anyway, and the apiserver refuses both together.
        if !self.pod.is_true("/spec/hostPID") {
            self.replace("/spec/shareProcessNamespace", true.into());
        }
    }

    fn add_volumes(&mut self, volumes: &[Value]) -> Result<(), Error> {
        for volume in volumes {
            let name = volume.text("/name");
            if self.pod.named("/spec/volumes", name).is_some() {
                return refuse(format!("has a volume named {name} already: rename it"));
            }
            self.append("/spec/volumes", volume.clone());
        }
        Ok(())
    }

    /// The startup and readiness probes stay on the target. So kubelet still waits for the target
    /// itself before it asks the sidecar.
    fn point_probe(&mut self, http_get: &Value) {
        let probe = format!("/spec/containers/{}/livenessProbe", self.target.index);
        if self.pod.at(&probe).is_null() {
            let new = json!({
                "httpGet": http_get,
                "initialDelaySeconds": 10, "timeoutSeconds": 15, "failureThreshold": 4,
            });
            self.replace(&probe, new);
        } else {
            self.replace(&format!("{probe}/httpGet"), http_get.clone());
        }
    }

    /// Adds a label or an annotation, and whichever mappings around it are missing.
    fn add_metadata(&mut self, mapping: &str, key: &str, value: Value) {
        self.ensure_mapping("/metadata");
        self.ensure_mapping(&format!("/metadata/{mapping}"));
        self.replace(&record::metadata_pointer(mapping, key), value);
    }

    /// The record lists what was replaced, so it comes last.
    fn add_record(&mut self, record_in: RecordIn) {
        if record_in == RecordIn::Annotation {
            self.ensure_mapping("/metadata/annotations");
            self.add_metadata("annotations", ANNOTATION, self.record.text().into());
        } else {
            let variable = json!({"name": record::VARIABLE, "value": self.record.text()});
            let env = format!("/spec/containers/{}/env", self.target.index + 1);
            self.append(&env, variable);
        }
    }

    fn ensure_mapping(&mut self, pointer: &str) {
        if self.pod.at(pointer).is_null() {
            self.replace(pointer, json!({}));
        } else if json::is_empty(self.pod.at(pointer)) {
            self.remember(pointer);
        }
    }

    fn append(&mut self, list: &str, item: Value) {
        if json::is_empty(self.pod.at(list)) {
            self.replace(list, json!([item]));
        } else {
            self.add(&format!("{list}/-"), item);
        }
    }

    fn replace(&mut self, pointer: &str, value: Value) {
        self.remember(pointer);
        self.add(pointer, value);
    }

    fn remember(&mut self, pointer: &str) {
        if let Some((name, value)) =
            pointer.rsplit('/').next().zip(self.target.pod.pointer(pointer))
        {
            self.record.replaced.insert(name.into(), value.clone());
        }
    }

    fn add(&mut self, pointer: &str, value: Value) {
        let (parent, last) = pointer.rsplit_once('/').unwrap_or_default();
        match self.pod.pointer_mut(parent) {
            Some(Value::Array(items)) => {
                items.insert(last.parse().unwrap_or(usize::MAX).min(items.len()), value.clone());
            }
            _ => json::set(&mut self.pod, pointer, Some(value.clone())),
        }
        self.operations
            .push(Operation::Add { path: format!("{}{pointer}", self.target.template), value });
    }
}
