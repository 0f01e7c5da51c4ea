//! Works out from a client's files which credentials it has loaded, and which it would load now.
//! Every function here blocks.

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
    /// The kubeconfig's path on the host. It is known only if root chose the path.
    pub(super) on_host: Option<PathBuf>,
    /// The files behind `disk`, as the client knows them, each with whether the client rereads it.
    pub(crate) files: Vec<(PathBuf, bool)>,
    pub(super) disk: Result<Credentials, Finding>,
    pub(super) held: Held,
    /// Explains why the kubeconfig on disk differs from the loaded credentials.
    pub(super) change: Option<String>,
    /// Whether the `--config` file that names the client's kubeconfig has changed.
    pub(super) config_has_changed: bool,
    pub(super) port: Option<SecurePort>,
    /// The file with the current key pair, if this is a kubelet that rotates its certificate.
    pub(super) rotated: Option<PathBuf>,
}

pub(super) enum Held {
    SameAsDisk,
    /// The client has loaded other credentials, such as those that a detached mount still shows.
    Other(Credentials),
    Unknown,
}

impl Loaded {
    fn new(kubeconfig: Option<String>, disk: Result<Credentials, Finding>) -> Self {
        Self {
            kubeconfig,
            on_host: None,
            files: Vec::new(),
            disk,
            held: Held::Unknown,
            change: None,
            config_has_changed: false,
            port: None,
            rotated: None,
        }
    }

    pub(crate) fn unseen(kubeconfig: Option<String>, why: &str, cure: &str) -> Self {
        Self::new(kubeconfig, Err(ProbeResult::Unsupported.at(Step::File, why).with_cure(cure)))
    }

    /// Describes a process whose files we may not read. Returns `None` if its command line shows no
    /// sign of a kubeconfig.
    pub(crate) fn hidden(program: &Program) -> Option<Self> {
        let shown = match program.command_line.kubeconfig(|_| None) {
            Kubeconfig::File(path) => Some(shown::path(&path)),
            Kubeconfig::InUnreadConfig(_) => None,
            Kubeconfig::Unnamed => return None,
        };
        let why = "scan may not look at its files";
        Some(Self::unseen(shown, why, "run scan as root, on the host"))
    }

    /// Loads a kubeconfig that no command line names.
    pub(super) fn of_file(path: &Path, mut loader: Loader) -> Self {
        Self { on_host: Some(path.into()), ..Self::new(Some(shown::path(path)), loader.load()) }
    }

    /// `None` if the program names no kubeconfig.
    pub(crate) fn of(program: &Program, view: &View, settings: &Settings) -> Option<Self> {
        let line = &program.command_line;
        let named = match view.kubeconfig(line) {
            Kubeconfig::File(path) => path,
            Kubeconfig::InUnreadConfig(config) => return Some(Self::of_unreadable_config(&config)),
            Kubeconfig::Unnamed => return None,
        };
        let rotation = Rotation::read(view, settings).filter(|_| program.name == KUBELET);
        let mut loader = Loader::new(view.source(line, &named));
        let mut loaded = Self::new(Some(loader.source().to_string()), loader.load());
        loaded.on_host = program.on_host(view, &named);
        loaded.files = loader.files().map(|(file, reread)| (file.into(), reread)).collect();
        if let Some(running) = &program.running {
            // A component sends its TokenReviews with the kubeconfig alone, so its answer says
            // nothing about the server in `--master`.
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
        let line = &program.command_line;
        let process = running.process;
        let kubeconfig = loader.source().file().unwrap_or(Path::new("/"));
        let config_decides = view.kubeconfig(line) != line.kubeconfig(|_| None);
        let config = line.flag("config").filter(|_| config_decides);
        let config = config.map(|path| view.absolute(Path::new(path)));
        let files: Vec<_> =
            config.iter().map(|path| (&**path, false)).chain(loader.files()).collect();

        let replaced = replaced_files(program, running, view, &files);
        let has_changed = |file: &&Path| match replaced.contains_key(*file) {
            // Replacing a file updates the old file's ctime, so only its mtime shows an edit.
            true => (fs::metadata(file).and_then(|found| found.modified()))
                .is_ok_and(|written| process.started_before(written)),
            false
                if *file == kubeconfig
                    && rotation.is_some_and(|rotation| rotation.wrote(process, file)) =>
            {
                false
            }
            false => process.predates(file) && !mounts::is_projected(file, loader.token_file()),
        };
        let changed = view.enter(|| {
            let mut read_once = files.iter().filter(|(_, reread)| !reread).map(|(file, _)| *file);
            let by_hand = rotation.filter(|rotation| rotation.was_replaced_by_hand(process));
            read_once.find(has_changed).or(by_hand.map(|rotation| &*rotation.file))
        });
        let changed = changed.ok().flatten();
        self.change = describe(kubeconfig, replaced.values().next().map(|path| &**path), changed);
        self.config_has_changed = config
            .as_deref()
            .is_some_and(|path| changed == Some(path) || replaced.contains_key(path));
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

    /// Replaces the key pair from kubelet's kubeconfig with the rotated pair.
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

    fn of_unreadable_config(config: &Path) -> Self {
        let config = shown::path(config);
        let why = format!("its --config, {config}, cannot be read, and that names its kubeconfig");
        Self::unseen(None, &why, "check that the file is there, and that its user may read it")
    }
}

/// Returns the credentials that the client would load if its detached mounts showed the host's
/// current files.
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

/// Describes what happened to a client's files. A replacement takes precedence over an edit in
/// place.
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
            // The manifest gives the host's path even after a rename. Root wrote the manifest, so
            // it is safe to look at that path as root.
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
