//! Runs calls that may hang, such as a read from a dead mount, without hanging the caller.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

/// A blocked system call cannot be cancelled, so its thread stays busy. Once this many threads are
/// stuck, further calls fail at once.
const MAX_THREADS: usize = 4;

/// Why a call gave no result.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("the call hangs")]
    Hung,
    #[error("an internal error ended the call")]
    Panicked,
}

/// A limited set of threads for blocking calls. Give each kind of call its own set, so that a hung
/// file read, for example, does not hold up the other kinds.
pub(crate) struct Blocking(Arc<Semaphore>);

impl Default for Blocking {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_THREADS)))
    }
}

impl Blocking {
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        limit: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, CallError> {
        let slot = self.0.clone().try_acquire_owned().or(Err(CallError::Hung))?;
        let task = spawn_blocking(move || {
            let _slot = slot;
            call()
        });
        timeout(limit, task).await.or(Err(CallError::Hung))?.or(Err(CallError::Panicked))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const LONG: Duration = Duration::from_secs(30);

    #[tokio::test]
    async fn a_call_that_panics_frees_its_slot() {
        let blocking = Blocking::default();
        for _ in 0..=MAX_THREADS {
            let failed = blocking.run(LONG, || panic!("planted")).await;
            assert!(matches!(failed, Err::<(), _>(CallError::Panicked)));
        }
        assert_eq!(blocking.run(LONG, || 7).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn calls_that_hang_are_capped_and_free_their_slots_when_they_end() {
        let blocking = Blocking::default();
        let mut gates = Vec::new();
        for _ in 0..10 {
            let (gate, wait) = mpsc::channel::<()>();
            let failed = blocking.run(Duration::from_millis(5), move || wait.recv());
            assert!(matches!(failed.await, Err(CallError::Hung)));
            gates.push(gate);
        }
        // Sending on a gate succeeds only if its call was started and still holds the receiver.
        assert_eq!(gates.iter().filter(|gate| gate.send(()).is_ok()).count(), MAX_THREADS);
        let all_free = blocking.0.acquire_many(MAX_THREADS as u32);
        assert!(timeout(LONG, all_free).await.is_ok());
    }
}
