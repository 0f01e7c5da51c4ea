//! Decides which certificates are reissued.

use super::{
    planner::{Obstacle, Planner},
    policy::Undo,
    step::{Change, Remedy},
};
use crate::{
    apiserver::renewal::KUBERNETES,
    kubeconfig::shown,
    node::inventory::{
        pki::{Credential, KeyState, Purpose},
        sources::kubeadm_phase,
    },
};

impl<'a> Planner<'a> {
    /// A node's certificates are made on one day. So if one is reissued, the others are too, and the
    /// programs restart once instead of several times.
    pub(super) fn renew_credentials(&mut self) {
        let mut renewable = Vec::new();
        for (index, credential) in self.pki.credentials.iter().enumerate() {
            let is_done = self.policy.renewed.contains(&credential.name);
            if is_done || self.decided.contains(&index) || self.is_left_to_kubelet(credential) {
                continue;
            }
            let is_needed = self.needs_renewal(credential);
            match self.renewal_obstacle(credential) {
                None => renewable.push((index, credential, is_needed)),
                Some(obstacle) if is_needed => {
                    self.leave_unrenewed(&credential.name, obstacle);
                    self.explained.extend(credential.pair.files());
                    self.explained.extend(credential.kubeconfigs.iter().map(|path| &**path));
                }
                Some(_) => {}
            }
        }
        let is_any_needed = renewable.iter().any(|(.., is_needed)| *is_needed);
        for (index, credential, is_needed) in renewable {
            let has_extended_ca = credential.issuer.is_some_and(|ca| self.extended.contains(&ca));
            let gain = self.new_dates().end - credential.certificate().not_after;
            // kubelet is not restarted for a certificate that is as good as new.
            let is_worthwhile = match credential.purpose {
                Purpose::KubeletClient => gain > self.validity / 100,
                _ => gain > 0,
            };
            if is_needed || is_any_needed && is_worthwhile || has_extended_ca && gain > 0 {
                self.reissue(index, credential);
            }
        }
    }

    pub(super) fn is_due(&self, credential: &Credential) -> bool {
        self.policy.is_due(credential.certificate(), Some(self.validity), self.now)
    }

    fn needs_renewal(&self, credential: &Credential) -> bool {
        self.is_due(credential)
            || self.is_too_short(credential)
            || credential.key == KeyState::Mismatched
            || !self.missing_names(credential).is_empty()
    }

    /// `--valid-for` applies only to what this node signs itself.
    fn is_too_short(&self, credential: &Credential) -> bool {
        let certificate = credential.certificate();
        let period = certificate.not_after - certificate.not_before;
        self.policy.valid_for.is_some_and(|wanted| period < wanted)
            && self.pki.issuer_of(credential).is_some_and(|issuer| issuer.key.is_ok())
            && !self.is_rotated_by_kubelet(credential)
    }

    fn missing_names(&self, credential: &Credential) -> Vec<String> {
        let wanted =
            self.policy.names.iter().filter(|_| credential.purpose == Purpose::ApiserverServing);
        wanted.filter(|name| !credential.certificate().has_name(name)).cloned().collect()
    }

    pub(super) fn renewal_obstacle(&self, credential: &Credential) -> Option<Obstacle> {
        let certificate = credential.certificate();
        let Some(issuer) = credential.issuer else {
            return Some(Obstacle::new(
                format!("its issuer, \"{}\", is not among this node's CAs", certificate.issuer),
                "Get a new certificate from that issuer, and then run renew for the restarts.",
            ));
        };
        if self.policy.undo != Undo::NotAsked {
            return Some(Obstacle::new("--undo signs nothing", "Run renew without --undo."));
        }
        if let Some(obstacle) = self.signing_obstacle(issuer) {
            return Some(self.with_kubeadm_in_a_rotation(credential, obstacle));
        }
        if let KeyState::Unusable(why) = &credential.key {
            let cure = self.how_to_restore(&credential.pair.key_place.file);
            return Some(Obstacle::new(why, cure));
        }
        self.doubt_about_clock(credential).or_else(|| self.write_obstacle(&credential.pair.files()))
    }

    /// A certificate that looks expired or not yet valid may only show that the clock is wrong.
    pub(super) fn doubt_about_clock(&self, credential: &Credential) -> Option<Obstacle> {
        let certificate = credential.certificate();
        let why = certificate.outside_dates(self.now)?;
        let is_early = self.now < certificate.not_before && !self.inventory.clock_is_synchronised;
        let mut obstacle = self.clock_obstacle(format!("it {why}"));
        if self.policy.doubts_clock {
            obstacle.cure += " If it is right, run renew by hand.";
        }
        (is_early || self.policy.doubts_clock).then_some(obstacle)
    }

    /// During a rotation, the operator decides which CA signs, and kubeadm uses that one.
    fn with_kubeadm_in_a_rotation(&self, credential: &Credential, obstacle: Obstacle) -> Obstacle {
        let file = &credential.pair.certificate_place.file;
        let is_rotating =
            self.pki.issuer_of(credential).is_some_and(|ca| ca.rotating_file.is_some());
        let is_kubeadms = kubeadm_phase(&self.pki.folder, file).is_some()
            && credential.purpose != Purpose::KubeletClient;
        if !is_rotating || !is_kubeadms {
            return obstacle;
        }
        let cure = format!(
            "Renew with kubeadm until the rotation is finished. kubeadm embeds only the first CA, \
             so scan again afterwards, to check the kubeconfigs in {KUBERNETES}."
        );
        Obstacle { cure, remedy: Remedy::Kubeadm(Vec::new()), ..obstacle }
    }

    pub(super) fn reissue(&mut self, index: usize, credential: &'a Credential) {
        let old = credential.certificate();
        let mut dates = self.new_dates();
        if !self.is_due(credential) {
            dates.end = dates.end.max(old.not_after);
        }
        if self.policy.doubts_clock {
            // If this clock is fast, a later start would not have come yet on the other nodes.
            dates.start = old.not_before;
        }
        let change = Change::Reissue {
            credential: index,
            keeps_key: credential.key_is_shared || old.key_type.is_none(),
            dates,
            more_names: self.missing_names(credential),
        };
        let repairs = old.outside_dates(self.now).is_some() || credential.key != KeyState::Matches;
        self.replace(index, credential, change, repairs);
    }

    pub(super) fn replace(
        &mut self,
        index: usize,
        credential: &'a Credential,
        change: Change,
        repairs: bool,
    ) {
        self.change(change, &credential.pair.files(), repairs);
        self.replaced.insert(index);
        self.decided.insert(index);
        // A kubeconfig that names these files by path needs no advice of its own.
        self.explained.extend(credential.kubeconfigs.iter().map(|path| &**path));
    }

    pub(super) fn update_personal_copies(&mut self) {
        for (index, credential) in self.pki.credentials.iter().enumerate() {
            for copy in &credential.copies {
                if !self.replaced.contains(&index)
                    && copy.certificate == credential.pair.certificate
                {
                    continue;
                }
                if let Some(Obstacle { cause, cure, .. }) = self.write_obstacle(&copy.files()) {
                    let file = shown::path(&copy.certificate_place.file);
                    let name = &credential.name;
                    self.explain(format!(
                        "{file} keeps its old copy of {name}, because {cause}. {cure}"
                    ));
                } else {
                    let change =
                        Change::UpdatePersonalCopy { credential: index, copy: copy.clone() };
                    self.change(change, &copy.files(), false);
                }
            }
        }
    }
}
