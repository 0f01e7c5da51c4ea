//! The `kube-authprobe` program. Its interface is its command line; see the README.

mod check;
mod cli;
mod collect;
mod contain;
mod endpoints;
mod finding;
#[cfg(fuzzing)]
pub mod fuzz;
mod judge;
mod kubeconfig;
mod log;
mod oneshot;
mod probe;
mod server;
mod sidecar;
#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;
mod target;
mod text;
mod tls;
mod tracker;
mod verdict;

use std::{ffi::OsString, io, process::ExitCode};

use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use cli::{Cli, Command, SidecarFlags};
use kubeconfig::NoKubeconfig;
use server::{Address, Routes};

/// Why a command could not begin.
#[derive(Debug, thiserror::Error)]
enum Fatal {
    #[error(transparent)]
    Usage(#[from] NoKubeconfig),
    #[error("cannot listen on {0}: {1}")]
    Listen(Address, io::Error),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
}

/// Runs the program with this command line, whose first item is the program's name.
///
/// It takes over the process's log, panic hook and signals, so call it once, from `main`.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let cli = match Cli::read(arguments) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { 2 } else { 0 });
        }
    };
    let log = log::start(cli.log_format, cli.log_level);
    let last_words = log.clone();
    contain::install_panic_hook(move || last_words.flush());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let ended =
        runtime.map_err(Fatal::from).and_then(|runtime| runtime.block_on(until_signal(&cli)));
    let code = ended.unwrap_or_else(|fatal| {
        error!("{fatal}");
        if matches!(fatal, Fatal::Usage(_)) { 2 } else { 1 }
    });
    log.flush();
    code.into()
}

/// Process 1 gets no default action for a signal, and a plugin that is running must be ended.
async fn until_signal(cli: &Cli) -> Result<u8, Fatal> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let command = async {
        match &cli.command {
            None => sidecar(&cli.sidecar).await,
            Some(Command::Check(flags)) => Ok(check::run(flags).await?),
            Some(Command::Endpoints(flags)) => Ok(endpoints::run(flags).await?),
        }
    };
    let number = tokio::select! {
        ended = Box::pin(command) => return ended,
        _ = interrupt.recv() => 2,
        _ = terminate.recv() => 15,
    };
    info!(signal = number, "stopping");
    // A gate that was cut short must not pass.
    Ok(if cli.command.is_none() { 0 } else { 128 + number })
}

async fn sidecar(flags: &SidecarFlags) -> Result<u8, Fatal> {
    let sidecar = flags.sidecar()?;
    let serve = |address, routes| {
        let bound = server::start(address, routes, sidecar.snapshots());
        bound.map(|bound| bound.to_string()).map_err(|error| Fatal::Listen(address, error))
    };
    // Before any file is read: to kubelet, a refused connection is a failure.
    let listen = serve(flags.listen, Routes::All)?;
    let metrics_listen =
        flags.metrics_listen.map(|address| serve(address, Routes::Metrics)).transpose()?;
    let source = sidecar.snapshots().borrow().source.clone();
    info!(
        version = env!("CARGO_PKG_VERSION"),
        listen,
        metrics_listen,
        source = &*source,
        "started"
    );
    // The routes then go on, with `/livez` failing and no verdict.
    contain::hang_on_panic();
    let sidecar::Remount = sidecar.run().await;
    info!("a new target has the host's new file: exiting, to be started with it too");
    Ok(0)
}
