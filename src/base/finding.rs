//! The results that a probe can have, and [`Finding`], which adds the evidence and the cure.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::base::text;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum ProbeResult {
    Ok,
    ServerUntrusted,
    ServerNameMismatch,
    CredentialsRejected,
    Anonymous,
    Forbidden,
    Unreachable,
    NotReady,
    ServerCertificateExpired,
    KubeconfigInvalid,
    Unreadable,
    Unsupported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Class {
    Ok,
    /// The result proves that these credentials do not work.
    Broken,
    /// The credentials are accepted, but lack a required RBAC permission.
    Denied,
    /// The apiserver has a problem, so the result says nothing about the credentials.
    Unavailable,
    /// The credentials could not be loaded or could not be judged.
    Unknown,
}

impl ProbeResult {
    pub(crate) const ALL: &[Self] = Self::VARIANTS;

    pub(crate) fn name(self) -> &'static str {
        self.into()
    }

    pub(crate) fn class(self) -> Class {
        match self {
            Self::Ok => Class::Ok,
            Self::ServerUntrusted
            | Self::ServerNameMismatch
            | Self::CredentialsRejected
            | Self::Anonymous => Class::Broken,
            Self::Forbidden => Class::Denied,
            Self::Unreachable | Self::NotReady | Self::ServerCertificateExpired => {
                Class::Unavailable
            }
            Self::KubeconfigInvalid | Self::Unreadable | Self::Unsupported => Class::Unknown,
        }
    }

    /// Whether a client would fail to start with files that give this result.
    pub(crate) fn prevents_start(self) -> bool {
        matches!(self, Self::KubeconfigInvalid | Self::Unreadable)
    }

    /// The default cure, for a finding that does not set a more specific one.
    fn cure(self) -> &'static str {
        match self {
            Self::Ok => "",
            Self::ServerUntrusted => {
                "put the CA that signed the apiserver's certificate into the CA bundle, then restart the client"
            }
            Self::ServerNameMismatch => {
                "use one of those names as server or tls-server-name, or reissue the apiserver's certificate with this one"
            }
            Self::CredentialsRejected => {
                "give the client credentials that this apiserver accepts, then restart it"
            }
            Self::Anonymous => {
                "give the context a user with a client certificate or a token, then restart the client"
            }
            Self::Forbidden => {
                "give the client an identity that has the permission, grant it with RBAC, or correct --require"
            }
            Self::Unreachable => {
                "check that the apiserver runs, that its address is correct, and that the network reaches it"
            }
            Self::NotReady => {
                "wait for the apiserver; if this persists, look at its log and at etcd"
            }
            Self::ServerCertificateExpired => {
                "check this node's clock; on the apiserver's node: kubeadm certs renew apiserver"
            }
            Self::KubeconfigInvalid => "correct the file; a client would not start with it",
            Self::Unreadable => "restore the file, and check its mount and its permissions",
            Self::Unsupported => "kube-authprobe cannot judge this set-up; try it with kubectl",
        }
    }

    pub(crate) fn at(self, step: Step, detail: impl AsRef<str>) -> Finding {
        Finding {
            result: self,
            step,
            detail: text::one_line(detail.as_ref()).into(),
            cure: self.cure().into(),
            ca_is_missing: false,
        }
    }
}

impl Class {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }
}

/// The steps from a kubeconfig file to a working client, in the order in which `check` shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    File,
    Context,
    Server,
    Connection,
    ServerCertificate,
    ClientCertificate,
    Identity,
    Rights,
    Readiness,
}

/// A result with its evidence. `detail` and `cure` are each one printable line with no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Finding {
    pub(crate) result: ProbeResult,
    pub(crate) step: Step,
    pub(crate) detail: Arc<str>,
    pub(crate) cure: Arc<str>,
    /// The CA that signed the server's certificate is not in the bundle.
    pub(crate) ca_is_missing: bool,
}

impl Finding {
    pub(crate) fn with_cure(mut self, cure: impl AsRef<str>) -> Self {
        self.cure = text::one_line(cure.as_ref()).into();
        self
    }

    /// Prefixes the detail with the file or the field in which the problem was found.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        self.detail = text::one_line(&format!("{place}: {}", self.detail)).into();
        self
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.result.name(), self.detail)
    }
}

impl std::error::Error for Finding {}
