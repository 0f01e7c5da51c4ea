//! Finds in the backups the pair that a credential has replaced. All calls here block.

use std::{fs, path::Path};

use super::pki::{Authority, StoredPair};
use crate::{
    base::{file, text},
    node::host::{
        backups::Backup,
        pem_file::{FILE_LIMIT, Pem, StoredCertificate, StoredKey},
    },
};

/// Returns the pair that the latest backup has in this pair's place. If a run was killed between a
/// key and its certificate, the next run's backup has no matching pair, so an earlier one is used.
pub(super) fn predecessor(
    backups: &[Backup],
    current: &StoredPair,
    current_key: Option<&StoredKey>,
    issuer: Option<&Authority>,
) -> Option<StoredPair> {
    let [certificate_file, key_file] = current.files();
    if has_rotated_since(certificate_file, backups.last()?) {
        return None;
    }
    let content = file::read(certificate_file, FILE_LIMIT).ok()?;
    let still_there: Vec<_> = Pem::all_in(certificate_file, &content).certificates().collect();
    let was_replaced = |old: &StoredCertificate| {
        old.certificate.common_name == current.certificate.common_name
            && still_there.iter().all(|stored| stored.certificate != old.certificate)
    };
    // The administrators of all kubeadm clusters have the same name, and may share one file.
    let has_same_issuer = |old: &StoredCertificate| {
        issuer.is_some_and(|ca| old.certificate.is_signed_by(&ca.best.certificate))
    };
    let mut copies =
        backups.iter().rev().map_while(|backup| Some((backup, backup.read(certificate_file)?)));
    let found = copies.find_map(|(backup, copy)| {
        let Some(leaf) = copy.certificates().filter(was_replaced).max_by_key(has_same_issuer)
        else {
            return Some(None);
        };
        let old_keys: Vec<_> = backup.read(key_file).iter().flat_map(Pem::keys).collect();
        let key = old_keys.iter().chain(current_key).find(|key| key.matches(&leaf.certificate))?;
        Some(Some(StoredPair {
            certificate: leaf.certificate,
            certificate_place: leaf.place,
            key_place: key.place.clone(),
        }))
    });
    found.flatten()
}

/// kubelet moves its link when it rotates. `renew` moves it only to a file with `-renewed` in its name.
fn has_rotated_since(link: &Path, backup: &Backup) -> bool {
    let is_kubelets =
        fs::read_link(link).is_ok_and(|target| !target.to_string_lossy().contains("-renewed"));
    let moved = link.symlink_metadata().and_then(|link| link.modified());
    is_kubelets && moved.is_ok_and(|moved| text::unix(moved) > backup.time)
}
