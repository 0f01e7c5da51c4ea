//! The flags. Their doc comments are the text of `--help`.

use std::{ffi::OsString, time::Duration};

use clap::{
    Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand,
    builder::BoolishValueParser,
    error::{ContextKind, ContextValue},
};

use crate::{
    endpoints::ServiceName,
    kubeconfig::{Loader, NoKubeconfig, Source},
    log::{Format, Level},
    probe::{self, Right, dns},
    server::Address,
    sidecar::{self, Sidecar},
    target::health::Endpoint,
    text,
    verdict::{Condition, Policy},
};

/// Gets a Kubernetes control-plane client restarted when its authentication to the apiserver
/// breaks. Without a command, it runs as the sidecar.
#[derive(Parser)]
#[command(
    name = "kube-authprobe",
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) sidecar: SidecarFlags,
    /// The form of the log, which goes to stderr
    #[arg(
        long,
        global = true,
        env = "AUTHPROBE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        display_order = 100
    )]
    pub(crate) log_format: Format,
    /// The least severe level that is logged
    #[arg(
        long,
        global = true,
        env = "AUTHPROBE_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info",
        display_order = 101
    )]
    pub(crate) log_level: Level,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run one round on the files as they are, and explain it step by step
    Check(CheckFlags),
    /// List the dead pods that a Service still sends traffic to
    Endpoints(EndpointsFlags),
}

#[derive(Args)]
pub(crate) struct ClientFlags {
    /// The client's kubeconfig [default: $KUBECONFIG, else in-cluster, else ~/.kube/config]
    #[arg(long, env = "AUTHPROBE_KUBECONFIG", value_name = "PATH")]
    kubeconfig: Option<OsString>,
    /// The context to use in place of current-context
    #[arg(long, env = "AUTHPROBE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The apiserver's address in place of the kubeconfig's, as the scheduler's --master
    #[arg(long, env = "AUTHPROBE_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
    /// The time for one whole probe, or for one request of `endpoints`
    #[arg(long, env = "AUTHPROBE_TIMEOUT", value_name = "DURATION", default_value = "5s", value_parser = at_least::<1>)]
    pub(crate) timeout: Duration,
}

#[derive(Args)]
pub(crate) struct ProbeFlags {
    #[command(flatten)]
    pub(crate) client: ClientFlags,
    /// A right that the client needs: 'VERB RESOURCE[.GROUP][/SUBRESOURCE] [namespace=NS] [name=N]'; repeatable
    #[arg(long, env = "AUTHPROBE_REQUIRE", value_name = "RIGHT", value_delimiter = ',')]
    require: Vec<Right>,
}

#[derive(Args)]
pub(crate) struct SidecarFlags {
    #[command(flatten)]
    probe: ProbeFlags,
    /// Where to serve the routes
    #[arg(long, env = "AUTHPROBE_LISTEN", value_name = "ADDR", default_value = ":10279")]
    pub(crate) listen: Address,
    /// Also serve /metrics, alone, on this address
    #[arg(long, env = "AUTHPROBE_METRICS_LISTEN", value_name = "ADDR")]
    pub(crate) metrics_listen: Option<Address>,
    /// The time from one round to the next, from 100ms
    #[arg(long, env = "AUTHPROBE_INTERVAL", value_name = "DURATION", default_value = "5s", value_parser = at_least::<100>)]
    interval: Duration,
    /// How many rounds must show a condition before /healthz fails
    #[arg(long, env = "AUTHPROBE_FAILURE_THRESHOLD", value_name = "N", default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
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
    /// Log and export the verdict, but let only --target-health fail /healthz
    #[arg(long, env = "AUTHPROBE_DRY_RUN", value_parser = BoolishValueParser::new())]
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

#[derive(Args)]
pub(crate) struct CheckFlags {
    #[command(flatten)]
    pub(crate) probe: ProbeFlags,
    /// The form of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    pub(crate) output: Format,
    /// Read and try again until all is ok, for at most this long
    #[arg(long, env = "AUTHPROBE_WAIT", value_name = "DURATION", value_parser = at_least::<0>)]
    pub(crate) wait: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct EndpointsFlags {
    /// The Service, such as kube-system/kube-dns
    #[arg(value_name = "NAMESPACE/SERVICE")]
    pub(crate) service: ServiceName,
    #[command(flatten)]
    pub(crate) client: ClientFlags,
    /// The form of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    pub(crate) output: Format,
    /// Delete the pods that are listed as ready, but whose phase is Failed or Succeeded
    #[arg(long, env = "AUTHPROBE_DELETE_DEAD", value_parser = BoolishValueParser::new())]
    pub(crate) delete_dead: bool,
}

fn at_least<const MILLISECONDS: u64>(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    // The upper bound keeps every sum of times far from an overflow.
    let allowed = Duration::from_millis(MILLISECONDS)..=Duration::from_secs(365 * 86_400);
    allowed
        .contains(&duration)
        .then_some(duration)
        .ok_or(format!("must be from {MILLISECONDS}ms to 365d"))
}

fn base_name(text: &str) -> Result<String, &'static str> {
    let plain = !text.is_empty() && !text.contains('/') && text::one_line(text) == text;
    plain.then(|| text.into()).ok_or("expected a program's name without its folder")
}

impl Cli {
    pub(crate) fn read(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        // A template often leaves a variable empty, and exiting over that would restart the target.
        let unset_if_empty = |flag: Arg| match flag.get_env().and_then(std::env::var_os) {
            Some(value) if value.is_empty() => flag.env(None),
            _ => flag,
        };
        let command = Self::command()
            .mut_args(unset_if_empty)
            .mut_subcommands(|command| command.mut_args(unset_if_empty));
        let matches = command.try_get_matches_from(arguments).map_err(|mut error| {
            for quoted in
                [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand]
            {
                if error.get(quoted).is_some_and(|value| value.to_string().contains('@')) {
                    error.insert(
                        quoted,
                        ContextValue::String("(not shown: it may hold a password)".into()),
                    );
                }
            }
            error
        })?;
        Self::from_arg_matches(&matches)
    }
}

impl ClientFlags {
    /// As with kubectl, an empty value is no value.
    pub(crate) fn source(&self) -> Result<Source, NoKubeconfig> {
        let set = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        let path = self.kubeconfig.as_ref().filter(|path| !path.is_empty());
        Source::find(path.map(Into::into), set(&self.context), set(&self.server))
    }
}

impl ProbeFlags {
    pub(crate) fn settings(&self) -> probe::Settings {
        probe::Settings { rights: self.require.clone(), timeout: self.client.timeout }
    }
}

impl SidecarFlags {
    pub(crate) fn settings(&self) -> sidecar::Settings {
        let process = self.target_process.as_deref().unwrap_or("kube-scheduler");
        sidecar::Settings {
            probe: self.probe.settings(),
            policy: Policy {
                restart_on: self.restart_on.clone(),
                threshold: self.failure_threshold,
            },
            interval: self.interval,
            dry_run: self.dry_run,
            process: (process != "none").then(|| process.into()),
            process_was_named: self.target_process.is_some(),
            health: self.target_health.clone(),
            dns: self.dns.clone(),
        }
    }

    pub(crate) fn sidecar(&self) -> Result<Sidecar, NoKubeconfig> {
        Ok(Sidecar::new(self.settings(), Loader::new(self.probe.client.source()?)))
    }
}

#[cfg(test)]
pub(crate) fn sidecar_for_test(flags: &[&str]) -> Sidecar {
    Cli::parse_from(["kube-authprobe"].iter().chain(flags)).sidecar.sidecar().unwrap()
}
