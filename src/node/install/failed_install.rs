//! Remembers a change that failed and was undone, so that the timer does not repeat it. Each failed
//! attempt restarts the component twice.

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

/// The new manifest contains the old manifest and the binary's hash, so the fingerprint changes
/// when either of them does.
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
    change.alters_manifest()
        && fs::read(path(change)).is_ok_and(|stored| stored == fingerprint(change))
}
