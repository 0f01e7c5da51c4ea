//! `install` and `uninstall`, which work on this node's static pods.

use std::time::Duration;

use clap::{Args, ValueEnum, builder::PossibleValue};

use super::{Fatal, inject::InjectionFlags, output};
use crate::{
    base::{flags::at_least, log::Format},
    node::{
        install::{self, Request},
        interrupts::Interrupts,
        report::Report,
        static_pods::ManifestsFlag,
        uninstall,
    },
    process::command_line::Component,
};

const EXAMPLES: &str = "\
Examples:
  Protect both components, with metrics; run it again to verify, restore or upgrade the sidecar
    kube-authprobe install --metrics
  And keep the certificates and the sidecars alive, with nobody's help
    kube-authprobe install --timer
  Only log what the sidecar would do
    kube-authprobe install --mode observe
  See the change to one manifest, and make none
    kube-authprobe install kube-scheduler --dry-run
  Give the sidecar a flag
    kube-authprobe install kube-scheduler -- --interval=10s";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    common: CommonFlags,
    /// Also enable a systemd timer that runs renew and then install, daily and after a boot
    #[arg(long, env = "AUTHPROBE_TIMER")]
    timer: bool,
    /// As the timer does: only restore what was installed before, and repeat no change that was undone
    #[arg(long, env = "AUTHPROBE_RECORDED")]
    recorded: bool,
    /// Make the checks and print the difference, but change nothing
    #[arg(long, env = "AUTHPROBE_DRY_RUN")]
    dry_run: bool,
    /// How long to wait for a trial pod, and for the proof of a change before it is undone
    #[arg(long, env = "AUTHPROBE_WAIT", value_name = "DURATION", default_value = "2m", value_parser = at_least::<1000>)]
    wait: Duration,
    #[command(flatten)]
    injection: InjectionFlags,
}

#[derive(Args)]
pub(crate) struct UninstallFlags {
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Args)]
struct CommonFlags {
    /// The components to work on [default: whichever of the two this node has]
    #[arg(value_name = "COMPONENT")]
    components: Vec<Component>,
    #[command(flatten)]
    manifests: ManifestsFlag,
    /// The form of the report; progress goes to stderr
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let request = Request {
        manifests: &flags.common.manifests.folder,
        components: &flags.common.components,
        options: flags.injection.options()?,
        recorded: flags.recorded,
        timer: flags.timer,
        dry_run: flags.dry_run,
        wait: flags.wait,
    };
    let report = install::run(&request, &mut Interrupts::catch()?).await;
    Ok(finish(&report, flags.common.output))
}

pub(crate) async fn uninstall(flags: &UninstallFlags) -> Result<u8, Fatal> {
    let CommonFlags { components, manifests, output } = &flags.common;
    let report = uninstall::run(&manifests.folder, components, &mut Interrupts::catch()?).await;
    Ok(finish(&report, *output))
}

/// Prints the report, and gives the exit code.
fn finish(report: &Report, format: Format) -> u8 {
    match format {
        Format::Json => output::print(&format!("{:#}\n", serde_json::json!(report))),
        Format::Text => {
            for component in &report.components {
                output::print(&format!("{}: {}\n", component.name, component.detail));
                component.difference.iter().for_each(|line| output::print(&format!("{line}\n")));
            }
        }
    }
    u8::from(!report.errors.is_empty())
}

impl ValueEnum for Component {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    /// kubeadm's commands leave out the `kube-`, so that is accepted too.
    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).alias(self.name().trim_start_matches("kube-")))
    }
}
