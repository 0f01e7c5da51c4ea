//! `renew`: new certificates for a kubeadm control-plane node, and a restart of what holds old ones.
//!
//! The [`rules`] say which of the [`files`] are due. [`kubeadm`] makes successors out of sight, and
//! only those that pass every test [`replace`] the old ones. Then come the [`restarts`] of what is
//! [`stale`]. Each step starts from what it finds on the node, so a second run finishes a killed one.

mod files;
mod kubeadm;
mod replace;
mod request;
mod restarts;
mod rules;
mod stale;

use std::time::Duration;

use super::{
    certificates::kubeadm::{CLUSTER_CA, Pki},
    clients::Renewer,
    folder::Folder,
    host,
    programs::APISERVER,
    progress::{Failure, say},
    survey::Survey,
};
use crate::{
    apiserver::{
        Prober, Settings,
        renewal::{KUBELET_CONF, Renewal},
    },
    base::{finding::Class, text},
};
use files::Leaf;
use kubeadm::Kubeadm;
pub(crate) use request::{Report, Request};
use restarts::Restarts;
use rules::Deadline;

pub(crate) async fn run(request: &Request<'_>) -> Report {
    let mut report = Report::default();
    if let Err(refusal) = renew(request, &mut report).await {
        report.fail(&refusal);
        if !report.changed {
            say("Nothing was changed.");
        }
    }
    report
}

/// An error comes before any restart. Later ones are in the report.
async fn renew(request: &Request<'_>, report: &mut Report) -> Result<(), Failure> {
    let folder = Folder::open(request.manifests)?;
    Folder::check_no_kubeadm_runs().await?;
    let mut survey = request.survey().await;
    if !survey.is_control_plane {
        return Err(Failure(survey.unseen.pop().unwrap_or(format!(
            "{} has no static pod of {APISERVER}, so this is not a kubeadm control-plane node: on \
             a worker, take the steps that kube-authprobe scan prints",
            folder.path.display()
        ))));
    }
    let (pki, leaves) = (&survey.pki, rules::own(files::leaves(&survey.pki.folder), &survey.pki));
    let mut deadline = Deadline {
        now: survey.now,
        within: request.expires_within.map(|it| it.as_secs().cast_signed()),
        validity: kubeadm::validity(request.kubeadm_config, &leaves).await?,
    };
    let rotation = rules::check_no_rotation(&Vec::from_iter(&leaves), pki);
    let (leaves, kubelet) =
        (rules::to_renew(leaves, deadline), due_kubelet_leaf(&survey, deadline));
    let due: Vec<_> = leaves.iter().chain(&kubelet).collect();
    if !due.is_empty() || !stale::holders(&survey, deadline, false).is_empty() {
        rotation.map_err(Failure)?;
    }
    let had_expired = due.iter().any(|it| it.certificate.outside_dates(survey.now).is_some());
    if !due.is_empty() {
        let kubeadm = check(&due, pki, deadline).await?;
        let names = due.iter().map(|leaf| leaf.name.clone()).collect();
        if !request.dry_run {
            replace_all(&kubeadm, &leaves, kubelet.as_ref(), &survey, report).await?;
        }
        (report.changed, report.renewed) = (true, names);
        if request.dry_run {
            let clients = survey.clients.iter().filter(|client| {
                matches!(&client.renewer, Renewer::Kubeadm(it) if due.iter().any(|leaf| leaf.name == it.file()))
            });
            report
                .restarted
                .extend(clients.filter_map(|it| Some(it.restart.as_ref()?.name.clone())));
            return Ok(());
        }
        survey = request.survey().await;
    }
    let restarts = Restarts { request, folder: &folder, deadline, had_expired };
    let (survey, mut reported) = restarts.run(survey, report).await;
    if request.dry_run {
        reported.extend(report.restarted.clone());
    }
    // `--expires-within 400d` forces a renewal. The new certificates are then not due again.
    deadline.within.take_if(|_| !report.renewed.is_empty());
    deadline.now = survey.now;
    for fault in stale::faults(&survey, deadline, &reported) {
        report.fail(&Failure(fault));
    }
    Ok(())
}

/// kubelet's certificate, if it is for `renew` to replace.
fn due_kubelet_leaf(survey: &Survey, deadline: Deadline) -> Option<Leaf> {
    survey.clients.iter().find_map(|client| {
        let Renewer::Kubeadm(renewal @ Renewal::Kubelet(_)) = &client.renewer else { return None };
        let certificate = client.disk.outcome.evidence.client.clone()?;
        rules::kubelet_is_due(client, &certificate, deadline).then(|| Leaf {
            name: renewal.file().into(),
            authority: CLUSTER_CA,
            certificate,
            has_its_key: true,
            files: files::read(KUBELET_CONF.into()).into_iter().collect(),
            credentials: None,
        })
    })
}

async fn check(due: &[&Leaf], pki: &Pki, deadline: Deadline) -> Result<Kubeadm, Failure> {
    let is_early = due.iter().any(|leaf| deadline.now < leaf.certificate.not_before);
    let is_synchronised = is_early && host::clock_is_synchronised().await;
    rules::check_no_rotation(due, pki).map_err(Failure)?;
    rules::check(due, pki, deadline.now, is_synchronised).map_err(Failure)?;
    replace::check_room(due.iter().flat_map(|it| &it.files).map(|(path, _)| &**path))?;
    if deadline.validity.is_none() {
        say(
            "warning: the cluster's settings cannot be read, so the new certificates last a year; \
             --kubeadm-config can say otherwise",
        );
    }
    Kubeadm::find(&pki.folder, deadline.validity).await
}

async fn replace_all(
    kubeadm: &Kubeadm,
    leaves: &[Leaf],
    kubelet: Option<&Leaf>,
    survey: &Survey,
    report: &mut Report,
) -> Result<(), Failure> {
    say("making new certificates with kubeadm");
    let new = kubeadm.renew(leaves).await?;
    let mut files: Vec<_> = new.iter().flat_map(|leaf| leaf.files.clone()).collect();
    let mut pair = None;
    if let Some(old) = kubelet {
        pair = Some(kubeadm.issue(old, replace::new_kubelet_pair(survey.now)).await?);
        files.extend(replace::kubelet_kubeconfig()?);
    }
    let now = text::unix(std::time::SystemTime::now());
    let mut successions = leaves.iter().chain(kubelet).zip(new.iter().chain(&pair));
    successions.try_for_each(|(old, new)| match rules::flaw(old, new, &survey.pki, now) {
        Some(flaw) => Err(Failure(format!("kubeadm's new certificate for {} {flaw}", old.name))),
        None => Ok(()),
    })?;
    for (old, new) in leaves.iter().zip(&new) {
        check_accepted(old, new).await?;
    }
    // Do not overwrite what another program has written since these files were read.
    let is_changed = |file: &&files::File| files::read(file.0.clone()).as_ref() != Some(*file);
    if let Some((path, _)) = leaves.iter().flat_map(|leaf| &leaf.files).find(is_changed) {
        return Err(Failure::in_file(path)("another program has changed it meanwhile"));
    }
    replace::replace(&files, pair.as_ref().and_then(|it| it.files.first()), now, report)
}

/// Refuses a kubeconfig that fails where the old one works. No answer is no refusal.
async fn check_accepted(old: &Leaf, new: &Leaf) -> Result<(), Failure> {
    let Some((before, after)) = old.credentials.as_ref().zip(new.credentials.as_ref()) else {
        return Ok(());
    };
    // All of kubeadm's users have this right, unless kubeadm has moved an admin to an unbound group.
    let rights: Vec<_> = "list nodes".parse().into_iter().collect();
    let probe = async |credentials| {
        let settings = Settings { rights: rights.clone(), timeout: Duration::from_secs(5) };
        Prober::new(settings, false).probe(credentials).await.finding
    };
    let (before, after) = tokio::join!(probe(before), probe(after));
    match (before.result.class(), after.result.class()) {
        (Class::Ok, Class::Broken | Class::Denied) => {
            Err(Failure(format!("the apiserver refuses the new {}: {}", new.name, after.detail)))
        }
        _ => Ok(()),
    }
}
