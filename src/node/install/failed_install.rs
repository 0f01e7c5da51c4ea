//! Remembers a change that was undone. Each attempt restarts a component twice, so the timer does
//! not make the same one again.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{SHA256, digest};

use super::change::Change;
use crate::node::host::backups::STATE;

fn path(change: &Change) -> PathBuf {
    let mut name = std::ffi::OsString::from("undone-");
    name.push(change.pod.path.file_name().unwrap_or_default());
    Path::new(STATE).join(name)
}

/// The new manifest has all of the old one, and the binary's hash.
fn fingerprint(change: &Change) -> Vec<u8> {
    digest(&SHA256, change.text.as_bytes()).as_ref().into()
}

pub(super) fn remember(change: &Change) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(STATE)?;
    fs::write(path(change), fingerprint(change))
}

pub(super) fn forget(change: &Change) {
    let _ = fs::remove_file(path(change));
}

pub(super) fn contains(change: &Change) -> bool {
    change.alters_manifest() && fs::read(path(change)).is_ok_and(|it| it == fingerprint(change))
}
