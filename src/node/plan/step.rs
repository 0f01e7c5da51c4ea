//! The steps of a plan. Their texts are safe to print.

use std::path::PathBuf;

use crate::{
    node::{
        host::{pem_file::Place, programs::Restart},
        inventory::pki::StoredPair,
    },
    tls::signing::Dates,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Change(Change),
    Restart(Restart),
    Publish(Publication),
    /// Something that the node may put right by itself soon after a change. The text says what.
    Wait(String),
    Blocked(Blocker),
}

/// A change to the node's files. Authorities and credentials are given by their index in the `Pki`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    ExtendCa {
        authority: usize,
        expires: i64,
    },
    /// Replaces an older copy of a CA with the best one.
    UpdateCaCopy {
        authority: usize,
        copy: Place,
    },
    Reissue {
        credential: usize,
        keeps_key: bool,
        dates: Dates,
        more_names: Vec<String>,
    },
    /// Puts back the pair that the latest backup has.
    Restore {
        credential: usize,
    },
    /// Gives a `~/.kube/config` the pair that the credential has by then.
    UpdatePersonalCopy {
        credential: usize,
        copy: StoredPair,
    },
    /// Makes a pair for kubelet from nothing.
    IssueForKubelet {
        authority: usize,
        dates: Dates,
    },
    /// The same, but the controller-manager signs it, at the request of `--token`.
    RequestForKubelet,
    /// Makes kubelet's kubeconfig name the rotated pair, in place of one that it embeds.
    UseRotatedPair,
}

/// A change to one of kubeadm's ConfigMaps.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Publication {
    /// Puts the best copy of this CA into `cluster-info`.
    Authority(usize),
    /// Adds these to `certSANs`.
    Names(Vec<String>),
}

/// Something that a person has to do.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blocker {
    /// Full sentences that give the cause, and what to do about it.
    pub(crate) text: String,
    pub(crate) remedy: Remedy,
    pub(crate) topic: Topic,
}

/// The command that goes with a blocker.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Remedy {
    None,
    /// `renew --extend-ca`
    ExtendCa,
    /// `renew --token`
    Token,
    Restart(Box<Restart>),
    /// `kubeadm certs renew`, for these names.
    Kubeadm(Vec<String>),
    /// Writing the whole of `ca.crt` into this kubeconfig.
    EmbedCa(PathBuf),
    ListSigningRequests,
    Install,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Topic {
    /// The node's credentials, which `renew` answers for.
    Credentials,
    /// A part of `--undo` that is refused.
    Undo,
    /// Anything else that `scan` finds, such as a lost sidecar or a user's own process.
    Other,
}

impl Step {
    /// Whether `renew` carries it out.
    pub(crate) fn is_action(&self) -> bool {
        matches!(self, Self::Change(_) | Self::Restart(_) | Self::Publish(_))
    }
}
