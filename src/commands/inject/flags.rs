//! The flags that `inject` and `install` share, and the sidecar's flags after them.

use clap::{
    Arg, Args, Command, FromArgMatches, ValueEnum,
    builder::{BoolishValueParser, PossibleValue},
    error::ContextKind,
    value_parser,
};

use crate::{
    base::{
        log::{Format, Level},
        text,
    },
    commands::{Fatal, sidecar},
    manifest::{self, Mode, Options},
};

#[derive(Args)]
pub(crate) struct InjectionFlags {
    /// How the client gets restarted [default: probe]
    #[arg(long, env = "AUTHPROBE_MODE", value_name = "MODE")]
    mode: Option<Mode>,
    /// The sidecar's image [default: the client's own, with the binary from --bin-dir]
    #[arg(long, env = "AUTHPROBE_IMAGE", value_name = "REF", value_parser = one_word)]
    image: Option<String>,
    /// The container to guard [default: the one that runs kube-scheduler or kube-controller-manager]
    #[arg(long, env = "AUTHPROBE_CONTAINER", value_name = "NAME", value_parser = one_word)]
    container: Option<String>,
    /// The kubeconfig's path in that container, or in-cluster [default: as its command line says]
    #[arg(long, env = "AUTHPROBE_TARGET_KUBECONFIG", value_name = "PATH")]
    target_kubeconfig: Option<String>,
    /// Mount the kubeconfig's host folder in place of the file, for tools that renew by rename
    #[arg(
        long,
        env = "AUTHPROBE_MOUNT_FOLDER",
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        value_parser = BoolishValueParser::new(),
        hide_possible_values = true
    )]
    mount_folder: Option<bool>,
    /// The node's folder that holds the binary [default: /opt/kube-authprobe]
    #[arg(long, env = "AUTHPROBE_BIN_DIR", value_name = "DIR", value_parser = absolute_folder)]
    bin_dir: Option<String>,
    /// Flags for the sidecar, in place of those that are worked out
    #[arg(last = true, value_name = "SIDECAR FLAGS")]
    sidecar_flags: Vec<String>,
}

impl InjectionFlags {
    pub(crate) fn options(&self) -> Result<Options, Fatal> {
        let usage = |why: String| Fatal::Usage(format!("the sidecar's flags after --: {why}"));
        let sidecar_flags = joined(&self.sidecar_flags).map_err(usage)?;
        validate(&sidecar_flags).map_err(usage)?;
        if sidecar_flags.iter().any(|flag| flag == "--dry-run" || flag.starts_with("--restart-by="))
        {
            return Err(usage("--mode sets --restart-by and --dry-run: give that instead".into()));
        }
        Ok(Options {
            mode: self.mode,
            container: self.container.clone(),
            image: self.image.clone(),
            target_kubeconfig: self.target_kubeconfig.clone().filter(|path| !path.is_empty()),
            mount_folder: self.mount_folder,
            bin_dir: self.bin_dir.clone(),
            sidecar_flags,
            ..Options::default()
        })
    }
}

/// Refuses flags with which the sidecar would not start.
pub(super) fn validate(flags: &[String]) -> Result<(), String> {
    // An address stands in for each `$(NAME)`, as it also has the form of a host and of a name.
    let filled = flags.iter().map(|flag| manifest::substitute(flag, |_| Some("192.0.2.1".into())));
    let parsed = sidecar_command().try_get_matches_from(filled);
    let parsed = parsed.and_then(|matches| sidecar::Flags::from_arg_matches(&matches));
    parsed.map_err(explain)?.validate()
}

/// The sidecar's command line, without this process's variables, which the sidecar will not have.
fn sidecar_command() -> Command {
    let command =
        Command::new("").no_binary_name(true).disable_help_flag(true).args_override_self(true);
    sidecar::Flags::augment_args(command)
        .arg(Arg::new("log-format").long("log-format").value_parser(value_parser!(Format)))
        .arg(Arg::new("log-level").long("log-level").value_parser(value_parser!(Level)))
        .mut_args(|flag| flag.env(None))
}

/// Writes each `--NAME VALUE` as `--NAME=VALUE`.
fn joined(words: &[String]) -> Result<Vec<String>, String> {
    let mut command = sidecar_command();
    command.build();
    let takes_value = |name: &str| {
        command
            .get_arguments()
            .any(|flag| flag.get_long() == Some(name) && flag.get_action().takes_values())
    };
    let (mut words, mut flags) = (words.iter(), Vec::new());
    while let Some(word) = words.next() {
        flags.push(match word.strip_prefix("--") {
            None | Some("") => {
                return Err("each must begin with --NAME; put FILE before the --".into());
            }
            Some(name) if takes_value(name) => {
                let value = words.next().filter(|value| !value.starts_with("--"));
                format!("{word}={}", value.ok_or(format!("{word} needs a value"))?)
            }
            Some(_) => word.clone(),
        });
    }
    Ok(flags)
}

/// Names the flag and the cause. It leaves the value out, as a URL may hold a password.
fn explain(error: clap::Error) -> String {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let flag = flag.split([' ', '=']).next().unwrap_or_default();
    let cause = match (std::error::Error::source(&error), error.get(ContextKind::ValidValue)) {
        (Some(cause), _) => cause.to_string(),
        (None, Some(values)) if !values.to_string().is_empty() => {
            format!("expected one of {values}")
        }
        (None, _) => error.kind().to_string(),
    };
    text::foreign(&format!("{flag}: {cause}"))
}

impl ValueEnum for Mode {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Probe, Self::Signal, Self::Observe]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::Probe => "Point the client's liveness probe at the sidecar",
            Self::Signal => "Leave its probes alone, and let the sidecar end it with SIGTERM",
            Self::Observe => "Restart nothing, and only report what would be done",
        }))
    }
}

fn one_word(text: &str) -> Result<String, &'static str> {
    let plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic());
    plain.then(|| text.into()).ok_or("expected one word, without spaces")
}

fn absolute_folder(text: &str) -> Result<String, &'static str> {
    let folder = text.trim_end_matches('/');
    let plain = folder.starts_with('/') && folder.split('/').all(|part| part != "..");
    plain.then(|| folder.into()).ok_or("expected an absolute path below /, without ..")
}
