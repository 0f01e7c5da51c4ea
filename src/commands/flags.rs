//! The flags that several commands have.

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
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    // The upper bound keeps every sum of times far from an overflow.
    let allowed = Duration::from_millis(MILLISECONDS)..=Duration::from_secs(365 * 86_400);
    allowed
        .contains(&duration)
        .then_some(duration)
        .ok_or(format!("must be from {MILLISECONDS}ms to 365d"))
}
