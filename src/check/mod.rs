//! `check`: one round on the files as they are, explained step by step.

mod report;

use std::{io::IsTerminal, time::Duration};

use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    cli::CheckFlags,
    finding::{Finding, Kind},
    kubeconfig::{Credentials, NoKubeconfig},
    log::Format,
    oneshot::{self, Files},
    probe::{Outcome, Prober},
};
use report::Report;

const RETRY: Duration = Duration::from_secs(1);

pub(crate) async fn run(flags: &CheckFlags) -> Result<u8, NoKubeconfig> {
    let wait = flags.wait.unwrap_or_default();
    let end = Instant::now() + wait;
    let files = Files::new(&flags.probe.client)?;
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
    let colour = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    oneshot::print(&match flags.output {
        Format::Text => report.text(colour),
        Format::Json => format!("{:#}\n", report.json()),
    });
    Ok(oneshot::exit_code(outcome.finding.kind))
}

async fn attempt(files: &Files, prober: &mut Prober) -> (Result<Credentials, Finding>, Outcome) {
    let credentials = files.load().await;
    let outcome = match &credentials {
        Ok(credentials) => prober.probe(credentials).await,
        Err(problem) => problem.clone().into(),
    };
    (credentials, outcome)
}
