//! Instruments, tables and goals.

use std::{
    fmt::Display,
    fs,
    net::SocketAddr,
    time::{Duration, Instant},
};

use crate::{
    lab::run,
    support::{http, throughout},
};

/// The time that all of a process's threads have run, in milliseconds.
pub(crate) fn cpu(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6).sum()
}

/// The same for the children that this process has collected, in steps of 10 ms.
pub(crate) fn children_cpu() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ').skip(13).take(2);
    fields.map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}

pub(crate) fn mib(kib: u64) -> f64 {
    kib as f64 / 1024.0
}

/// Requests a second, and the 99th percentile in milliseconds.
pub(crate) fn wrk(url: &str) -> (f64, f64) {
    let report = run(&format!("wrk -t1 -c64 -d10s --latency {url}"));
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let after = |label: &str| {
        report.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap().trim()
    };
    let latency = after("99%");
    let (number, unit) = latency.split_at(latency.find(char::is_alphabetic).unwrap());
    let scale = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)]
        .into_iter()
        .find(|(name, _)| *name == unit)
        .unwrap()
        .1;
    (after("Requests/sec:").parse().unwrap(), number.parse::<f64>().unwrap() * scale)
}

/// The slowest of the requests in this window, each on a new connection, in milliseconds.
pub(crate) fn slowest(address: SocketAddr, path: &str, window: Duration) -> f64 {
    let mut slowest = Duration::ZERO;
    throughout(window, || {
        let start = Instant::now();
        assert_eq!(http::get(address, path).0, 200);
        slowest = slowest.max(start.elapsed());
    });
    slowest.as_secs_f64() * 1000.0
}

pub(crate) fn header(names: &[&str]) {
    println!("| {} |\n|{}", names.join(" | "), "---|".repeat(names.len()));
}

pub(crate) fn row(name: &str, cells: impl IntoIterator<Item = impl Display>) {
    let cells: String = cells.into_iter().map(|cell| format!(" {cell} |")).collect();
    println!("| {name} |{cells}");
}

/// A whole number, with commas.
pub(crate) fn thousands(number: f64) -> String {
    match number.round() as u64 {
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", thousands((whole / 1000) as f64), whole % 1000),
    }
}

/// The goals that were missed. They fail the run only at its end, so that every table is printed.
#[derive(Default)]
pub(crate) struct Goals(Vec<&'static str>);

impl Goals {
    pub(crate) fn expect(&mut self, goal: &'static str, met: bool) {
        if !met {
            eprintln!("missed: {goal}");
            self.0.push(goal);
        }
    }

    pub(crate) fn finish(self) {
        assert!(self.0.is_empty(), "missed: {:?}", self.0);
    }
}
