//! Tells which pod and container a process on this node runs in, without the container runtime.

use std::fs;

use super::{Process, command_line::CommandLine, mounts, table};

/// kubelet names a folder here after each pod: `NAMESPACE_NAME_UID`.
pub(crate) const POD_LOGS: &str = "/var/log/pods";

/// A container that kubelet started.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Container {
    /// For a static pod, this is a hash of its manifest, so each change makes another pod.
    pub(crate) pod_uid: String,
    pub(crate) name: String,
}

impl Container {
    /// `None` if the process has ended, or kubelet did not start it.
    pub(crate) fn of(pid: u32) -> Option<Self> {
        Self::from_mounts(&mounts::table(pid).ok()?)
    }

    /// kubelet mounts a file for the termination message into every container, and keeps it at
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
        // A pod can add a subPath of that shape to pass for a static pod, but its own mount stays.
        named.min_by_key(Self::is_in_static_pod)
    }

    /// The UIDs that the apiserver gives out have dashes, and a static pod's has none.
    pub(crate) fn is_in_static_pod(&self) -> bool {
        !self.pod_uid.contains('-')
    }

    /// The name of its pod's folder in [`POD_LOGS`]; `None` if kubelet keeps its logs elsewhere.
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
    // In a user namespace of their own, any user can make the mounts that mark a container.
    let users = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/user")).ok();
    let is_plain = move |process: &Process| users(process.pid) == users(std::process::id());
    table::all_named(program).into_iter().flatten().filter(is_plain).filter_map(|process| {
        let container = Container::of(process.pid)?;
        Some(Member { process, command_line: process.command_line().ok()?, container })
    })
}

/// The oldest of these processes that is not known to be in another pod than this process. With
/// `hostPID` those are in view too, and no restart that this pod gets would ever replace them.
pub(crate) fn oldest_in_own_pod(processes: &[Process]) -> Option<Process> {
    let pod_of = |pid| Container::of(pid).map(|container| container.pod_uid);
    let is_foreign = |process: &Process| {
        pod_of(process.pid).zip(pod_of(std::process::id())).is_some_and(|(its, own)| its != own)
    };
    processes.iter().copied().filter(|process| !is_foreign(process)).min()
}

/// The names of the folders in [`POD_LOGS`].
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
