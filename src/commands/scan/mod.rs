//! `scan`: what every running client on this node holds. It changes nothing.

mod metrics;
mod report;

use std::{io, time::Duration};

use super::{Fatal, flags::at_least, output};
use crate::{
    base::{blocking::Blocking, file},
    node::{
        clients::{self, expected},
        plan,
        processes::{self, Census},
        static_pods::ManifestsFlag,
    },
};
use report::Report;

/// For listing the processes and the static pods.
const PATIENCE: Duration = Duration::from_secs(30);

const EXAMPLES: &str = "\
Examples, as root:
  Which programs still run on old credentials after a renewal?
    kube-authprobe scan
  Does anything expire within a month?
    kube-authprobe scan --expires-within 30d
  For node_exporter's textfile collector:
    kube-authprobe scan --output prometheus > scan.tmp; mv scan.tmp scan.prom

Exit codes: 1 if a client is stale, broken or expiring; else 3 if one is
unknown, none was found, or not all could be seen; else 0.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// The form of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Exit 1 if a client's credentials expire within this time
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
    let folder = flags.manifests.folder.clone();
    let list = move || Ok::<_, io::Error>((processes::census()?, expected::list(&folder)));
    let listed = Blocking::default().run(PATIENCE, list).await.map_err(io::Error::other);
    let (census, (expected, mut unseen)) =
        listed.and_then(|listed| listed).unwrap_or_else(|error| {
            let why = format!("The processes could not be listed: {}.", file::cause(&error));
            (Census::default(), (Vec::new(), vec![why]))
        });
    if !rustix::process::geteuid().is_root() {
        unseen.push("Without root, the files of other users' processes cannot be seen.".into());
    }
    let servers = census.static_servers();
    let clients = clients::examine_all(census, expected, flags.timeout).await;
    let limit = flags.expires_within;
    let report = Report { steps: plan::steps(&clients, &servers, limit), clients, unseen, limit };
    output::print(&match flags.output {
        Format::Text => report.text(output::wants_colour()),
        Format::Json => format!("{:#}\n", report.json()),
        Format::Prometheus => {
            report.unseen.iter().for_each(|what| tracing::warn!("{what}"));
            metrics::render(&report.clients)
        }
    });
    Ok(report.exit_code())
}
