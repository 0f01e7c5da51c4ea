//! The running kubelet's settings for where it keeps its pods' files, and how many pods it admits.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{settings::Settings, view::View};
use crate::process::{
    command_line::CommandLine,
    container::{Container, POD_LOGS},
    table,
};

#[derive(Debug, PartialEq)]
pub(crate) struct KubeletSettings {
    max_pods: usize,
    pub(crate) root_dir: PathBuf,
    pub(crate) pod_logs: PathBuf,
}

impl KubeletSettings {
    /// Any setting that cannot be read gets kubelet's default.
    pub(crate) fn read() -> Self {
        let named = table::all_named("kubelet").unwrap_or_default();
        let kubelet = named
            .into_iter()
            .filter(|process| process.is_roots() && Container::of(process.pid).is_none())
            .min();
        let line = kubelet.and_then(|process| process.command_line().ok()).unwrap_or_default();
        let working_directory = kubelet.map(|process| format!("/proc/{}/cwd", process.pid));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::of(&line, Path::new(&working_directory.unwrap_or_default()), cores)
    }

    fn of(line: &CommandLine, working_directory: &Path, cores: usize) -> Self {
        let view = View::host().working_in(working_directory);
        let settings = Settings::read(line, &view);
        let number = |flag| settings.text(flag)?.parse().ok().filter(|count: &usize| *count > 0);
        let by_cores = number("pods-per-core").unwrap_or(usize::MAX);
        let max_pods = number("max-pods").unwrap_or(110);
        Self {
            max_pods: max_pods.min(by_cores.saturating_mul(cores)),
            root_dir: view.absolute(Path::new(line.flag("root-dir").unwrap_or("/var/lib/kubelet"))),
            pod_logs: settings
                .field("/podLogsDir")
                .and_then(Value::as_str)
                .unwrap_or(POD_LOGS)
                .into(),
        }
    }

    /// Whether the node may have reached `maxPods`. Finished pods still have their folders, so the
    /// count can be too high, but never too low.
    pub(crate) fn may_be_full(&self) -> bool {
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
