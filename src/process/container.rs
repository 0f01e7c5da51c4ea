//! Finds the pod and container that a process runs in, without asking the container runtime.

use std::fs;

use super::{Process, command_line::CommandLine, mounts, table};

/// kubelet creates a directory here for each pod, named `NAMESPACE_NAME_UID`.
pub(crate) const POD_LOGS: &str = "/var/log/pods";

/// A container that kubelet started.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Container {
    /// For a static pod, this is a hash of its manifest, so every edit creates a new pod.
    pub(crate) pod_uid: String,
    pub(crate) name: String,
}

impl Container {
    /// Returns `None` if the process has exited, or if kubelet did not start it.
    pub(crate) fn of(pid: u32) -> Option<Self> {
        Self::from_mounts(&mounts::table(pid).ok()?)
    }

    /// Reads the pod's UID and the container's name from a mount table. kubelet mounts a
    /// termination message file into every container, from the host path
    /// `pods/UID/containers/NAME/RANDOM`.
    fn from_mounts(table: &[u8]) -> Option<Self> {
        let named = mounts::roots(table).filter_map(|root| {
            let root = String::from_utf8_lossy(root);
            let source: Vec<_> = root.split('/').collect();
            match source.as_slice() {
                [.., "pods", uid, "containers", name, _] => {
                    Some(Self { pod_uid: (*uid).into(), name: (*name).into() })
                }
                _ => None,
            }
        });
        // An ordinary pod could pose as a static pod by mounting a `subPath` of that shape. It
        // cannot remove its real mount, so a match that is not a static pod wins.
        named.min_by_key(Self::is_in_static_pod)
    }

    /// UIDs that the apiserver assigns contain dashes, and a static pod's UID does not.
    pub(crate) fn is_in_static_pod(&self) -> bool {
        !self.pod_uid.contains('-')
    }

    /// The name of the pod's directory in [`POD_LOGS`], or `None` if kubelet keeps its logs
    /// elsewhere.
    pub(crate) fn log_folder(&self) -> Option<String> {
        log_folders().find(|name| name.rsplit('_').next() == Some(&self.pod_uid))
    }
}

/// A process in a pod.
#[derive(Clone, PartialEq)]
pub(crate) struct Member {
    pub(crate) process: Process,
    pub(crate) command_line: CommandLine,
    pub(crate) container: Container,
}

/// Each process of this program that runs in a pod.
pub(crate) fn members(program: &str) -> impl Iterator<Item = Member> {
    // Skip processes in another user namespace. There, any user can fake the mounts that identify a
    // container.
    let user_namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/user")).ok();
    let in_our_namespace =
        move |process: &Process| user_namespace(process.pid) == user_namespace(std::process::id());
    table::all_named(program).into_iter().flatten().filter(in_our_namespace).filter_map(|process| {
        let container = Container::of(process.pid)?;
        Some(Member { process, command_line: process.command_line().ok()?, container })
    })
}

/// Returns the oldest of these processes, leaving out those known to be in another pod. With
/// `hostPID`, other pods' processes are visible too, and restarting this pod would never replace
/// them.
pub(crate) fn oldest_in_own_pod(processes: &[Process]) -> Option<Process> {
    let pod_of = |pid| Container::of(pid).map(|container| container.pod_uid);
    let is_foreign = |process: &Process| {
        pod_of(process.pid).zip(pod_of(std::process::id())).is_some_and(|(its, own)| its != own)
    };
    processes.iter().copied().filter(|process| !is_foreign(process)).min()
}

/// The names of the directories in [`POD_LOGS`].
pub(crate) fn log_folders() -> impl Iterator<Item = String> {
    let folders = fs::read_dir(POD_LOGS).into_iter().flatten().flatten();
    folders.filter_map(|folder| folder.file_name().into_string().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_termination_log_names_the_pod_wherever_kubelet_keeps_its_files() {
        for root in ["/var/lib/kubelet", ""] {
            let table = format!(
                "1 0 8:1 {root}/pods/ab12/etc-hosts /etc/hosts rw - ext4 /dev/a rw\n\
                 2 0 8:1 {root}/pods/ab12/containers/main/9f /dev/termination-log rw - ext4 /dev/a rw\n"
            );
            let expected = Container { pod_uid: "ab12".into(), name: "main".into() };
            assert_eq!(Container::from_mounts(table.as_bytes()), Some(expected));
        }
        assert_eq!(Container::from_mounts(b"1 0 8:1 / / rw - ext4 /dev/a rw\n"), None);
    }

    #[test]
    fn a_sub_path_does_not_make_a_pod_static() {
        let table = "1 0 0:9 /pods/ab12/containers/main/9f /a rw - tmpfs tmpfs rw\n\
                     2 0 8:1 /pods/cd-34/containers/main/9f /dev/termination-log rw - ext4 /dev/a rw\n";
        assert_eq!(Container::from_mounts(table.as_bytes()).unwrap().pod_uid, "cd-34");
    }
}
