//! `/status`, as the sidecar writes it and as `install` and `scan` read it. An unknown value is
//! null, and times are RFC 3339.

use serde::{Deserialize, Serialize};

use super::settings::RestartBy;
use crate::{
    apiserver::CertificateSummaries,
    base::finding::{Class, ProbeResult},
};

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Status {
    /// The one thing that an operator should know first.
    pub(crate) summary: String,
    /// Whether a restart is called for, even if `--dry-run` prevents it.
    pub(crate) restart: bool,
    pub(crate) reason: Option<String>,
    pub(crate) cure: Option<String>,
    pub(crate) cooldown_until: Option<String>,
    pub(crate) dry_run: bool,
    pub(crate) restart_by: RestartBy,
    pub(crate) events_for: Option<String>,
    pub(crate) version: String,
    pub(crate) source: String,
    pub(crate) rounds: u64,
    pub(crate) held: HeldStatus,
    pub(crate) disk: DiskStatus,
    pub(crate) target: TargetStatus,
    pub(crate) dns: Vec<DnsStatus>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct HeldStatus {
    #[serde(flatten)]
    pub(crate) probe: ProbeStatus,
    pub(crate) at_risk: bool,
    #[serde(rename = "unseen")]
    pub(crate) assumed: bool,
    pub(crate) late: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct DiskStatus {
    #[serde(flatten)]
    pub(crate) probe: ProbeStatus,
    pub(crate) differs: bool,
    pub(crate) detached: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct ProbeStatus {
    pub(crate) result: Option<ProbeResult>,
    pub(crate) class: Option<Class>,
    pub(crate) detail: Option<String>,
    pub(crate) cure: Option<String>,
    pub(crate) server: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) certificates: Option<CertificateSummaries>,
    pub(crate) token_expiry: Option<String>,
    pub(crate) last_success: Option<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct TargetStatus {
    pub(crate) tracked: bool,
    pub(crate) pid: Option<u32>,
    /// The address of the target's socket, if the sidecar watches that in place of its process.
    pub(crate) socket: Option<String>,
    pub(crate) restarts: u64,
    pub(crate) answer: Option<ProbeResult>,
    pub(crate) kubeconfig_differs: bool,
    pub(crate) health: Option<HealthStatus>,
    pub(crate) certificate: Option<PortCertificate>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct HealthStatus {
    pub(crate) ok: Option<bool>,
    pub(crate) detail: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct PortCertificate {
    pub(crate) subject: String,
    pub(crate) not_before: String,
    pub(crate) not_after: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct DnsStatus {
    pub(crate) query: String,
    pub(crate) ok: bool,
    pub(crate) detail: Option<String>,
}
