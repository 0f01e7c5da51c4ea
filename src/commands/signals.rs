//! Ends a command on SIGINT or SIGTERM. Process 1 has no default action for a signal, and a plugin
//! that is running must be ended too, so both are handled.

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::Fatal;

/// These end a process by default, and mean nothing here. In a pod that shares its process
/// namespace, a reloader or a log rotator may well send one to every process.
const STRAY: [Signal; 8] = [
    Signal::HUP,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::VTALARM,
    Signal::PROF,
    Signal::IO,
    Signal::POWER,
];

/// For the sidecar, a signal is the normal way to end. Any other end can restart its target.
pub(crate) async fn until_stopped(
    sidecar: impl Future<Output = Result<u8, Fatal>>,
) -> Result<u8, Fatal> {
    for stray in STRAY {
        // The handler stays for the life of the process, and a plugin does not inherit it.
        drop(signal(SignalKind::from_raw(stray.as_raw()))?);
    }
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
    // As a task of its own, the wait is not polled each time that the command wakes.
    let signalled = tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => 2,
            _ = terminate.recv() => 15,
        }
    });
    let number = tokio::select! {
        ended = Box::pin(command) => return ended,
        Ok(number) = signalled => number,
    };
    info!(signal = number, "stopping");
    Ok(exit_code(number))
}
