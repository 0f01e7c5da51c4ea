//! Stops a command on SIGINT or SIGTERM. Both signals need a handler, because PID 1 has no default
//! action for a signal, and because a running exec plugin must be stopped too.

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::Fatal;

/// Signals that terminate a process by default, and that the sidecar ignores. In a pod with a
/// shared process namespace, a config reloader or a log rotator may send one to every process.
const IGNORED_SIGNALS: [Signal; 8] = [
    Signal::HUP,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::VTALARM,
    Signal::PROF,
    Signal::IO,
    Signal::POWER,
];

/// Runs the sidecar until SIGINT or SIGTERM, and then exits 0. Other signals must not stop it,
/// because kubelet may restart the target while the sidecar is down.
pub(crate) async fn until_stopped(
    sidecar: impl Future<Output = Result<u8, Fatal>>,
) -> Result<u8, Fatal> {
    for ignored in IGNORED_SIGNALS {
        // The handler stays installed until the process exits. Exec plugins do not inherit it.
        drop(signal(SignalKind::from_raw(ignored.as_raw()))?);
    }
    until_signal(sidecar, |_| 0).await
}

/// Runs a command. If a signal interrupts it, the exit code is 128 plus the signal's number, so
/// that the command does not look as if it had passed.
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
    // Wait in a separate task, so that the signals are not polled each time the command wakes.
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
