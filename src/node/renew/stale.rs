//! What a survey leaves to do once the files are right. There is no I/O here.

use super::rules::Deadline;
use crate::{
    base::finding::{Class, ProbeResult},
    decide::verdict::{Action, State},
    node::{
        certificates::{NodeCertificate, Role, gather::LOOPBACK},
        clients::{Client, Presence, Renewer},
        programs::{APISERVER, ETCD, Restart, Supervisor},
        survey::Survey,
    },
};

fn kubeadms(survey: &Survey) -> impl Iterator<Item = &Client> {
    survey.clients.iter().filter(|client| matches!(client.renewer, Renewer::Kubeadm(_)))
}

fn is_unanswered(client: &Client) -> bool {
    client.disk().result.class() == Class::Unavailable
}

fn is_due(certificate: &NodeCertificate, deadline: Deadline) -> bool {
    certificate.life.is_some_and(|life| deadline.is_due(life))
}

/// The running programs that hold old credentials: kubelet, then the servers, then their clients.
///
/// That no apiserver answers does not spare a client. It may be waiting for other etcd members,
/// and nobody would come back to restart it.
pub(super) fn holders(survey: &Survey, deadline: Deadline) -> Vec<Restart> {
    let holds_old = |client: &&Client| {
        client.verdict().action == Action::Restart
            || client.change.is_some() && is_unanswered(client)
    };
    let mut found: Vec<_> = kubeadms(survey).filter(holds_old).flat_map(|it| &it.restart).collect();
    for certificate in &survey.certificates {
        found.extend(&certificate.stale_in);
        if certificate.path.contains(LOOPBACK) && is_due(certificate, deadline.by_dates()) {
            found.extend(&certificate.held_by);
        }
    }
    found.retain(|it| it.pid.is_some());
    found.sort_by_key(|it| (it.by, it.name != APISERVER, &it.name));
    found.dedup();
    found.into_iter().cloned().collect()
}

/// Why `renew` leaves this one running, and what to do about it.
pub(super) fn reason_to_spare(restart: &Restart) -> Option<String> {
    let pid = restart.pid.unwrap_or_default();
    Some(match (&restart.obstacle, restart.changed_files.first()) {
        (Some(why), _) => format!("it might not start again, as {why}: put that right first"),
        (_, Some(file)) => format!(
            "it might not start again, as {file} has changed since it started: if that change is \
             right, restart it by hand (kill {pid})"
        ),
        _ if restart.name == ETCD => format!(
            "renew never stops etcd: once the other members are well, restart it by hand (kill {pid})"
        ),
        _ if restart.by == Supervisor::Unknown => "nothing is known to start it again".into(),
        _ => return None,
    })
}

/// What the node may still put right by itself, shortly after a change.
pub(super) fn pending(survey: &Survey) -> Option<String> {
    let on_port = survey.certificates.iter().find(|it| {
        it.role == Role::InMemory && it.stale_in.is_empty() && !it.path.contains(LOOPBACK)
    });
    let on_port = on_port.map(|it| format!("{} still serves the old certificate", it.path));
    on_port.or_else(|| {
        kubeadms(survey).find_map(|client| match client.presence {
            Presence::Absent => Some(format!("{} does not run", client.name)),
            _ => is_unanswered(client).then(|| client.disk().detail.to_string()),
        })
    })
}

/// What is wrong with the node's credentials, or will be soon. It leaves out those of `spared`.
pub(super) fn faults(survey: &Survey, deadline: Deadline, spared: &[String]) -> Vec<String> {
    let mut faults = Vec::new();
    for client in survey.clients.iter().filter(|it| !spared.contains(&it.name)) {
        let is_unproven = matches!(client.renewer, Renewer::Kubeadm(_))
            && client.disk().result != ProbeResult::Ok
            && !is_unanswered(client);
        if client.verdict().state < State::Unknown || is_unproven {
            let cure = client.cure().unwrap_or_default();
            faults.push(format!("{}: {}: {cure}", client.name, client.detail()));
        }
    }
    for certificate in &survey.certificates {
        let (path, detail) = (&certificate.path, certificate.detail(survey.now));
        match certificate.role {
            Role::Authority if is_due(certificate, deadline.by_dates()) => faults.push(format!(
                "{path}: {detail}, and renew never renews a CA: see kube-authprobe scan \
                 --expires-within 30d"
            )),
            Role::Leaf if is_due(certificate, deadline) => faults.push(format!(
                "{path}: {detail}, and this node cannot renew it: get a new one from its issuer"
            )),
            _ if certificate.state(survey.now) == State::Broken => {
                faults.push(format!("{path}: {detail}"))
            }
            _ => {}
        }
    }
    faults.extend(kubeadms(survey).find(|it| is_unanswered(it)).map(|client| {
        format!(
            "the apiserver does not serve ({}): if etcd has other members, run renew on their \
             nodes too",
            client.disk().detail
        )
    }));
    faults
}
