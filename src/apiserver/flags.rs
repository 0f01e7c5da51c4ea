//! The flags that select the credentials to test. The sidecar, `check` and `endpoints` share them.

use std::{path::PathBuf, time::Duration};

use clap::{
    Args,
    builder::{PathBufValueParser, StringValueParser, TypedValueParser},
};

use super::{Right, Settings};
use crate::{
    base::flags::{at_least, unquoted},
    kubeconfig::{NoKubeconfig, Source},
};

const HEADING: &str = "Credentials";

#[derive(Args)]
pub(crate) struct ClientFlags {
    /// The client's kubeconfig [default: $KUBECONFIG, else in-cluster, else ~/.kube/config]
    #[arg(long, env = "AUTHPROBE_KUBECONFIG", value_name = "PATH", help_heading = HEADING)]
    #[arg(value_parser = PathBufValueParser::new().try_map(unquoted))]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The context to use instead of current-context
    #[arg(long, env = "AUTHPROBE_CONTEXT", value_name = "NAME", help_heading = HEADING)]
    #[arg(value_parser = StringValueParser::new().try_map(unquoted))]
    context: Option<String>,
    /// Override the apiserver's address in the kubeconfig, like the scheduler's --master
    #[arg(long, env = "AUTHPROBE_SERVER", value_name = "URL", help_heading = HEADING)]
    #[arg(value_parser = StringValueParser::new().try_map(unquoted), hide_env_values = true)]
    server: Option<String>,
    /// The time-out for one whole probe, or for one request of `endpoints` or `status`
    #[arg(long, env = "AUTHPROBE_TIMEOUT", value_name = "DURATION", help_heading = HEADING)]
    #[arg(default_value = "5s", value_parser = at_least::<1>)]
    pub(crate) timeout: Duration,
}

#[derive(Args)]
pub(crate) struct ProbeFlags {
    #[command(flatten)]
    pub(crate) client: ClientFlags,
    /// An RBAC permission that the client needs: 'VERB RESOURCE[.GROUP][/SUBRESOURCE] [namespace=NS] [name=N]'; repeatable
    #[arg(long, env = "AUTHPROBE_REQUIRE", value_name = "RIGHT", help_heading = HEADING)]
    #[arg(value_delimiter = ',')]
    require: Vec<Right>,
}

impl ClientFlags {
    pub(crate) fn source(&self) -> Result<Source, NoKubeconfig> {
        Source::find(self.kubeconfig.clone(), self.context.clone(), self.server.clone())
    }
}

impl ProbeFlags {
    pub(crate) fn settings(&self) -> Settings {
        Settings { rights: self.require.clone(), timeout: self.client.timeout }
    }
}
