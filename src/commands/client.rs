//! Helpers for the commands that load a kubeconfig and use it once, such as `check`.

use crate::{
    apiserver::ClientFlags,
    base::finding::{Class, ProbeResult},
    kubeconfig::{ClientFiles, NoKubeconfig},
};

pub(crate) fn files(flags: &ClientFlags) -> Result<ClientFiles, NoKubeconfig> {
    Ok(ClientFiles::of(flags.source()?.accept_pipe(flags.timeout), flags.timeout))
}

/// The exit code of `check` for this result.
pub(crate) fn exit_code(result: ProbeResult) -> u8 {
    match result.class() {
        Class::Ok => 0,
        Class::Broken | Class::Denied => 1,
        Class::Unknown if result == ProbeResult::KubeconfigInvalid => 1,
        Class::Unavailable => 3,
        Class::Unknown => 4,
    }
}
