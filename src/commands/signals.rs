//! Ends a command on SIGINT or SIGTERM. Process 1 has no default action for a signal, and a plugin
//! that is running must be ended too, so both are handled.

use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::Fatal;

/// For the sidecar, a signal is the normal way to end.
pub(crate) async fn until_stopped(
    sidecar: impl Future<Output = Result<u8, Fatal>>,
) -> Result<u8, Fatal> {
    until_signal(sidecar, |_| 0).await
}

/// A command that was cut short must not look as if it had passed.
pub(crate) async fn until_interrupted(
    command: impl Future<Output = Result<u8, Fatal>>,
) -> Result<u8, Fatal> {
    until_signal(command, |number| 128 + number).await
}

async fn until_signal(
    command: impl Future<Output = Result<u8, Fatal>>,
    exit_code: fn(u8) -> u8,
) -> Result<u8, Fatal> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let number = tokio::select! {
        ended = Box::pin(command) => return ended,
        _ = interrupt.recv() => 2,
        _ = terminate.recv() => 15,
    };
    info!(signal = number, "stopping");
    Ok(exit_code(number))
}
