//! `check`: tests a kubeconfig against its apiserver, and explains the first step that fails.

mod attempt;
mod contexts;
mod report;

use std::time::Duration;

use clap::Args;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Fatal, client, output};
use crate::{
    apiserver::{ProbeFlags, Prober, Settings},
    base::{finding::Finding, flags::at_least, log::Format},
    kubeconfig::ClientFiles,
};
use attempt::Attempt;
use contexts::AllContexts;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    probe: ProbeFlags,
    /// The format of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Reread the kubeconfig and test it again until it passes, for at most this long
    #[arg(long, env = "AUTHPROBE_WAIT", value_name = "DURATION", value_parser = at_least::<0>)]
    wait: Option<Duration>,
    /// Exit 1 if a certificate, or a token that is not renewed automatically, expires within this
    /// time
    #[arg(long, env = "AUTHPROBE_EXPIRES_WITHIN", value_name = "DURATION", value_parser = at_least::<0>)]
    expires_within: Option<Duration>,
    /// Test every context of the kubeconfig, concurrently
    #[arg(long, env = "AUTHPROBE_ALL_CONTEXTS", conflicts_with_all = ["context", "server", "wait"])]
    all_contexts: bool,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let files = client::files(&flags.probe.client)?;
    let source = files.loader.source();
    let settings = flags.probe.settings();
    let colour = output::wants_colour();
    let attempt = if flags.all_contexts {
        match files.load_contexts().await {
            Ok(contexts) => {
                let all = AllContexts::probe(contexts, &settings, flags.expires_within).await;
                output::print(&match flags.output {
                    Format::Text => all.text(colour),
                    Format::Json => format!("{:#}\n", all.json(source, &settings.rights)),
                });
                return Ok(all.exit_code());
            }
            // If no contexts can be loaded, report the file as plain `check` would.
            Err(problem) => Attempt::unloaded(problem, flags.expires_within),
        }
    } else {
        until_it_passes(flags, &files, settings.clone()).await
    };
    output::print(&match flags.output {
        Format::Text => attempt.text(source, &settings.rights, colour),
        Format::Json => format!("{:#}\n", attempt.json(source, &settings.rights)),
    });
    Ok(attempt.exit_code())
}

/// Tests the kubeconfig once, and repeats a failed test for as long as `--wait` allows.
async fn until_it_passes(flags: &Flags, files: &ClientFiles, mut settings: Settings) -> Attempt {
    let wait = flags.wait.unwrap_or_default();
    let end = Instant::now() + wait;
    if !wait.is_zero() {
        settings.timeout = settings.timeout.min(wait + RETRY);
    }
    let mut prober = Prober::new(settings, false);
    let mut try_once =
        async || Attempt::probe(files.load().await, &mut prober, flags.expires_within).await;
    let mut last_logged: Option<Finding> = None;
    let mut attempt = try_once().await;
    while attempt.exit_code() != 0 && Instant::now() < end {
        let finding = &attempt.outcome.finding;
        if last_logged.replace(finding.clone()).as_ref() != Some(finding) {
            let result = finding.result.name();
            let detail = &*finding.detail;
            let cure = &*finding.cure;
            let expiring = attempt.expiring().map(|expiry| expiry.to_string());
            tracing::info!(result, detail, cure, expiring, "waiting");
        }
        sleep_until(end.min(Instant::now() + RETRY)).await;
        // If the deadline interrupts an attempt, the previous attempt is reported.
        if let Ok(next) = timeout_at(end + RETRY, try_once()).await {
            attempt = next;
        }
    }
    attempt
}
