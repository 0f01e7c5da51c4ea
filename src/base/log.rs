//! Logging that never blocks. A separate thread writes the lines, and new lines are dropped while
//! its queue is full.

use std::{
    io::{self, Write},
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    time::Duration,
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Log")]
pub(crate) struct Flags {
    /// The format of the log, which is written to stderr
    #[arg(long, global = true, env = "AUTHPROBE_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text")]
    log_format: Format,
    /// The least severe level that is logged
    #[arg(long, global = true, env = "AUTHPROBE_LOG_LEVEL", value_name = "LEVEL")]
    #[arg(default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
    Trace,
}

enum Message {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// A guard that flushes the queued lines when it is dropped, even during a panic.
pub(crate) struct Log(SyncSender<Message>);

struct Queue(SyncSender<Message>);

pub(crate) fn start(flags: &Flags) -> Log {
    let (sender, messages) = mpsc::sync_channel(256);
    // If the thread cannot start, every log line is dropped. The program can still do its job.
    let _ = std::thread::Builder::new().spawn(move || write(&messages));
    let log = Log(sender.clone());
    let level = match flags.log_level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
        Level::Trace => LevelFilter::TRACE,
    };
    let layer = fmt::layer().with_target(false).with_writer(move || Queue(sender.clone()));
    let layer = match flags.log_format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    // Log only this crate's events. A library's events may contain a header, or a URL with a
    // password.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer).with(own),
    );
    log
}

fn write(messages: &Receiver<Message>) {
    for message in messages {
        match message {
            Message::Line(line) => drop(io::stderr().write_all(&line)),
            Message::Flush(done) => drop(done.try_send(())),
        }
        let lines = DROPPED.swap(0, Ordering::Relaxed);
        if lines > 0 {
            tracing::warn!(lines, "the log was not being read, and lines were dropped");
        }
    }
}

impl Drop for Log {
    /// Waits for the queued lines to be written, but gives up if nothing is reading stderr.
    fn drop(&mut self) {
        let (done, wait) = mpsc::sync_channel(1);
        if self.0.try_send(Message::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(Duration::from_millis(500));
        }
    }
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Message::Line(line.to_vec())).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
