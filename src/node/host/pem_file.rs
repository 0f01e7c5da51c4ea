//! Finds and replaces one PEM block in a file, which is either a PEM file or a kubeconfig.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use aws_lc_rs::digest::{SHA256, digest};

use crate::{
    base::file::{self, Unreadable},
    kubeconfig::stored::{self, Material},
    tls::{Certificate, PrivateKey, pem},
};

/// A system's bundle of 150 roots takes a quarter of this.
pub(crate) const FILE_LIMIT: u64 = 1 << 20;
const MOST_CERTIFICATES: usize = 256;

/// The SHA-256 of a block's DER. It lets plain data refer to a key without containing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint([u8; 32]);

/// Where one certificate or key is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) file: PathBuf,
    /// `None` if the file is missing, or has no such block yet.
    pub(crate) block: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredCertificate {
    pub(crate) place: Place,
    pub(crate) certificate: Arc<Certificate>,
}

pub(crate) struct StoredKey {
    pub(crate) place: Place,
    /// `None` if it is encrypted, damaged or of an unsupported type.
    pub(crate) key: Option<PrivateKey>,
    pub(crate) is_encrypted: bool,
}

/// The PEM text of a file, or of one field of a kubeconfig.
pub(crate) struct Pem {
    pub(crate) file: PathBuf,
    pub(crate) text: Result<Vec<u8>, Unreadable>,
}

impl Fingerprint {
    pub(crate) fn of(der: &[u8]) -> Self {
        Self(digest(&SHA256, der).as_ref().try_into().unwrap_or_default())
    }
}

impl Pem {
    /// This call blocks.
    pub(crate) fn read(file: &Path) -> Self {
        Self { file: file.into(), text: file::read(file, FILE_LIMIT).map(Arc::unwrap_or_clone) }
    }

    /// Reads what a field of this kubeconfig names or embeds.
    pub(crate) fn of_field(kubeconfig: &Path, material: Material) -> Self {
        match material {
            Material::File(path) => Self::read(&path),
            Material::Embedded(text) => Self { file: kubeconfig.into(), text: Ok(text) },
        }
    }

    /// All PEM text in a file with this content.
    pub(crate) fn all_in(file: &Path, content: &[u8]) -> Self {
        Self { file: file.into(), text: Ok(texts(content).join(&b'\n')) }
    }

    fn blocks(&self) -> impl Iterator<Item = pem::Block<'_>> {
        pem::blocks(self.text.as_deref().unwrap_or_default())
    }

    fn place_of(&self, der: &[u8]) -> Place {
        Place { file: self.file.clone(), block: Some(Fingerprint::of(der)) }
    }

    /// The place for a block that the file does not have yet.
    pub(crate) fn empty_place(&self) -> Place {
        Place { file: self.file.clone(), block: None }
    }

    pub(crate) fn certificates(&self) -> impl Iterator<Item = StoredCertificate> {
        let parse = |block: pem::Block<'_>| {
            let certificate = Certificate::parse(&block.der)?.into();
            Some(StoredCertificate { place: self.place_of(&block.der), certificate })
        };
        self.blocks().filter(pem::Block::is_certificate).filter_map(parse).take(MOST_CERTIFICATES)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = StoredKey> {
        self.blocks().filter(pem::Block::is_private_key).map(|block| StoredKey {
            place: self.place_of(&block.der),
            key: PrivateKey::from_der(&block.der),
            is_encrypted: block.is_encrypted(),
        })
    }
}

impl StoredKey {
    pub(crate) fn matches(&self, certificate: &Certificate) -> bool {
        self.key.as_ref().is_some_and(|key| key.matches(certificate))
    }
}

/// Returns the text of one block in a file with this content.
pub(crate) fn find(content: &[u8], wanted: Fingerprint) -> Option<String> {
    texts(content).iter().find_map(|text| {
        let block = pem::blocks(text).find(|block| Fingerprint::of(&block.der) == wanted)?;
        String::from_utf8(text.get(block.range)?.into()).ok()
    })
}

/// Returns the content with the block `new` wherever it had the block `old`.
pub(crate) fn replace(content: &[u8], old: Fingerprint, new: &str) -> Vec<u8> {
    let edit = |text: &[u8]| {
        let blocks = pem::blocks(text).filter(|block| Fingerprint::of(&block.der) == old);
        let ranges: Vec<_> = blocks.map(|block| block.range).collect();
        let line_end = if text.contains(&b'\r') { "\r\n" } else { "\n" };
        let new = new.lines().collect::<Vec<_>>().join(line_end);
        let mut edited = text.to_vec();
        for range in ranges.iter().rev() {
            edited.splice(range.clone(), new.bytes());
        }
        (!ranges.is_empty()).then_some(edited)
    };
    edit(content).unwrap_or_else(|| stored::edit_embedded(content, edit))
}

fn texts(content: &[u8]) -> Vec<Vec<u8>> {
    match pem::blocks(content).next() {
        Some(_) => vec![content.into()],
        None => stored::embedded(content),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_replaced_and_the_text_around_it_stays() {
        let block = |body: &str| format!("-----BEGIN A-----\n{body}\n-----END A-----");
        let file = |first: &str| format!("a note\n{}  \n\n{}", block(first), block("Y2hhaW4="));
        let old = Fingerprint::of(b"old");
        for line_end in ["\n", "\r\n"] {
            let content = file("b2xk").replace('\n', line_end);
            assert_eq!(find(content.as_bytes(), old), Some(block("b2xk").replace('\n', line_end)));
            let replaced = replace(content.as_bytes(), old, &block("bmV3"));
            assert_eq!(replaced, file("bmV3").replace('\n', line_end).as_bytes());
        }
    }
}
