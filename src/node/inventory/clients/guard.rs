//! Finds the sidecar that watches a client, and asks it what it knows.

use std::net::{Ipv4Addr, SocketAddr};

use super::client::{Guard, Probed, Sidecar};
use crate::{
    apiserver::{CertificateSummary, Evidence, Expiring, Expiry, Outcome},
    base::{
        finding::{Class, Step},
        text,
    },
    manifest::Mode,
    node::host::{
        installed::Installed, processes::Running, programs::Program, restart::ask_sidecar,
        static_pods::SIDECAR,
    },
    sidecar::{Flags, Status},
};

/// A process of the sidecar, with its flags.
pub(crate) struct Candidate(Running, Flags);

/// What a client's manifest, the node's record and the processes say of its sidecar.
#[derive(Default)]
pub(crate) struct Found {
    running: Option<(Mode, SocketAddr)>,
    /// The state of the guard if the sidecar does not answer.
    without_answer: Option<Guard>,
}

impl Candidate {
    /// Returns `None` if the process runs a command such as `scan`, because its arguments do not
    /// parse as a sidecar's flags.
    pub(crate) fn of(running: Running) -> Option<Self> {
        let variables = &running.private.as_ref()?.variables;
        let flags = Flags::read(running.command_line.words().get(1..)?, |name| {
            variables.get(name).cloned()
        });
        Some(Self(running, flags.ok()?))
    }

    fn watches(&self, client: &Running) -> bool {
        let (Some(sidecar), Some(watched)) = (&self.0.private, &client.private) else {
            return false;
        };
        let target = self.1.target_process.as_deref().unwrap_or("kube-scheduler");
        let is_named = target == client.command_line.program();
        match (&sidecar.container, &watched.container) {
            (Some(one), Some(other)) => {
                one.pod_uid == other.pod_uid && (is_named || target == "none")
            }
            (None, None) => {
                is_named && (sidecar.user.uid == watched.user.uid || self.0.runs_as_root())
            }
            _ => false,
        }
    }

    fn is_in_pod_of(&self, program: &Program) -> bool {
        program.pod.as_ref().zip(self.0.container()).is_some_and(|(pod, own)| pod.runs(own))
    }
}

impl Found {
    pub(crate) fn of(
        program: &Program,
        sidecars: &[Candidate],
        record: Option<&Installed>,
    ) -> Self {
        let sidecar = sidecars.iter().find(|sidecar| match &program.running {
            Some(running) => sidecar.watches(running),
            None => sidecar.is_in_pod_of(program),
        });
        let running = sidecar.map(|Candidate(_, flags)| {
            let ip = flags.listen.ip().unwrap_or(Ipv4Addr::LOCALHOST.into());
            (Mode::of(flags.dry_run, flags.restart_by), SocketAddr::new(ip, flags.listen.port()))
        });
        let without_answer = program.pod.as_ref().and_then(|pod| {
            let lists = ["/spec/containers", "/spec/initContainers"];
            let mut containers =
                lists.iter().filter_map(|pointer| pod.value.pointer(pointer)?.as_array()).flatten();
            let has_sidecar = containers
                .any(|container| container.get("name").is_some_and(|name| name == SIDECAR));
            match has_sidecar {
                true => Some(Guard::Down),
                false => record?.options(pod).map(|_| Guard::Lost),
            }
        });
        Self { running, without_answer }
    }

    /// Asks the sidecar only if it is running, because otherwise any process could be listening on
    /// its port.
    pub(super) async fn ask(&self) -> Option<Status> {
        let reply = ask_sidecar(self.running?.1, "/status").await.ok()?;
        serde_json::from_slice(&reply.body).ok()
    }

    /// `observed` is the same as `status` if that status describes this very client, and `None`
    /// otherwise.
    pub(super) fn sidecar(&self, status: Option<&Status>, observed: Option<&Status>) -> Sidecar {
        Sidecar {
            guard: match self.without_answer {
                Some(Guard::Down) | None if status.is_some() => Some(Guard::Ok),
                guard => guard,
            },
            mode: self.running.map(|(mode, _)| mode),
            kept_works: observed.is_some_and(|status| {
                status.held.at_risk && status.held.probe.class == Some(Class::Broken)
            }),
        }
    }
}

/// Whether the sidecar saw this process start, and probes the kubeconfig that the process loaded.
pub(super) fn has_observed(status: &Status, client: &Running) -> bool {
    let Status { target, held, .. } = status;
    let is_that_process = target.pid.is_none_or(|pid| client.pids.contains(&pid));
    target.tracked && is_that_process && !held.assumed && !target.kubeconfig_differs
}

/// Returns the sidecar's last probe of the loaded credentials. `disk` is the evidence from the
/// scan's own probe of the kubeconfig on disk.
pub(super) fn held(status: &Status, disk: &Evidence, now: i64) -> Option<Probed> {
    let probe = &status.held.probe;
    let detail = text::sanitize(probe.detail.as_deref()?);
    let finding = probe.result?.at(Step::Identity, detail);
    let expiry_of = |what, certificate: &Option<CertificateSummary>| {
        let at = text::parse_timestamp(&certificate.as_ref()?.not_after)?;
        Some(Expiry { at, left: at - now, what })
    };
    let expiry = probe.certificates.as_ref().and_then(|certificates| {
        let expiries = [
            expiry_of(Expiring::Authority, &certificates.ca),
            expiry_of(Expiring::ClientCertificate, &certificates.client),
        ];
        expiries.into_iter().flatten().min()
    });
    let evidence = Evidence {
        server: probe.server.clone(),
        // An apiserver does not name a user whom it refuses.
        user: probe.user.clone().or(disk.user_name().map(Into::into)),
        file_faults: expiry
            .filter(Expiry::has_passed)
            .map(|_| finding.clone())
            .into_iter()
            .collect(),
        ..Evidence::default()
    };
    Some(Probed { outcome: Outcome { evidence, ..finding.into() }, expiry })
}
