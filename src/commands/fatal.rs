//! Why a command could not begin.

use std::io;

use crate::{kubeconfig::NoKubeconfig, sidecar::server::Address};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fatal {
    #[error(transparent)]
    NoKubeconfig(#[from] NoKubeconfig),
    #[error("{0}")]
    Usage(String),
    #[error("cannot listen on {0}: {1}")]
    Listen(Address, io::Error),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
}

impl Fatal {
    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::NoKubeconfig(_) | Self::Usage(_) => 2,
            Self::Listen(..) | Self::Start(_) => 1,
        }
    }
}
