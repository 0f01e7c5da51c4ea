//! Works out from the files what a client holds, and what it would load now. All of it blocks.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use super::kubelet::Rotation;
use crate::{
    base::{
        file::{Links, Unreadable},
        finding::{Finding, ProbeResult, Step},
    },
    kubeconfig::{Credentials, Loader, shown},
    node::host::{
        processes::Running,
        programs::{KUBELET, Program},
        settings::Settings,
        view::View,
    },
    process::{answer::SecurePort, command_line::Kubeconfig, mounts},
};

pub(crate) struct Loaded {
    /// The path as the client knows it, safe to print.
    pub(super) kubeconfig: Option<String>,
    /// Known only where root chose the path.
    pub(super) on_host: Option<PathBuf>,
    /// The files behind `disk`, as the client knows them, each with whether the client rereads it.
    pub(crate) files: Vec<(PathBuf, bool)>,
    pub(super) disk: Result<Credentials, Finding>,
    pub(super) held: Held,
    /// Why disk is not what it holds, in words.
    pub(super) change: Option<String>,
    /// The `--config` file that names its kubeconfig is among what has changed.
    pub(super) config_has_changed: bool,
    pub(super) port: Option<SecurePort>,
    /// The file of a kubelet that rotates its certificate.
    pub(super) rotated: Option<PathBuf>,
}

pub(super) enum Held {
    SameAsDisk,
    /// Such as the files that a detached mount still shows.
    Other(Credentials),
    Unknown,
}

impl Loaded {
    fn new(kubeconfig: Option<String>, disk: Result<Credentials, Finding>) -> Self {
        let (files, held) = (Vec::new(), Held::Unknown);
        Self {
            kubeconfig,
            on_host: None,
            files,
            disk,
            held,
            change: None,
            config_has_changed: false,
            port: None,
            rotated: None,
        }
    }

    pub(crate) fn unseen(kubeconfig: Option<String>, why: &str, cure: &str) -> Self {
        Self::new(kubeconfig, Err(ProbeResult::Unsupported.at(Step::File, why).with_cure(cure)))
    }

    /// For a process whose files may not be looked at. `None` if it shows no sign of a kubeconfig.
    pub(crate) fn hidden(program: &Program) -> Option<Self> {
        let shown = match program.command_line.kubeconfig(|_| None) {
            Kubeconfig::File(path) => Some(shown::path(&path)),
            Kubeconfig::InUnreadConfig(_) => None,
            Kubeconfig::Unnamed => return None,
        };
        let why = "scan may not look at its files";
        Some(Self::unseen(shown, why, "run scan as root, on the host"))
    }

    /// For a kubeconfig that no command line names.
    pub(super) fn of_file(path: &Path, mut loader: Loader) -> Self {
        Self { on_host: Some(path.into()), ..Self::new(Some(shown::path(path)), loader.load()) }
    }

    /// `None` if the program names no kubeconfig.
    pub(crate) fn of(program: &Program, view: &View, settings: &Settings) -> Option<Self> {
        let line = &program.command_line;
        let named = match view.kubeconfig(line) {
            Kubeconfig::File(path) => path,
            Kubeconfig::InUnreadConfig(config) => return Some(Self::behind_unread(&config)),
            Kubeconfig::Unnamed => return None,
        };
        let rotation = Rotation::read(view, settings).filter(|_| program.name == KUBELET);
        let mut loader = Loader::new(view.source(line, &named));
        let mut loaded = Self::new(Some(loader.source().to_string()), loader.load());
        loaded.on_host = program.on_host(view, &named);
        loaded.files = loader.files().map(|(file, reread)| (file.into(), reread)).collect();
        if let Some(running) = &program.running {
            // A component reviews with the file alone, so its answer says nothing about --master.
            let is_overridden = loader.source().is_overridden();
            loaded.port = SecurePort::for_asking(line, &named).filter(|_| !is_overridden);
            loaded.compare(program, running, view, &loader, rotation.as_ref());
        }
        rotation.into_iter().for_each(|rotation| loaded.rotate(rotation));
        Some(loaded)
    }

    /// Works out what became of the files since the process loaded them.
    fn compare(
        &mut self,
        program: &Program,
        running: &Running,
        view: &View,
        loader: &Loader,
        rotation: Option<&Rotation>,
    ) {
        let (line, process) = (&program.command_line, running.process);
        let kubeconfig = loader.source().file().unwrap_or(Path::new("/"));
        let config_decides = view.kubeconfig(line) != line.kubeconfig(|_| None);
        let config = line.flag("config").filter(|_| config_decides);
        let config = config.map(|path| view.absolute(Path::new(path)));
        let files: Vec<_> = config.iter().map(|it| (&**it, false)).chain(loader.files()).collect();

        let replaced = replaced_files(program, running, view, &files);
        let has_changed = |file: &&Path| match replaced.contains_key(*file) {
            // Replacing a file sets the old one's time of change, so only its time of writing tells.
            true => (fs::metadata(file).and_then(|found| found.modified()))
                .is_ok_and(|written| process.started_before(written)),
            false if *file == kubeconfig && rotation.is_some_and(|it| it.wrote(process, file)) => {
                false
            }
            false => process.predates(file) && !mounts::is_projected(file, loader.token_file()),
        };
        let changed = view.enter(|| {
            let mut read_once = files.iter().filter(|(_, reread)| !reread).map(|(file, _)| *file);
            let by_hand = rotation.filter(|it| it.was_replaced_by_hand(process));
            read_once.find(has_changed).or(by_hand.map(|it| &*it.file))
        });
        let changed = changed.ok().flatten();
        self.change = describe(kubeconfig, replaced.values().next().map(|it| &**it), changed);
        self.config_has_changed =
            config.as_deref().is_some_and(|it| changed == Some(it) || replaced.contains_key(it));
        let seen = self.disk.clone();
        if !replaced.is_empty() {
            self.disk = load_replaced(program, view, replaced);
        }
        self.held = match seen {
            Ok(seen)
                if changed.is_none()
                    && !self.config_has_changed
                    && self.disk.as_ref() == Ok(&seen) =>
            {
                self.change = None;
                Held::SameAsDisk
            }
            Ok(seen) if changed.is_none() => Held::Other(seen),
            _ => Held::Unknown,
        };
    }

    /// Puts kubelet's rotated pair in the place of its kubeconfig's own.
    fn rotate(&mut self, rotation: Rotation) {
        if let Held::Other(held) = &mut self.held {
            *held = rotation.held(held);
        }
        if let Ok(disk) = &mut self.disk {
            if !rotation.is_stopped_by(disk) {
                *disk = rotation.held(disk);
            } else if matches!(self.held, Held::SameAsDisk) {
                self.held = Held::Other(rotation.held(disk));
                self.change =
                    Some("it runs on its rotated certificate, but would not start again".into());
            }
        }
        self.files.retain(|(file, _)| *file != rotation.file);
        self.files.push((rotation.file.clone(), false));
        self.rotated = Some(rotation.file);
    }

    fn behind_unread(config: &Path) -> Self {
        let config = shown::path(config);
        let why = format!("its --config, {config}, cannot be read, and that names its kubeconfig");
        Self::unseen(None, &why, "check that the file is there, and that its user may read it")
    }
}

/// What the client would load with the host's files in the place of its detached mounts.
fn load_replaced(
    program: &Program,
    view: &View,
    replaced: BTreeMap<PathBuf, PathBuf>,
) -> Result<Credentials, Finding> {
    // A pod can put a link into its own volume, and on the host that leads out of the volume.
    // Only a static pod's paths are the node's own choice.
    let host =
        view.of_user_on_host(if program.pod.is_some() { Links::Ordinary } else { Links::None });
    // The runtime mounts a file as root, so the client's user need not be able to reach it.
    let is_hidden = |file: &&PathBuf| {
        matches!(host.read(file, 0), Err(Unreadable::Denied | Unreadable::Other(_)))
    };
    if let Some(file) = replaced.values().find(is_hidden) {
        let why = format!("scan may not read {} on the host for it", shown::path(file));
        let cure = "run kube-authprobe check on that file; if it passes, restart the client";
        return Err(ProbeResult::Unsupported.at(Step::File, why).with_cure(cure));
    }
    let view = view.with_replaced(replaced, host);
    match view.kubeconfig(&program.command_line) {
        Kubeconfig::File(path) => Loader::new(view.source(&program.command_line, &path)).load(),
        _ => Err(ProbeResult::KubeconfigInvalid
            .at(Step::File, "its --config does not load, or names no kubeconfig any more")),
    }
}

/// What happened to a client's files, in words. A replacement outranks a change in place.
fn describe(kubeconfig: &Path, replaced: Option<&Path>, changed: Option<&Path>) -> Option<String> {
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
    program: &Program,
    running: &Running,
    view: &View,
    files: &[(&Path, bool)],
) -> BTreeMap<PathBuf, PathBuf> {
    let table = running.mount_table();
    let host_table = mounts::table("self").unwrap_or_default();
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
        match program.pod {
            // The manifest tells the host's path even after a rename. It is root's, so root may look.
            Some(_) => program.on_host(view, &real).filter(|on_host| {
                let seen = identity(view, file);
                seen != Err(io::ErrorKind::PermissionDenied)
                    && seen != identity(&View::host(), on_host)
            }),
            None => mounts::replacement(&real, &table, &host_table),
        }
    };
    files.iter().filter_map(|&(file, _)| Some((file.into(), replacement(file)?))).collect()
}
