//! The command line. Each command declares its own flags, whose doc comments are its `--help`.

use std::{
    ffi::OsString,
    io::{self, Write},
};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::{
    base::{flags, log},
    commands::{check, endpoints, inject, install, renew, scan, status},
    sidecar,
};

const EXAMPLES: &str = "\
Examples:
  kube-authprobe scan
      On a node, as root: show which running clients hold stale or broken credentials.
  kube-authprobe check --kubeconfig /etc/kubernetes/scheduler.conf
      Find out why a kubeconfig does not work, and what cures it.
  kube-authprobe install --dry-run
      On a control-plane node, as root: show what protecting it would change.
  kube-authprobe inject kube-scheduler.yaml
      Print that static pod with the sidecar added.
  kube-authprobe --kubeconfig /etc/kubernetes/scheduler.conf --listen 127.0.0.1:10279
      Run as the sidecar, in the scheduler's pod.";

/// Gets a Kubernetes control-plane client restarted when its authentication to the apiserver
/// breaks. Without a command, it runs as the sidecar.
#[derive(Parser)]
#[command(
    name = "kube-authprobe",
    bin_name = "kube-authprobe",
    version,
    after_help = EXAMPLES
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) sidecar: sidecar::Flags,
    #[command(flatten)]
    pub(crate) log: log::Flags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Protect this node's scheduler and controller-manager, and prove that it worked
    Install(install::Flags),
    /// Take the sidecar out of this node's static pods
    Uninstall(install::UninstallFlags),
    /// Print manifests with the sidecar added, or taken out
    Inject(inject::Flags),
    /// Show whether this node's clients and certificates are well, and the steps to take if not
    Scan(scan::Flags),
    /// Renew this node's certificates when they are due, and restart what holds old ones
    Renew(renew::Flags),
    /// Show the credentials of all nodes of a cluster, as each node last reported them
    Status(status::Flags),
    /// Run one round on the files as they are, and explain it step by step
    Check(check::Flags),
    /// List the dead pods that a Service still sends traffic to
    Endpoints(endpoints::Flags),
    /// Print a script that makes a shell complete these commands and flags
    Completions { shell: Shell },
}

impl Cli {
    /// The first argument is the program's name.
    pub(crate) fn read(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let words: Vec<_> = arguments.into_iter().skip(1).collect();
        flags::parse(&words, |name| std::env::var_os(name))
    }

    pub(crate) fn print_completions(shell: Shell) {
        // Written to a buffer first, as `generate` panics when the reader has gone.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), "kube-authprobe", &mut script);
        // For bash, clap_complete 4.6 spells the hyphen in our name in two ways, which then never match.
        let script =
            String::from_utf8_lossy(&script).replace("kube__subcmd__authprobe", "kube__authprobe");
        let _ = io::stdout().write_all(script.as_bytes());
    }
}
