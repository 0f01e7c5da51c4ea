//! `renew`, which keeps a kubeadm control-plane node's credentials alive.

use std::{path::PathBuf, time::Duration};

use super::{Fatal, output};
use crate::{
    base::{flags::at_least, log::Format},
    node::{
        renew::{self, Report, Request},
        static_pods::ManifestsFlag,
    },
};

const EXAMPLES: &str = "\
Examples, as root on a kubeadm control-plane node:
  Renew what is due or has expired, and restart what holds old credentials
    kube-authprobe renew
  See what a renewal two months ahead would do
    kube-authprobe renew --expires-within 60d --dry-run

Exit codes: 0 if the node's credentials are well afterwards; else 1, with what is left.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// Renew what expires within this time [default: 30 days, or a third of its life if that is less]
    #[arg(long, env = "AUTHPROBE_EXPIRES_WITHIN", value_name = "DURATION", value_parser = at_least::<0>)]
    expires_within: Option<Duration>,
    /// kubeadm's settings, for the life of a new certificate [default: the cluster's]
    #[arg(long, env = "AUTHPROBE_KUBEADM_CONFIG", value_name = "FILE")]
    kubeadm_config: Option<PathBuf>,
    /// Make the checks and say what is due, but change nothing
    #[arg(long, env = "AUTHPROBE_DRY_RUN")]
    dry_run: bool,
    #[command(flatten)]
    manifests: ManifestsFlag,
    /// The form of the report; progress goes to stderr
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let request = Request {
        manifests: &flags.manifests.folder,
        expires_within: flags.expires_within,
        kubeadm_config: flags.kubeadm_config.as_deref(),
        dry_run: flags.dry_run,
    };
    let report = renew::run(&request).await;
    output::print(&match flags.output {
        Format::Json => format!("{:#}\n", serde_json::json!(report)),
        Format::Text => text(&report, flags.dry_run),
    });
    Ok(u8::from(!report.errors.is_empty()))
}

fn text(report: &Report, dry_run: bool) -> String {
    if !report.changed && report.errors.is_empty() {
        return "Nothing is due, and nothing holds old credentials.\n".into();
    }
    let verbs = if dry_run { ["Would renew", "Would restart"] } else { ["Renewed", "Restarted"] };
    let lists = verbs.into_iter().zip([&report.renewed, &report.restarted]);
    let lists = lists.filter(|(_, names)| !names.is_empty());
    lists.map(|(verb, names)| format!("{verb} {}.\n", names.join(", "))).collect()
}
