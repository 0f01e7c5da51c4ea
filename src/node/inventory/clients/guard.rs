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
    /// The guard, unless the sidecar answers.
    if_silent: Option<Guard>,
}

impl Candidate {
    /// `None` for a process of one of the commands, as a sidecar's flags do not include those.
    pub(crate) fn of(running: Running) -> Option<Self> {
        let variables = &running.private.as_ref()?.variables;
        let flags =
            Flags::read(running.command_line.words().get(1..)?, |it| variables.get(it).cloned());
        Some(Self(running, flags.ok()?))
    }

    fn watches(&self, client: &Running) -> bool {
        let (Some(its), Some(clients)) = (&self.0.private, &client.private) else { return false };
        let target = self.1.target_process.as_deref().unwrap_or("kube-scheduler");
        let is_named = target == client.command_line.program();
        match (&its.container, &clients.container) {
            (Some(one), Some(other)) => {
                one.pod_uid == other.pod_uid && (is_named || target == "none")
            }
            (None, None) => is_named && (its.user.uid == clients.user.uid || self.0.runs_as_root()),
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
        let if_silent = program.pod.as_ref().and_then(|pod| {
            let lists = ["/spec/containers", "/spec/initContainers"];
            let mut containers =
                lists.iter().filter_map(|it| pod.value.pointer(it)?.as_array()).flatten();
            match containers.any(|it| it.get("name").is_some_and(|name| name == SIDECAR)) {
                true => Some(Guard::Down),
                false => record?.options(pod).map(|_| Guard::Lost),
            }
        });
        Self { running, if_silent }
    }

    /// Anybody could hold the port of a sidecar that does not run, so only one that runs is asked.
    pub(super) async fn ask(&self) -> Option<Status> {
        let reply = ask_sidecar(self.running?.1, "/status").await.ok()?;
        serde_json::from_slice(&reply.body).ok()
    }

    /// `observed` is the status again, if it speaks of this very client.
    pub(super) fn sidecar(&self, status: Option<&Status>, observed: Option<&Status>) -> Sidecar {
        Sidecar {
            guard: match self.if_silent {
                Some(Guard::Down) | None if status.is_some() => Some(Guard::Ok),
                guard => guard,
            },
            mode: self.running.map(|(mode, _)| mode),
            kept_works: observed
                .is_some_and(|it| it.held.at_risk && it.held.probe.class == Some(Class::Broken)),
        }
    }
}

/// Whether the sidecar saw this process start, on the kubeconfig that it probes.
pub(super) fn has_observed(status: &Status, client: &Running) -> bool {
    let Status { target, held, .. } = status;
    let is_that_process = target.pid.is_none_or(|pid| client.pids.contains(&pid));
    target.tracked && is_that_process && !held.assumed && !target.kubeconfig_differs
}

/// The sidecar's last probe of held. `disk` is the evidence of the scan's own probe of disk.
pub(super) fn held(status: &Status, disk: &Evidence, now: i64) -> Option<Probed> {
    let probe = &status.held.probe;
    let detail = text::sanitize(probe.detail.as_deref()?);
    let finding = probe.result?.at(Step::Identity, detail);
    let end = |what, certificate: &Option<CertificateSummary>| {
        let at = text::parse_timestamp(&certificate.as_ref()?.not_after)?;
        Some(Expiry { at, left: at - now, what })
    };
    let expiry = probe.certificates.as_ref().and_then(|it| {
        let ends = [end(Expiring::Authority, &it.ca), end(Expiring::ClientCertificate, &it.client)];
        ends.into_iter().flatten().min()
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
