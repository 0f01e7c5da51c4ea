//! `check`: one round on the files as they are, explained step by step.

mod report;

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use crate::{
    cli::CheckFlags,
    finding::{Finding, Kind},
    kubeconfig::NoKubeconfig,
    log::Format,
    oneshot::{self, Files},
    probe::Prober,
};
use report::Report;

const RETRY: Duration = Duration::from_secs(1);

pub(crate) async fn run(flags: &CheckFlags) -> Result<u8, NoKubeconfig> {
    let end = Instant::now() + flags.wait.unwrap_or_default();
    let files = Files::new(&flags.probe.client)?;
    let settings = flags.probe.settings();
    let mut prober = Prober::new(settings.clone(), false);
    let mut awaited: Option<Finding> = None;
    let (credentials, outcome) = loop {
        let credentials = files.load().await;
        let outcome = match &credentials {
            Ok(credentials) => prober.probe(credentials).await,
            Err(problem) => problem.clone().into(),
        };
        let (finding, left) = (&outcome.finding, end.saturating_duration_since(Instant::now()));
        if finding.kind == Kind::Ok || left.is_zero() {
            break (credentials, outcome);
        }
        if awaited.replace(finding.clone()).as_ref() != Some(finding) {
            let (result, detail, cure) = (finding.kind.name(), &*finding.detail, &*finding.cure);
            tracing::info!(result, detail, cure, "waiting");
        }
        tokio::time::sleep(RETRY.min(left)).await;
    };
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
