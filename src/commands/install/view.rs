//! What a target would read if it started again: the host's files behind its mounts, with its
//! proxy variables.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    base::file,
    kubeconfig::{ClientFiles, Source, Surroundings},
    manifest::{self, Mounts},
    node::static_pods::StaticPod,
    process::{command_line::Kubeconfig, container::Member},
};

pub(super) struct View {
    target: Member,
    mounts: Option<Mounts>,
}

impl View {
    pub(super) fn of(pod: &StaticPod, target: &Member) -> Self {
        let mounts = pod.manifest.pods().first().and_then(|pod| pod.mounts());
        Self { target: target.clone(), mounts }
    }

    /// The kubeconfig that its command line names, directly or through `--config`.
    pub(super) fn own_kubeconfig(&self) -> Option<PathBuf> {
        let read =
            |path: &Path| Some(file::read(&self.locate(path), manifest::LIMIT).ok()?.to_vec());
        match self.target.command_line.kubeconfig(read) {
            Kubeconfig::File(path) if path.is_absolute() => Some(path),
            _ => None,
        }
    }

    pub(super) fn is_same_file(&self, one: &Path, other: &Path) -> bool {
        self.locate(one) == self.locate(other)
    }

    pub(super) fn files(self, kubeconfig: PathBuf, timeout: Duration) -> ClientFiles {
        let server = self.target.command_line.flag("master").map(Into::into);
        let variables = variables(self.target.process.pid);
        let read = Box::new(move |path: &Path, limit| file::read(&self.locate(path), limit));
        let source = Source::within(Surroundings { variables, read }, kubeconfig, None, server);
        ClientFiles::of(source, timeout)
    }

    fn locate(&self, path: &Path) -> PathBuf {
        let on_host = self.mounts.as_ref().and_then(|mounts| mounts.host_path(path));
        on_host.unwrap_or_else(|| in_root_of(self.target.process.pid, path))
    }
}

pub(super) fn in_root_of(pid: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

fn variables(pid: u32) -> BTreeMap<String, String> {
    let bytes = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}
