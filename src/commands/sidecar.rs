//! The default command: the sidecar's flags, and its start.

use std::{ffi::OsString, time::Duration};

use clap::{Arg, Args, Command, FromArgMatches, ValueEnum, builder::PossibleValue, value_parser};
use humantime::format_duration;
use tracing::info;

use super::{
    Fatal,
    flags::{ProbeFlags, at_least, duration_within, spelling},
};
use crate::{
    apiserver::events,
    base::{
        log::{Format, Level},
        text,
    },
    decide::verdict::{Condition, Policy},
    kubeconfig::Loader,
    net::dns,
    process::health::Endpoint,
    sidecar::{
        self, AskTarget, RestartBy, Sidecar, TargetProcess,
        server::{self, Address, Routes},
    },
};

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub(super) probe: ProbeFlags,
    /// Where to serve the routes
    #[arg(long, env = "AUTHPROBE_LISTEN", value_name = "ADDR", default_value = ":10279")]
    pub(crate) listen: Address,
    /// Also serve /metrics, alone, on this address
    #[arg(long, env = "AUTHPROBE_METRICS_LISTEN", value_name = "ADDR")]
    pub(crate) metrics_listen: Option<Address>,
    /// The time from one round to the next, from 100ms to 1d
    #[arg(long, env = "AUTHPROBE_INTERVAL", value_name = "DURATION", default_value = "5s", value_parser = interval)]
    interval: Duration,
    /// How many rounds must show a condition before /healthz fails
    #[arg(long, env = "AUTHPROBE_FAILURE_THRESHOLD", value_name = "N", default_value = "3", value_parser = value_parser!(u32).range(1..))]
    failure_threshold: u32,
    /// The conditions that fail /healthz; curable and target always do
    #[arg(
        long,
        env = "AUTHPROBE_RESTART_ON",
        value_name = "LIST",
        default_value = "broken",
        value_delimiter = ','
    )]
    restart_on: Vec<Condition>,
    /// After a restart that the sidecar asked for, how long broken, renewed and unavailable wait
    #[arg(long, env = "AUTHPROBE_COOLDOWN", value_name = "DURATION", default_value = "0s", value_parser = at_least::<0>)]
    cooldown: Duration,
    /// How the client gets restarted
    #[arg(long, env = "AUTHPROBE_RESTART_BY", value_name = "WAY", default_value = "probe")]
    restart_by: RestartBy,
    /// Whether to make the client test its own credentials: auto, never, or the URL of its secure port
    #[arg(long, env = "AUTHPROBE_ASK_TARGET", value_name = "WHEN", default_value = "auto", value_parser = ask_target, hide_env_values = true)]
    ask_target: AskTarget,
    /// Post an Event on this pod for each restart, which kubectl describe shows
    #[arg(long, env = "AUTHPROBE_EVENTS_FOR", value_name = "NAMESPACE/POD/UID")]
    events_for: Option<events::Pod>,
    /// Log and export the verdict, but let only --target-health fail /healthz
    #[arg(long, env = "AUTHPROBE_DRY_RUN")]
    dry_run: bool,
    /// The base name of the client's program, or none [default: kube-scheduler]
    #[arg(long, env = "AUTHPROBE_TARGET_PROCESS", value_name = "NAME", value_parser = base_name)]
    target_process: Option<String>,
    /// The client's own health route, which is passed through to /healthz
    #[arg(long, env = "AUTHPROBE_TARGET_HEALTH", value_name = "URL", hide_env_values = true)]
    target_health: Option<Endpoint>,
    /// A DNS query that must be answered for /readyz to pass; repeatable
    #[arg(long, env = "AUTHPROBE_DNS", value_name = "ADDR:PORT/NAME", value_delimiter = ',')]
    dns: Vec<dns::Query>,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    flags.validate().map_err(Fatal::Usage)?;
    let loader = Loader::new(flags.probe.client.source()?);
    let source = loader.source().to_string();
    let sidecar = Sidecar::new(flags.settings(), loader);
    let serve = |address, routes| {
        let bound = server::start(address, routes, sidecar.snapshots());
        bound.map(|bound| bound.to_string()).map_err(|error| Fatal::Listen(address, error))
    };
    // The ports open before any file is read, because kubelet counts a refusal as a failure.
    let listen = serve(flags.listen, Routes::All)?;
    let metrics_listen =
        flags.metrics_listen.map(|address| serve(address, Routes::Metrics)).transpose()?;
    let restart_on = Condition::ALL.into_iter().filter(|condition| {
        matches!(condition, Condition::Curable | Condition::Target)
            || flags.restart_on.contains(condition)
    });
    info!(
        version = env!("CARGO_PKG_VERSION"),
        listen,
        metrics_listen,
        source,
        target_process = flags.settings().process.name().unwrap_or("none"),
        restart_on = restart_on.map(Condition::name).collect::<Vec<_>>().join(","),
        restart_by = flags.restart_by.name(),
        dry_run = flags.dry_run,
        failure_threshold = flags.failure_threshold,
        interval = %format_duration(flags.interval),
        cooldown = %format_duration(flags.cooldown),
        "started"
    );
    let sidecar::Remount = sidecar.run().await;
    info!(
        "the target has restarted with a file that this container cannot see: exiting, to get it mounted"
    );
    Ok(0)
}

impl Flags {
    /// Reads a sidecar's arguments as that sidecar would, for a command that writes them into a
    /// manifest. This process's variables are not the sidecar's, so they do not count.
    pub(super) fn parse(words: &[String]) -> Result<Self, String> {
        let command = Self::augment_args(Command::new("kube-authprobe"))
            .disable_help_flag(true)
            .arg(Arg::new("log-format").long("log-format").value_parser(value_parser!(Format)))
            .arg(Arg::new("log-level").long("log-level").value_parser(value_parser!(Level)));
        let words: Vec<_> = words.iter().map(OsString::from).collect();
        let parsed = spelling::parse(command, &words, |_| None);
        let flags = parsed.and_then(|parsed| Self::from_arg_matches(&parsed.matches));
        let flags = flags.map_err(|error| {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            cause.trim_start_matches("error: ").lines().map(str::trim).collect::<Vec<_>>().join(" ")
        })?;
        flags.validate().map(|()| flags)
    }

    /// Refuses flags that contradict each other.
    pub(super) fn validate(&self) -> Result<(), String> {
        if self.restart_by == RestartBy::Signal && self.target_process.as_deref() == Some("none") {
            return Err(
                "--restart-by signal needs a process to signal, but --target-process is none"
                    .into(),
            );
        }
        Ok(())
    }

    fn settings(&self) -> sidecar::Settings {
        sidecar::Settings {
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
                "The client's credentials fail, and the file has others that work (always on)"
            }
            Self::Broken => "The client's credentials fail, whatever the file has",
            Self::Renewed => {
                "The file has changed since the client loaded it, and the new one works"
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
    const FORM: &str = "expected auto, never, or an http:// or https:// URL without a login";
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(AskTarget::Auto),
        "never" => Ok(AskTarget::Never),
        _ => text.parse().map(AskTarget::At).or(Err(FORM)),
    }
}

fn base_name(text: &str) -> Result<String, &'static str> {
    if text.eq_ignore_ascii_case("none") {
        return Ok("none".into());
    }
    let plain = !text.contains(['/', '"', '\'']) && text::one_line(text) == text;
    plain.then(|| text.into()).ok_or("expected a program's name without its folder")
}
