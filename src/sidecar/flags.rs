//! The sidecar's flags. All code that needs to understand a sidecar's command line parses it here.

use std::{
    ffi::{OsStr, OsString},
    time::Duration,
};

use clap::{Args, Parser, ValueEnum, builder::PossibleValue, value_parser};

use super::{AskTarget, RestartBy, Settings, TargetProcess};
use crate::{
    apiserver::{ProbeFlags, events},
    base::{
        flags::{self, at_least, duration_within},
        log, text,
    },
    decide::verdict::{Condition, Policy},
    net::{ListenAddress, dns},
    process::health::Endpoint,
};

const TARGET: &str = "The client";
const RESTARTS: &str = "Restarts";
const REPORTS: &str = "Routes and Events";

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub(crate) probe: ProbeFlags,
    /// The file name of the client's program, or none to track no process [default: kube-scheduler]
    #[arg(long, env = "AUTHPROBE_TARGET_PROCESS", value_name = "NAME", help_heading = TARGET)]
    #[arg(value_parser = base_name)]
    pub(crate) target_process: Option<String>,
    /// The URL of the client's own health check; /healthz fails when it does
    #[arg(long, env = "AUTHPROBE_TARGET_HEALTH", value_name = "URL", help_heading = TARGET)]
    #[arg(hide_env_values = true)]
    pub(crate) target_health: Option<Endpoint>,
    /// Whether to make the client test its own credentials: auto, never, or the URL of its secure port
    #[arg(long, env = "AUTHPROBE_ASK_TARGET", value_name = "WHEN", help_heading = TARGET)]
    #[arg(default_value = "auto", value_parser = ask_target, hide_env_values = true)]
    pub(crate) ask_target: AskTarget,
    /// The time between two rounds of probes, from 100ms to 1d
    #[arg(long, env = "AUTHPROBE_INTERVAL", value_name = "DURATION", help_heading = RESTARTS)]
    #[arg(default_value = "5s", value_parser = interval)]
    pub(crate) interval: Duration,
    /// How many rounds in a row must show a condition before the client is restarted
    #[arg(long, env = "AUTHPROBE_FAILURE_THRESHOLD", value_name = "N", help_heading = RESTARTS)]
    #[arg(default_value = "3", value_parser = value_parser!(u32).range(1..))]
    pub(crate) failure_threshold: u32,
    /// The conditions that restart the client, in addition to curable and target
    #[arg(long, env = "AUTHPROBE_RESTART_ON", value_name = "LIST", help_heading = RESTARTS)]
    #[arg(default_value = "broken", value_delimiter = ',')]
    pub(crate) restart_on: Vec<Condition>,
    /// How the client gets restarted
    #[arg(long, env = "AUTHPROBE_RESTART_BY", value_name = "WAY", help_heading = RESTARTS)]
    #[arg(default_value = "probe")]
    pub(crate) restart_by: RestartBy,
    /// After a restart that did not help, how long to wait before broken, renewed or unavailable
    /// may cause another
    #[arg(long, env = "AUTHPROBE_COOLDOWN", value_name = "DURATION", help_heading = RESTARTS)]
    #[arg(default_value = "15m", value_parser = at_least::<0>)]
    pub(crate) cooldown: Duration,
    /// Report restarts in the log and the metrics without causing them; only --target-health can
    /// fail /healthz
    #[arg(long, env = "AUTHPROBE_DRY_RUN", help_heading = RESTARTS)]
    pub(crate) dry_run: bool,
    /// The address on which to serve /healthz, /livez, /readyz, /status and /metrics
    #[arg(long, env = "AUTHPROBE_LISTEN", value_name = "ADDR", help_heading = REPORTS)]
    #[arg(default_value = ":10279")]
    pub(crate) listen: ListenAddress,
    /// A second address, which serves only /metrics
    #[arg(long, env = "AUTHPROBE_METRICS_LISTEN", value_name = "ADDR", help_heading = REPORTS)]
    pub(crate) metrics_listen: Option<ListenAddress>,
    /// Post an Event on this pod for each restart, so that kubectl describe shows it
    #[arg(long, env = "AUTHPROBE_EVENTS_FOR", value_name = "NAMESPACE/POD/UID", help_heading = REPORTS)]
    pub(crate) events_for: Option<events::Pod>,
    /// A DNS query that must be answered for /readyz to pass; repeatable
    #[arg(long, env = "AUTHPROBE_DNS", value_name = "ADDR:PORT/NAME", help_heading = REPORTS)]
    #[arg(value_delimiter = ',')]
    pub(crate) dns: Vec<dns::Query>,
}

/// The whole command line of a sidecar, which has no subcommand.
#[derive(Parser)]
#[command(disable_help_flag = true)]
struct SidecarCommand {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    _log: log::Flags,
}

impl Flags {
    /// Parses another sidecar's arguments and environment variables as that sidecar would. `words`
    /// must not include the program's name. An error is a single line.
    pub(crate) fn read(
        words: &[String],
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let words: Vec<_> = words.iter().map(OsString::from).collect();
        let variable = |name: &OsStr| Some(variable(name.to_str()?)?.into());
        let flags = flags::parse(&words, variable).map(|command: SidecarCommand| command.flags);
        let flags = flags.map_err(|error| {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            cause.trim_start_matches("error: ").lines().map(str::trim).collect::<Vec<_>>().join(" ")
        })?;
        flags.validate().map(|()| flags)
    }

    /// Refuses flags that contradict each other.
    pub(crate) fn validate(&self) -> Result<(), String> {
        if self.restart_by == RestartBy::Signal && self.target_process.as_deref() == Some("none") {
            return Err(
                "--restart-by signal needs a process to signal, but --target-process is none"
                    .into(),
            );
        }
        Ok(())
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings {
            probe: self.probe.settings(),
            policy: Policy {
                restart_on: self.restart_on.clone(),
                threshold: self.failure_threshold,
                cooldown: self.cooldown,
            },
            interval: self.interval,
            dry_run: self.dry_run,
            restart_by: self.restart_by,
            process: match self.target_process.as_deref() {
                None => TargetProcess::Default,
                Some("none") => TargetProcess::None,
                Some(name) => TargetProcess::Named(name.into()),
            },
            ask: self.ask_target.clone(),
            events_for: self.events_for.clone(),
            health: self.target_health.clone(),
            dns: self.dns.clone(),
        }
    }
}

impl ValueEnum for Condition {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::Curable => {
                "The client's credentials fail or are about to expire, and the kubeconfig on disk has credentials that work (always on)"
            }
            Self::Broken => "The client's credentials fail, whether or not the kubeconfig on disk works",
            Self::Renewed => {
                "The kubeconfig has changed since the client loaded it, and the new one works"
            }
            Self::Unavailable => "The apiserver cannot be reached, or is not ready",
            Self::Target => "The client fails --target-health (always on)",
        }))
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    duration_within(text, 100, 1)
}

fn ask_target(text: &str) -> Result<AskTarget, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(AskTarget::Auto),
        "never" => Ok(AskTarget::Never),
        _ => text.parse().map(AskTarget::At),
    }
}

fn base_name(text: &str) -> Result<String, &'static str> {
    if text.eq_ignore_ascii_case("none") {
        return Ok("none".into());
    }
    let plain = !text.contains(['/', '"', '\'']) && text::one_line(text) == text;
    plain.then(|| text.into()).ok_or("expected a program's name without its folder")
}
