//! A program's settings, which come from its flags or else from its `--config` file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::view::View;
use crate::{base::yaml, process::command_line::CommandLine};

#[derive(Default)]
pub(crate) struct Settings {
    line: CommandLine,
    /// The `--config` file and kubelet's drop-in files, if they load. Later files take precedence.
    files: Vec<Value>,
    /// The folder of the `--config` file. Relative paths in that file are resolved against it.
    folder: PathBuf,
}

/// The flags that a `--config` file can set too, each with its place there as a JSON pointer.
const IN_CONFIG: [(&str, &str); 12] = [
    ("address", "/address"),
    ("port", "/port"),
    ("client-ca-file", "/authentication/x509/clientCAFile"),
    ("tls-cert-file", "/tlsCertFile"),
    ("tls-private-key-file", "/tlsPrivateKeyFile"),
    ("rotate-certificates", "/rotateCertificates"),
    ("rotate-server-certificates", "/serverTLSBootstrap"),
    ("max-pods", "/maxPods"),
    ("pods-per-core", "/podsPerCore"),
    ("leader-elect", "/leaderElection/leaderElect"),
    ("leader-elect-resource-name", "/leaderElection/resourceName"),
    ("leader-elect-resource-namespace", "/leaderElection/resourceNamespace"),
];

impl Settings {
    /// This call blocks.
    pub(crate) fn read(line: &CommandLine, view: &View) -> Self {
        let path = line.flag("config").map(Path::new);
        let files = path.map(PathBuf::from).into_iter().chain(drop_ins(line, view));
        let parse =
            |file: PathBuf| Some(yaml::parse(&view.read(&file, 1 << 20).ok()?).ok()?.to_json());
        let mut words = line.words().to_vec();
        // etcd also accepts each of its flags as an environment variable.
        let variables = view.variables.iter().filter(|_| line.program() == "etcd");
        words.extend(variables.filter_map(|(name, value)| {
            Some(format!("--{}={value}", name.strip_prefix("ETCD_")?.to_lowercase()))
        }));
        Self {
            line: CommandLine::new(words),
            files: files.filter_map(parse).collect(),
            folder: path.and_then(Path::parent).map(Into::into).unwrap_or_default(),
        }
    }

    fn in_config(&self, flag: &str) -> Option<&Value> {
        let (_, pointer) = IN_CONFIG.iter().find(|(name, _)| *name == flag)?;
        self.field(pointer)
    }

    pub(crate) fn field(&self, pointer: &str) -> Option<&Value> {
        let values = self.files.iter().filter_map(|file| file.pointer(pointer));
        values.rev().find(|value| !value.is_null() && *value != "")
    }

    pub(crate) fn text(&self, flag: &str) -> Option<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        self.line.flag(flag).map(Into::into).or_else(|| self.in_config(flag).map(text))
    }

    pub(crate) fn path(&self, flag: &str) -> Option<PathBuf> {
        let in_config = || Some(self.folder.join(self.in_config(flag)?.as_str()?));
        self.line.flag(flag).map(Into::into).or_else(in_config)
    }

    /// Returns `None` if neither a flag nor a file sets this option.
    pub(crate) fn is_on(&self, flag: &str) -> Option<bool> {
        let is_flag = |word: &String| word.split('=').next() == Some(&format!("--{flag}"));
        match self.line.words().iter().any(is_flag) {
            true => Some(!self.line.is_switched_off(flag)),
            false => self.in_config(flag)?.as_bool(),
        }
    }
}

/// Lists kubelet's drop-in files in the order in which it applies them. Any user's process can name
/// a huge folder, so only the first 32 entries are read.
fn drop_ins(line: &CommandLine, view: &View) -> Vec<PathBuf> {
    let folder = line.flag("config-dir").filter(|_| line.program() == "kubelet");
    let folder = folder.and_then(|folder| view.locate(Path::new(folder)));
    let list = || {
        folder
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .take(32)
            .map(|entry| entry.path())
            .collect()
    };
    let mut files: Vec<PathBuf> = view.enter(list).unwrap_or_default();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
    files.sort();
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_outranks_the_config_file() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("config");
        std::fs::write(&file, "{rotateCertificates: true, port: 7, tlsCertFile: a.crt}").unwrap();
        let read = |flags: &str| {
            let words = format!("kubelet --config={} {flags}", file.display());
            let line = CommandLine::new(words.split_whitespace().map(Into::into).collect());
            Settings::read(&line, &View::host())
        };
        let plain = read("");
        assert_eq!(plain.is_on("rotate-certificates"), Some(true));
        assert_eq!(plain.is_on("rotate-server-certificates"), None);
        assert_eq!(plain.text("port").unwrap(), "7");
        assert_eq!(plain.path("tls-cert-file").unwrap(), folder.path().join("a.crt"));
        let given = read("--rotate-certificates=false --port 8 --rotate-server-certificates");
        assert_eq!(given.is_on("rotate-certificates"), Some(false));
        assert_eq!(given.is_on("rotate-server-certificates"), Some(true));
        assert_eq!(given.text("port").unwrap(), "8");
    }
}
