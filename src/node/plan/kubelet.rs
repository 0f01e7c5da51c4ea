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

    /// Whether kubelet will replace this pair by itself, in time.
    pub(super) fn is_left_to_kubelet(&self, credential: &Credential) -> bool {
        let certificate = credential.certificate();
        let is_usable =
            certificate.outside_dates(self.now).is_none() && credential.key == KeyState::Matches;
        let rotates_in_time = self.kubelet_runs() && !is_overdue(certificate, self.now);
        self.is_rotated_by_kubelet(credential)
            && is_usable
            && (rotates_in_time || !self.is_due(credential))
    }

    /// Deals with what an ordinary reissue cannot: a pair that is missing, refused, or due without
    /// its CA's key.
    pub(super) fn renew_kubelet(&mut self) {
        let Some(kubelet) = &self.pki.kubelet else { return };
        if self.policy.undo != Undo::NotAsked || self.policy.renewed.contains(KUBELET_PAIR) {
            return;
        }
        let mut credentials = self.pki.credentials.iter().enumerate();
        let current = credentials.find(|(_, found)| found.purpose == Purpose::KubeletClient);
        let embedded_is_due = (kubelet.embedded.as_ref())
            .is_some_and(|embedded| self.policy.is_due(embedded, Some(self.validity), self.now));
        let client = self.inventory.client_of(&kubelet.kubeconfig);
        let is_refused =
            client.is_some_and(|client| client.disk().result == ProbeResult::CredentialsRejected);
        let needs_new_pair = match current {
            Some((_, credential)) => self.needs_another_source(credential, is_refused),
            // A kubelet without a rotated pair starts with the one in its kubeconfig.
            None => kubelet.embedded.is_none() || embedded_is_due || is_refused,
        };
        if needs_new_pair && !self.make_pair(kubelet, current) {
            return;
        }
        if kubelet.embedded.is_some() && (needs_new_pair || embedded_is_due) {
            self.use_rotated_pair(kubelet);
        }
    }

    /// Whether this pair has to be replaced, and its own CA cannot do that on this node.
    fn needs_another_source(&self, credential: &Credential, is_refused: bool) -> bool {
        let can_reissue = credential.issuer.is_some_and(|ca| self.signing_obstacle(ca).is_none());
        let is_due = self.is_due(credential) || credential.key != KeyState::Matches;
        // If the cluster's own CA has signed a refused certificate, the fault is probably elsewhere.
        let is_foreign = self.pki.issuer_of(credential).is_none_or(|ca| !ca.is_cluster_ca);
        !can_reissue
            && (is_due && !self.is_left_to_kubelet(credential)
                || is_refused && (is_foreign || self.policy.has_token))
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
        self.decided.extend(current.map(|(index, _)| index));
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
                let has_expired = kubelet
                    .embedded
                    .as_ref()
                    .is_some_and(|embedded| embedded.has_expired(self.now));
                self.change(Change::UseRotatedPair, &[file], has_expired);
            }
            Some(obstacle) => {
                self.explained.insert(file);
                self.leave_unrenewed(KUBELET_PAIR, obstacle);
            }
        }
    }
}
