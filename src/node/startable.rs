//! Whether a component that runs could start again. Whatever would stop one asks here first.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{static_pods::StaticPod, view::View};
use crate::process::container::Member;

/// Far more than the files that kubelet and the runtime make for a new pod.
const ROOM: u64 = 16 << 20;

/// A reason why a component might not start again.
#[derive(Debug, PartialEq)]
pub(crate) enum Obstacle {
    MissingFile { flag: String, path: PathBuf },
    MissingVolume(String),
    FullDisk { of: &'static str },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it might not start again, as ")?;
        match self {
            Self::MissingFile { flag, path } => {
                write!(f, "{}, its {flag}, is missing", path.display())
            }
            Self::MissingVolume(path) => write!(f, "{path}, one of its volumes, is missing"),
            Self::FullDisk { of } => write!(f, "the disk of {of} is full"),
        }
    }
}

pub(crate) fn check(pod: &StaticPod, target: &Member) -> Result<(), Obstacle> {
    let view = View::of_pod(pod, Some(target.process));
    for (flag, path) in input_files(target.command_line.words()) {
        if let Some(path) = view.on_host(path).filter(|path| !path.exists()) {
            return Err(Obstacle::MissingFile { flag: flag.into(), path });
        }
    }
    if let Some(path) = missing_volume(&pod.value) {
        return Err(Obstacle::MissingVolume(path.into()));
    }
    for (inside, of) in [("/", "the container runtime"), ("/etc/hosts", "kubelet")] {
        if is_full(Path::new(&format!("/proc/{}/root{inside}", target.process.pid))) {
            return Err(Obstacle::FullDisk { of });
        }
    }
    Ok(())
}

/// Each flag whose value is an absolute path, but for those that name a place to write to.
fn input_files(words: &[String]) -> impl Iterator<Item = (&str, &Path)> {
    let flags = words.iter().zip(words.iter().skip(1).map(String::as_str).chain([""]));
    flags
        .map(|(word, next)| word.split_once('=').unwrap_or((word, next)))
        .filter(|(flag, value)| flag.starts_with("--") && value.starts_with('/'))
        .filter(|(flag, _)| !flag.ends_with("dir") && !flag.starts_with("--log"))
        .flat_map(|(flag, value)| value.split([',', ':']).map(move |path| (flag, Path::new(path))))
}

/// A hostPath that kubelet will insist on, and will not create.
fn missing_volume(pod: &Value) -> Option<&str> {
    pod.pointer("/spec/volumes")?.as_array()?.iter().find_map(|volume| {
        let field = |name| volume.get("hostPath")?.get(name)?.as_str();
        let (path, kind) = (field("path")?, field("type")?);
        let required = !kind.is_empty() && !kind.ends_with("OrCreate");
        (required && !Path::new(path).exists()).then_some(path)
    })
}

fn is_full(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|disk| {
        // A file system that has no limit gives a total of 0.
        (disk.f_blocks > 0 && disk.f_bfree.saturating_mul(disk.f_frsize) < ROOM)
            || (disk.f_files > 0 && disk.f_ffree < 1000)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_a_component_reads_must_exist() {
        let line =
            "/bin/x --a=/a --b /b --empty= --sni=/c,/d:name --cert-dir=/e --log_file=/f --v=2";
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        let absolute = input_files(&words).filter(|(_, path)| path.is_absolute());
        let found: Vec<_> = absolute.map(|(flag, it)| format!("{flag} {}", it.display())).collect();
        assert_eq!(found, ["--a /a", "--b /b", "--sni /c", "--sni /d"]);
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
