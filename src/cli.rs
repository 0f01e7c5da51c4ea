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
      On any node, as root: show which certificates and clients need attention.
  kube-authprobe renew
      On any node, as root: renew the certificates that are due, or have expired.
  kube-authprobe status
      Show the state of the credentials on every node of the cluster.
  kube-authprobe check --kubeconfig /etc/kubernetes/scheduler.conf
      Find out why a kubeconfig does not work, and what cures it.
  kube-authprobe install --dry-run
      On a control-plane node, as root: show what adding the sidecars would change.
  kube-authprobe inject kube-scheduler.yaml
      Print that static pod with the sidecar added.
  kube-authprobe --kubeconfig /etc/kubernetes/scheduler.conf --listen 127.0.0.1:10279
      Run as the sidecar, in the scheduler's pod.";

/// Keeps the credentials of a Kubernetes control plane working. Without a command, it runs as a
/// sidecar that gets a client restarted when its authentication to the apiserver breaks.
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
    /// Add the sidecar to this node's scheduler and controller-manager, and verify that it works
    Install(install::Flags),
    /// Remove the sidecar from this node's static pods
    Uninstall(install::UninstallFlags),
    /// Print manifests with the sidecar added or removed
    Inject(inject::Flags),
    /// Check this node's certificates and clients, and show how to fix each problem (on any node)
    Scan(scan::Flags),
    /// Renew the certificates that are due, and restart the programs that need it (on any node)
    Renew(renew::Flags),
    /// Show the state of the whole cluster's credentials, as each node last reported it
    Status(status::Flags),
    /// Test a kubeconfig against its apiserver, and explain the first step that fails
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
        // Write to a buffer first, because `generate` panics if stdout is a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), "kube-authprobe", &mut script);
        // In its bash script, clap_complete 4.6 spells the hyphen in our name in two different
        // ways, so the names never match.
        let script =
            String::from_utf8_lossy(&script).replace("kube__subcmd__authprobe", "kube__authprobe");
        let _ = io::stdout().write_all(script.as_bytes());
    }
}
