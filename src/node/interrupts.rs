//! Turns the signals that would end the program into a failure, so that its work can be undone.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::progress::Failure;

pub(crate) struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Interrupts {
    /// From now on, these signals no longer end the program.
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Runs `work` until it ends or a signal comes. After a signal that came earlier, it does not
    /// begin.
    pub(crate) async fn run<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        // The runtime learns of a signal only while no task runs.
        tokio::task::yield_now().await;
        let name = tokio::select! {
            biased;
            _ = self.interrupt.recv() => "SIGINT",
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.hangup.recv() => "SIGHUP",
            ended = Box::pin(work) => return ended,
        };
        Err(Failure(format!("interrupted by {name}")))
    }
}
