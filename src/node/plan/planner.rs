//! What the parts of the planner share while they build one plan.

use std::{collections::BTreeSet, path::Path};

use super::{
    policy::{Policy, YEAR},
    step::{Blocker, Change, Remedy, Step, Topic},
};
use crate::{
    base::text,
    kubeconfig::shown,
    node::{
        host::programs::Restart,
        inventory::{
            Inventory,
            pki::{Authority, MissingKey, Pki},
        },
    },
    tls::signing::Dates,
};

/// A new certificate starts this long ago, in case another node's clock is behind.
const BACKDATING: i64 = 300;

pub(super) struct Planner<'a> {
    pub(super) inventory: &'a Inventory,
    pub(super) pki: &'a Pki,
    pub(super) policy: &'a Policy,
    pub(super) now: i64,
    /// The validity period of a new certificate.
    pub(super) validity: i64,
    /// The actions and the waits, in order.
    pub(super) steps: Vec<Step>,
    blockers: Vec<Blocker>,
    /// The names of the credentials that cannot be renewed, by what prevents it.
    unrenewed: Vec<(Obstacle, Vec<String>)>,
    /// The indices of the CAs that this plan extends.
    pub(super) extended: BTreeSet<usize>,
    /// The indices of the credentials that this plan replaces.
    pub(super) replaced: BTreeSet<usize>,
    /// Those, and the indices of the credentials that have a blocker already.
    pub(super) decided: BTreeSet<usize>,
    /// The files that this plan writes.
    pub(super) written: BTreeSet<&'a Path>,
    /// Those of them that do not work now, and will afterwards.
    pub(super) repaired: BTreeSet<&'a Path>,
    /// The files whose faults a blocker explains already.
    pub(super) explained: BTreeSet<&'a Path>,
    /// The programs that have loaded something old, or will have once the files are written.
    pub(super) stale_programs: Vec<Restart>,
}

/// What prevents a signature or a write.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Obstacle {
    /// A clause that can follow "because".
    pub(super) cause: String,
    /// A full sentence.
    pub(super) cure: String,
    pub(super) remedy: Remedy,
}

impl Obstacle {
    pub(super) fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into(), remedy: Remedy::None }
    }
}

impl<'a> Planner<'a> {
    pub(super) fn new(inventory: &'a Inventory, policy: &'a Policy) -> Self {
        Self {
            inventory,
            pki: &inventory.pki,
            policy,
            now: inventory.now,
            validity: policy.validity(inventory).unwrap_or(YEAR),
            steps: Vec::new(),
            blockers: Vec::new(),
            unrenewed: Vec::new(),
            extended: BTreeSet::new(),
            replaced: BTreeSet::new(),
            decided: BTreeSet::new(),
            written: BTreeSet::new(),
            repaired: BTreeSet::new(),
            explained: BTreeSet::new(),
            stale_programs: Vec::new(),
        }
    }

    /// The blockers come last, because the actions do not wait for them.
    pub(super) fn into_steps(mut self) -> Vec<Step> {
        let unrenewed = self.unrenewed.into_iter().map(|(obstacle, names)| {
            let Obstacle { cause, cure, remedy } = obstacle;
            let text = format!(
                "{} cannot be renewed, because {cause}. {cure}",
                text::list(names.clone(), 12)
            );
            let remedy = match remedy {
                Remedy::Kubeadm(_) => Remedy::Kubeadm(names),
                other => other,
            };
            Blocker { text, remedy, topic: Topic::Credentials }
        });
        self.steps.extend(unrenewed.chain(self.blockers).map(Step::Blocked));
        self.steps
    }

    /// `repairs` says whether these files are unusable until the change is made.
    pub(super) fn change(&mut self, change: Change, files: &[&'a Path], repairs: bool) {
        self.steps.push(Step::Change(change));
        self.written.extend(files);
        self.repaired.extend(files.iter().filter(|_| repairs));
    }

    pub(super) fn block(&mut self, text: String, remedy: Remedy, topic: Topic) {
        let blocker = Blocker { text, remedy, topic };
        if !self.blockers.contains(&blocker) {
            self.blockers.push(blocker);
        }
    }

    /// Adds a blocker about the node's credentials that has no command.
    pub(super) fn explain(&mut self, text: String) {
        self.block(text, Remedy::None, Topic::Credentials);
    }

    /// Credentials with the same obstacle share one blocker.
    pub(super) fn leave_unrenewed(&mut self, name: &str, obstacle: Obstacle) {
        match self.unrenewed.iter_mut().find(|(known, _)| *known == obstacle) {
            Some((_, names)) => names.push(name.into()),
            None => self.unrenewed.push((obstacle, vec![name.into()])),
        }
    }

    /// Whether a change or a blocker already deals with this file.
    pub(super) fn deals_with(&self, file: &Path) -> bool {
        self.written.contains(file) || self.explained.contains(file)
    }

    pub(super) fn new_dates(&self) -> Dates {
        Dates { start: self.now - BACKDATING, end: self.now + self.validity }
    }

    pub(super) fn write_obstacle(&self, files: &[&Path]) -> Option<Obstacle> {
        let of_files = files.iter().find_map(|file| self.pki.unwritable.get(*file));
        let cause = of_files.or(self.pki.backup_obstacle.as_ref())?;
        Some(Obstacle::new(cause, "Put that right, and run renew again."))
    }

    pub(super) fn clock_obstacle(&self, cause: String) -> Obstacle {
        let cause = format!("{cause}, and this node's clock says {}", text::timestamp(self.now));
        Obstacle::new(cause, "If that time is wrong, set the clock, as it is not synchronised.")
    }

    /// What keeps this CA's key from signing anything, whatever the CA's expiry is.
    pub(super) fn key_obstacle(&self, authority: &Authority) -> Option<Obstacle> {
        let ca = shown::path(&authority.best.place.file);
        let start = authority.best.certificate.not_before;
        if let Some(file) = &authority.rotating_file {
            let file = shown::path(file);
            return Some(Obstacle {
                cause: format!("{file} holds two unrelated CAs, so a CA rotation is under way"),
                cure: "Finish the rotation by hand, and use kube-authprobe scan as the check."
                    .into(),
                remedy: Remedy::None,
            });
        }
        let (cause, cure) = match &authority.key {
            Ok(_) if self.now < start => {
                let start = text::timestamp(start);
                return Some(self.clock_obstacle(format!("{ca} is not valid before {start}")));
            }
            Ok(_) => return None,
            Err(MissingKey::Absent) => (
                format!("the key of the CA {ca} is not on this node"),
                "Get new certificates from whoever has that key, and then run renew for the restarts.",
            ),
            Err(MissingKey::Encrypted(key)) => (
                format!("the key of the CA, {}, is encrypted", shown::path(key)),
                "Put a decrypted copy in its place for the renewal; openssl pkey makes one.",
            ),
            Err(MissingKey::Mismatched(key)) => (
                format!("{} is not the key of the CA {ca}", shown::path(key)),
                "Copy the right key from another control-plane node.",
            ),
            Err(MissingKey::Unusable(key, why)) => (
                format!("the key of the CA, {}, cannot be used ({why})", shown::path(key)),
                "Copy the right key from another control-plane node.",
            ),
        };
        Some(Obstacle::new(cause, cure))
    }

    /// What keeps this CA from signing a certificate, once the changes so far are made.
    pub(super) fn signing_obstacle(&self, index: usize) -> Option<Obstacle> {
        let authority = self.pki.authorities.get(index)?;
        let ca = &authority.best.certificate;
        self.key_obstacle(authority).or_else(|| {
            let has_expired = ca.has_expired(self.now) && !self.extended.contains(&index);
            let file = shown::path(&authority.best.place.file);
            has_expired.then(|| Obstacle {
                cause: format!("the CA {file} expired at {}", text::timestamp(ca.not_after)),
                cure: "The CA has to be extended first.".into(),
                remedy: if ca.is_self_signed() { Remedy::ExtendCa } else { Remedy::None },
            })
        })
    }
}
