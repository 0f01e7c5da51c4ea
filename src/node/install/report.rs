//! What `install` or `uninstall` has done, or would do. The JSON names are part of the interface.

use serde::Serialize;

use crate::{
    manifest::Mode,
    node::host::{
        progress::{Failure, printable, say},
        static_pods::StaticPod,
    },
};

#[derive(Default, Serialize)]
pub(crate) struct Report {
    /// Whether any file has changed in the end, or would change without `--dry-run`.
    pub(crate) changed: bool,
    /// The components for which the command succeeded.
    pub(crate) components: Vec<ComponentReport>,
    pub(crate) errors: Vec<String>,
    #[serde(skip)]
    pub(crate) removed_timer: bool,
}

#[derive(Serialize)]
pub(crate) struct ComponentReport {
    pub(crate) name: String,
    pub(crate) changed: bool,
    /// `None` if the component has no sidecar.
    pub(crate) mode: Option<Mode>,
    pub(crate) detail: String,
    /// For `--dry-run`: the lines that the manifest would lose and gain.
    pub(crate) difference: Vec<String>,
}

impl ComponentReport {
    pub(super) fn new(pod: &StaticPod, changed: bool, mode: Option<Mode>, detail: &str) -> Self {
        let name = printable(&pod.name);
        let detail = printable(detail);
        Self { name, changed, mode, detail, difference: Vec::new() }
    }
}

impl Report {
    pub(super) fn add(&mut self, component: ComponentReport) {
        self.changed |= component.changed;
        self.components.push(component);
    }

    /// Records a failure. It is also printed at once, because the undo that follows can take
    /// minutes.
    pub(super) fn fail(&mut self, failure: &Failure) {
        say(format_args!("error: {failure}"));
        self.errors.push(printable(&failure.0));
    }
}
