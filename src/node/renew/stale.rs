//! What a survey leaves to do once the files are right. There is no I/O here.

use super::rules::Deadline;
use crate::{
    base::finding::{Class, ProbeResult},
    decide::verdict::{Action, State},
    node::{
        certificates::{NodeCertificate, Role},
        clients::{Client, Presence, Renewer},
        programs::{APISERVER, ETCD, Restart, Supervisor},
        survey::Survey,
    },
};

fn kubeadm_clients(survey: &Survey) -> impl Iterator<Item = &Client> {
    survey.clients.iter().filter(|client| matches!(client.renewer, Renewer::Kubeadm(_)))
}

fn is_unanswered(client: &Client) -> bool {
    client.disk().result.class() == Class::Unavailable
}

/// Whether no apiserver works, as against a kubeconfig that has a wrong address.
fn is_down(survey: &Survey) -> bool {
    let says_ok = |it: &Client| it.answer.as_ref().is_some_and(|it| it.result == ProbeResult::Ok);
    kubeadm_clients(survey).all(|client| is_unanswered(client) && !says_ok(client))
}

fn is_due(certificate: &NodeCertificate, deadline: Deadline) -> bool {
    certificate.life.is_some_and(|life| deadline.is_due(life))
}

/// The running programs that hold old credentials: kubelet, then the servers, then their clients.
///
/// After an expiry, a client is among them even if no apiserver answers. That may be waiting for
/// other etcd members, and nobody would come back to restart the client.
pub(super) fn holders(survey: &Survey, deadline: Deadline, had_expired: bool) -> Vec<Restart> {
    let holds_old = |client: &&Client| {
        client.verdict().action == Action::Restart
            || had_expired && client.change.is_some() && is_down(survey)
    };
    let clients = kubeadm_clients(survey).filter(holds_old);
    let mut found: Vec<_> = clients.flat_map(|it| &it.restart).collect();
    for certificate in &survey.certificates {
        found.extend(&certificate.stale_in);
        if certificate.role == Role::Loopback && is_due(certificate, deadline.by_dates()) {
            found.extend(&certificate.held_by);
        }
    }
    found.retain(|it| it.pid.is_some());
    found.sort_by_key(|it| (it.by, it.name != APISERVER, &it.name));
    found.dedup();
    found.into_iter().cloned().collect()
}

/// Why `renew` leaves this one running, and what to do about it.
pub(super) fn reason_to_spare(
    restart: &Restart,
    survey: &Survey,
    had_expired: bool,
) -> Option<String> {
    let client = survey.clients.iter().find(|it| it.restart.as_ref() == Some(restart));
    let is_at_fault = |it: &&Client| {
        it.pid().is_some()
            && it.disk().result != ProbeResult::Ok
            && !(had_expired && is_unanswered(it))
    };
    if let Some(disk) = client.filter(is_at_fault).map(Client::disk) {
        return Some(format!("its kubeconfig does not work: {disk}; cure: {}", disk.cure));
    }
    let pid = restart.pid.unwrap_or_default();
    // Nothing here shows that the apiserver would work with another CA, such as etcd's.
    let changed_ca = survey.changed_ca_of(restart).filter(|_| restart.name == APISERVER);
    Some(match (&restart.obstacle, restart.changed_files.first().or(changed_ca)) {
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
    let on_port =
        survey.certificates.iter().find(|it| it.role == Role::InMemory && it.stale_in.is_empty());
    let on_port = on_port.map(|it| format!("{} still serves the old certificate", it.path));
    on_port.or_else(|| {
        kubeadm_clients(survey).find_map(|client| match client.presence {
            Presence::Absent => Some(format!("{} does not run", client.name)),
            _ => is_unanswered(client).then(|| client.disk().detail.to_string()),
        })
    })
}

/// What is wrong with the node's credentials, or will be soon. It leaves out those of `spared`.
pub(super) fn faults(survey: &Survey, deadline: Deadline, spared: &[String]) -> Vec<String> {
    let mut faults = survey.unseen.clone();
    let problems = survey.problems.iter().filter(|it| it.is_about_credentials);
    faults.extend(problems.map(|it| format!("{} {}", it.detail, it.cure)));
    // An admin's own program with an old kubeconfig is no fault of the node's.
    let is_the_nodes =
        |it: &&Client| it.restart.as_ref().is_none_or(|it| it.by != Supervisor::Unknown);
    for client in survey.clients.iter().filter(is_the_nodes).filter(|it| !spared.contains(&it.name))
    {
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
            _ if certificate.stale_in.iter().any(|it| !spared.contains(&it.name)) => faults
                .push(format!("{path}: {detail}: take the steps that kube-authprobe scan prints")),
            _ => {}
        }
    }
    faults.extend(kubeadm_clients(survey).find(|it| is_unanswered(it)).map(|client| {
        format!(
            "{} reaches no working apiserver ({}): if etcd has other members whose certificates \
             have expired, run renew on their nodes too",
            client.name,
            client.disk().detail
        )
    }));
    faults
}
