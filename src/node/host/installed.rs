//! The node's record of the options with which each static pod's sidecar was installed. The record
//! survives when kubeadm rewrites a manifest.
//!
//! The record is a stored format, so every later release must be able to read version 1. You may
//! add a field that an older release can safely ignore. Any other change needs a new version.

use std::{
    collections::BTreeMap,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    progress::Failure,
    static_pods::StaticPod,
    swap::{Access, Swap},
};
use crate::{
    base::file::{self, Unreadable},
    manifest::Options,
};

pub(crate) const PATH: &str = "/etc/kube-authprobe/installed.json";
const VERSION: u64 = 1;
const LIMIT: u64 = 1 << 20;

pub(crate) struct Installed {
    path: PathBuf,
    /// The file's content when it was read, or `None` if there is no file.
    bytes: Option<Vec<u8>>,
    pods: Pods,
}

/// The key is the pod's `NAMESPACE/NAME`, as written in its manifest.
type Pods = BTreeMap<String, Entry>;

#[derive(Deserialize, Serialize)]
struct Entry {
    options: Options,
}

impl Installed {
    /// A node without the file has an empty record.
    pub(crate) fn read() -> Result<Self, Failure> {
        Self::read_from(Path::new(PATH))
    }

    /// Fails if a newer release wrote the record. A damaged record passes this check, because
    /// `uninstall` has to work without it.
    pub(crate) fn check_version() -> Result<(), Failure> {
        let bytes = file::read(Path::new(PATH), LIMIT).unwrap_or_default();
        let stored: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match stored.get("version").and_then(Value::as_u64) {
            Some(version) if version > VERSION => Self::read().map(drop),
            _ => Ok(()),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    fn read_from(path: &Path) -> Result<Self, Failure> {
        let bytes = match file::read(path, LIMIT) {
            Err(Unreadable::Missing) => None,
            read => Some(read.map_err(Failure::to("read", path))?.to_vec()),
        };
        let pods = bytes.as_deref().map(parse).transpose().map_err(Failure::in_file(path))?;
        Ok(Self { path: path.into(), bytes, pods: pods.unwrap_or_default() })
    }

    pub(crate) fn options(&self, pod: &StaticPod) -> Option<&Options> {
        Some(&self.pods.get(&key(pod))?.options)
    }

    /// Records a pod's options, or removes them if `options` is `None`. Returns whether the file
    /// changed.
    pub(crate) fn set(
        &mut self,
        pod: &StaticPod,
        options: Option<Options>,
    ) -> Result<bool, Failure> {
        if self.options(pod) == options.as_ref() {
            return Ok(false);
        }
        match options {
            Some(options) => self.pods.insert(key(pod), Entry { options }),
            None => self.pods.remove(&key(pod)),
        };
        if let Some(folder) = self.path.parent() {
            let created = DirBuilder::new().recursive(true).mode(0o755).create(folder);
            created.map_err(Failure::to("create", folder))?;
        }
        let new = format!("{:#}\n", json!({"version": VERSION, "pods": self.pods})).into_bytes();
        Swap::prepare(&self.path, self.bytes.clone(), new.clone(), Access::Private)?.apply()?;
        self.bytes = Some(new);
        Ok(true)
    }
}

fn key(pod: &StaticPod) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

fn parse(bytes: &[u8]) -> Result<Pods, String> {
    let damaged = |why: String| format!("{why}: restore it, or delete it and run install again");
    let stored: Value =
        serde_json::from_slice(bytes).map_err(|why| damaged(format!("is not JSON ({why})")))?;
    match stored.get("version").and_then(Value::as_u64) {
        // serde's message is left out, as it may quote a value.
        Some(VERSION) => (stored.get("pods").and_then(|pods| Pods::deserialize(pods).ok()))
            .ok_or_else(|| damaged("has a wrong or missing field in pods".into())),
        Some(newer @ VERSION..) => Err(format!(
            "has version {newer}, and this release reads up to version {VERSION}: \
             use the newer kube-authprobe that wrote it"
        )),
        _ => Err(damaged("has no version".into())),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{manifest::Mode, node::host::static_pods};

    /// Existing nodes have records in this format, so never change this text. Add another constant
    /// for a new version.
    const VERSION_1: &str = r#"{
        "version": 1,
        "pods": {"kube-system/kube-scheduler": {"options": {
            "mode": "observe", "container": "main", "image": "example:1", "binDir": "/srv/bin",
            "targetKubeconfig": "/own.conf", "mountFolder": true, "port": 10281, "metrics": true,
            "sidecarFlags": ["--interval=7s"]
        }}}
    }"#;

    #[test]
    fn version_1_is_written_and_read_whole() {
        let node = tempfile::tempdir().unwrap();
        let manifest = "{apiVersion: v1, kind: Pod, spec: {}, \
                        metadata: {name: kube-scheduler, namespace: kube-system}}";
        fs::write(node.path().join("pod"), manifest).unwrap();
        let pod = static_pods::list(node.path()).unwrap().pods.remove(0);
        let options = Options {
            mode: Some(Mode::Observe),
            container: Some("main".into()),
            image: Some("example:1".into()),
            bin_dir: Some("/srv/bin".into()),
            target_kubeconfig: Some("/own.conf".into()),
            mount_folder: Some(true),
            port: Some(10281),
            metrics: Some(true),
            sidecar_flags: vec!["--interval=7s".into()],
            ..Options::default()
        };
        let path = node.path().join("etc/installed.json");
        let read = || Installed::read_from(&path).unwrap();

        assert!(!read().set(&pod, None).unwrap() && !path.exists());
        assert!(read().set(&pod, Some(options.clone())).unwrap());
        let written: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        assert_eq!(written, VERSION_1.parse::<Value>().unwrap());

        fs::write(&path, VERSION_1).unwrap();
        assert_eq!(read().options(&pod), Some(&options));
        assert!(!read().set(&pod, Some(options)).unwrap());
        assert!(read().set(&pod, None).unwrap());
        assert_eq!(read().options(&pod), None);
    }

    #[test]
    fn a_damaged_or_newer_record_is_not_taken_for_an_empty_one() {
        for (text, cause) in [
            ("", "is not JSON"),
            (r#"{"pods": {}}"#, "has no version"),
            (r#"{"version": 1}"#, "wrong or missing field"),
            (r#"{"version": 1, "pods": {"a/b": {"options": {"mode": 3}}}}"#, "wrong or missing"),
            (r#"{"version": 2, "pods": {}}"#, "use the newer"),
        ] {
            assert!(parse(text.as_bytes()).err().unwrap().contains(cause), "{text}");
        }
        assert!(parse(br#"{"version": 1, "pods": {}, "later": true}"#).is_ok());
    }
}
