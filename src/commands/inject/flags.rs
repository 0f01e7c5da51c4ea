//! The flags that `inject` and `install` share, and the sidecar's flags after them.

use clap::{
    Args, ValueEnum,
    builder::{BoolishValueParser, PossibleValue},
};

use crate::{
    commands::Fatal,
    manifest::{self, Mode, Options},
};

#[derive(Args)]
pub(crate) struct InjectionFlags {
    /// How the client gets restarted [default: signal]
    #[arg(long, env = "AUTHPROBE_MODE", value_name = "MODE")]
    mode: Option<Mode>,
    /// The sidecar's image [default: the client's own image, running the binary from --bin-dir]
    #[arg(long, env = "AUTHPROBE_IMAGE", value_name = "REF", value_parser = one_word)]
    image: Option<String>,
    /// The container to guard [default: the one that runs kube-scheduler or kube-controller-manager]
    #[arg(long, env = "AUTHPROBE_CONTAINER", value_name = "NAME", value_parser = one_word)]
    container: Option<String>,
    /// The kubeconfig's path in that container, or in-cluster for its service account [default:
    /// taken from its command line]
    #[arg(long, env = "AUTHPROBE_TARGET_KUBECONFIG", value_name = "PATH")]
    target_kubeconfig: Option<String>,
    /// Mount the kubeconfig's folder instead of the single file, so that the sidecar sees a file
    /// that is replaced by rename
    #[arg(long, env = "AUTHPROBE_MOUNT_FOLDER")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    mount_folder: Option<bool>,
    /// The node's folder that holds the binary [default: /opt/kube-authprobe]
    #[arg(long, env = "AUTHPROBE_BIN_DIR", value_name = "DIR", value_parser = absolute_folder)]
    bin_dir: Option<String>,
    /// Serve /metrics to the network: port 10280 for the scheduler, 10278 for the controller-manager
    #[arg(long, env = "AUTHPROBE_METRICS")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    metrics: Option<bool>,
    /// Flags for the sidecar; each replaces the derived flag of the same name
    #[arg(last = true, value_name = "SIDECAR FLAGS")]
    sidecar_flags: Vec<String>,
}

impl InjectionFlags {
    pub(crate) fn options(&self) -> Result<Options, Fatal> {
        let usage = |why: String| Fatal::Usage(format!("the sidecar's flags after --: {why}"));
        let sidecar_flags = joined(&self.sidecar_flags).map_err(usage)?;
        manifest::flags::of_arguments(&sidecar_flags).map_err(usage)?;
        // An unset shell variable must not bring back the sidecar's own default.
        if let Some(flag) = sidecar_flags.iter().find(|flag| {
            ["--kubeconfig=", "--restart-on="].contains(&flag.trim_end_matches([',', ' ']))
        }) {
            return Err(usage(format!("{flag} has no value")));
        }
        if sidecar_flags.iter().any(|flag| Mode::sets(flag)) {
            return Err(usage("--mode sets --restart-by and --dry-run: use --mode instead".into()));
        }
        Ok(Options {
            mode: self.mode,
            container: self.container.clone(),
            image: self.image.clone(),
            target_kubeconfig: self.target_kubeconfig.clone(),
            mount_folder: self.mount_folder,
            bin_dir: self.bin_dir.clone(),
            metrics: self.metrics,
            sidecar_flags,
            ..Options::default()
        })
    }
}

/// Rewrites each `--NAME VALUE` as `--NAME=VALUE`. The sidecar has no positional arguments.
fn joined(words: &[String]) -> Result<Vec<String>, String> {
    let mut words = words.iter().map(|word| word.trim()).peekable();
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        if !word.starts_with("--") || word == "--" {
            return Err("each must begin with --NAME".into());
        }
        let apart = || Some((word, words.next_if(|next| !next.starts_with("--"))?));
        flags.push(match word.split_once(['=', ' ']).or_else(apart) {
            Some((name, value)) => format!("{name}={}", value.trim()),
            None => word.into(),
        });
    }
    Ok(flags)
}

impl ValueEnum for Mode {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Signal, Self::Probe, Self::Observe]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::Probe => "Point the client's liveness probe at the sidecar",
            Self::Signal => {
                "Leave the client's probes alone, and let the sidecar stop it with SIGTERM"
            }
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
