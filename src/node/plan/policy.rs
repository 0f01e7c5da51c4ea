//! What the operator has asked for, and the one definition of "due". All times are in seconds.

use std::collections::BTreeSet;

use crate::{node::inventory::Inventory, tls::Certificate};

const MONTH: i64 = 30 * 86_400;
pub(crate) const YEAR: i64 = 365 * 86_400;

#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    /// `--expires-within`
    pub(crate) expires_within: Option<i64>,
    /// `--valid-for`
    pub(crate) valid_for: Option<i64>,
    /// The validity period in `--kubeadm-config`.
    pub(crate) configured_validity: Option<i64>,
    /// `--add-san`, in lower case.
    pub(crate) names: Vec<String>,
    /// `--extend-ca`
    pub(crate) extends_ca: bool,
    /// `--token`
    pub(crate) has_token: bool,
    pub(crate) undo: Undo,
    /// `--unattended`
    pub(crate) is_unattended: bool,
    /// Nobody watches this run, and the clock is not synchronised.
    pub(crate) doubts_clock: bool,
    /// A CA is also due from this long before its expiry.
    pub(crate) ca_notice: i64,
    /// The names of what this run has signed or restored. That is not due again.
    pub(crate) renewed: BTreeSet<String>,
    /// The ids of the programs that this run has restarted.
    pub(crate) restarted: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Undo {
    #[default]
    NotAsked,
    Asked,
    /// The files are restored. The rest of the run must not renew them again.
    Done,
}

impl Policy {
    /// The validity period of a new certificate. `None` if nothing sets it, which means a year.
    pub(crate) fn validity(&self, inventory: &Inventory) -> Option<i64> {
        let of_cluster = inventory.cluster.settings.as_ref().ok().and_then(Option::as_ref);
        let of_cluster = of_cluster.map(|settings| settings.validity.unwrap_or(YEAR));
        self.valid_for.or(self.configured_validity).or(of_cluster)
    }

    /// What expires by this time makes `scan` fail.
    pub(crate) fn horizon(&self, now: i64) -> i64 {
        now + self.expires_within.unwrap_or(0)
    }

    /// A certificate is due if it is outside its dates, or expires within `--expires-within`. Without
    /// that flag, it is due once it has under 30 days and under a third of its validity period left.
    ///
    /// `successor` is the period that the next certificate would get. It limits the period that
    /// counts, because kubeadm and an unattended run may date a certificate far back.
    pub(super) fn is_due(
        &self,
        certificate: &Certificate,
        successor: Option<i64>,
        now: i64,
    ) -> bool {
        let period = certificate.not_after - certificate.not_before;
        let period = period.min(successor.unwrap_or(period));
        let notice = match self.undo {
            Undo::NotAsked => self.expires_within.unwrap_or(MONTH.min(period / 3)),
            Undo::Asked | Undo::Done => 0,
        };
        now < certificate.not_before || certificate.not_after - now <= notice
    }

    pub(super) fn ca_is_due(&self, ca: &Certificate, now: i64) -> bool {
        self.is_due(ca, None, now) || ca.not_after - now <= self.ca_notice
    }
}
