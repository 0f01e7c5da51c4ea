//! Checks whether a running component could start again. Call this before stopping a component.
//!
//! A running component proves only that its files were good when it read them. So a file that has
//! changed since then is an obstacle, unless the caller has just tested it.

use std::{
    collections::BTreeSet,
    fmt, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{static_pods::StaticPod, view::View};
use crate::{
    apiserver::{Prober, Settings},
    base::{finding::Finding, text},
    kubeconfig::ClientFiles,
    process::{Process, command_line::CommandLine, container::Member},
};

/// This is far more space than kubelet and the container runtime need for a new pod's files.
const MIN_FREE_BYTES: u64 = 16 << 20;

/// A flag with one of these words in its name is not a required input. It names an output, an
/// optional file, or a path that is not in the file system.
const NOT_INPUTS: [&str; 9] =
    ["bootstrap", "cgroup", "cgroups", "dir", "lock", "log", "paths", "prefix", "write"];

/// A flag with one of these words in its name refers to a file that must not be empty.
const NEVER_EMPTY: [&str; 3] = ["cert", "key", "config"];

/// A reason why a component might not start again. Paths are the host's.
#[derive(Debug, PartialEq)]
pub(crate) enum Obstacle {
    MissingFile { flag: String, path: PathBuf },
    EmptyFile { flag: String, path: PathBuf },
    ChangedFile { flag: String, path: PathBuf },
    MissingVolume(String),
    FullDisk { of: &'static str },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::sanitize(&match self {
            Self::MissingFile { flag, path } => format!("{} ({flag}) is missing", path.display()),
            Self::EmptyFile { flag, path } => format!("{} ({flag}) is empty", path.display()),
            Self::ChangedFile { flag, path } => {
                format!("{} ({flag}) has changed since it started", path.display())
            }
            Self::MissingVolume(path) => format!("{path}, one of its volumes, is missing"),
            Self::FullDisk { of } => format!("the disk of {of} is full"),
        }))
    }
}

/// Fails if any obstacle might keep this pod's component from starting again. `tested` lists the
/// files that the caller has just found to work, by their paths in the pod.
pub(crate) fn check(pod: &StaticPod, target: &Member, tested: &[&Path]) -> Result<(), String> {
    let view = View::of_pod(pod, Some(target.process));
    let on_host = |path: &Path| view.on_host(path);
    let tested: Vec<_> = tested.iter().filter_map(|path| on_host(path)).collect();
    let mut obstacles =
        file_obstacles(&target.command_line, Some(target.process), on_host, &tested);
    obstacles.extend(pod_obstacles(pod, target.process));
    if obstacles.is_empty() {
        return Ok(());
    }
    let is_changed_file = |obstacle: &Obstacle| matches!(obstacle, Obstacle::ChangedFile { .. });
    let cure = match obstacles.iter().all(is_changed_file) {
        true => format!(
            "if that change is right, restart it by hand first (kill {})",
            target.process.pid
        ),
        false => "put that right first".into(),
    };
    let obstacles = text::list(obstacles.iter().map(Obstacle::to_string), 5);
    Err(format!("it might not start again, as {obstacles}: {cure}"))
}

/// Returns the obstacles that would keep kubelet from recreating the container of this process.
pub(crate) fn pod_obstacles(pod: &StaticPod, process: Process) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    obstacles.extend(missing_volume(&pod.value).map(|path| Obstacle::MissingVolume(path.into())));
    for (inside, of) in [("/", "the container runtime"), ("/etc/hosts", "kubelet")] {
        if is_full(&process.path_to(Path::new(inside)), MIN_FREE_BYTES) {
            obstacles.push(Obstacle::FullDisk { of });
        }
    }
    obstacles
}

/// Returns an obstacle for each file on this command line that is missing, is empty, or has changed
/// since `process` started. `on_host` maps a path to the host's path, or to `None` to skip the
/// file. The files in `tested` are allowed to have changed.
pub(crate) fn file_obstacles(
    line: &CommandLine,
    process: Option<Process>,
    on_host: impl Fn(&Path) -> Option<PathBuf>,
    tested: &[PathBuf],
) -> Vec<Obstacle> {
    let obstacle = |(flag, named): (&str, &Path)| {
        let needs_content = flag.split(['-', '_']).any(|word| NEVER_EMPTY.contains(&word));
        let flag = flag.into();
        let path = on_host(named)?;
        let Ok(found) = fs::metadata(&path) else {
            return Some(Obstacle::MissingFile { flag, path });
        };
        if needs_content && found.is_file() && found.len() == 0 {
            return Some(Obstacle::EmptyFile { flag, path });
        }
        let process = process.filter(|_| found.is_file() && !tested.contains(&path))?;
        // A file keeps its timestamps when its whole folder is replaced, so compare the inodes too.
        let is_replaced = fs::metadata(process.path_to(named))
            .is_ok_and(|held| (held.dev(), held.ino()) != (found.dev(), found.ino()));
        (is_replaced || process.predates(&path)).then_some(Obstacle::ChangedFile { flag, path })
    };
    // Several flags may name one file, as with a CA.
    let mut seen = BTreeSet::new();
    input_files(line.words()).filter(|(_, path)| seen.insert(*path)).filter_map(obstacle).collect()
}

/// Runs the test of `check` on the kubeconfig that a new pod would find at this path.
pub(crate) async fn probe_kubeconfig(
    view: &View,
    target: &Member,
    path: &Path,
    settings: Settings,
) -> Finding {
    let files = ClientFiles::of(view.source(&target.command_line, path), settings.timeout);
    match files.load().await {
        Ok(credentials) => Prober::new(settings, false).probe(&credentials).await.finding,
        Err(finding) => finding,
    }
}

/// Returns each absolute path that an input flag names, together with that flag.
fn input_files(words: &[String]) -> impl Iterator<Item = (&str, &Path)> {
    let flags = words.iter().zip(words.iter().skip(1).map(String::as_str).chain([""]));
    flags
        .map(|(word, next)| word.split_once('=').unwrap_or((word, next)))
        .filter(|(flag, value)| flag.starts_with("--") && value.starts_with('/'))
        .filter(|(flag, _)| !flag.split(['-', '_']).any(|word| NOT_INPUTS.contains(&word)))
        .flat_map(|(flag, value)| value.split([',', ':']).map(move |path| (flag, Path::new(path))))
        .filter(|(_, path)| path.is_absolute())
}

/// Returns a missing hostPath volume that kubelet requires and will not create.
fn missing_volume(pod: &Value) -> Option<&str> {
    pod.pointer("/spec/volumes")?.as_array()?.iter().find_map(|volume| {
        let field = |name| volume.get("hostPath")?.get(name)?.as_str();
        let (path, kind) = (field("path")?, field("type")?);
        let required = !kind.is_empty() && !kind.ends_with("OrCreate");
        (required && !Path::new(path).exists()).then_some(path)
    })
}

/// Whether the disk has less than `room` bytes free, or has almost run out of inodes.
pub(crate) fn is_full(path: &Path, room: u64) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|disk| {
        // A file system that has no limit gives a total of 0.
        (disk.f_blocks > 0 && disk.f_bfree.saturating_mul(disk.f_frsize) < room)
            || (disk.f_files > 0 && disk.f_ffree < 1000)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> CommandLine {
        CommandLine::new(text.split_whitespace().map(String::from).collect())
    }

    #[test]
    fn only_files_that_a_component_reads_are_inputs() {
        let line = line(
            "/bin/x --a=/a --b /b --empty= --sni=/c,/d:name --root-ca-file=/e --v=2 --cert-dir=/x \
             --log_file=/x --audit-log-path=/x --authorization-always-allow-paths=/healthz \
             --etcd-prefix=/x --bootstrap-kubeconfig=/x --write-config-to=/x --cgroup-root=/x",
        );
        let found =
            input_files(line.words()).map(|(flag, path)| format!("{flag} {}", path.display()));
        let expected = ["--a /a", "--b /b", "--sni /c", "--sni /d", "--root-ca-file /e"];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_file_is_an_obstacle_if_it_is_missing_or_newer_than_the_process_and_untested() {
        let host = tempfile::tempdir().unwrap();
        let at = |name: &str| host.path().join(name);
        fs::write(at("key"), "a key").unwrap();
        fs::write(at("kubeconfig"), "").unwrap();
        fs::create_dir(at("plugins")).unwrap();
        let line = line(
            "x --key=/pod/key --kubeconfig=/pod/kubeconfig --plugins=/pod/plugins \
             --same=/pod/key --config=/pod/gone --policy=/image/policy",
        );
        let on_host = |path: &Path| Some(host.path().join(path.strip_prefix("/pod").ok()?));
        let found = |process| file_obstacles(&line, process, on_host, &[at("kubeconfig")]);

        let missing = || Obstacle::MissingFile { flag: "--config".into(), path: at("gone") };
        let changed = Obstacle::ChangedFile { flag: "--key".into(), path: at("key") };
        let started_at = |started| Some(Process { started, pid: std::process::id() });
        assert_eq!(found(started_at(0)), [changed, missing()]);
        assert_eq!(found(started_at(1 << 40)), [missing()]);
        assert_eq!(found(None), [missing()]);
        fs::write(at("key"), "").unwrap();
        let empty = Obstacle::EmptyFile { flag: "--key".into(), path: at("key") };
        assert_eq!(found(None), [empty, missing()]);
    }

    #[test]
    fn only_volumes_that_kubelet_insists_on_must_exist() {
        let here = env!("CARGO_MANIFEST_DIR");
        let absent = format!("{here}/absent");
        for (path, kind, missing) in [
            (&*absent, "File", true),
            (&*absent, "DirectoryOrCreate", false),
            (&*absent, "", false),
            (here, "Directory", false),
        ] {
            let volume = serde_json::json!({"hostPath": {"path": path, "type": kind}});
            let pod = serde_json::json!({"spec": {"volumes": [volume]}});
            assert_eq!(missing_volume(&pod).is_some(), missing, "{kind}");
        }
    }
}
