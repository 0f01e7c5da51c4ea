//! Sends signals to one process, and detects when that would be unsafe or impossible.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal, test_kill_process},
};

use super::table::{self, Process};

/// The fixed inode number that the kernel gives the host's PID namespace.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFC;

/// A pidfd. It keeps referring to the same process, even if the pid is reused.
#[derive(Debug)]
pub(crate) struct Handle(OwnedFd);

/// Why no signal may be sent.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("no process of the target's name is in view")]
    NoTarget,
    #[error("{0} processes have the target's name")]
    Several(usize),
    #[error("this is the host's process namespace, where the target may belong to another pod")]
    HostNamespace,
    #[error("the target runs as another user")]
    OtherUser,
    #[error("a security policy, such as AppArmor or SELinux, forbids the signal")]
    Policy,
    #[error("the kernel has no pidfd, or a security policy forbids it")]
    NoPidfd,
    #[error("the processes cannot be examined: {0}")]
    Unknown(String),
}

impl Obstacle {
    pub(crate) fn cure(&self) -> &'static str {
        match self {
            Self::NoTarget => "set shareProcessNamespace: true, and check --target-process",
            Self::Several(_) => "run one such process in the pod, or use --restart-by probe",
            Self::HostNamespace => {
                "replace hostPID with shareProcessNamespace, or use --restart-by probe"
            }
            Self::OtherUser => "give the sidecar the target's runAsUser, or use --restart-by probe",
            Self::Policy => "let the pod's containers signal each other, or use --restart-by probe",
            Self::NoPidfd => "use Linux 5.3 or later, or --restart-by probe",
            Self::Unknown(_) => "raise the sidecar's limits on memory and open files",
        }
    }
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::SRCH) => Self::NoTarget,
            Some(Errno::ACCESS) => Self::Policy,
            Some(Errno::NOSYS | Errno::PERM) => Self::NoPidfd,
            _ => Self::Unknown(error.to_string()),
        }
    }
}

impl Handle {
    pub(crate) fn open(process: Process) -> io::Result<Self> {
        let handle = Self(pidfd_open(pid(process)?, PidfdFlags::empty())?);
        // Another process may have reused the pid before we opened the pidfd.
        if process.is_alive()? { Ok(handle) } else { Err(Errno::SRCH.into()) }
    }

    /// Opens a handle if it is safe and permitted to signal `process`, which was found by `name`.
    /// This reads `/proc`.
    pub(crate) fn for_signalling(process: Process, name: &str) -> Result<Self, Obstacle> {
        // If the node is itself a container, its PID namespace has another inode number. A visible
        // kubelet then shows that we are in the node's namespace.
        if fs::metadata("/proc/self/ns/pid")?.ino() == HOST_NAMESPACE
            || !table::all_named("kubelet")?.is_empty()
        {
            return Err(Obstacle::HostNamespace);
        }
        if let count @ 2.. = table::all_named(name)?.len() {
            return Err(Obstacle::Several(count));
        }
        match test_kill_process(pid(process)?) {
            Ok(()) => Ok(Self::open(process)?),
            Err(Errno::PERM) => Err(Obstacle::OtherUser),
            Err(error) => Err(io::Error::from(error).into()),
        }
    }

    pub(crate) fn send(&self, signal: Signal) -> Result<(), Obstacle> {
        pidfd_send_signal(&self.0, signal).map_err(|error| io::Error::from(error).into())
    }

    /// Whether the process has exited. This never waits, and reads no file.
    pub(crate) fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}

fn pid(process: Process) -> io::Result<Pid> {
    Pid::from_raw(process.pid.cast_signed()).ok_or(Errno::SRCH.into())
}
