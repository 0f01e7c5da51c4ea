//! `--undo`: puts back the certificates and keys that the latest backup has.

use super::{
    planner::Planner,
    policy::Undo,
    step::{Change, Remedy, Topic},
};
use crate::{
    kubeconfig::shown,
    node::inventory::pki::{Credential, StoredPair},
};

impl Planner<'_> {
    pub(super) fn restore_credentials(&mut self) {
        if self.policy.undo != Undo::Asked {
            return;
        }
        let Some(backup) = self.pki.backups.last() else {
            return self.refuse("There is no backup, so there is nothing to undo.".into());
        };
        let folder = shown::path(&backup.folder);
        let mut ca_files = self.pki.authorities.iter().map(|authority| &authority.best.place.file);
        if ca_files.any(|file| backup.files.contains_key(file)) {
            return self.refuse(format!(
                "The latest backup, {folder}, is that of an --extend-ca, which cannot be undone. \
                 Both copies of a CA verify the same certificates, so there is no need to."
            ));
        }
        let mut has_any = false;
        for (index, credential) in self.pki.credentials.iter().enumerate() {
            let differs = |old: &&StoredPair| old.certificate != credential.pair.certificate;
            let Some(old) = credential.predecessor.as_ref().filter(differs) else { continue };
            has_any = true;
            match self.restore_obstacle(credential, old) {
                None => {
                    self.replace(index, credential, Change::Restore { credential: index }, false)
                }
                Some(why) => {
                    self.refuse(format!("{} is not restored, because {why}.", credential.name))
                }
            }
        }
        if !has_any {
            self.refuse(format!("The latest backup, {folder}, has no certificate to restore."));
        }
    }

    fn restore_obstacle(&self, credential: &Credential, old: &StoredPair) -> Option<String> {
        let certificate = &old.certificate;
        let issuer = self.pki.issuer_of(credential);
        if let Some(why) = certificate.outside_dates(self.now) {
            Some(format!("the certificate in the backup {why}"))
        } else if !issuer.is_some_and(|ca| certificate.is_signed_by(&ca.best.certificate)) {
            Some("today's CA did not sign the certificate in the backup".into())
        } else {
            Some(self.write_obstacle(&credential.pair.files())?.cause)
        }
    }

    fn refuse(&mut self, text: String) {
        self.block(text, Remedy::None, Topic::Undo);
    }
}
