//! What is due, what forbids a renewal, and what a new certificate must be like. There is no I/O here.

use super::files::Leaf;
use crate::{
    base::text,
    node::{
        certificates::kubeadm::{CLUSTER_CA, Pki, vouch_for},
        clients::Client,
    },
    tls::Certificate,
};

const MONTH: i64 = 30 * 86_400;

/// All its times are in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Deadline {
    pub(super) now: i64,
    /// `--expires-within`.
    pub(super) within: Option<i64>,
    /// The life that kubeadm gives. It dates a certificate back to its CA's start, so the dates
    /// overstate that.
    pub(super) validity: Option<i64>,
}

impl Deadline {
    pub(super) fn is_due(self, (start, end): (i64, i64)) -> bool {
        let life = self.validity.unwrap_or(i64::MAX).min(end - start);
        let left = end - self.now;
        self.now < start || left <= 0 || left < self.within.unwrap_or(MONTH.min(life / 3))
    }

    pub(super) fn covers(self, certificate: &Certificate) -> bool {
        self.is_due((certificate.not_before, certificate.not_after))
    }

    /// For what kubeadm did not issue, and so is as old as its dates say.
    pub(super) fn by_dates(self) -> Self {
        Self { validity: None, ..self }
    }
}

/// Leaves out what another party issues, as for an external etcd. The cluster CA's leaves always
/// stay, so that [`check`] names a missing key.
pub(super) fn own(mut leaves: Vec<Leaf>, pki: &Pki) -> Vec<Leaf> {
    leaves.retain(|leaf| leaf.authority == CLUSTER_CA || pki.signer(leaf.authority).is_some());
    leaves
}

/// All of them, if any is due.
pub(super) fn to_renew(leaves: Vec<Leaf>, deadline: Deadline) -> Vec<Leaf> {
    let is_any_due = leaves.iter().any(|it| !it.has_its_key || deadline.covers(&it.certificate));
    if is_any_due { leaves } else { Vec::new() }
}

/// kubelet's certificate, if it is due and kubelet will not get the next one by itself.
pub(super) fn kubelet_is_due(
    kubelet: &Client,
    certificate: &Certificate,
    deadline: Deadline,
) -> bool {
    match kubelet.rotates && certificate.outside_dates(deadline.now).is_none() {
        true => {
            (kubelet.rotation_is_stuck() || kubelet.pid().is_none()) && deadline.covers(certificate)
        }
        false => deadline.covers(certificate),
    }
}

/// Refuses while a CA is being replaced. A restart could then stop a component for good.
pub(super) fn check_no_rotation(leaves: &[&Leaf], pki: &Pki) -> Result<(), String> {
    for leaf in leaves {
        let Some(authority) = pki.authorities.get(leaf.authority) else { continue };
        let why = match &authority.certificates[..] {
            [_, _, ..] => "holds several certificates".into(),
            one @ [_] if !vouch_for(one, &leaf.certificate) => {
                format!("did not sign {}", leaf.name)
            }
            _ => continue,
        };
        return Err(format!(
            "{} {why}, so a CA rotation is under way: finish it by hand, with kube-authprobe scan \
             as the check",
            pki.path(leaf.authority)
        ));
    }
    Ok(())
}

/// Refuses unless each one's CA can sign now, and the clock can be trusted.
pub(super) fn check(
    leaves: &[&Leaf],
    pki: &Pki,
    now: i64,
    is_synchronised: bool,
) -> Result<(), String> {
    let clock = |what: &str, start| {
        format!(
            "{what} is not valid before {}, and this node's clock says {}: set the clock",
            text::timestamp(start),
            text::timestamp(now)
        )
    };
    for leaf in leaves {
        let path = pki.path(leaf.authority);
        let Some(signer) = pki.signer(leaf.authority) else {
            return Err(format!(
                "the key of the CA {path} is not on this node, so {} cannot be renewed here: get \
                 new certificates from whoever has it",
                leaf.name
            ));
        };
        if now < signer.not_before {
            return Err(clock(&path, signer.not_before));
        }
        if let Some(why) = signer.outside_dates(now) {
            return Err(format!(
                "the CA {path} {why}, and renew never renews a CA: take the steps that \
                 kube-authprobe scan prints"
            ));
        }
        if now < leaf.certificate.not_before && !is_synchronised {
            return Err(
                clock(&leaf.name, leaf.certificate.not_before) + ", as it is not synchronised"
            );
        }
    }
    Ok(())
}

/// The user and the groups. Since 1.29 kubeadm moves its admins from one group to the other.
fn identity(certificate: &Certificate) -> Vec<String> {
    let moved = ["O=system:masters", "O=kubeadm:cluster-admins"];
    let parts = certificate.subject.split(", ").flat_map(|part| part.split(" + "));
    let parts = parts.filter(|it| it.starts_with("CN=") || it.starts_with("O="));
    sorted(parts.filter(|it| !moved.contains(it)).map(Into::into))
}

fn sorted(items: impl Iterator<Item = String>) -> Vec<String> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(items))
}

/// How kubeadm's result falls short of being the old certificate with new dates, if it does.
pub(super) fn flaw(old: &Leaf, new: &Leaf, pki: &Pki, now: i64) -> Option<String> {
    let authority = pki.authorities.get(old.authority).map_or(&[][..], |it| &it.certificates);
    let (before, after) = (&*old.certificate, &*new.certificate);
    let server = |leaf: &Leaf| Some(leaf.credentials.as_ref()?.fixed.route.server.to_string());
    let flaws = [
        (before == after, "is the old one"),
        (!new.has_its_key, "does not fit its key"),
        (identity(before) != identity(after), "is for another user"),
        (sorted(before.names()) != sorted(after.names()), "has other names"),
        (!vouch_for(authority, after), "is from another CA"),
        (before.key_type() != after.key_type(), "has another type of key"),
        (server(old) != server(new), "is for another server"),
    ];
    let flaw = flaws.into_iter().find(|(applies, _)| *applies).map(|(_, flaw)| flaw.into());
    flaw.or_else(|| after.outside_dates(now))
}

#[cfg(test)]
mod tests;
