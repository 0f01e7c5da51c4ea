//! The container that the sidecar is to guard.

use serde_json::Value;

use super::{
    error::{Error, refuse},
    json::Fields,
    options::Options,
    variables,
};
use crate::{
    base::text,
    process::command_line::{CommandLine, Component},
};

pub(super) struct Target<'a> {
    /// The mapping that holds the pod's `metadata` and `spec`.
    pub(super) pod: &'a Value,
    pub(super) container: &'a Value,
    /// Its place in `containers`.
    pub(super) index: usize,
    /// The client's own, behind any wrapper, with the manifest's variables filled in.
    pub(super) command_line: CommandLine,
}

impl<'a> Target<'a> {
    /// The container with this name or, without a name, the one that runs a component.
    pub(super) fn find(pod: &'a Value, name: Option<&str>) -> Result<Option<Self>, Error> {
        let containers = pod.items("/spec/containers").iter().enumerate();
        let found: Vec<_> =
            containers.filter(|(_, container)| is_target(container, name)).collect();
        match found[..] {
            [] => Ok(None),
            [(index, container)] => {
                let words = variables::expand(&words(container), container.items("/env"));
                let command_line = CommandLine::new(words).unwrapped();
                Ok(Some(Self { pod, container, index, command_line }))
            }
            _ => {
                let names =
                    found.iter().map(|(_, container)| text::sanitize(container.text("/name")));
                refuse(format!(
                    "has several containers to guard ({}): choose one with --container",
                    text::list(names, 5)
                ))
            }
        }
    }

    pub(super) fn name(&self) -> &'a str {
        self.container.text("/name")
    }

    pub(super) fn on_host_network(&self) -> bool {
        self.pod.is_true("/spec/hostNetwork")
    }

    /// A field of the container's `securityContext`, or else of the pod's.
    pub(super) fn security(&self, field: &str) -> &'a Value {
        match self.container.at(&format!("/securityContext/{field}")) {
            Value::Null => self.pod.at(&format!("/spec/securityContext/{field}")),
            own => own,
        }
    }

    /// The name by which the sidecar finds it among the pod's processes.
    pub(super) fn process(&self, options: &Options) -> Result<String, Error> {
        let program = if self.command_line.is_shell() { "" } else { self.command_line.program() };
        match options.flag("--target-process").unwrap_or(program) {
            name if name.is_empty() || name.contains('$') => refuse(
                "the manifest does not show which program the container runs: \
                 name it with -- --target-process=NAME",
            ),
            name => Ok(name.into()),
        }
    }
}

pub(super) fn is_target(container: &Value, name: Option<&str>) -> bool {
    match name {
        Some(name) => container.text("/name") == name,
        None => component_of(container).is_some(),
    }
}

pub(super) fn component_of(container: &Value) -> Option<Component> {
    CommandLine::new(words(container)).unwrapped().component()
}

/// `command` and `args`. The program's name is empty if only the image knows it.
fn words(container: &Value) -> Vec<String> {
    let listed = container.items("/command").iter().chain(container.items("/args"));
    let mut words: Vec<_> = listed.map(|word| word.text("").to_owned()).collect();
    if words.first().is_none_or(|first| first.starts_with('-')) {
        words.insert(0, String::new());
    }
    words
}
