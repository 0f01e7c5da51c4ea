//! The files and environment variables as another program sees them. That program is a running
//! process, or a static pod's container.
//!
//! Any user can start a process whose command line names any path. So a process's files are read on
//! a separate thread, which has that process's root directory and no more permissions than its
//! user. The kernel then resolves links and checks permissions exactly as it does for that process.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use rustix::{
    process::{Gid, Uid, chroot, fchdir, geteuid},
    thread::{self as this_thread, CapabilitySet, UnshareFlags},
};

use tokio::{
    runtime,
    sync::{Semaphore, oneshot},
};

use super::static_pods::StaticPod;
use crate::{
    base::file::{self, Content, Links, Unreadable},
    kubeconfig::{Source, Surroundings},
    manifest::Mounts,
    process::{
        Process,
        command_line::{CommandLine, Kubeconfig},
    },
};

/// The size limit for a `--config` file, and for a process's environment.
const LIMIT: u64 = 1 << 20;

/// The IDs and capabilities that decide which files a process may read.
#[derive(Clone)]
pub(crate) struct User {
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
    pub(crate) groups: Vec<Gid>,
    pub(crate) capabilities: CapabilitySet,
}

#[derive(Clone)]
pub(crate) struct View {
    root: Root,
    /// `None` stands for this program's own user.
    user: Option<User>,
    links: Links,
    pub(crate) variables: BTreeMap<String, String>,
    working_directory: PathBuf,
    /// Files that are read at another path, through another view.
    replaced: Option<Arc<(BTreeMap<PathBuf, PathBuf>, View)>>,
}

#[derive(Clone)]
enum Root {
    Host,
    Process(Arc<OwnedFd>),
    /// The host's files behind a pod's mounts. A running container shows the image's files too.
    Pod(Arc<Option<Mounts>>, Option<Process>),
}

impl View {
    /// The host's own view. Use it only for paths that come from the node's own configuration.
    pub(crate) fn host() -> Self {
        Self {
            root: Root::Host,
            user: None,
            links: Links::Ordinary,
            variables: BTreeMap::new(),
            working_directory: "/".into(),
            replaced: None,
        }
    }

    /// The view that a static pod's program would have if it started now. If the program is
    /// running, pass its process as `running`.
    pub(crate) fn of_pod(pod: &StaticPod, running: Option<Process>) -> Self {
        let mounts = pod.manifest.pods().first().and_then(|pod| pod.mounts());
        let variables = running.and_then(|process| variables(process.pid).ok()).unwrap_or_default();
        Self { root: Root::Pod(mounts.into(), running), variables, ..Self::host() }
    }

    /// The view that a process has now. `root` is `None` if it shares the host's root directory.
    pub(crate) fn of_process(
        root: Option<OwnedFd>,
        user: User,
        variables: BTreeMap<String, String>,
        working_directory: PathBuf,
    ) -> Self {
        let root = root.map_or(Root::Host, |root| Root::Process(root.into()));
        Self { root, user: Some(user), variables, working_directory, ..Self::host() }
    }

    /// The host's files, with this user's permissions. Returns `None` if we cannot switch to that
    /// user.
    pub(crate) fn of_user(uid: u32, gid: u32) -> Option<Self> {
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        let capabilities =
            if uid.is_root() { CapabilitySet::all() } else { CapabilitySet::empty() };
        let user = User { uid, gid, groups: Vec::new(), capabilities };
        (geteuid().is_root() || geteuid() == uid).then(|| Self { user: Some(user), ..Self::host() })
    }

    /// The host's files, with the permissions of this view's user.
    pub(crate) fn of_user_on_host(&self, links: Links) -> Self {
        Self { user: self.user.clone(), links, ..Self::host() }
    }

    pub(crate) fn with_replaced(&self, paths: BTreeMap<PathBuf, PathBuf>, view: Self) -> Self {
        Self { replaced: Some((paths, view).into()), ..self.clone() }
    }

    pub(crate) fn absolute(&self, path: &Path) -> PathBuf {
        self.working_directory.join(path).components().collect()
    }

    pub(crate) fn working_in(self, folder: &Path) -> Self {
        Self { working_directory: folder.into(), ..self }
    }

    /// Returns the host's path for this file, or `None` if the file is in an image or its location
    /// is unknown.
    pub(crate) fn on_host(&self, path: &Path) -> Option<PathBuf> {
        match &self.root {
            Root::Host => Some(self.absolute(path)),
            Root::Process(_) => None,
            Root::Pod(mounts, _) => Option::as_ref(mounts)?.host_path(&self.absolute(path)),
        }
    }

    /// The path to use inside [`Self::enter`]. For a pod's view, it works outside too.
    pub(crate) fn locate(&self, path: &Path) -> Option<PathBuf> {
        let path = self.absolute(path);
        let Root::Pod(_, running) = &self.root else { return Some(path) };
        self.on_host(&path).or_else(|| Some((*running)?.path_to(&path)))
    }

    pub(crate) fn read(&self, path: &Path, limit: u64) -> Content {
        let path = self.locate(path).ok_or(Unreadable::Missing)?;
        if let Some((paths, view)) = self.replaced.as_deref()
            && let Some(other) = paths.get(&path)
        {
            return view.read(other, limit);
        }
        match self.user {
            None => file::read(&path, limit),
            Some(_) => self.enter(|| file::read_foreign(&path, limit, self.links))?,
        }
    }

    /// The kubeconfig that this command line names, directly or through `--config`.
    pub(crate) fn kubeconfig(&self, line: &CommandLine) -> Kubeconfig {
        line.kubeconfig(|config| Some(self.read(config, LIMIT).ok()?.to_vec()))
    }

    /// Returns a source that loads the kubeconfig as the program with this command line would.
    pub(crate) fn source(&self, line: &CommandLine, kubeconfig: &Path) -> Source {
        let of_kubectl = |flag| line.flag(flag).filter(|_| line.program() == "kubectl");
        let server = line.flag("master").or(of_kubectl("server")).map(Into::into);
        let context = of_kubectl("context").map(Into::into);
        let view = self.clone();
        let read = Box::new(move |path: &Path, limit| view.read(path, limit));
        let surroundings = Surroundings { variables: self.variables.clone(), read };
        Source::within(surroundings, self.absolute(kubeconfig), context, server)
    }

    /// Runs `look` on a thread that is confined to this view, and fails if the thread cannot be
    /// confined. `look` must not resolve host names or user names, because the C library would load
    /// the code for that from the other process's root directory.
    pub(crate) fn enter<T: Send>(&self, look: impl FnOnce() -> T + Send) -> io::Result<T> {
        thread::scope(|scope| {
            let confined = || self.confine().map(|()| look());
            let ended = thread::Builder::new().spawn_scoped(scope, confined)?.join();
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Runs `job` as this view's user, so that the firewall rules for that user apply to its
    /// connections and name look-ups. The job gets its own thread, and any thread that it starts
    /// inherits the user's IDs.
    pub(crate) async fn connect<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        // Each thread's runtime takes several descriptors.
        static THREADS: Semaphore = Semaphore::const_new(48);
        if self.user.as_ref().is_none_or(|user| user.uid == geteuid()) {
            return Ok(job().await);
        }
        let _turn = THREADS.acquire().await;
        let (view, (sender, result)) = (self.of_user_on_host(self.links), oneshot::channel());
        let run = move || {
            view.confine()?;
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            let result = runtime.block_on(job());
            // A name look-up that has timed out may still hang.
            runtime.shutdown_background();
            Ok(result)
        };
        thread::Builder::new().spawn(move || drop(sender.send(run())))?;
        result.await.map_err(io::Error::other)?
    }

    /// Switches to this view's root directory and user. These system calls affect only the calling
    /// thread.
    fn confine(&self) -> io::Result<()> {
        if let Root::Process(root) = &self.root {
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

pub(crate) fn variables(pid: u32) -> io::Result<BTreeMap<String, String>> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/environ"))?.take(LIMIT).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    Ok(pairs.map(|(name, value)| (name.into(), value.into())).collect())
}
