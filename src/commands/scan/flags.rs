//! `scan`'s flags.

use std::time::Duration;

use crate::{base::flags::at_least, node::host::static_pods::ManifestsFlag};

const EXAMPLES: &str = "\
Examples, as root:
  Which programs still run on old credentials after a renewal?
    kube-authprobe scan
  Does anything expire within a month?
    kube-authprobe scan --expires-within 30d
  For node_exporter's textfile collector:
    kube-authprobe scan --output prometheus > scan.tmp; mv scan.tmp scan.prom

It exits 1 if a client or a certificate is stale, broken or expiring, or if a
sidecar is down or lost. Otherwise it exits 3 if something could not be judged
or seen, and 0 if the node is well.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// The format of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    pub(super) output: Format,
    /// Exit 1 if a client's credentials or one of the node's certificates expire within this time
    #[arg(long, env = "AUTHPROBE_EXPIRES_WITHIN", value_name = "DURATION", value_parser = at_least::<0>)]
    pub(super) expires_within: Option<Duration>,
    /// Also write the result to this node's Node object, for `status` and for alerts
    #[arg(long, env = "AUTHPROBE_REPORT")]
    pub(super) report: bool,
    #[command(flatten)]
    pub(super) manifests: ManifestsFlag,
    /// The time for one probe, or for one question to a client
    #[arg(long, env = "AUTHPROBE_TIMEOUT", value_name = "DURATION", default_value = "5s", value_parser = at_least::<1>)]
    pub(super) timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Prometheus,
}
