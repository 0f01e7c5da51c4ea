//! Looks at files as another process would.
//!
//! Any user can start a process whose command line names any path. So each look runs on a thread of
//! its own, which has that process's root directory and no more rights than its user. The kernel then
//! resolves links and checks permissions exactly as it does for that process.

use std::{io, os::fd::OwnedFd, path::Path, sync::Arc, thread};

use rustix::{
    process::{Gid, Uid, chroot, fchdir, geteuid},
    thread::{self as this_thread, CapabilitySet, UnshareFlags},
};

use crate::base::file::{self, Content, Links};

/// What decides which files a process may read.
#[derive(Clone)]
pub(super) struct User {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    pub(super) groups: Vec<Gid>,
    pub(super) capabilities: CapabilitySet,
}

#[derive(Clone)]
pub(super) struct View {
    /// `None` stands for the host's root directory, and for this program's own user.
    root: Option<Arc<OwnedFd>>,
    user: Option<User>,
    links: Links,
}

impl View {
    /// For paths that come from the node's own configuration.
    pub(super) const OWN: Self = Self { root: None, user: None, links: Links::Ordinary };

    pub(super) fn new(root: Option<OwnedFd>, user: User) -> Self {
        Self { root: root.map(Arc::new), user: Some(user), links: Links::Ordinary }
    }

    /// The host's files, with the same user's rights.
    pub(super) fn on_host(&self, links: Links) -> Self {
        Self { root: None, user: self.user.clone(), links }
    }

    pub(super) fn read(&self, path: &Path, limit: u64) -> Content {
        self.enter(|| file::read_foreign(path, limit, self.links))?
    }

    /// `look` is not run unless the thread has been confined. It must look up no host name and no
    /// user, as the C library would load code for that from the other root.
    pub(super) fn enter<T: Send>(&self, look: impl FnOnce() -> T + Send) -> io::Result<T> {
        thread::scope(|scope| {
            let confined = || self.confine().map(|()| look());
            let ended = thread::Builder::new().spawn_scoped(scope, confined)?.join();
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// These system calls change the calling thread alone.
    fn confine(&self) -> io::Result<()> {
        if let Some(root) = &self.root {
            #[expect(deprecated, reason = "only unsharing the descriptors can be unsound")]
            this_thread::unshare(UnshareFlags::FS)?;
            fchdir(root)?;
            chroot(".")?;
        }
        let Some(user) = &self.user else { return Ok(()) };
        if !geteuid().is_root() {
            let is_own = user.uid == geteuid();
            return is_own.then_some(()).ok_or(io::ErrorKind::PermissionDenied.into());
        }
        this_thread::set_thread_groups(&user.groups)?;
        // The real and saved ids stay root's, so that the user cannot signal this thread.
        this_thread::set_thread_res_gid(None, user.gid, None)?;
        this_thread::set_thread_res_uid(None, user.uid, None)?;
        let mut sets = this_thread::capabilities(None)?;
        let for_reading = CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
        sets.effective = sets.permitted & user.capabilities & for_reading;
        Ok(this_thread::set_capabilities(None, sets)?)
    }
}
