//! Keeps a call that hangs or panics from taking the sidecar with it.

use std::{
    cell::Cell,
    io,
    sync::{Arc, Mutex, PoisonError, mpsc},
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
        thread.send(job).or(Err(Lost::Hung))?;
        let result = tokio::time::timeout(patience, result).await;
        let value = result.ok().and_then(Result::ok).ok_or(Lost::Hung)?;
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
            hang_on_panic();
            jobs.into_iter().for_each(|job| job());
        })?;
        Ok(sender)
    }
}

thread_local! {
    static EXPENDABLE: Cell<bool> = const { Cell::new(false) };
}

/// From now on, a panic stops this thread for good and leaves the process running. What the thread
/// was doing then counts as hung, which never fails `/healthz`; an exit would.
pub(crate) fn hang_on_panic() {
    EXPENDABLE.set(true);
}

/// The release build does not unwind, as the tables for that are a tenth of the binary. So a panic
/// is contained by never returning from its hook.
pub(crate) fn install_panic_hook(flush_log: impl Fn() + Send + Sync + 'static) {
    std::panic::set_hook(Box::new(move |panic| {
        // Not the message, which may quote the input.
        tracing::error!(place = panic.location().map(ToString::to_string), "internal error");
        while EXPENDABLE.get() {
            thread::park();
        }
        flush_log();
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(30);

    /// The hook is the whole process's, so the test runs itself in another.
    #[tokio::test]
    async fn a_panic_stops_its_thread_and_never_unwinds() {
        const PASSED: i32 = 42;
        if std::env::var_os("PANIC_TEST_CHILD").is_none() {
            let mut child = std::process::Command::new(std::env::current_exe().unwrap());
            child.args(["--exact", thread::current().name().unwrap()]).env("PANIC_TEST_CHILD", "1");
            return assert_eq!(crate::support::process::finish(&mut child).code, Some(PASSED));
        }
        install_panic_hook(|| std::process::abort());
        let worker = Worker::default();
        let lost = worker.run(Duration::from_secs(1), || panic!("planted")).await;
        assert!(matches!(lost, Err::<(), _>(Lost::Hung)));
        assert_eq!(worker.run(LONG, || 7).await.unwrap(), 7);
        // At its end the harness takes the hook, and would wait for the thread that is in it.
        std::process::exit(PASSED);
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
