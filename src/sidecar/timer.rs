//! The pace of a loop.

use std::{io, time::Duration};

use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};
use tokio::net::unix::pipe::Receiver;

/// Waking is most of what an idle sidecar costs. tokio's timers wake two or three times on the way
/// to one tick, and the kernel's once.
pub(super) struct Timer {
    period: Duration,
    next: Duration,
    /// A timerfd, in tokio's only safe wrapper for any descriptor. `None` if none was left.
    kernel: Option<Receiver>,
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Timer {
    /// Its first tick is at once.
    pub(super) fn new(period: Duration) -> Self {
        let kernel = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC).ok();
        let kernel = kernel.and_then(|timer| Receiver::from_owned_fd_unchecked(timer).ok());
        Self { period, next: now(), kernel }
    }

    /// Ticks that were missed are not made up for, and a wait that is dropped loses none.
    pub(super) async fn tick(&mut self) {
        if self.wait().await.is_err() {
            tokio::time::sleep(self.next.saturating_sub(now())).await;
        }
        let now = now();
        let missed = now > self.next + Duration::from_millis(5);
        self.next = self.period + if missed { now } else { self.next };
    }

    async fn wait(&self) -> io::Result<()> {
        let kernel = self.kernel.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let it_value = Timespec::try_from(self.next).map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(kernel, TimerfdTimerFlags::ABSTIME, &once)?;
        loop {
            kernel.readable().await?;
            // Setting the timer clears it, so only tokio needs to be told that it was read.
            let _ = kernel.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            if now() >= self.next {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(20);

    #[tokio::test]
    async fn no_tick_comes_early_with_or_without_a_descriptor() {
        for mut timer in [Timer::new(PERIOD), Timer { kernel: None, ..Timer::new(PERIOD) }] {
            timer.tick().await;
            // It fires while nobody waits, and three ticks are missed.
            let _dropped = tokio::time::timeout(Duration::ZERO, timer.tick()).await;
            tokio::time::sleep(PERIOD * 4).await;
            let start = now();
            for _ in 0..3 {
                timer.tick().await;
            }
            assert!(now() - start >= PERIOD * 2);
        }
    }
}
