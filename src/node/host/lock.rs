//! Keeps two programs from changing the node at the same time.

use std::{
    fs::{File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    time::Duration,
};

use super::{
    progress::Failure,
    restart::{Pending, wait_for},
};
use crate::process::table;

/// Whoever can open a file can lock it, so only root may open this one.
const LOCK: &str = "/run/kube-authprobe.lock";

/// The kernel releases the lock however this process exits.
pub(crate) struct Lock {
    _file: File,
}

impl Lock {
    pub(crate) fn take() -> Result<Self, Failure> {
        if !rustix::process::geteuid().is_root() {
            return Err(Failure("run this command as root, on the node itself".into()));
        }
        let file = File::options().create(true).append(true).mode(0o600).open(LOCK);
        let file = file.map_err(Failure::to("open", LOCK.as_ref()))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Failure(
                "another install, uninstall or renew is at work: wait until it has finished".into(),
            ),
            TryLockError::Error(error) => Failure::to("lock", LOCK.as_ref())(error),
        })?;
        Ok(Self { _file: file })
    }
}

/// kubeadm writes the same files, and takes no lock. A short kubeadm command gets time to finish.
pub(crate) async fn check_no_kubeadm_runs() -> Result<(), Failure> {
    let look = async || {
        let mut named = table::all_named("kubeadm").into_iter().flatten();
        match named.find(|process| process.is_roots()) {
            Some(kubeadm) => Err(Pending::Yet(format!("kubeadm runs (pid {})", kubeadm.pid))),
            None => Ok(()),
        }
    };
    let finished = wait_for("node", Duration::from_secs(10), Duration::ZERO, look).await;
    finished.map_err(|why| Failure(format!("{why}: try again when it has finished")))
}
