//! Clusters of several nodes, whose certificates and CAs expire within minutes. Each part prints its
//! table on stdout, and notes what happens on stderr.

mod ansible;
mod api;
mod cluster;
pub(crate) mod extend;
mod host;
pub(crate) mod life;
mod timer;
mod watch;

use std::{
    env,
    fmt::Display,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use crate::support::{ms, secs};

/// How long a cluster may take to work again before a run gives up on it.
const RETURN_WITHIN: Duration = secs(300);

fn duration_setting(variable: &str, default: &str) -> Duration {
    humantime::parse_duration(&env::var(variable).unwrap_or(default.into())).unwrap()
}

/// Whether the condition came true in time. A run goes on either way, so that it prints its table.
fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < RETURN_WITHIN {
        if condition() {
            return true;
        }
        sleep(ms(500));
    }
    false
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}

fn note(what: impl Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("{:7.1} {}", START.elapsed().as_secs_f64(), what.to_string().trim_end());
}

/// Ends the threads of a run.
#[derive(Default)]
struct Stop(AtomicBool);

impl Stop {
    fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Sets the flag when `work` ends. A panic sets it too, or a scope would wait for ever.
    fn after<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Guard<'a>(&'a AtomicBool);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::SeqCst);
            }
        }
        let _guard = Guard(&self.0);
        work()
    }

    /// Returns whether the run goes on.
    fn sleep(&self, time: Duration) -> bool {
        let end = Instant::now() + time;
        while !self.is_set() && Instant::now() < end {
            sleep(end.saturating_duration_since(Instant::now()).min(secs(1)));
        }
        !self.is_set()
    }
}
