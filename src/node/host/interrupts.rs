//! Turns the signals that would end the program into a failure, so that its work can be undone.

use std::{fs, future, io};

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::progress::Failure;

/// Each is `None` if whoever started the program has it ignored, as `nohup` does with SIGHUP.
pub(crate) struct Interrupts {
    interrupt: Option<Signal>,
    terminate: Option<Signal>,
    hangup: Option<Signal>,
    received: bool,
}

impl Interrupts {
    /// From now on, these signals no longer end the program.
    pub(crate) fn catch() -> io::Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored = mask.and_then(|it| u64::from_str_radix(it.trim(), 16).ok()).unwrap_or(0);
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
            () = next(&mut self.interrupt) => "SIGINT",
            () = next(&mut self.terminate) => "SIGTERM",
            () = next(&mut self.hangup) => "SIGHUP",
            ended = Box::pin(work) => return ended,
        };
        self.received = true;
        Err(Failure(format!("interrupted by {name}")))
    }

    /// Whether a signal has cut any work short.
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
