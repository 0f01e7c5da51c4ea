//! Keeps a call that hangs or panics from taking the sidecar with it.

use std::{
    future::poll_fn,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::{Arc, Mutex, PoisonError, mpsc},
    task::Poll,
    thread,
    time::Duration,
};

use tokio::sync::oneshot;

/// A blocked system call cannot be cancelled, so its thread is left behind. This many at most.
const MOST_THREADS: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Lost {
    #[error("the call hangs")]
    Hung,
    #[error("internal error")]
    Panicked,
    #[error("no thread can be started: {0}")]
    NoThread(#[from] io::Error),
}

/// Runs blocking calls on a thread of their own. Unlike tokio's pool, it caps the threads that
/// hang, and reports a failure to start one where tokio panics.
#[derive(Default)]
pub(crate) struct Worker {
    idle: Mutex<Option<mpsc::Sender<Job>>>,
    /// Each live thread holds a clone.
    threads: Arc<()>,
}

impl Worker {
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Lost> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let thread = idle().take();
        let thread = thread.map_or_else(|| self.start(), Ok)?;
        let (done, result) = oneshot::channel();
        let job = Box::new(move || drop(done.send(job())));
        thread.send(job).map_err(|_| Lost::Panicked)?;
        let result = tokio::time::timeout(patience, result).await;
        let value = result.or(Err(Lost::Hung))?.or(Err(Lost::Panicked))?;
        *idle() = Some(thread);
        Ok(value)
    }

    fn start(&self) -> Result<mpsc::Sender<Job>, Lost> {
        if Arc::strong_count(&self.threads) > MOST_THREADS {
            return Err(Lost::Hung);
        }
        let (sender, jobs) = mpsc::channel::<Job>();
        let alive = self.threads.clone();
        thread::Builder::new().spawn(move || {
            let _alive = alive;
            jobs.into_iter().for_each(|job| job());
        })?;
        Ok(sender)
    }
}

/// The future's output, or `None` if it panicked, as a parser might over a server's bytes.
pub(crate) async fn unless_panic<T>(future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|cx| {
        catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(cx).map(Some)))
            .unwrap_or(Poll::Ready(None))
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(30);

    #[tokio::test]
    async fn a_panic_costs_one_call() {
        let worker = Worker::default();
        let lost = worker.run(LONG, || panic!("planted")).await;
        assert!(matches!(lost, Err::<(), _>(Lost::Panicked)));
        assert_eq!(worker.run(LONG, || 7).await.unwrap(), 7);
        assert_eq!(unless_panic(async { panic!("planted") }).await, None::<()>);
    }

    #[tokio::test]
    async fn hung_threads_are_capped_and_come_back() {
        let worker = Worker::default();
        let mut gates = Vec::new();
        for _ in 0..10 {
            let (gate, wait) = mpsc::channel::<()>();
            gates.push(gate);
            let lost = worker.run(Duration::from_millis(5), move || wait.recv());
            assert!(matches!(lost.await, Err(Lost::Hung)));
        }
        assert_eq!(Arc::strong_count(&worker.threads) - 1, MOST_THREADS);
        drop(gates);
        let recovered = async {
            while worker.run(LONG, || ()).await.is_err() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(LONG, recovered).await.unwrap();
    }
}
