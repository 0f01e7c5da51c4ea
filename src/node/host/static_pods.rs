//! The static pods in kubelet's manifest folder, and the containers that belong to each.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    base::file,
    manifest::{self, Manifest, Options},
    process::{
        command_line::{CommandLine, Component},
        container::{self, Container, Member},
    },
    sidecar::Flags,
};

/// The name of the sidecar's container, of its process, and of the file in `--bin-dir`.
pub(crate) const SIDECAR: &str = "kube-authprobe";
/// The file name of the trial pod's manifest. It is not listed among the node's static pods.
pub(crate) const TRIAL_FILE: &str = "kube-authprobe-trial.json";

#[derive(clap::Args)]
pub(crate) struct ManifestsFlag {
    /// kubelet's folder of static pods
    #[arg(
        long = "manifests",
        env = "AUTHPROBE_MANIFESTS",
        value_name = "DIR",
        default_value = MANIFESTS
    )]
    pub(crate) folder: PathBuf,
}

pub(crate) const MANIFESTS: &str = "/etc/kubernetes/manifests";

/// Returns the flag that passes this folder to another command, or `None` for the default folder.
pub(crate) fn flag_for(folder: &Path) -> Option<String> {
    (folder != Path::new(MANIFESTS)).then(|| format!("--manifests={}", folder.display()))
}

/// The pod that one manifest defines. If two files define the same pod, kubelet runs the one whose
/// name sorts last.
pub(crate) struct StaticPod {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
    pub(crate) manifest: Manifest,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) component: Option<Component>,
    /// The Pod object.
    pub(crate) value: Value,
    /// The component's command line, without any wrapper. If the pod has no component, this is the
    /// command line of its first container.
    pub(crate) command_line: CommandLine,
    /// The options with which the sidecar was injected, if it was.
    pub(crate) installed: Option<Options>,
    /// The log prefixes of other pods whose names start with this one's.
    longer_prefixes: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Listing {
    /// The pods are sorted by file name, which is the order in which kubelet reads them.
    pub(crate) pods: Vec<StaticPod>,
    /// The files that define no pod, each with the reason.
    pub(crate) skipped: Vec<(PathBuf, String)>,
}

/// Like kubelet, reads every file whose name does not start with a dot, whatever its extension.
pub(crate) fn list(folder: &Path) -> io::Result<Listing> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.retain(|entry| entry.file_name() != TRIAL_FILE);
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut listing = Listing::default();
    for path in entries.iter().map(fs::DirEntry::path).filter(|path| !path.is_dir()) {
        match StaticPod::read(&path) {
            Ok(pod) => listing.pods.push(pod),
            Err(why) => listing.skipped.push((path, why)),
        }
    }
    let prefixes: Vec<_> = listing.pods.iter().map(StaticPod::log_prefix).collect();
    for pod in &mut listing.pods {
        let own = pod.log_prefix();
        let longer = prefixes.iter().filter(|other| other.starts_with(&own) && **other != own);
        pod.longer_prefixes = longer.cloned().collect();
    }
    Ok(listing)
}

/// Returns the Pod object in a manifest to which the sidecar was added, or from which it was
/// removed.
pub(crate) fn object_in(text: &str) -> Value {
    let manifest = Manifest::parse(text.as_bytes()).ok();
    manifest.and_then(|manifest| Some(manifest.pods().first()?.value().clone())).unwrap_or_default()
}

impl StaticPod {
    fn read(path: &Path) -> Result<Self, String> {
        let bytes = file::read(path, manifest::LIMIT).map_err(|why| why.to_string())?.to_vec();
        let manifest = Manifest::parse(&bytes).map_err(|why| why.to_string())?;
        let pods = manifest.pods();
        let pod = pods.first().filter(|pod| pod.is_bare()).ok_or("it defines no Pod")?;
        let namespace = Some(pod.namespace()).filter(|name| !name.is_empty()).unwrap_or("default");
        Ok(Self {
            path: path.into(),
            namespace: namespace.into(),
            name: pod.name().into(),
            component: pod.component(),
            value: pod.value().clone(),
            command_line: pod.command_line().unwrap_or_default(),
            installed: pod.installed().ok().flatten(),
            longer_prefixes: Vec::new(),
            bytes,
            manifest,
        })
    }

    pub(crate) fn is_same_pod(&self, other: &Self) -> bool {
        (&self.namespace, &self.name) == (&other.namespace, &other.name)
    }

    /// Returns another manifest in `all` that defines the same pod.
    pub(crate) fn second_file<'a>(&self, all: &'a [Self]) -> Option<&'a Path> {
        Some(&all.iter().find(|other| other.is_same_pod(self) && other.path != self.path)?.path)
    }

    pub(crate) fn is_on_host_network(&self) -> bool {
        self.value.pointer("/spec/hostNetwork") == Some(&Value::Bool(true))
    }

    /// Each container in the manifest, with its name.
    pub(crate) fn containers(&self) -> impl Iterator<Item = (&str, &Value)> {
        let containers = self.value.pointer("/spec/containers").and_then(Value::as_array);
        containers
            .into_iter()
            .flatten()
            .filter_map(|container| Some((container.get("name")?.as_str()?, container)))
    }

    /// The flags of the sidecar in the manifest, with any edits by hand.
    pub(crate) fn sidecar_flags(&self) -> Option<Flags> {
        let (_, sidecar) = self.containers().find(|(name, _)| *name == SIDECAR)?;
        manifest::flags::of_container(sidecar).ok()
    }

    /// Returns the component's process. We take the oldest match, because `kubectl exec` may have
    /// started another one.
    pub(crate) fn target(&self) -> Option<Member> {
        self.members(self.command_line.program()).min_by_key(|member| member.process)
    }

    /// Finds the main process of one of this pod's containers among `members`.
    pub(crate) fn process_of(&self, container: &str, members: &[Member]) -> Option<Member> {
        let in_container = members
            .iter()
            .filter(|member| member.container.name == container && self.runs(&member.container));
        in_container.min_by_key(|member| member.process).cloned()
    }

    /// Returns the minor version of Kubernetes, from the image tag of the pod's first container.
    pub(crate) fn minor_version(&self) -> Option<u32> {
        let image = self.value.pointer("/spec/containers/0/image")?.as_str()?;
        image.rsplit_once(":v1.")?.1.split('.').next()?.parse().ok()
    }

    /// The sidecar's process.
    pub(crate) fn sidecar(&self) -> Option<Member> {
        // If kubelet keeps its logs elsewhere, only this flag tells the pods' sidecars apart.
        let is_in_this_pod = |member: &Member| {
            member.container.log_folder().is_some()
                || member.command_line.flag("target-process") == Some(self.command_line.program())
        };
        self.members(SIDECAR).filter(is_in_this_pod).min_by_key(|member| member.process)
    }

    fn members(&self, program: &str) -> impl Iterator<Item = Member> {
        container::members(program).filter(|member| self.runs(&member.container))
    }

    /// Whether the container belongs to this pod, as this or an earlier manifest defined it. If
    /// kubelet keeps its logs elsewhere, static pods cannot be told apart, and any of them matches.
    pub(crate) fn runs(&self, container: &Container) -> bool {
        // A manifest may set its own UID, in any form. Injecting the sidecar changes that UID, and
        // records the former one in the manifest.
        let has_fixed_uid = || String::from_utf8_lossy(&self.bytes).contains(&container.pod_uid);
        (container.is_in_static_pod() || has_fixed_uid())
            && match container.log_folder() {
                Some(folder) => self.logs_in(&folder),
                None => container::log_folders().next().is_none(),
            }
    }

    /// Whether a folder of this name holds this pod's logs.
    pub(crate) fn logs_in(&self, folder: &str) -> bool {
        folder.starts_with(&self.log_prefix())
            && !self.longer_prefixes.iter().any(|other| folder.starts_with(other))
    }

    /// kubelet adds a dash and the node's name to the name of a static pod.
    fn log_prefix(&self) -> String {
        format!("{}_{}-", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_is_read_as_kubelet_reads_it() {
        let folder = tempfile::tempdir().unwrap();
        for (file, name) in
            [("b.bak", "one"), ("a.yaml", "one"), (".c", "hidden"), ("d", "one-more")]
        {
            let pod = format!(
                "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{containers: []}}}}"
            );
            fs::write(folder.path().join(file), pod).unwrap();
        }
        fs::write(folder.path().join("notes"), "some words").unwrap();
        fs::create_dir(folder.path().join("old")).unwrap();

        let Listing { pods, skipped } = list(folder.path()).unwrap();
        let files: Vec<_> = pods.iter().map(|pod| pod.path.file_name().unwrap()).collect();
        assert_eq!(files, ["a.yaml", "b.bak", "d"]);
        assert!(skipped.len() == 1 && skipped[0].0.ends_with("notes"));
        assert!(pods[0].is_same_pod(&pods[1]) && !pods[0].is_same_pod(&pods[2]));
        let owners = |logs| pods.iter().map(|pod| pod.logs_in(logs)).collect::<Vec<_>>();
        assert_eq!(owners("default_one-cp1_ab12"), [true, true, false]);
        assert_eq!(owners("default_one-more-cp1_ab12"), [false, false, true]);
    }
}
