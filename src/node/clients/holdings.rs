//! Works out from the files what a client holds, and what it would load now. All of it blocks.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use super::expected::Expected;
use crate::{
    base::{
        file::{Links, Unreadable},
        finding::{Finding, ProbeResult, Step},
    },
    kubeconfig::{Credentials, Loader, shown},
    node::{processes::Running, view::View},
    process::{Process, answer::SecurePort, command_line::Kubeconfig, mounts},
};

pub(super) struct Holdings {
    /// The path as the client knows it, safe to print.
    pub(super) kubeconfig: Option<String>,
    pub(super) on_host: Option<PathBuf>,
    pub(super) disk: Result<Credentials, Finding>,
    pub(super) held: Held,
    /// Which file has changed since the client started, in words.
    pub(super) change: Option<String>,
    pub(super) port: Option<SecurePort>,
}

pub(super) enum Held {
    SameAsDisk,
    /// A detached mount still shows the files that it loaded.
    Older(Credentials),
    Unknown,
}

impl Holdings {
    pub(super) fn unseen(kubeconfig: Option<String>, why: &str, cure: &str) -> Self {
        let disk = Err(ProbeResult::Unsupported.at(Step::File, why).with_cure(cure));
        Self { kubeconfig, on_host: None, disk, held: Held::Unknown, change: None, port: None }
    }

    /// `None` if the process names no kubeconfig. `pod` is the static pod that it runs in.
    pub(super) fn of_process(running: &Running, pod: Option<&Expected>) -> Option<Self> {
        let line = &running.command_line;
        let Ok(view) = running.view() else {
            let named = named(line.kubeconfig(|_| None))?.ok();
            let shown = named.map(|path| shown::path(&path));
            return Some(Self::unseen(
                shown,
                "scan may not look at its files",
                "run scan as root, on the host",
            ));
        };
        let named = match named(view.kubeconfig(line))? {
            Ok(named) => named,
            Err(config) => return Some(Self::behind_unread(&config)),
        };
        let path = view.absolute(&named);
        // A pod can put a link into its own volume, and on the host that leads out of the volume.
        // Only a static pod's paths are the node's own choice.
        let host = view.of_user_on_host(if pod.is_some() { Links::Ordinary } else { Links::None });

        let mut own = Loader::new(view.source(line, &path));
        let seen = own.load();
        let replaced = replaced_files(running, pod, &view, &own);
        let changed = view.enter(|| changed_file(running.process, &own, &replaced));
        let changed = changed.ok().flatten();
        let change = describe(&path, replaced.values().next(), changed.as_ref());
        let held = match &seen {
            Ok(_) if change.is_none() => Held::SameAsDisk,
            Ok(old) if changed.is_none() => Held::Older(old.clone()),
            _ => Held::Unknown,
        };
        let on_host = match pod {
            Some(pod) => pod.view().on_host(&path),
            None => Some(path.clone()).filter(|_| running.container().is_none()),
        };
        // The runtime mounts a file as root, so the client's user need not be able to reach it.
        let is_hidden = |file: &&PathBuf| {
            matches!(host.read(file, 0), Err(Unreadable::Denied | Unreadable::Other(_)))
        };
        let disk = match replaced.values().find(is_hidden) {
            None if replaced.is_empty() => seen,
            None => Loader::new(view.with_replaced(replaced, host).source(line, &path)).load(),
            Some(file) => {
                let why = format!("scan may not read {} on the host for it", shown::path(file));
                let cure =
                    "run kube-authprobe check on that file; if it passes, restart the client";
                Err(ProbeResult::Unsupported.at(Step::File, why).with_cure(cure))
            }
        };
        Some(Self {
            kubeconfig: Some(own.source().to_string()),
            on_host,
            disk,
            held,
            change,
            // A component reviews with the file alone, so its answer says nothing about --master.
            port: SecurePort::for_asking(line, &named).filter(|_| !own.source().is_overridden()),
        })
    }

    /// What a client that does not run would load. `None` if it names no kubeconfig.
    pub(super) fn of_absent(expected: &Expected) -> Option<Self> {
        let (line, view) = (&expected.command_line(), expected.view());
        let path = match named(view.kubeconfig(line))? {
            Ok(named) => view.absolute(&named),
            Err(config) => return Some(Self::behind_unread(&config)),
        };
        let mut loader = Loader::new(view.source(line, &path));
        Some(Self {
            kubeconfig: Some(loader.source().to_string()),
            on_host: view.on_host(&path),
            disk: loader.load(),
            held: Held::Unknown,
            change: None,
            port: None,
        })
    }

    fn behind_unread(config: &Path) -> Self {
        let config = shown::path(config);
        let why = format!("its --config, {config}, cannot be read, and that names its kubeconfig");
        Self::unseen(None, &why, "check that the file is there, and that its user may read it")
    }
}

/// The kubeconfig's path as it is written, or else the `--config` file that could not be read.
fn named(kubeconfig: Kubeconfig) -> Option<Result<PathBuf, PathBuf>> {
    match kubeconfig {
        Kubeconfig::File(path) => Some(Ok(path)),
        Kubeconfig::InUnreadConfig(config) => Some(Err(config)),
        Kubeconfig::Unnamed => None,
    }
}

/// What happened to a client's files, in words. A replacement outranks a change in place.
fn describe(
    kubeconfig: &Path,
    replaced: Option<&PathBuf>,
    changed: Option<&PathBuf>,
) -> Option<String> {
    let file = replaced.or(changed)?;
    let name = if file == kubeconfig { "its kubeconfig".into() } else { shown::path(file) };
    Some(match replaced {
        Some(_) => format!(
            "{name} was replaced or removed on the host, and its mount still shows the old file"
        ),
        None => format!("{name} changed after it started"),
    })
}

/// The client's files whose mounts are detached, each with the host's path that a restart would mount.
fn replaced_files(
    running: &Running,
    pod: Option<&Expected>,
    view: &View,
    loader: &Loader,
) -> BTreeMap<PathBuf, PathBuf> {
    let table = running.mount_table();
    let host_table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let identity = |view: &View, path: &Path| {
        let found = view.enter(|| fs::metadata(path)).and_then(|found| found);
        found.map(|found| (found.dev(), found.ino())).map_err(|error| error.kind())
    };
    let replacement = |file: &Path| {
        let real = view.enter(|| fs::canonicalize(file).unwrap_or_else(|_| file.into())).ok()?;
        // A path that does not resolve keeps its `..`, which on the host would lead out of the mount.
        if real.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        match pod {
            // The manifest tells the host's path even after a rename. It is root's, so root may look.
            Some(pod) => pod.view().on_host(&real).filter(|on_host| {
                let seen = identity(view, file);
                seen != Err(io::ErrorKind::PermissionDenied)
                    && seen != identity(&View::host(), on_host)
            }),
            None => mounts::replacement(&real, &table, &host_table),
        }
    };
    loader.files().filter_map(|(file, _)| Some((file.into(), replacement(file)?))).collect()
}

/// A file that the client reads only once, and that was written after it started.
fn changed_file(
    process: Process,
    loader: &Loader,
    replaced: &BTreeMap<PathBuf, PathBuf>,
) -> Option<PathBuf> {
    let has_changed = |file: &&Path| match replaced.contains_key(*file) {
        // Replacing a file sets the old one's time of change, so only its time of writing tells.
        true => fs::metadata(file)
            .and_then(|found| found.modified())
            .is_ok_and(|written| process.started_before(written)),
        false => process.predates(file) && !mounts::is_projected(file, loader.token_file()),
    };
    let read_once = loader.files().filter(|(_, reread)| !reread).map(|(file, _)| file);
    read_once.into_iter().find(has_changed).map(Into::into)
}
