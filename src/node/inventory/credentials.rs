//! Reads the node's certificates and keys from their sources. All calls here block.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};

use super::{
    authorities,
    pki::{Credential, KeyState, Kubelet, Pki, Purpose, StoredPair},
    predecessor::predecessor,
    sources::{KubeletSource, Source, Sources, read_kubeconfig},
};
use crate::{
    apiserver::renewal::{KUBECONFIGS, KUBERNETES, node_name_in},
    base::file::{self, Unreadable},
    kubeconfig::{
        shown,
        stored::{Material, StoredConfig},
    },
    node::host::{
        backups,
        pem_file::{Pem, Place, StoredKey},
        startable::is_full,
    },
    tls::Certificate,
};

/// Several times the space that all of a node's credentials take.
const ROOM: u64 = 256 << 10;

/// A block in a file, whichever link leads to that file.
type BlockId = (Option<(u64, u64)>, Place);

struct Reader {
    pki: Pki,
    /// Each use of a key: the key, and the certificate that needs it.
    key_uses: BTreeSet<(BlockId, Option<BlockId>)>,
}

/// `state` is the folder of backups, and `personal` are the files named `~/.kube/config`.
pub(super) fn read(mut sources: Sources, state: &Path, personal: &[PathBuf]) -> Pki {
    let kubeconfigs: Vec<_> =
        sources.kubeconfigs.iter().map(|path| (path, read_kubeconfig(path))).collect();
    for config in kubeconfigs.iter().filter_map(|(_, config)| config.as_ref()) {
        if let Some(Material::File(path)) = config.selected_authority() {
            sources.authorities.push(Source::of_bundle(path));
        }
    }
    let pki = Pki {
        folder: sources.folder.clone(),
        authorities: authorities::read(&sources.authorities),
        backups: backups::list(state),
        ..Pki::default()
    };
    let mut reader = Reader { pki, key_uses: BTreeSet::new() };
    for Source { name, path, key, .. } in &sources.pairs {
        let purpose =
            if *path == sources.apiserver { Purpose::ApiserverServing } else { Purpose::Other };
        reader.add_pair(name, &Pem::read(path), &Pem::read(key), purpose, None);
    }
    for (path, config) in &kubeconfigs {
        let kubelet = sources.kubelet.as_ref().filter(|kubelet| kubelet.kubeconfig == **path);
        reader.add_kubeconfig(path, config.as_ref(), kubelet);
    }
    let ca_keys = sources.authorities.iter().map(|source| &source.key);
    for key in ca_keys.chain(&sources.other_keys).collect::<BTreeSet<_>>() {
        reader.key_uses.extend(Pem::read(key).keys().map(|key| (block_id(&key.place), None)));
    }
    for path in personal {
        reader.add_personal_copy(path);
    }
    reader.finish(state)
}

fn block_id(place: &Place) -> BlockId {
    match fs::metadata(&place.file) {
        Ok(file) => (Some((file.dev(), file.ino())), Place { file: "".into(), ..*place }),
        Err(_) => (None, place.clone()),
    }
}

impl Reader {
    fn add_kubeconfig(
        &mut self,
        path: &Path,
        config: Option<&StoredConfig>,
        kubelet: Option<&KubeletSource>,
    ) {
        let name = match path.strip_prefix(KUBERNETES) {
            Ok(name) => shown::path(name),
            Err(_) => shown::path(path),
        };
        let usual_user = KUBECONFIGS.iter().find(|(file, _)| *file == name).map(|(_, user)| *user);
        let mut selected = None;
        for pair in config.into_iter().flat_map(StoredConfig::pairs) {
            let certificate = Pem::of_field(path, pair.certificate);
            let key = Pem::of_field(path, pair.key);
            let leaf = certificate.certificates().next().map(|stored| stored.certificate);
            let is_usual = leaf.is_some_and(|leaf| {
                usual_user.is_some_and(|user| leaf.common_name.as_deref() == Some(user))
                    && self.issuer_of(&leaf).is_some()
            });
            if pair.is_selected {
                selected = Some((certificate, key));
            } else if is_usual {
                self.add_pair(&name, &certificate, &key, Purpose::Other, Some(path));
            } else {
                self.note_key_use(&certificate, &key);
            }
        }
        for bundle in config.into_iter().flat_map(StoredConfig::authorities) {
            authorities::add_copies(&mut self.pki.authorities, &Pem::of_field(path, bundle));
        }
        if config.is_some_and(|config| self.selects_another_cluster(path, config)) {
            return;
        }
        let server = config.and_then(StoredConfig::server).map(Into::into);
        self.pki.kubeconfigs.insert(path.into(), server);
        match (kubelet, selected) {
            (Some(kubelet), selected) => self.add_kubelet(&name, kubelet, selected),
            (None, Some((certificate, key))) => {
                self.add_pair(&name, &certificate, &key, Purpose::Other, Some(path));
            }
            (None, None) => {}
        }
    }

    /// Administrators add other clusters to `admin.conf`, and may leave one of them selected.
    fn selects_another_cluster(&self, path: &Path, config: &StoredConfig) -> bool {
        let has_local_ca = |bundle| {
            let mut found = Pem::of_field(path, bundle).certificates().collect::<Vec<_>>();
            found.retain(|stored| self.issuer_of(&stored.certificate).is_some());
            !found.is_empty()
        };
        path.to_string_lossy().ends_with("admin.conf")
            && !config.selected_authority().is_some_and(has_local_ca)
            && config.authorities().any(has_local_ca)
    }

    fn add_kubelet(&mut self, name: &str, source: &KubeletSource, selected: Option<(Pem, Pem)>) {
        let kubeconfig = &source.kubeconfig;
        let leaf_in = |pem: &Pem| pem.certificates().next();
        let in_kubeconfig = selected.as_ref().and_then(|(certificate, _)| leaf_in(certificate));
        let pair = match &source.rotated {
            Some(link) => Some((Pem::read(link), Pem::read(link))),
            None => selected,
        };
        let current = pair.as_ref().and_then(|(certificate, _)| leaf_in(certificate));
        let places = pair.as_ref().map(|(certificate, key)| {
            let certificate_place = current.as_ref().map(|stored| stored.place.clone());
            let key_place = key.keys().next().map(|stored| stored.place);
            (
                certificate_place.unwrap_or_else(|| certificate.empty_place()),
                key_place.unwrap_or_else(|| key.empty_place()),
            )
        });
        // A field that is damaged cannot be found again in the kubeconfig's text.
        let is_lost = |place: &Place| place.file == *kubeconfig && place.block.is_none();
        let old_name = (current.iter().chain(&in_kubeconfig))
            .find_map(|stored| node_name_in(stored.certificate.common_name.as_deref()?));
        let kubelets_name = format!("system:node:{}", source.node_name);
        self.pki.kubelet = Some(Kubelet {
            node_name: old_name.or(node_name_in(&kubelets_name)).map(Into::into),
            kubeconfig: kubeconfig.clone(),
            places: places.filter(|(certificate, key)| !is_lost(certificate) && !is_lost(key)),
            rotated: source.rotated.clone(),
            embedded: in_kubeconfig
                .filter(|stored| source.rotated.is_some() && stored.place.file == *kubeconfig)
                .map(|stored| stored.certificate),
        });
        if let Some((certificate, key)) = pair {
            self.add_pair(name, &certificate, &key, Purpose::KubeletClient, Some(kubeconfig));
        }
    }

    fn add_pair(
        &mut self,
        name: &str,
        certificates: &Pem,
        keys: &Pem,
        purpose: Purpose,
        kubeconfig: Option<&Path>,
    ) {
        let Some(leaf) = certificates.certificates().next() else { return };
        if leaf.certificate.is_self_signed() || is_made_up(&leaf.certificate) {
            return;
        }
        self.note_key_use(certificates, keys);
        authorities::add_copies(&mut self.pki.authorities, certificates);
        let id = block_id(&leaf.place);
        let is_same = |known: &&mut Credential| block_id(&known.pair.certificate_place) == id;
        if let Some(known) = self.pki.credentials.iter_mut().find(is_same) {
            known.kubeconfigs.extend(kubeconfig.map(Into::into));
            known.purpose = if purpose == Purpose::Other { known.purpose } else { purpose };
            return;
        }
        let key = keys.keys().next();
        let pair = StoredPair {
            certificate: leaf.certificate,
            certificate_place: leaf.place,
            key_place: key.as_ref().map_or_else(|| keys.empty_place(), |key| key.place.clone()),
        };
        let issuer = self.issuer_of(&pair.certificate);
        let ca = issuer.and_then(|index| self.pki.authorities.get(index));
        let predecessor = predecessor(&self.pki.backups, &pair, key.as_ref(), ca);
        self.pki.credentials.push(Credential {
            name: name.into(),
            key: self.key_state(&pair, keys, key.as_ref()),
            key_is_shared: false,
            issuer,
            purpose,
            kubeconfigs: kubeconfig.map(Into::into).into_iter().collect(),
            predecessor,
            copies: Vec::new(),
            pair,
        });
    }

    fn note_key_use(&mut self, certificates: &Pem, keys: &Pem) {
        let key = keys.keys().next().map_or_else(|| keys.empty_place(), |key| key.place);
        let user = certificates.certificates().next().map(|leaf| block_id(&leaf.place));
        self.key_uses.insert((block_id(&key), user));
    }

    fn issuer_of(&self, certificate: &Certificate) -> Option<usize> {
        let mut authorities = self.pki.authorities.iter();
        authorities.position(|authority| certificate.is_signed_by(&authority.best.certificate))
    }

    /// A certificate is public, so anyone who may write a file can put another's certificate there.
    /// If it were reissued without proof of the old key, they would get that identity.
    fn key_state(&self, pair: &StoredPair, keys: &Pem, key: Option<&StoredKey>) -> KeyState {
        let unusable =
            |why: &str| KeyState::Unusable(format!("its key, {}, {why}", shown::path(&keys.file)));
        let is_unusual = pair.certificate.key_type.is_none();
        match (key, &keys.text) {
            (Some(key), _) if key.matches(&pair.certificate) => return KeyState::Matches,
            (Some(key), _) if key.is_encrypted => return unusable("is encrypted"),
            (Some(_), _) | (None, Err(Unreadable::Missing)) => {}
            (None, Ok(text)) if text.trim_ascii().is_empty() => {}
            (None, Ok(_)) => return unusable("holds no PEM private key"),
            (None, Err(why)) => return unusable(&format!("cannot be read: {why}")),
        }
        let [certificate_file, _] = pair.files();
        let is_roots = |file: &fs::Metadata| file.uid() == 0;
        let is_users_link = |path: &Path| {
            path.symlink_metadata().is_ok_and(|link| link.is_symlink() && !is_roots(&link))
        };
        let backed_up = self.pki.backups.last().and_then(|backup| backup.read(certificate_file));
        let is_backed_up = backed_up.is_some_and(|backup| {
            backup.certificates().any(|stored| stored.certificate == pair.certificate)
        });
        let may_reissue = !pair.files().into_iter().any(is_users_link)
            && (is_backed_up || certificate_file.metadata().is_ok_and(|file| is_roots(&file)));
        match (may_reissue, is_unusual) {
            // A key of an unsupported type cannot be compared, and is kept as it is.
            (true, true) if key.is_some_and(|key| key.key.is_none()) => KeyState::Matches,
            (true, false) => KeyState::Mismatched,
            (true, true) => unusable("does not match it, and no key of its type can be generated"),
            (false, _) => unusable("does not match it, and root does not own the certificate"),
        }
    }

    /// Notes where this file holds the very certificate and key of one of the credentials.
    fn add_personal_copy(&mut self, path: &Path) {
        let Some(config) = read_kubeconfig(path) else { return };
        let mut holds_a_copy = false;
        for pair in config.pairs() {
            let certificates = Pem::of_field(path, pair.certificate);
            let keys = Pem::of_field(path, pair.key);
            let Some((leaf, key)) = certificates.certificates().next().zip(keys.keys().next())
            else {
                continue;
            };
            let copy = StoredPair {
                certificate: leaf.certificate,
                certificate_place: leaf.place,
                key_place: key.place,
            };
            let is_original = |pair: &StoredPair| {
                pair.certificate == copy.certificate && pair.key_place.block == copy.key_place.block
            };
            let issuer = self.issuer_of(&copy.certificate);
            let original = self.pki.credentials.iter_mut().find(|credential| {
                let mut pairs = credential.predecessor.iter().chain([&credential.pair]);
                credential.issuer == issuer && pairs.any(is_original)
            });
            if let Some(original) = original.filter(|_| copy.files() == [path; 2])
                && block_id(&original.pair.certificate_place) != block_id(&copy.certificate_place)
            {
                original.copies.push(copy);
                holds_a_copy = true;
            }
        }
        for bundle in config.authorities().filter(|_| holds_a_copy) {
            if matches!(bundle, Material::Embedded(_)) {
                authorities::add_copies(&mut self.pki.authorities, &Pem::of_field(path, bundle));
            }
        }
    }

    fn finish(mut self, state: &Path) -> Pki {
        for credential in &mut self.pki.credentials {
            let place = &credential.pair.key_place;
            let key = block_id(place);
            let uses = self.key_uses.iter().filter(|(used, _)| *used == key).count();
            let is_hard_link = place.file != credential.pair.certificate_place.file
                && fs::metadata(&place.file).is_ok_and(|file| file.nlink() > 1);
            credential.key_is_shared = uses > 1 || is_hard_link;
            if credential.key_is_shared && place.block.is_none() {
                let why = format!("its key, {}, is gone and is shared", shown::path(&place.file));
                credential.key = KeyState::Unusable(why);
            }
        }
        if rustix::process::geteuid().is_root() {
            let pairs = self.pki.credentials.iter().flat_map(|credential| {
                credential.copies.iter().chain([&credential.pair]).flat_map(StoredPair::files)
            });
            let copies = self.pki.authorities.iter().flat_map(|authority| &authority.copies);
            let kubelet = self.pki.kubelet.iter().flat_map(|kubelet| {
                kubelet.rotated.iter().chain([&kubelet.kubeconfig]).map(PathBuf::as_path)
            });
            let files = pairs.chain(copies.map(|copy| &*copy.place.file)).chain(kubelet);
            let obstacles = files.filter_map(|file| Some((file.into(), write_obstacle(file)?)));
            self.pki.unwritable = obstacles.collect();
            self.pki.backup_obstacle = write_obstacle(state);
        }
        self.pki
    }
}

/// Where no certificate is given, Kubernetes makes `NAME@TIME` and signs it with `NAME-ca@TIME`.
pub(super) fn is_made_up(certificate: &Certificate) -> bool {
    let issuer = certificate.subject.rsplit_once('@').map(|(name, _)| format!("{name}-ca@"));
    issuer.is_some_and(|issuer| certificate.issuer.starts_with(&issuer))
}

/// Why root could not write or create this path.
fn write_obstacle(path: &Path) -> Option<String> {
    let existing = path.ancestors().find(|ancestor| ancestor.exists())?;
    let shown = shown::path(path);
    match access(existing, Access::WRITE_OK) {
        Err(error) => Some(format!("{shown} cannot be written: {}", file::cause(&error.into()))),
        Ok(()) => is_full(existing, ROOM).then(|| format!("the disk of {shown} is full")),
    }
}
