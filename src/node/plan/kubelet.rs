//! kubelet's client certificate. It is the only one that is ever made from nothing, and the only one
//! that a node without the CA's key can get renewed.

use super::{
    planner::{Obstacle, Planner},
    policy::Undo,
    step::{Change, Remedy},
};
use crate::{
    base::finding::ProbeResult,
    node::inventory::{
        certificate_row::is_overdue,
        pki::{Credential, KeyState, Kubelet, Purpose},
    },
};

/// The name of kubelet's pair in a report, wherever the pair is stored.
pub(crate) const KUBELET_PAIR: &str = "kubelet.conf";

impl<'a> Planner<'a> {
    pub(super) fn is_rotated_by_kubelet(&self, credential: &Credential) -> bool {
        credential.purpose == Purpose::KubeletClient
            && self.pki.kubelet.as_ref().is_some_and(|kubelet| kubelet.rotated.is_some())
    }

    /// Whether [`Self::renew_credentials`] must leave this credential alone.
    pub(super) fn is_left_to_kubelet(&self, credential: &Credential) -> bool {
        let certificate = credential.certificate();
        let runs = self.inventory.kubelet().is_some_and(|kubelet| kubelet.process.is_some());
        let rotates_in_time = runs && !is_overdue(certificate, self.now);
        let is_usable =
            certificate.outside_dates(self.now).is_none() && credential.key == KeyState::Matches;
        let is_explained = self.explained.contains(&*credential.pair.certificate_place.file)
            && !self.can_reissue(credential);
        credential.purpose == Purpose::KubeletClient && is_explained
            || self.is_rotated_by_kubelet(credential)
                && is_usable
                && (rotates_in_time || !self.is_due(credential))
    }

    fn can_reissue(&self, credential: &Credential) -> bool {
        credential.issuer.is_some_and(|issuer| self.signing_obstacle(issuer).is_none())
    }

    /// Deals with what an ordinary reissue cannot: a pair that is missing, refused, or due without
    /// its CA's key.
    pub(super) fn renew_kubelet(&mut self) {
        let Some(kubelet) = &self.pki.kubelet else { return };
        if self.policy.undo != Undo::NotAsked || self.policy.renewed.contains(KUBELET_PAIR) {
            return;
        }
        let mut credentials = self.pki.credentials.iter().enumerate();
        let current = credentials.find(|(_, it)| it.purpose == Purpose::KubeletClient);
        let embedded_is_due = kubelet
            .embedded
            .as_ref()
            .is_some_and(|embedded| self.policy.is_due(embedded, Some(self.validity), self.now));
        let client = self.inventory.client_of(&kubelet.kubeconfig);
        let is_refused =
            client.is_some_and(|it| it.disk().result == ProbeResult::CredentialsRejected);
        let needs_new_pair = match current {
            Some((_, credential)) if self.can_reissue(credential) => false,
            Some((_, credential)) => {
                let is_due = self.is_due(credential) || credential.key != KeyState::Matches;
                // A new certificate from the same CA would be refused as well.
                let is_foreign = self.pki.issuer_of(credential).is_none_or(|ca| !ca.is_cluster_ca);
                is_due && !self.is_left_to_kubelet(credential)
                    || is_refused && (is_foreign || self.policy.has_token) && !embedded_is_due
                    || is_refused && is_foreign
            }
            // A kubelet without a rotated pair starts with the one in its kubeconfig.
            None => kubelet.embedded.is_none() || embedded_is_due || is_refused,
        };
        let gets_new_pair = needs_new_pair && self.make_pair(kubelet, current);
        let has_pair = gets_new_pair || current.is_some() && !needs_new_pair;
        if kubelet.embedded.is_some() && has_pair && (gets_new_pair || embedded_is_due) {
            self.use_rotated_pair(kubelet);
        }
    }

    /// Returns whether the plan gives kubelet a new pair.
    fn make_pair(
        &mut self,
        kubelet: &'a Kubelet,
        current: Option<(usize, &'a Credential)>,
    ) -> bool {
        let Some((certificate, key)) = &kubelet.places else { return false };
        let files = [&*certificate.file, &*key.file];
        self.explained.extend(files.into_iter().chain([&*kubelet.kubeconfig]));
        let doubt = current.and_then(|(_, credential)| self.doubt_about_clock(credential));
        let change = match doubt.or_else(|| self.write_obstacle(&files)) {
            None => self.source_of_pair(kubelet),
            Some(obstacle) => Err(obstacle),
        };
        match change {
            Ok(change) => {
                self.change(change, &files, true);
                self.replaced.extend(current.map(|(index, _)| index));
                true
            }
            Err(obstacle) => {
                self.leave_unrenewed("kubelet's certificate", obstacle);
                false
            }
        }
    }

    fn source_of_pair(&self, kubelet: &Kubelet) -> Result<Change, Obstacle> {
        if kubelet.node_name.is_none() {
            let cure = "Give kubelet a --hostname-override that is one.";
            return Err(Obstacle::new("the node's name is not a DNS name", cure));
        }
        let authorities = self.pki.authorities.iter().enumerate();
        let mut with_key = authorities.filter(|(_, ca)| ca.is_cluster_ca && ca.key.is_ok());
        let obstacle = match with_key.next().map(|(index, _)| (index, self.signing_obstacle(index)))
        {
            Some((authority, None)) => {
                return Ok(Change::IssueForKubelet { authority, dates: self.new_dates() });
            }
            Some((_, Some(obstacle))) if obstacle.remedy == Remedy::ExtendCa => {
                return Err(obstacle);
            }
            Some((_, Some(obstacle))) => obstacle.cause,
            None => "this node does not have the CA's key".into(),
        };
        if self.policy.has_token {
            return Ok(Change::RequestForKubelet);
        }
        let cure = "Run kubeadm token create --ttl 10m on a control-plane node, and then \
                    renew --token TOKEN on this one.";
        Err(Obstacle { remedy: Remedy::Token, ..Obstacle::new(obstacle, cure) })
    }

    fn use_rotated_pair(&mut self, kubelet: &'a Kubelet) {
        let file = &*kubelet.kubeconfig;
        match self.write_obstacle(&[file]) {
            None => {
                let has_expired =
                    kubelet.embedded.as_ref().is_some_and(|it| it.has_expired(self.now));
                self.change(Change::UseRotatedPair, &[file], has_expired);
            }
            Some(obstacle) => {
                self.explained.insert(file);
                self.leave_unrenewed(KUBELET_PAIR, obstacle);
            }
        }
    }
}
