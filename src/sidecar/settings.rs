//! The sidecar's settings, as its flags determine them.

use std::{net::IpAddr, time::Duration};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::{
    apiserver::{self, events},
    decide::verdict::Policy,
    net::dns,
    process::{answer::SecurePort, command_line::Component, health::Endpoint},
};

pub(crate) struct Settings {
    pub(crate) probe: apiserver::Settings,
    pub(crate) policy: Policy,
    pub(crate) interval: Duration,
    pub(crate) dry_run: bool,
    pub(crate) restart_by: RestartBy,
    pub(crate) process: TargetProcess,
    pub(crate) ask: AskTarget,
    pub(crate) health: Option<Endpoint>,
    pub(crate) events_for: Option<events::Pod>,
    pub(crate) dns: Vec<dns::Query>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, ValueEnum, Deserialize, Serialize, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum RestartBy {
    /// Fail /healthz, so that the client's liveness probe fails and kubelet restarts it
    #[default]
    Probe,
    /// Stop the client with SIGTERM, and leave its probes as they are
    Signal,
}

/// Which process is the target.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TargetProcess {
    /// The scheduler, if one is visible.
    Default,
    /// The operator named the process, so `/readyz` fails while it is absent.
    Named(String),
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AskTarget {
    /// Ask the target if its command line shows that it can be asked, or if only its socket is
    /// visible.
    Auto,
    Never,
    At(SecurePort),
}

impl Settings {
    /// The address and the port of the socket to watch if the target's process is not visible.
    pub(super) fn target_socket(&self) -> Option<(Option<IpAddr>, u16)> {
        self.process.name()?;
        match &self.health {
            Some(health) => Some((health.server.address(), health.server.port)),
            None => Some((None, self.component()?.default_secure_port())),
        }
    }

    pub(super) fn component(&self) -> Option<Component> {
        Component::ALL.into_iter().find(|component| Some(component.name()) == self.process.name())
    }
}

impl RestartBy {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }
}

impl TargetProcess {
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Default => Some("kube-scheduler"),
            Self::Named(name) => Some(name),
            Self::None => None,
        }
    }
}

#[cfg(test)]
impl Settings {
    /// The defaults, with no target process and one required RBAC permission.
    pub(super) fn for_test() -> Self {
        let rights = vec!["create pods".parse().unwrap()];
        let restart_on = vec![crate::decide::verdict::Condition::Broken];
        Self {
            probe: apiserver::Settings { rights, timeout: Duration::from_secs(5) },
            policy: Policy { restart_on, threshold: 3, cooldown: Duration::ZERO },
            interval: Duration::from_secs(5),
            dry_run: false,
            restart_by: RestartBy::Probe,
            process: TargetProcess::None,
            ask: AskTarget::Auto,
            health: None,
            events_for: None,
            dns: Vec::new(),
        }
    }
}
