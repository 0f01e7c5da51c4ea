//! The settings of the running kubelet that a trial pod depends on.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    base::{file, yaml},
    process::{
        command_line::CommandLine,
        container::{Container, POD_LOGS},
        table,
    },
};

const LIMIT: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub(super) struct KubeletSettings {
    max_pods: usize,
    root_dir: PathBuf,
    pub(super) pod_logs: PathBuf,
}

impl KubeletSettings {
    /// What cannot be read has kubelet's default.
    pub(super) fn read() -> Self {
        let is_the_nodes = |pid: u32| {
            fs::metadata(format!("/proc/{pid}")).is_ok_and(|it| it.uid() == 0)
                && Container::of(pid).is_none()
        };
        let named = table::all_named("kubelet").unwrap_or_default();
        let kubelet = named.into_iter().filter(|it| is_the_nodes(it.pid)).min();
        let line = kubelet.and_then(|it| it.command_line().ok()).unwrap_or_default();
        let working_directory = kubelet.map(|it| format!("/proc/{}/cwd", it.pid));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::of(&line, Path::new(&working_directory.unwrap_or_default()), cores)
    }

    /// A flag outranks the drop-in files, which apply in order of name and outrank `--config`.
    fn of(line: &CommandLine, working_directory: &Path, cores: usize) -> Self {
        let path = |flag| Some(working_directory.join(line.flag(flag)?));
        let entries = path("config-dir").into_iter().flat_map(fs::read_dir).flatten().flatten();
        let mut drop_ins: Vec<_> = entries.map(|entry| entry.path()).collect();
        drop_ins.retain(|file| file.extension().is_some_and(|it| it == "conf"));
        drop_ins.sort();
        let load = |path: PathBuf| yaml::parse(&file::read(&path, LIMIT).ok()?).ok();
        let files = path("config").into_iter().chain(drop_ins).filter_map(load);
        let files: Vec<Value> = files.map(|tree| tree.to_json()).collect();
        let field = |name| files.iter().rev().find_map(|file| file.get(name));
        let number = |flag, name| {
            let in_file = || field(name)?.as_u64()?.try_into().ok();
            line.flag(flag).map_or_else(in_file, |it| it.parse().ok()).filter(|it| *it > 0)
        };
        let by_cores = number("pods-per-core", "podsPerCore").unwrap_or(usize::MAX);
        let max_pods = number("max-pods", "maxPods").unwrap_or(110);
        Self {
            max_pods: max_pods.min(by_cores.saturating_mul(cores)),
            root_dir: path("root-dir").unwrap_or("/var/lib/kubelet".into()),
            pod_logs: field("podLogsDir").and_then(Value::as_str).unwrap_or(POD_LOGS).into(),
        }
    }

    /// Pods that have finished still have their folders, so this may count too many, but never too
    /// few.
    pub(super) fn may_be_full(&self) -> bool {
        fs::read_dir(self.root_dir.join("pods")).map_or(0, Iterator::count) >= self.max_pods
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_outrank_drop_ins_which_outrank_the_file_and_the_defaults() {
        let node = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("config", "{maxPods: 50, podLogsDir: /logs}"),
            ("d/1.conf", "maxPods: 40"),
            ("d/2.conf", "maxPods: 30"),
            ("d/3.bak", "maxPods: 20"),
            ("root/pods/a/etc-hosts", ""),
            ("root/pods/b/etc-hosts", ""),
        ] {
            fs::create_dir_all(node.path().join(name).parent().unwrap()).unwrap();
            fs::write(node.path().join(name), text).unwrap();
        }
        let with = |flags: &str| {
            let line =
                CommandLine::from_proc(format!("kubelet {flags}").replace(' ', "\0").as_bytes());
            KubeletSettings::of(&line, node.path(), 4)
        };
        for (flags, max_pods) in [
            ("--config=absent", 110),
            ("--config=config", 50),
            ("--config=config --config-dir=d", 30),
            ("--config=config --config-dir=d --max-pods=60", 60),
            ("--config=config --pods-per-core=2", 8),
        ] {
            assert_eq!(with(flags).max_pods, max_pods, "{flags}");
        }
        assert_eq!(with("--config=config").pod_logs, Path::new("/logs"));
        assert!(with("--root-dir=root --max-pods=2").may_be_full());
        assert!(!with("--root-dir=root --max-pods=3").may_be_full());
    }
}
