//! `scan`: whether this node is well, and the steps to take if it is not. It changes nothing.

mod metrics;
mod report;
mod steps;

use std::time::Duration;

use super::{Fatal, output};
use crate::{
    base::flags::at_least,
    node::{
        static_pods::ManifestsFlag,
        survey::{Health, Survey},
    },
};

const EXAMPLES: &str = "\
Examples, as root:
  Which programs still run on old credentials after a renewal?
    kube-authprobe scan
  Does anything expire within a month?
    kube-authprobe scan --expires-within 30d
  For node_exporter's textfile collector:
    kube-authprobe scan --output prometheus > scan.tmp; mv scan.tmp scan.prom

Exit codes: 1 if a client or a certificate is stale, broken or expiring, or a
sidecar is down or lost; else 3 if one is unknown, none was found, or not all
could be seen; else 0.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// The form of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Exit 1 if a client's credentials or one of the node's certificates expire within this time
    #[arg(long, env = "AUTHPROBE_EXPIRES_WITHIN", value_name = "DURATION", value_parser = at_least::<0>)]
    expires_within: Option<Duration>,
    #[command(flatten)]
    manifests: ManifestsFlag,
    /// The time for one probe, or for one question to a client
    #[arg(long, env = "AUTHPROBE_TIMEOUT", value_name = "DURATION", default_value = "5s", value_parser = at_least::<1>)]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Prometheus,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let survey = Survey::take(&flags.manifests.folder, flags.expires_within, flags.timeout).await;
    output::print(&match flags.output {
        Format::Text => report::text(&survey, output::wants_colour()),
        Format::Json => format!("{:#}\n", report::json(&survey)),
        Format::Prometheus => {
            let problems = survey.problems.iter().map(|problem| &problem.detail);
            problems.chain(&survey.unseen).for_each(|what| tracing::warn!("{what}"));
            metrics::render(&survey)
        }
    });
    Ok(match survey.health() {
        Health::Well => 0,
        Health::Unwell => 1,
        Health::Uncertain => 3,
    })
}
