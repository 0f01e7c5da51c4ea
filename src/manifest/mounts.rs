//! The target's mounts: what is in them, and which of them the sidecar needs.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    json::{self, Fields},
    target::Target,
};
use crate::base::path::clean;

/// Reads a file of the host, or says why it cannot.
pub(crate) type ReadHost<'a> = &'a dyn Fn(&Path) -> Result<Vec<u8>, String>;

/// Where the content of a mounted file can be found.
pub(super) struct Sources<'a> {
    pub(super) read_host: ReadHost<'a>,
    /// The ConfigMaps and Secrets in the same input.
    pub(super) objects: Vec<&'a Value>,
}

pub(crate) struct Mounts(Vec<Mount>);

#[derive(PartialEq)]
pub(super) struct Mount {
    /// The item of `volumeMounts`.
    entry: Value,
    /// The item of `volumes` that it names.
    volume: Arc<Value>,
}

impl Mounts {
    pub(super) fn of(target: &Target<'_>) -> Self {
        let volumes = target.pod.items("/spec/volumes").iter();
        let volumes: BTreeMap<_, _> =
            volumes.map(|volume| (volume.text("/name"), Arc::new(volume.clone()))).collect();
        let mount = |entry: &Value| {
            let volume = volumes.get(entry.text("/name"));
            Mount { entry: entry.clone(), volume: volume.cloned().unwrap_or_default() }
        };
        Self(target.container.items("/volumeMounts").iter().map(mount).collect())
    }

    pub(super) fn all(&self) -> &[Mount] {
        &self.0
    }

    /// The innermost mount that a path of the container lies in.
    pub(super) fn holding(&self, path: &Path) -> Option<&Mount> {
        let holding = self.0.iter().filter(|mount| path.starts_with(mount.path()));
        holding.max_by_key(|mount| mount.path().components().count())
    }

    /// Where the host has a file of the container, if a hostPath holds it.
    pub(crate) fn host_path(&self, path: &Path) -> Option<PathBuf> {
        let path = clean(path);
        self.holding(&path)?.host_path(&path)
    }

    /// A file's content as the target sees it, or why that is not known.
    pub(super) fn read(
        &self,
        path: &Path,
        namespace: &str,
        sources: &Sources<'_>,
    ) -> Result<Vec<u8>, String> {
        if let Some(on_host) = self.host_path(path) {
            return (sources.read_host)(&on_host)
                .map_err(|why| format!("{} on this machine: {why}", on_host.display()));
        }
        let mount = self.holding(path).ok_or("it is in none of the container's mounts")?;
        let in_volume = mount.in_volume(path).ok_or("its mount has a subPathExpr")?;
        let parts = [&*mount.volume].into_iter().chain(mount.volume.items("/projected/sources"));
        let mut found =
            parts.filter_map(|part| in_objects(part, &in_volume, namespace, &sources.objects));
        found.next().ok_or("no ConfigMap or Secret in the input holds it".into())
    }
}

impl Mount {
    /// The mount's path in the container.
    pub(super) fn path(&self) -> PathBuf {
        clean(&Path::new("/").join(self.entry.text("/mountPath")))
    }

    /// The entry for the sidecar's `volumeMounts` that shows the same files, read-only.
    pub(super) fn read_only(&self) -> Value {
        let copied = ["name", "mountPath", "subPath", "subPathExpr"];
        let copied = copied.map(|key| (key, self.entry.at(&format!("/{key}")).clone()));
        // Bidirectional is for privileged containers, and the sidecar needs only this direction.
        let propagates = !["", "None"].contains(&self.entry.text("/mountPropagation"));
        let propagation = ("mountPropagation", propagates.then_some("HostToContainer").into());
        json::mapping(copied.into_iter().chain([("readOnly", true.into()), propagation]))
    }

    pub(super) fn host_path(&self, path: &Path) -> Option<PathBuf> {
        let root = self.volume.at("/hostPath/path").as_str()?;
        Some(clean(&Path::new(root).join(self.in_volume(path)?)))
    }

    fn in_volume(&self, path: &Path) -> Option<PathBuf> {
        self.entry.text("/subPathExpr").is_empty().then_some(())?;
        let below = path.strip_prefix(self.path()).ok()?;
        Some(clean(&Path::new(self.entry.text("/subPath")).join(below)))
    }
}

/// Reads a file from a `configMap` or `secret` volume, or from such a source of a projected volume.
fn in_objects(volume: &Value, file: &Path, namespace: &str, objects: &[&Value]) -> Option<Vec<u8>> {
    let (kind, source) = match volume.get("configMap") {
        Some(source) => ("ConfigMap", source),
        None => ("Secret", volume.get("secret")?),
    };
    let name = source.get("name").or(source.get("secretName"))?;
    let key = match source.items("/items") {
        [] => file.to_str()?,
        items => items.iter().find(|item| Path::new(item.text("/path")) == file)?.text("/key"),
    };
    let object = objects.iter().find(|object| {
        // Helm and kubectl fill in a namespace that is left out.
        let theirs = object.text("/metadata/namespace");
        object.text("/kind") == kind
            && object.at("/metadata/name") == name
            && (theirs == namespace || theirs.is_empty() || namespace.is_empty())
    })?;
    let (plain, encoded) =
        if kind == "Secret" { ("stringData", "data") } else { ("data", "binaryData") };
    let entry = |field: &str| object.get(field)?.get(key)?.as_str();
    entry(plain).map(Into::into).or_else(|| BASE64_STANDARD.decode(entry(encoded)?).ok())
}
