//! Turns SIGINT, SIGTERM and SIGHUP into a failure, so that a command can undo its work before it
//! exits.

use std::{fs, future, io};

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::progress::Failure;

/// A signal is `None` if the parent process set it to be ignored, as `nohup` does with SIGHUP.
pub(crate) struct Interrupts {
    interrupt: Option<Signal>,
    terminate: Option<Signal>,
    hangup: Option<Signal>,
    received: bool,
}

impl Interrupts {
    /// After this call, the three signals no longer terminate the program.
    pub(crate) fn catch() -> io::Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored = mask.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()).unwrap_or(0);
        let catch = |kind: SignalKind| {
            (ignored & 1 << (kind.as_raw_value() - 1) == 0).then(|| signal(kind)).transpose()
        };
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
            hangup: catch(SignalKind::hangup())?,
            received: false,
        })
    }

    /// Runs `work` until it finishes or a signal arrives. If a signal is already pending, `work`
    /// does not start.
    pub(crate) async fn run<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        // The runtime learns of a signal only while no task runs.
        tokio::task::yield_now().await;
        let name = tokio::select! {
            biased;
            () = next(&mut self.interrupt) => "SIGINT",
            () = next(&mut self.terminate) => "SIGTERM",
            () = next(&mut self.hangup) => "SIGHUP",
            ended = Box::pin(work) => return ended,
        };
        self.received = true;
        Err(Failure(format!("interrupted by {name}")))
    }

    /// Whether a signal has interrupted any work.
    pub(crate) fn received(&self) -> bool {
        self.received
    }
}

async fn next(signal: &mut Option<Signal>) {
    match signal {
        Some(signal) => signal.recv().await.unwrap_or_default(),
        None => future::pending().await,
    }
}
