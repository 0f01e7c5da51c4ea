//! The container that the sidecar is to guard.

use std::path::Path;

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

/// Programs that start another one, and whose arguments [`CommandLine`] does not understand.
const LAUNCHERS: [&str; 12] = [
    "busybox",
    "catatonit",
    "chroot",
    "dumb-init",
    "gosu",
    "nice",
    "nohup",
    "nsenter",
    "setpriv",
    "su-exec",
    "timeout",
    "tini",
];

pub(super) struct Target<'a> {
    /// The mapping that holds the pod's `metadata` and `spec`.
    pub(super) pod: &'a Value,
    /// Where that mapping is in its Pod or workload, as a JSON pointer.
    pub(super) template: &'static str,
    pub(super) container: &'a Value,
    /// The container's index in `containers`.
    pub(super) index: usize,
    /// The client's own command line, without any wrapper, and with the manifest's variables
    /// expanded.
    pub(super) command_line: CommandLine,
}

impl<'a> Target<'a> {
    /// The container with this name or, without a name, the one that runs a component.
    pub(super) fn find(
        pod: &'a Value,
        template: &'static str,
        name: Option<&str>,
    ) -> Result<Option<Self>, Error> {
        let containers = pod.items("/spec/containers").iter().enumerate();
        let found: Vec<_> =
            containers.filter(|(_, container)| is_target(container, name)).collect();
        match found[..] {
            [] => Ok(None),
            [(index, container)] => {
                let words = variables::expand(&words(container), container.items("/env"));
                let command_line = CommandLine::new(words).unwrapped();
                Ok(Some(Self { pod, template, container, index, command_line }))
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

    /// Whether the container is in a Pod, and not in a workload's template.
    pub(super) fn is_bare(&self) -> bool {
        self.template.is_empty()
    }

    /// Whether admission will mount a service account's token. A Pod that does not ask for one may
    /// be a static pod, which admission never sees.
    pub(super) fn gets_token(&self) -> bool {
        let names_account = ["/spec/serviceAccountName", "/spec/serviceAccount"]
            .iter()
            .any(|field| !self.pod.text(field).is_empty());
        let automount = self.pod.at("/spec/automountServiceAccountToken").as_bool();
        automount.unwrap_or(names_account || !self.is_bare())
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

    /// The name by which the sidecar finds the target among the pod's processes.
    pub(super) fn process(&self, options: &Options) -> Result<String, Error> {
        match options.flag("--target-process").or(program(&self.command_line)) {
            Some(name) if !name.is_empty() && !name.contains('$') => Ok(name.into()),
            _ => refuse(
                "the manifest does not show which program the container runs: \
                 name it with -- --target-process=NAME",
            ),
        }
    }

    /// Whether another of the pod's containers runs this program too.
    pub(super) fn runs_in_another_container(&self, process: &str) -> bool {
        let others = self.pod.items("/spec/containers").iter().enumerate();
        others.filter(|(index, _)| *index != self.index).any(|(_, container)| {
            program(&CommandLine::new(words(container)).unwrapped()) == Some(process)
        })
    }
}

/// The name of the client's program. `None` if the command is a launcher whose arguments are not
/// understood.
fn program(line: &CommandLine) -> Option<&str> {
    let (name, arguments) = (line.program(), line.words().get(1..)?);
    let is_in_path = |c: char| c.is_ascii_alphanumeric() || "-_./=".contains(c);
    let names_component = (arguments.iter().flat_map(|word| word.split(|c| !is_in_path(c))))
        .filter(|word| !word.contains('='))
        .any(|path| {
            Component::ALL.iter().any(|component| Path::new(path).ends_with(component.name()))
        });
    let mut before_flags = arguments.iter().take_while(|word| !word.starts_with('-'));
    let is_launcher = before_flags.any(|word| word.starts_with('/'))
        || line.is_shell()
        || name.ends_with(".sh")
        || LAUNCHERS.contains(&name)
        || names_component
        || arguments.iter().any(|word| word == "--");
    (line.component().is_some() || !is_launcher).then_some(name)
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

/// `command` and `args`. The program's name is empty if only the image knows it: without a
/// `command`, the first of `args` may be a subcommand, unless it leads to a component.
fn words(container: &Value) -> Vec<String> {
    let command = container.items("/command");
    let listed = command.iter().chain(container.items("/args"));
    let mut words: Vec<_> = listed.map(|word| word.text("").to_owned()).collect();
    if command.is_empty() && CommandLine::new(words.clone()).unwrapped().component().is_none() {
        words.insert(0, String::new());
    }
    words
}
