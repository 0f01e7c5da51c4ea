//! `check`: one round on the files as they are, explained step by step.

mod report;

use std::time::Duration;

use clap::Args;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Fatal,
    client::{self, ClientFiles},
    flags::{ProbeFlags, at_least},
    output,
};
use crate::{
    apiserver::{Outcome, Prober},
    base::{
        finding::{Finding, Kind},
        log::Format,
    },
    kubeconfig::Credentials,
};
use report::Report;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    probe: ProbeFlags,
    /// The form of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Read and try again until all is ok, for at most this long
    #[arg(long, env = "AUTHPROBE_WAIT", value_name = "DURATION", value_parser = at_least::<0>)]
    wait: Option<Duration>,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let wait = flags.wait.unwrap_or_default();
    let end = Instant::now() + wait;
    let files = ClientFiles::new(&flags.probe.client)?;
    let mut settings = flags.probe.settings();
    if !wait.is_zero() {
        settings.timeout = settings.timeout.min(wait + RETRY);
    }
    let mut prober = Prober::new(settings.clone(), false);
    let mut awaited: Option<Finding> = None;
    let (mut credentials, mut outcome) = attempt(&files, &mut prober).await;
    while outcome.finding.kind != Kind::Ok && Instant::now() < end {
        let finding = &outcome.finding;
        if awaited.replace(finding.clone()).as_ref() != Some(finding) {
            let (result, detail, cure) = (finding.kind.name(), &*finding.detail, &*finding.cure);
            tracing::info!(result, detail, cure, "waiting");
        }
        sleep_until(end.min(Instant::now() + RETRY)).await;
        // If the end cuts a try short, the one before it is reported.
        if let Ok(next) = timeout_at(end + RETRY, attempt(&files, &mut prober)).await {
            (credentials, outcome) = next;
        }
    }
    let report = Report {
        source: files.loader.source(),
        credentials: credentials.as_ref().ok(),
        rights: &settings.rights,
        outcome: &outcome,
    };
    output::print(&match flags.output {
        Format::Text => report.text(output::wants_colour()),
        Format::Json => format!("{:#}\n", report.json()),
    });
    Ok(client::exit_code(outcome.finding.kind))
}

async fn attempt(
    files: &ClientFiles,
    prober: &mut Prober,
) -> (Result<Credentials, Finding>, Outcome) {
    let credentials = files.load().await;
    let outcome = match &credentials {
        Ok(credentials) => prober.probe(credentials).await,
        Err(problem) => problem.clone().into(),
    };
    (credentials, outcome)
}
