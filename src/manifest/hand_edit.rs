//! Finds manual changes to a sidecar's container, which injecting again would undo.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    flags,
    json::{self, Fields},
    options::{Mode, Options},
    record::{self, Record},
};
use crate::base::text;

pub(crate) struct HandEdit {
    /// False if the record has no hash. The difference may then come from a change of release.
    pub(crate) is_certain: bool,
    /// Printable lines: `-` for what would be lost, and `+` for what would come back.
    pub(crate) lines: Vec<String>,
    /// The flags that would be lost. The operator can keep them by giving them after `--`.
    pub(crate) flags: Vec<String>,
}

impl HandEdit {
    /// Compares three sidecars: the `present` one, the one that the `recorded` options would give,
    /// and the `planned` one. Returns `None` if the planned sidecar keeps every manual edit.
    pub(super) fn find(
        record: &Record,
        present: &Value,
        recorded: &Value,
        planned: &Value,
    ) -> Option<Self> {
        let editable = |sidecar| record::editable_part(sidecar, &record.options);
        if record.sidecar_hash == Some(json::hash(&editable(present))) {
            return None;
        }
        let enables_restarts = is_dry_run(present)
            && !is_dry_run(planned)
            && record.options.mode != Some(Mode::Observe);
        let [present, recorded, planned] =
            [present, recorded, planned].map(|sidecar| settings(&editable(sidecar)));
        let lost = &(&present - &recorded) - &planned;
        let returning = &(&recorded - &present) & &planned;
        let lines: Vec<_> = (lost.iter().map(|setting| setting.line('-')))
            .chain(returning.iter().map(|setting| setting.line('+')))
            .collect();
        let flags = lost.into_iter().filter(|setting| setting.field == "args");
        let flags = flags.map(|setting| setting.shown).filter(|flag| !Mode::sets(flag));
        (!lines.is_empty()).then(|| Self {
            is_certain: record.sidecar_hash.is_some() || enables_restarts,
            lines,
            flags: flags.collect(),
        })
    }
}

/// The options in a pod's record. A sidecar that was given `--dry-run` by hand counts as being in
/// mode `observe`, so that injecting again does not turn restarts back on.
pub(super) fn installed_options(pod: &Value, record: &Record) -> Options {
    let observes = record::sidecar(pod).is_some_and(is_dry_run).then_some(Mode::Observe);
    Options { mode: observes.or(record.options.mode), ..record.options.clone() }
}

/// Flags that cannot be read count as a dry run if they mention one.
fn is_dry_run(sidecar: &Value) -> bool {
    let is_mentioned = |_| sidecar.at("/args").to_string().contains("--dry-run");
    flags::of_container(sidecar).map_or_else(is_mentioned, |flags| flags.dry_run)
}

/// A container's field, or one item of a field that is a list.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Setting {
    field: String,
    value: String,
    /// The part of the value that may be printed. A variable's value is left out, because it may be
    /// a password.
    shown: String,
}

impl Setting {
    fn line(&self, sign: char) -> String {
        text::one_line(&format!("{sign} {}: {}", self.field, self.shown))
    }
}

fn settings(container: &Value) -> BTreeSet<Setting> {
    let mut settings = BTreeSet::new();
    for (field, value) in container.as_object().into_iter().flatten() {
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            let value = item.as_str().map_or_else(|| item.to_string(), Into::into);
            let shown = match value.split_once(['=', ' ']) {
                _ if field == "env" => item.text("/name").into(),
                _ if field == "image" || !value.contains('@') => value.clone(),
                Some((flag, _)) if flag.starts_with("--") => format!("{flag}=(not shown)"),
                _ => "(not shown)".into(),
            };
            settings.insert(Setting { field: field.clone(), value, shown });
        }
    }
    settings
}
