//! Lists the processes, the static pods and the loose kubeconfigs that are to be examined.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    clients::{files, guard},
    data::Inventory,
    problem::{Problem, ProblemKind},
    sources::KUBESPRAY,
};
use crate::{
    base::{file, text},
    kubeconfig::shown,
    node::host::{
        command,
        installed::Installed,
        processes,
        programs::{ETCD, Program},
        static_pods::{self, Listing, MANIFESTS, StaticPod},
    },
};

/// What there is to examine.
#[derive(Default)]
pub(super) struct Subjects {
    pub(super) running: Vec<Program>,
    pub(super) expected: Vec<Program>,
    /// The static pods that are no part of the control plane.
    pub(super) other_pods: Vec<Arc<StaticPod>>,
    pub(super) sidecars: Vec<guard::Candidate>,
    pub(super) record: Option<Installed>,
    /// The kubeconfigs that no command line names.
    pub(super) files: Vec<PathBuf>,
}

/// This call blocks.
pub(super) fn list(folder: &Path) -> io::Result<(Inventory, Subjects)> {
    let mut inventory = Inventory::default();
    let census = processes::census(Program::matters)?;
    let mut other_pods = static_pods_in_use(folder, &mut inventory);
    let expected = Program::expected(&other_pods);
    let is_expected =
        |pod| expected.iter().flat_map(|program| &program.pod).any(|own| own.is_same_pod(pod));
    other_pods = other_pods.iter().filter(|pod| !is_expected(pod)).cloned().collect();
    let (files, is_cut) = files::list();
    if is_cut {
        let count = files.len();
        let why =
            format!("Only the first {count} kubeconfigs that no command line names were tried.");
        inventory.unseen.push(why);
    }
    let record = Installed::read().map_err(|why| {
        let why = text::sanitize(&why.to_string());
        inventory.unseen.push(format!("A lost sidecar may have been missed: {why}."));
    });
    let running = census.programs.into_iter();
    let subjects = Subjects {
        running: running.map(|process| Program::of_process(process, &expected)).collect(),
        sidecars: census.sidecars.into_iter().filter_map(guard::Candidate::of).collect(),
        record: record.ok(),
        expected,
        other_pods,
        files,
    };
    Ok((inventory, subjects))
}

/// Of two files that define the same pod, kubelet runs the later one.
fn static_pods_in_use(folder: &Path, inventory: &mut Inventory) -> Vec<Arc<StaticPod>> {
    let mut missed = |path: &Path, why: &str| {
        let path = shown::path(path);
        inventory.unseen.push(format!("A static pod may have been missed: {path}: {why}."));
    };
    let Listing { pods, skipped } = static_pods::list(folder).unwrap_or_else(|error| {
        // A worker need not have the default folder.
        if error.kind() != io::ErrorKind::NotFound || folder != Path::new(MANIFESTS) {
            missed(folder, &file::cause(&error));
        }
        Listing::default()
    });
    // kubelet ignores a file that defines no pod, but it can read those that this user cannot.
    let denied = file::Unreadable::Denied.to_string();
    skipped.iter().filter(|(_, why)| *why == denied).for_each(|(path, why)| missed(path, why));
    let mut in_use: Vec<Arc<StaticPod>> = Vec::new();
    for pod in pods.into_iter().rev() {
        let Some(later) = in_use.iter().find(|later| later.is_same_pod(&pod)) else {
            in_use.push(pod.into());
            continue;
        };
        let [ignored, later] = [&pod.path, &later.path].map(|path| shown::path(path));
        inventory.problems.push(Problem {
            detail: format!("kubelet ignores {ignored}, as {later} defines the same pod."),
            kind: ProblemKind::TwoManifests([ignored, later]),
        });
    }
    in_use
}

/// kubespray runs etcd as a systemd service under a user of its own. Only systemd can tell that
/// process from one that any user has named etcd. Returns a problem if the service is stopped.
pub(super) async fn find_etcd_service(running: &mut [Program]) -> Option<Problem> {
    let is_candidate = |program: &Program| program.name == ETCD && program.pod.is_none();
    if !running.iter().any(is_candidate) && !Path::new(KUBESPRAY).exists() {
        return None;
    }
    let question = ["show", "--property=MainPID,UnitFileState", "etcd.service"];
    let properties = command::run("systemctl", &question).await.ok()?;
    let property = |name| properties.lines().find_map(|line| line.strip_prefix(name));
    let main_pid = property("MainPID=")?.parse::<u32>().ok()?;
    for etcd in running.iter_mut().filter(|program| is_candidate(program)) {
        etcd.is_etcd_service = etcd.process().is_some_and(|process| process.pid == main_pid);
    }
    (main_pid == 0 && property("UnitFileState=") == Some("enabled")).then(|| Problem {
        detail: "etcd.service is enabled, and does not run.".into(),
        kind: ProblemKind::NotRunning,
    })
}
