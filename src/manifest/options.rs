//! What the operator chose. The record and `installed.json` store these, so their JSON names are
//! fixed.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::sidecar::RestartBy;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Mode {
    Probe,
    /// This is the default, because in this mode the target keeps running even if the sidecar dies.
    #[default]
    Signal,
    Observe,
}

impl Mode {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }

    pub(crate) fn of(dry_run: bool, restart_by: RestartBy) -> Self {
        match restart_by {
            _ if dry_run => Self::Observe,
            RestartBy::Signal => Self::Signal,
            RestartBy::Probe => Self::Probe,
        }
    }

    /// Whether the mode decides this flag of the sidecar, so that it cannot be given by itself.
    pub(crate) fn sets(flag: &str) -> bool {
        ["--dry-run", "--restart-by"].contains(&name(flag))
    }
}

/// An option that is not given keeps its installed value, or else gets its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) target_kubeconfig: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mount_folder: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bin_dir: Option<String>,
    /// The port to listen on. A `--listen` among the sidecar's flags outranks it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) port: Option<u16>,
    /// Whether `/metrics` is served to the network, on the target's default port for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) metrics: Option<bool>,
    /// The release that `install` put on the node. It becomes a label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) version: Option<String>,
    /// Recording the binary's hash changes the manifest, so kubelet makes a new pod for a new binary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) binary_sha256: Option<String>,
    /// Flags for the sidecar, each written as `--NAME=VALUE` or `--NAME`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) sidecar_flags: Vec<String>,
}

impl Options {
    /// These options, with the installed ones in place of those that are not given.
    pub(crate) fn or(&self, installed: Self) -> Self {
        let given = self.clone();
        Self {
            mode: given.mode.or(installed.mode),
            container: given.container.or(installed.container),
            // `--bin-dir` is the alternative to an image, so giving it drops the installed one.
            image: given.image.or(installed.image.filter(|_| given.bin_dir.is_none())),
            target_kubeconfig: given.target_kubeconfig.or(installed.target_kubeconfig),
            mount_folder: given.mount_folder.or(installed.mount_folder),
            bin_dir: given.bin_dir.or(installed.bin_dir),
            port: given.port.or(installed.port),
            metrics: given.metrics.or(installed.metrics),
            version: given.version.or(installed.version),
            binary_sha256: given.binary_sha256.or(installed.binary_sha256),
            sidecar_flags: self.flags_over(installed.sidecar_flags),
        }
    }

    /// These options without the ones that describe one node's binary.
    pub(crate) fn chosen(&self) -> Self {
        Self { version: None, binary_sha256: None, ..self.clone() }
    }

    /// The value of one of the sidecar's flags, such as `--listen`.
    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        self.sidecar_flags.iter().rev().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='))
    }

    /// Merges the operator's flags with `others`, and sorts them by name. If both have a flag, the
    /// operator's wins.
    pub(super) fn flags_over(&self, mut others: Vec<String>) -> Vec<String> {
        others.retain(|other| self.sidecar_flags.iter().all(|flag| name(flag) != name(other)));
        others.extend(self.sidecar_flags.iter().cloned());
        others.sort_by(|a, b| name(a).cmp(name(b)));
        others
    }
}

fn name(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name)
}
