//! What `renew` has done, or would do.

use std::path::PathBuf;

use serde::Serialize;

use crate::{
    base::text,
    node::{
        host::progress::{Failure, printable, say},
        inventory::pki::Pki,
        plan::{Change, Effect, Step},
    },
};

/// The JSON names are part of the interface.
#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub(crate) changed: bool,
    /// The certificates that were signed or restored, by kubeadm's names or else by their paths.
    pub(crate) renewed: Vec<String>,
    /// When the first of those expires.
    pub(crate) expires: Option<String>,
    /// The files and ConfigMaps in which something else was brought up to date, such as a CA's copy.
    pub(crate) updated: Vec<String>,
    pub(crate) restarted: Vec<String>,
    /// The folder with the old files.
    pub(crate) backup: Option<PathBuf>,
    pub(crate) errors: Vec<String>,
}

impl Report {
    /// Notes an action that was taken, or would be.
    pub(super) fn add(&mut self, step: &Step, pki: &Pki) {
        self.changed |= step.is_action();
        match Effect::of(step, pki) {
            Some(Effect::Renews(name)) => self.renewed.push(name),
            Some(Effect::Updates(name)) if !self.updated.contains(&name) => self.updated.push(name),
            Some(Effect::Restarts(name)) => self.restarted.push(name),
            Some(Effect::Updates(_)) | None => {}
        }
        match step {
            Step::Change(Change::ExtendCa { expires, .. }) => self.add_expiry(*expires),
            Step::Change(Change::Reissue { dates, .. } | Change::IssueForKubelet { dates, .. }) => {
                self.add_expiry(dates.end);
            }
            _ => {}
        }
    }

    pub(super) fn add_expiry(&mut self, expiry: i64) {
        // These timestamps sort as their times do.
        self.expires = self.expires.take().into_iter().chain([text::timestamp(expiry)]).min();
    }

    pub(crate) fn fail(&mut self, failure: &Failure) {
        let line = printable(&failure.0);
        if !self.errors.contains(&line) {
            say(format_args!("error: {failure}"));
            self.errors.push(line);
        }
    }
}
