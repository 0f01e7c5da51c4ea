//! Shared by the tests, the demo and the benchmark. Each of them uses only a part.
#![allow(dead_code, unreachable_pub, clippy::expect_used, clippy::indexing_slicing)]
#![allow(clippy::panic, clippy::unwrap_used)]

pub mod config;
pub mod dns;
pub mod hostile;
pub mod http;
pub mod pki;
pub mod process;
pub mod proxy;
pub mod standin;

use std::time::{Duration, Instant};

/// Generous, so that a busy machine fails no test.
pub const DEADLINE: Duration = Duration::from_secs(45);

/// The first `Ok`. When the time is up, it panics with the last `Err`.
#[track_caller]
pub fn wait_up_to<T>(limit: Duration, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) if start.elapsed() > limit => panic!("still so after {limit:?}: {why}"),
            Err(_) => std::thread::sleep((start.elapsed() / 10).clamp(ms(10), ms(500))),
        }
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_up_to(DEADLINE, || condition().then_some(()).ok_or(format!("waiting until {what}")));
}

/// Runs `check` again and again through a window in which nothing may happen.
pub fn throughout(window: Duration, mut check: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < window {
        check();
        std::thread::sleep((window / 50).min(ms(500)));
    }
    check();
}

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
pub fn assert_has(text: impl std::fmt::Display, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
