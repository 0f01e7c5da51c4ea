//! The flags of a sidecar in a manifest, read as that sidecar would read them.

use serde_json::Value;

use super::{json::Fields, variables::substitute};
use crate::sidecar::Flags;

pub(crate) fn of_arguments(arguments: &[String]) -> Result<Flags, String> {
    read(arguments.iter().map(String::as_str), &Value::Null)
}

/// The flags of a sidecar's container, including any manual edits to its command, arguments or
/// variables.
pub(crate) fn of_container(sidecar: &Value) -> Result<Flags, String> {
    let words = sidecar.items("/command").iter().skip(1).chain(sidecar.items("/args"));
    read(words.map(|word| word.text("")), sidecar)
}

fn read<'a>(words: impl Iterator<Item = &'a str>, container: &Value) -> Result<Flags, String> {
    // kubelet will expand each `$(NAME)`. The placeholder `0.0.0.0` parses in every flag that can
    // hold a variable.
    let fill = |text: &str| substitute(text, |_| Some("0.0.0.0".into()));
    let variable = |name: &str| Some(fill(container.named("/env", name)?.text("/value")));
    Flags::read(&words.map(fill).collect::<Vec<_>>(), variable)
}
