//! Adds to the inventory what the node's own files show, before any program is asked.

use std::{env, path::PathBuf, sync::Arc};

use super::{
    certificate_row::{CertificateRow, Role},
    credentials,
    data::Inventory,
    pki::{KeyState, MissingKey},
    pods_with_kubeconfig,
    problem::{Problem, ProblemKind},
    sources::Sources,
    subjects::Subjects,
};
use crate::{
    decide::verdict::State,
    kubeconfig::shown,
    node::host::{backups::STATE, command, pem_file::Pem, static_pods::StaticPod},
};

/// The `~/.kube/config` of whoever runs this command, and of the user behind `sudo`.
pub(super) async fn personal_kubeconfigs() -> Vec<PathBuf> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let home_of = async |user: Option<String>| {
        let entry = command::run("getent", &["passwd", "--", &user?]).await.ok()?;
        entry.trim().split(':').nth(5).map(String::from)
    };
    let own = match variable("HOME") {
        Some(home) => Some(home),
        None => home_of(Some("root".into())).await,
    };
    let homes = own.into_iter().chain(home_of(variable("SUDO_USER")).await);
    let files = homes.filter_map(|home| std::path::absolute(format!("{home}/.kube/config")).ok());
    let mut files: Vec<_> = files.collect();
    files.dedup();
    files
}

/// Reads the node's own CAs and credentials. This call blocks.
pub(super) fn read_files(
    mut inventory: Inventory,
    mut subjects: Subjects,
    personal: &[PathBuf],
) -> (Inventory, Subjects) {
    let mut sources = Sources::find(&subjects.expected, &subjects.running);
    let with_named_kubeconfig = |pod: &Arc<StaticPod>| (pod.clone(), sources.add_named_by(pod));
    let other_pods: Vec<_> = subjects.other_pods.iter().map(with_named_kubeconfig).collect();
    for pod in &subjects.other_pods {
        pods_with_kubeconfig::mounted_by(pod).for_each(|path| sources.add_mounted(path));
    }
    inventory.pods = pods_with_kubeconfig::find(&other_pods, &sources.kubeconfigs);
    for pod in &inventory.pods {
        if !subjects.files.contains(&pod.kubeconfig) {
            subjects.files.push(pod.kubeconfig.clone());
        }
        let name = &pod.restart.name;
        let file = shown::path(&pod.kubeconfig);
        let detail =
            format!("The static pod {name} mounts {file}, which has changed since it started.");
        inventory
            .problems
            .extend(pod.is_stale.then_some(Problem { detail, kind: ProblemKind::StalePod }));
    }
    inventory.certificates = standard_rows(&sources);
    inventory.pki = credentials::read(sources, STATE.as_ref(), personal);
    add_key_faults(&mut inventory);
    (inventory, subjects)
}

/// A row for each standard file that exists, because no command line names some of them.
fn standard_rows(sources: &Sources) -> Vec<CertificateRow> {
    let authorities = sources.authorities.iter().map(|source| (source, Role::Authority));
    let all = sources.pairs.iter().map(|source| (source, Role::Leaf)).chain(authorities);
    let rows = all.filter(|(source, _)| source.is_standard).filter_map(|(source, role)| {
        let pem = Pem::read(&source.path);
        pem.text.as_ref().ok()?;
        let mut certificates = pem.certificates().map(|stored| stored.certificate);
        let certificate = match role {
            Role::Authority => certificates.max_by_key(|ca| ca.not_after),
            _ => certificates.next(),
        };
        let fault = (State::Broken, "it holds no PEM certificate".into());
        Some(CertificateRow {
            path: shown::path(&source.path),
            file: Some(source.path.clone()),
            role,
            fault: certificate.is_none().then_some(fault),
            certificate,
            ..CertificateRow::default()
        })
    });
    rows.collect()
}

fn add_key_faults(Inventory { pki, certificates, problems, .. }: &mut Inventory) {
    for credential in
        pki.credentials.iter().filter(|credential| credential.key == KeyState::Mismatched)
    {
        let [file, key] = credential.pair.files();
        let why = format!("its key, {}, is missing or does not match it", shown::path(key));
        let row = certificates.iter_mut().find(|row| row.file.as_deref() == Some(file));
        row.into_iter().for_each(|row| row.fault = Some((State::Broken, why.clone())));
    }
    for authority in &pki.authorities {
        if let Err(MissingKey::Mismatched(key)) = &authority.key {
            let [ca, shown_key] = [&authority.best.place.file, key].map(|path| shown::path(path));
            let detail = format!("{shown_key} is not the key of the CA in {ca}.");
            problems.push(Problem { detail, kind: ProblemKind::BadFile(key.clone()) });
        }
    }
}
