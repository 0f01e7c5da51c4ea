//! Says in one sentence what the actions of a plan are.

use super::{
    kubelet::KUBELET_PAIR,
    step::{Change, Publication, Step},
};
use crate::{base::text, kubeconfig::shown, node::inventory::pki::Pki};

/// What an action does, and to what.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// A certificate is signed or restored. It has kubeadm's name, or else its path.
    Renews(String),
    /// Something else in a file or a ConfigMap is brought up to date, such as a copy of a CA.
    Updates(String),
    Restarts(String),
}

impl Effect {
    /// `None` if the step is no action.
    pub(crate) fn of(step: &Step, pki: &Pki) -> Option<Self> {
        Some(match step {
            Step::Change(Change::ExtendCa { authority, .. }) => {
                Self::Renews(pki.authorities.get(*authority)?.name.clone())
            }
            Step::Change(Change::Reissue { credential, .. } | Change::Restore { credential }) => {
                Self::Renews(pki.credentials.get(*credential)?.name.clone())
            }
            Step::Change(Change::IssueForKubelet { .. } | Change::RequestForKubelet) => {
                Self::Renews(KUBELET_PAIR.into())
            }
            Step::Change(Change::UpdateCaCopy { copy, .. }) => {
                Self::Updates(shown::path(&copy.file))
            }
            Step::Change(Change::UpdatePersonalCopy { copy, .. }) => {
                Self::Updates(shown::path(&copy.key_place.file))
            }
            Step::Change(Change::UseRotatedPair) => {
                Self::Updates(shown::path(&pki.kubelet.as_ref()?.kubeconfig))
            }
            Step::Publish(Publication::Authority(_)) => Self::Updates("cluster-info".into()),
            Step::Publish(Publication::Names(_)) => Self::Updates("kubeadm-config".into()),
            Step::Restart(program) => Self::Restarts(program.name.clone()),
            Step::Wait(_) | Step::Blocked(_) => return None,
        })
    }
}

/// `None` if the plan has no action.
pub(crate) fn summary(steps: &[Step], pki: &Pki) -> Option<String> {
    let [mut renewed, mut updated, mut restarted] = [const { Vec::new() }; 3];
    for effect in steps.iter().filter_map(|step| Effect::of(step, pki)) {
        match effect {
            Effect::Renews(name) => renewed.push(name),
            Effect::Updates(name) if updated.contains(&name) => {}
            Effect::Updates(name) => updated.push(name),
            Effect::Restarts(name) => restarted.push(name),
        }
    }
    let caution =
        if renewed.is_empty() { "" } else { " First make sure that this node's clock is right." };
    let lists = [("renew", renewed), ("update", updated), ("restart", restarted)];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    let parts: Vec<_> =
        lists.map(|(verb, names)| format!("{verb} {}", text::list(names, 4))).collect();
    (!parts.is_empty()).then(|| format!("Run renew, which will {}.{caution}", parts.join("; and ")))
}
