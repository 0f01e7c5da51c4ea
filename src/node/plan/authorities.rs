//! Extends CAs, and keeps their copies up to date on the node and in the cluster.

use super::{
    planner::{Obstacle, Planner},
    policy::{Undo, YEAR},
    step::{Change, Publication, Remedy, Step, Topic},
};
use crate::{
    base::text,
    kubeconfig::shown,
    node::inventory::{
        certificate_row::Role,
        pki::{Authority, MissingKey, Purpose},
    },
    tls::Certificate,
};

/// `--extend-ca` acts on a CA that has less than this time left.
const EXTEND_WITHIN: i64 = 5 * YEAR;
const EXTENSION: i64 = 10 * YEAR;

/// Whether `copy` should give way to `best`. An expiry never moves earlier.
fn is_outdated(copy: &Certificate, best: &Certificate) -> bool {
    (copy.not_after, copy.has_key_identifier) < (best.not_after, best.has_key_identifier)
}

impl<'a> Planner<'a> {
    pub(super) fn extend_authorities(&mut self) {
        for (index, authority) in self.pki.authorities.iter().enumerate() {
            self.extend_or_explain(index, authority);
            self.update_copies(index, authority);
        }
    }

    fn extend_or_explain(&mut self, index: usize, authority: &'a Authority) {
        let ca = &authority.best.certificate;
        if self.policy.renewed.contains(&authority.name) && authority.key.is_ok() {
            return;
        }
        let is_asked = self.policy.extends_ca && ca.not_after - self.now < EXTEND_WITHIN;
        let lacks_identifier = self.policy.extends_ca && !ca.has_key_identifier;
        let obstacle = self.extension_obstacle(authority);
        if obstacle.is_none() && (is_asked || lacks_identifier) {
            let expires = ca.not_after.max(self.now + EXTENSION);
            let change = Change::ExtendCa { authority: index, expires };
            self.change(change, &[&authority.best.place.file], ca.has_expired(self.now));
            self.extended.insert(index);
        } else if (is_asked || self.policy.ca_is_due(ca, self.now)) && self.is_in_use(index) {
            self.explained.extend(authority.copies.iter().map(|copy| &*copy.place.file));
            let file = shown::path(&authority.best.place.file);
            let dates = ca.outside_dates(self.now).unwrap_or_else(|| {
                let left = text::span(ca.not_after - self.now);
                format!("expires in {left}, at {}", text::timestamp(ca.not_after))
            });
            let (next, remedy) = match obstacle {
                Some(Obstacle { cause, cure, .. }) => {
                    (format!("It cannot be extended here, because {cause}. {cure}"), Remedy::None)
                }
                None => (
                    "Run renew --extend-ca on each control-plane node, one node at a time.".into(),
                    Remedy::ExtendCa,
                ),
            };
            self.block(format!("The CA {file} {dates}. {next}"), remedy, Topic::Credentials);
        }
    }

    fn extension_obstacle(&self, authority: &Authority) -> Option<Obstacle> {
        let ca = &authority.best.certificate;
        if !ca.is_self_signed() {
            return Some(Obstacle::new(
                format!("it is an intermediate CA, which \"{}\" has signed", ca.issuer),
                "Whoever runs that CA must sign it again, with the same subject and key.",
            ));
        }
        if authority.key == Err(MissingKey::Absent) && authority.rotating_file.is_none() {
            return Some(Obstacle::new(
                "its key is not on this node",
                "Whoever has the key must sign it again: renew --extend-ca does that on a \
                 control-plane node, and an external CA's owner must do it otherwise. Then copy \
                 the new file here, and run renew.",
            ));
        }
        self.key_obstacle(authority).or_else(|| self.write_obstacle(&[&authority.best.place.file]))
    }

    /// A bundle may also hold CAs that nothing on the node depends on.
    fn is_in_use(&self, index: usize) -> bool {
        let Some(authority) = self.pki.authorities.get(index) else { return false };
        let rows = self.inventory.certificates.iter().filter(|row| row.role == Role::Authority);
        let mut deciding = rows.filter_map(|row| row.certificate.as_ref());
        deciding.any(|ca| ca.is_same_ca(&authority.best.certificate))
            || self.pki.credentials.iter().any(|credential| credential.issuer == Some(index))
    }

    fn update_copies(&mut self, index: usize, authority: &'a Authority) {
        let is_extended = self.extended.contains(&index);
        for copy in authority.copies.iter().filter(|copy| copy.place != authority.best.place) {
            let file = &*copy.place.file;
            if !is_extended && !is_outdated(&copy.certificate, &authority.best.certificate) {
                continue;
            }
            if let Some(Obstacle { cause, cure, .. }) = self.write_obstacle(&[file]) {
                let shown = shown::path(file);
                self.explain(format!(
                    "{shown} keeps an old copy of its CA, because {cause}. {cure}"
                ));
                self.explained.insert(file);
            } else {
                let change = Change::UpdateCaCopy { authority: index, copy: copy.place.clone() };
                self.change(change, &[file], copy.certificate.has_expired(self.now));
            }
        }
    }

    /// This comes after the restarts, because `cluster-info` records when new pods start to get
    /// the extended CA, and the controller-manager hands that out only after its restart.
    pub(super) fn update_config_maps(&mut self) {
        if self.policy.undo != Undo::NotAsked {
            return;
        }
        match &self.inventory.cluster.published {
            Ok(published) => {
                for (index, authority) in self.pki.authorities.iter().enumerate() {
                    let best = &authority.best.certificate;
                    let mut copies = published.iter().flatten().filter(|ca| ca.is_same_ca(best));
                    if copies.any(|copy| self.extended.contains(&index) || is_outdated(copy, best))
                    {
                        self.steps.push(Step::Publish(Publication::Authority(index)));
                    }
                }
            }
            Err(why) if self.policy.extends_ca => {
                self.wait(format!("The ConfigMap cluster-info cannot be checked: {why}."));
            }
            Err(_) => {}
        }
        self.record_names();
    }

    fn record_names(&mut self) {
        let wanted = &self.policy.names;
        if wanted.is_empty() {
            return;
        }
        let mut credentials = self.pki.credentials.iter();
        if !credentials.any(|credential| credential.purpose == Purpose::ApiserverServing) {
            let text =
                "This node has no apiserver certificate. Use --add-san on a control-plane node.";
            return self.explain(text.into());
        }
        match &self.inventory.cluster.settings {
            Ok(Some(settings)) => {
                let is_listed = |name: &String| {
                    settings.names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
                };
                let missing: Vec<_> =
                    wanted.iter().filter(|name| !is_listed(name)).cloned().collect();
                if !missing.is_empty() {
                    self.steps.push(Step::Publish(Publication::Names(missing)));
                }
            }
            Ok(None) => {}
            Err(why) => self.wait(format!("The names cannot be added to certSANs: {why}.")),
        }
    }
}
