//! The flags that several commands have.

pub(crate) mod spelling;

use std::{ffi::OsString, time::Duration};

use clap::Args;

use crate::{
    apiserver::{self, Right},
    kubeconfig::{NoKubeconfig, Source},
};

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

impl ClientFlags {
    /// As with kubectl, an empty value is no value.
    pub(crate) fn source(&self) -> Result<Source, NoKubeconfig> {
        let set = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        let path = self.kubeconfig.as_ref().filter(|path| !path.is_empty());
        Source::find(path.map(Into::into), set(&self.context), set(&self.server))
    }
}

impl ProbeFlags {
    pub(crate) fn settings(&self) -> apiserver::Settings {
        apiserver::Settings { rights: self.require.clone(), timeout: self.client.timeout }
    }
}

pub(super) fn at_least<const MILLISECONDS: u64>(text: &str) -> Result<Duration, String> {
    // The upper bound keeps every sum of times far from an overflow.
    duration_within(text, MILLISECONDS, 365)
}

pub(super) fn duration_within(
    text: &str,
    least_milliseconds: u64,
    most_days: u64,
) -> Result<Duration, String> {
    // To `humantime`, M is a month; whoever writes it here means minutes.
    if text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err("M would be months; write m for minutes, or d for days".into());
    }
    let duration = humantime::parse_duration(&text.to_ascii_lowercase())
        .or(Err("expected a number with a unit, such as 500ms, 5s, 15m, 2h or 30d"))?;
    let allowed =
        Duration::from_millis(least_milliseconds)..=Duration::from_secs(most_days * 86_400);
    allowed
        .contains(&duration)
        .then_some(duration)
        .ok_or(format!("must be from {least_milliseconds}ms to {most_days}d"))
}
