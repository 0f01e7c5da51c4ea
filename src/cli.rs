//! The command line. Each command declares its own flags, whose doc comments are its `--help`.

use std::ffi::OsString;

use clap::{
    Arg, CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ContextValue},
};

use crate::{
    base::log::{Format, Level},
    commands::{check, endpoints, inject, install, scan, sidecar},
};

/// Gets a Kubernetes control-plane client restarted when its authentication to the apiserver
/// breaks. Without a command, it runs as the sidecar.
#[derive(Parser)]
#[command(
    name = "kube-authprobe",
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) sidecar: sidecar::Flags,
    /// The form of the log, which goes to stderr
    #[arg(
        long,
        global = true,
        env = "AUTHPROBE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        display_order = 100
    )]
    pub(crate) log_format: Format,
    /// The least severe level that is logged
    #[arg(
        long,
        global = true,
        env = "AUTHPROBE_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info",
        display_order = 101
    )]
    pub(crate) log_level: Level,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Protect this node's scheduler and controller-manager, and prove that it worked
    Install(install::Flags),
    /// Take the sidecar out of this node's static pods
    Uninstall(install::UninstallFlags),
    /// Print manifests with the sidecar added, or taken out
    Inject(inject::Flags),
    /// Show which credentials each running client on this node holds
    Scan(scan::Flags),
    /// Run one round on the files as they are, and explain it step by step
    Check(check::Flags),
    /// List the dead pods that a Service still sends traffic to
    Endpoints(endpoints::Flags),
}

impl Cli {
    pub(crate) fn read(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        // A template often leaves a variable empty, and exiting over that would restart the target.
        let unset_if_empty = |flag: Arg| match flag.get_env().and_then(std::env::var_os) {
            Some(value) if value.is_empty() => flag.env(None),
            _ => flag,
        };
        let command = Self::command()
            .mut_args(unset_if_empty)
            .mut_subcommands(|command| command.mut_args(unset_if_empty));
        let matches = command.try_get_matches_from(arguments).map_err(|mut error| {
            for quoted in
                [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand]
            {
                if error.get(quoted).is_some_and(|value| value.to_string().contains('@')) {
                    error.insert(
                        quoted,
                        ContextValue::String("(not shown: it may hold a password)".into()),
                    );
                }
            }
            error
        })?;
        Self::from_arg_matches(&matches)
    }
}
