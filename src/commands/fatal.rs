//! The errors that keep a command from starting.

use std::io;

use crate::{base::file, kubeconfig::NoKubeconfig, net::ListenAddress};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fatal {
    #[error(transparent)]
    NoKubeconfig(#[from] NoKubeconfig),
    #[error("{0}")]
    Usage(String),
    #[error("cannot listen on {0}: {cause}; choose another address or port", cause = file::cause(.1))]
    Listen(ListenAddress, io::Error),
    #[error("cannot start: {}", file::cause(.0))]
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
