//! What `renew` is asked to do, and what it has done or would do.

use std::{path::Path, time::Duration};

use serde::Serialize;

use crate::node::{
    progress::{Failure, printable, say},
    survey::{Scope, Survey},
};

pub(crate) struct Request<'a> {
    pub(crate) manifests: &'a Path,
    pub(crate) expires_within: Option<Duration>,
    pub(crate) kubeadm_config: Option<&'a Path>,
    pub(crate) dry_run: bool,
}

impl Request<'_> {
    pub(super) async fn survey(&self) -> Survey {
        Survey::take(self.manifests, Scope::Root, None, Duration::from_secs(5)).await
    }
}

/// The JSON names are part of the interface.
#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub(crate) changed: bool,
    /// By kubeadm's names.
    pub(crate) renewed: Vec<String>,
    pub(crate) restarted: Vec<String>,
    /// The folder with the old files.
    pub(crate) backup: Option<String>,
    pub(crate) errors: Vec<String>,
}

impl Report {
    pub(super) fn restarted(&mut self, name: &str) {
        self.changed = true;
        self.restarted.push(name.into());
    }

    pub(super) fn fail(&mut self, failure: &Failure) {
        say(format_args!("error: {failure}"));
        self.errors.push(printable(&failure.0));
    }
}
