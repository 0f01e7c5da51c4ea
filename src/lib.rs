//! The `kube-authprobe` program. Its interface is its command line; see the README.

mod apiserver;
mod base;
mod cli;
mod cluster;
mod commands;
mod decide;
#[cfg(fuzzing)]
pub mod fuzz;
mod kubeconfig;
mod manifest;
mod net;
mod node;
mod process;
mod services;
mod sidecar;
#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;
mod tls;

use std::{ffi::OsString, process::ExitCode};

use tracing::error;

use base::log;
use cli::{Cli, Command};
use commands::{
    Fatal,
    signals::{until_interrupted, until_stopped},
};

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
    let log = log::start(&cli.log);
    std::panic::set_hook(Box::new(|panic| {
        // The panic's message is left out, as it may quote a secret from the input.
        error!(place = panic.location().map(ToString::to_string), "internal error");
    }));
    let code = in_runtime(&cli).unwrap_or_else(|fatal| {
        error!("{fatal}");
        fatal.exit_code()
    });
    drop(log);
    code.into()
}

fn in_runtime(cli: &Cli) -> Result<u8, Fatal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(dispatch(cli));
    // Dropping the runtime would wait for a read or a name look-up that hangs.
    runtime.shutdown_background();
    ended
}

async fn dispatch(cli: &Cli) -> Result<u8, Fatal> {
    match &cli.command {
        None => until_stopped(commands::sidecar::run(&cli.sidecar)).await,
        // These two handle signals themselves, as they must first undo what they began.
        Some(Command::Install(flags)) => commands::install::run(flags).await,
        Some(Command::Uninstall(flags)) => commands::install::uninstall(flags).await,
        Some(Command::Inject(flags)) => until_interrupted(commands::inject::run(flags)).await,
        Some(Command::Scan(flags)) => until_interrupted(commands::scan::run(flags)).await,
        Some(Command::Renew(flags)) => until_interrupted(commands::renew::run(flags)).await,
        Some(Command::Status(flags)) => until_interrupted(commands::status::run(flags)).await,
        Some(Command::Check(flags)) => until_interrupted(commands::check::run(flags)).await,
        Some(Command::Endpoints(flags)) => until_interrupted(commands::endpoints::run(flags)).await,
        Some(Command::Completions { shell }) => {
            Cli::print_completions(*shell);
            Ok(0)
        }
    }
}
