//! The cluster or the user that the context selects.

use std::{path::Path, sync::Arc};

use super::{
    credentials::NamedFile,
    files::{FileRole, Files},
    raw::{self, PathOrData},
    shown,
};
use crate::base::finding::{Finding, ProbeResult, Step};

/// A cluster or user entry, with the location that error messages give for its fields.
pub(super) struct Selected<'a, T> {
    pub(super) value: &'a T,
    pub(super) file: &'a Path,
    pub(super) place: String,
}

impl<T> Selected<'_, T> {
    pub(super) fn invalid(&self, step: Step, field: &str, why: &str) -> Finding {
        ProbeResult::KubeconfigInvalid.at(step, format!("{}: {field}: {why}", self.place))
    }

    pub(super) fn named_file(&self, field: &str, value: &str, files: &Files) -> NamedFile {
        let path = raw::beside(self.file, value);
        let shown = if shown::may_be_secret(value) && !files.exists(&path) {
            shown::NOT_A_PATH.into()
        } else {
            shown::path(&path)
        };
        NamedFile { path, label: format!("{}: {field} {shown}", self.place) }
    }

    /// Returns the content of `field` or `field-data`, and the label that error messages use for
    /// it.
    pub(super) fn load(
        &self,
        (step, field): (Step, &str),
        material: &PathOrData,
        role: FileRole,
        files: &mut Files,
    ) -> Result<(Arc<Vec<u8>>, String), Finding> {
        if material.path.is_empty() {
            return Ok((Arc::new(material.data.clone()), format!("{}: {field}-data", self.place)));
        }
        if !material.data.is_empty() {
            return Err(self.invalid(step, field, &format!("{field}-data is set too")));
        }
        let file = self.named_file(field, &material.path, files);
        let content = files.read(&file.path, role).map_err(|why| why.at(step, &file.label))?;
        Ok((content, file.label))
    }
}
