//! `scan`: what every running client on this node holds. It changes nothing.

mod examine;
mod guard;
mod holdings;
mod judge;
mod metrics;
mod plan;
mod pods;
mod report;
mod running;
mod view;

use std::{io, sync::Arc, time::Duration};

use super::{Fatal, client::side_by_side, flags::at_least, output};
use crate::base::{blocking::Blocking, file};
use crate::node::static_pods::ManifestsFlag;
use judge::Client;
use pods::Expected;
use report::Report;
use running::Census;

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
    let list = move || Ok::<_, io::Error>((running::census()?, pods::list(&folder)));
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
    let clients = examine_all(census, expected, flags.timeout).await;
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

/// The clients that run, and those that should, in the order of their names.
async fn examine_all(census: Census, expected: Vec<Expected>, timeout: Duration) -> Vec<Client> {
    let candidates: Vec<_> = census.candidates.into_iter().map(Arc::new).collect();
    let jobs = candidates.iter().map(|running| {
        let is_its_pod = |it: &&Expected| matches!(it, Expected::InPod(_)) && it.is_run_by(running);
        let pod = expected.iter().find(is_its_pod).cloned();
        examine::running(running.clone(), pod, guard::mode(running, &census.sidecars), timeout)
    });
    let examined = side_by_side("processes", jobs.collect()).await;

    // A process that ended while it was examined has no row, so its static pod counts as absent.
    let has_row = |it: &Expected| {
        let mut rows = candidates.iter().zip(&examined);
        rows.any(|(running, row)| row.is_some() && it.may_be_run_by(running))
    };
    let absent = expected.into_iter().filter(|it| !has_row(it));
    let jobs = absent.map(|it| examine::absent(it, timeout)).collect();
    let absent = side_by_side("static pods", jobs).await;

    let mut clients: Vec<_> = examined.into_iter().chain(absent).flatten().collect();
    clients.sort_by(|one, other| (&one.name, one.pid).cmp(&(&other.name, other.pid)));
    clients
}
