//! Paths as Go handles them.

use std::path::{Component, Path, PathBuf};

/// Resolves `.` and `..` lexically, without following symbolic links.
pub(crate) fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(cleaned.pop()),
            part => cleaned.push(part),
        }
    }
    cleaned
}
