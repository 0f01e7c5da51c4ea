//! A fault of the node that belongs to no client and no certificate.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    /// A sentence that is safe to print.
    pub(crate) detail: String,
    pub(crate) kind: ProblemKind,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ProblemKind {
    /// A program needs this file, and it is missing, empty or wrong.
    BadFile(PathBuf),
    /// etcd or the apiserver should run here, and does not.
    NotRunning,
    /// A static pod is older than its kubeconfig.
    StalePod,
    /// Two manifests define one pod. The paths are safe to print.
    TwoManifests([String; 2]),
}
